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
from offbeat.data.episodes import Episodes, Recipe
from offbeat.data.formats import d3rlpy, detect, rllib
from offbeat.data.formats.damage import reading
from offbeat.data.log import Log
from offbeat.data.options import COLUMN_OPTIONS, FILE_OPTIONS, TABLE_OPTIONS, DataOptions
from offbeat.data.recut import shift_rewards
from offbeat.data.segmentation import build_dataset
from offbeat.envs.info import EnvInfo

Part = tuple[Any, str]  # a path or a frame, and its kind


def is_frame(value: Any) -> bool:
    libraries = {
        kind.__module__.partition(".")[0]: kind.__name__ for kind in type(value).__mro__[-2::-1]
    }
    return any(libraries.get(name) in ("DataFrame", "LazyFrame") for name in ("polars", "pandas"))


def find_parts(source: Any, options: DataOptions, notes: list[str]) -> tuple[list[Part], list[str]]:
    """All that there is to read, and paths that find it again; none if it has frames."""
    sources = source if isinstance(source, list | tuple) and source else [source]
    as_table, parts, paths = bool(options.changed(*COLUMN_OPTIONS)), [], []
    for one in sources:
        if is_frame(one):
            parts.append((one, "frame"))
            continue
        if not isinstance(one, str | os.PathLike):
            raise InputError(
                f"data must be a path, a frame or a Dataset, not a {type(one).__name__}. "
                "For arrays, use offbeat.Dataset.from_arrays."
            )
        found = detect.find(one)
        parts += [part for path in found for part in detect.parts_of(path, as_table, notes)]
        # The files that a pattern matches now, so that later logs beside them change no run.
        paths += [str(path.absolute()) for path in found]
    times = Counter(path.resolve() for path, kind in parts if kind != "frame")
    if twice := [path for path, number in times.items() if number > 1]:
        raise InputError(f"{twice[0]} is given twice, so it would count double. Give it once.")
    return parts, [] if any(kind == "frame" for _, kind in parts) else paths


def name_of(source: Any) -> str:
    if isinstance(source, list | tuple):
        return listing(map(name_of, source), 3)
    return "the frame" if is_frame(source) else str(as_path(source, "the data"))


def load(
    source: Any, options: DataOptions, env: EnvInfo | None, progress: bool = False
) -> Episodes:
    """Read any source. It logs no warning."""
    notes: list[str] = []
    parts, paths = find_parts(source, options, notes)
    # Tables are read as one, since they share labels and may share episodes. So are RLlib's logs.
    groups: dict[Any, list[Part]] = {}
    for index, (path, kind) in enumerate(parts):
        table = kind in (*detect.TABLES, "frame")
        family = (
            "tables" if table else ("rllib", path.parent) if kind.startswith("rllib") else index
        )
        groups.setdefault(family, []).append((path, kind))
    with about(name_of(source)):
        _refuse_idle(options, {kind for _, kind in parts})
    datasets, given = [], options
    for family, group in groups.items():
        name = name_of(
            source if len(groups) == 1 and len(group) > 1 else [path for path, _ in group]
        )
        with reading(name):
            options = given
            if group[0][1] == "parquet":
                from offbeat.data.formats import parquet  # Polars is slow to import

                options = parquet.with_its_roles(group[0][0], given)
            found = _read(group, family == "tables", options, env, progress)
            # Rebinding the name lets go of the log's next observations.
            found = build_dataset(found) if isinstance(found, Log) else found
            if found.origin.format == d3rlpy.OLDEST:
                found = _from_oldest_d3rlpy(found, options)
            datasets.append((name, adapt(found, options, env)))
    data = combine(datasets) if len(datasets) > 1 else datasets[0][1]
    for note in notes:
        data = data.with_note(note)
    return dataclasses.replace(data, recipe=Recipe(tuple(paths), given, None))


def _read(
    group: list[Part], tables: bool, options: DataOptions, env: EnvInfo | None, progress: bool
) -> Log | Episodes:
    if tables:
        # Polars is slow to import, and most formats do not need it.
        from offbeat.data.tables.delimited import NoTableError
        from offbeat.data.tables.gather import gather
        from offbeat.data.tables.steps import to_log

        try:
            return to_log(
                gather(group, options, progress), options, env.time_limit if env else None
            )
        except NoTableError as error:
            raise InputError(f"{error}. offbeat reads {detect.KNOWN}.") from None
    if group[0][1].startswith("rllib"):
        return rllib.read([(path, kind.removeprefix("rllib-")) for path, kind in group])
    return detect.read(*group[0], env)


def _refuse_idle(options: DataOptions, kinds: set[str]) -> None:
    # A run's own copy of its data is read with the run's options, which its table was read with.
    # A file that cannot be read at all gets its own message.
    if kinds & {"safetensors", *detect.UNREADABLE}:
        return
    for name in options.changed(*TABLE_OPTIONS):
        if not kinds & set(FILE_OPTIONS.get(name, (*detect.TABLES, "frame"))):
            raise InputError(f"{flag(name)} does nothing for a file of this kind. Leave it out.")


def _from_oldest_d3rlpy(data: Episodes, options: DataOptions) -> Episodes:
    if options.reward_shift:
        raise InputError("its shifted rewards are allowed for already. Leave --reward-shift out.")
    shifted = shift_rewards(data, "It has no version, so it is of d3rlpy's oldest layout")
    return dataclasses.replace(shifted, episode_offsets=0 * shifted.episode_offsets)
