"""Loading a dataset: from its files, through the checks, to what the options say."""

import dataclasses
import os
from collections import Counter
from typing import Any

from offbeat.base.errors import InputError, about, listing
from offbeat.base.files import as_path
from offbeat.base.settings import flag
from offbeat.data.adapt import adapt
from offbeat.data.combine import combine
from offbeat.data.episodes import Episodes, LoadArguments
from offbeat.data.formats import d3rlpy, d4rl, demonstrations, minari, rllib, stored
from offbeat.data.formats.detect import (
    TABLES,
    UNREADABLE,
    Input,
    find_paths,
    inputs_at,
    with_named_arrays,
)
from offbeat.data.options import COLUMN_OPTIONS, FILE_OPTIONS, TABLE_OPTIONS, DataOptions
from offbeat.data.raw_steps import RawSteps
from offbeat.data.read_errors import reading
from offbeat.data.segmentation import to_episodes
from offbeat.data.subsets import shift_rewards
from offbeat.envs.info import EnvInfo


def is_frame(value: Any) -> bool:
    kinds = [(kind.__module__.partition(".")[0], kind.__name__) for kind in type(value).__mro__]
    return any(m in ("polars", "pandas") and n in ("DataFrame", "LazyFrame") for m, n in kinds)


def find_inputs(source: Any, as_table: bool, notes: list[str]) -> tuple[list[Input], list[str]]:
    """All that there is to read, and paths that find it again; none if it has frames."""
    inputs, paths = [], []
    for one in source if isinstance(source, list | tuple) and source else [source]:
        if is_frame(one):
            inputs.append(Input(one, "frame"))
            continue
        if not isinstance(one, str | os.PathLike):
            raise InputError(
                f"data must be a path, a frame or a Dataset, not a {type(one).__name__}. "
                "For arrays, use offbeat.Dataset.from_arrays."
            )
        # The files that a pattern matches now, so that later logs beside them change no run.
        for path in find_paths(one):
            inputs += inputs_at(path, as_table, notes)
            paths.append(str(path.absolute()))
    times = Counter(path.resolve() for path, kind in inputs if kind != "frame")
    if twice := [path for path, number in times.items() if number > 1]:
        raise InputError(f"{twice[0]} is given twice, so it would count double. Give it once.")
    return inputs, paths if times.total() == len(inputs) else []


def name_of(source: Any) -> str:
    if isinstance(source, list | tuple):
        return listing(map(name_of, source), 3)
    return "the frame" if is_frame(source) else str(as_path(source, "the data"))


def load(
    source: Any, options: DataOptions, env: EnvInfo | None, progress: bool = False
) -> Episodes:
    """Read any source. It logs no warning."""
    notes: list[str] = []
    inputs, paths = find_inputs(source, bool(options.changed(*COLUMN_OPTIONS)), notes)
    inputs = with_named_arrays(inputs) if options.observations or options.actions else inputs
    with about(name_of(source)):
        _refuse_unused_options(options, {kind for _, kind in inputs})
    # Tables are read as one, since they share labels and may share episodes. So are RLlib's logs.
    groups: dict[Any, list[Input]] = {}
    for index, one in enumerate(inputs):
        key = one.source.parent if one.kind.startswith("rllib") else index
        groups.setdefault("tables" if one.kind in TABLES else key, []).append(one)
    datasets = []
    for group in groups.values():
        is_all = len(groups) == 1 and len(group) > 1
        with reading(name := name_of(source if is_all else [one.source for one in group])):
            datasets.append((name, _load_group(group, options, env, progress)))
    data = combine(datasets) if len(datasets) > 1 else datasets[0][1]
    for note in notes:
        data = data.with_note(note)
    return dataclasses.replace(data, recipe=LoadArguments(tuple(paths), options, None))


def _load_group(
    group: list[Input], options: DataOptions, env: EnvInfo | None, progress: bool
) -> Episodes:
    path, kind = group[0]
    if kind in TABLES:
        # Polars is slow to import, and most formats do not need it.
        from offbeat.data.formats.parquet import with_stored_roles
        from offbeat.data.tables.reading import read_table
        from offbeat.data.tables.steps import to_raw_steps

        options = with_stored_roles(path, options) if kind == "parquet" else options
        limit = env.time_limit if env else None
        data = to_episodes(to_raw_steps(read_table(group, options, progress), options, limit))
    else:
        data = stored.read(path) if kind == "safetensors" else to_episodes(_read(group, env))
    if data.origin.format == d3rlpy.OLDEST:
        data = _from_oldest_d3rlpy(data, options)
    return adapt(data, options, env)


def _read(group: list[Input], env: EnvInfo | None) -> RawSteps:
    path, kind = group[0]
    match kind:
        case "rllib-json" | "rllib-zip" | "rllib-parquet":
            return rllib.read(group)
        case "folder":
            folder = minari.data_folder(path)
            return minari.read(folder) if folder else demonstrations.read_imitation_folder(path)
        case "hdf5" if d3rlpy.is_d3rlpy(path):
            return d3rlpy.read(path)
        case "hdf5" if minari.is_minari(path):
            return minari.read(path.parent, path)
        case "hdf5":
            return d4rl.read_hdf5(path)
        case "npz":
            return demonstrations.read_npz(path)
        case "pickle":
            return demonstrations.read_pickle(path)
        case "npy":
            return demonstrations.read_airl_array(path, env)
        case "offbeat-parquet":
            from offbeat.data.formats import parquet  # Polars is slow to import

            return parquet.read(path)
    raise InputError(UNREADABLE[kind])


def _refuse_unused_options(options: DataOptions, kinds: set[str]) -> None:
    # A run's own copy of its data is read with the run's options, which its table was read with.
    # A file that cannot be read at all gets its own message.
    if kinds & {"safetensors", *UNREADABLE}:
        return
    for name in options.changed(*TABLE_OPTIONS):
        if kinds.isdisjoint(FILE_OPTIONS.get(name, TABLES)):
            arrays = "npz" in kinds and name not in FILE_OPTIONS
            mend = ", or name its arrays with --observations and --actions" * arrays
            raise InputError(
                f"{flag(name)} does nothing for a file of this kind. Leave it out{mend}."
            )


def _from_oldest_d3rlpy(data: Episodes, options: DataOptions) -> Episodes:
    if options.reward_shift:
        raise InputError("its shifted rewards are allowed for already. Leave --reward-shift out.")
    shifted = shift_rewards(data, "It has no version, so it is of d3rlpy's oldest layout")
    return dataclasses.replace(shifted, episode_offsets=0 * shifted.episode_offsets)
