"""D4RL's layout, in HDF5 or .npz: flat arrays with a row for each step."""

import dataclasses
import math
import tokenize
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.lib.format import read_array_header_1_0, read_array_header_2_0, read_magic

from offbeat.base.errors import InputError, listing
from offbeat.base.files import replacing
from offbeat.data import limits
from offbeat.data.episodes import UNKNOWN, Episodes, Origin
from offbeat.data.formats import hdf5, metadata
from offbeat.data.raw_steps import DONE_NAMES, RawSteps, match_fields
from offbeat.data.trees import Tree
from offbeat.spaces.kinds import Group, Space, as_floats, is_whole

# D4RL's own name first. Overlooking a flag under another usual name would be a silent misreading.
_ALIASES = {
    "observations": ("observations", "obs", "observation"),
    "actions": ("actions", "action"),
    "rewards": ("rewards", "reward"),
    "next_observations": ("next_observations", "next_obs", "next_observation"),
    "terminals": ("terminals", "terminations", "terminated", "dones", "terminal", "done"),
    "timeouts": ("timeouts", "truncations", "truncated", "timeout"),
    "episode_ids": ("episode_ids", "episode_id", "episode"),
}
_EXTRAS = "infos", "metadata"


def has_usual_names(names: Iterable[str]) -> bool:
    """Whether arrays of these names are steps as some library stores them."""
    stems = {name.partition("/")[0] for name in names}
    both = {"observations", "actions"} <= match_fields(_ALIASES, stems).keys()
    return both or bool(stems & {"observations", "actions", "acts"})


def read_hdf5(path: Path) -> RawSteps:
    with hdf5.open_file(path) as file:
        raw = read_arrays(list(file), lambda name: hdf5.read_tree(file, name), "d4rl-hdf5")
        return _with_metadata(raw, file.attrs[metadata.KEY]) if metadata.KEY in file.attrs else raw


def read_npz(file: np.lib.npyio.NpzFile) -> RawSteps:
    def members(prefix: str) -> list[str]:
        return sorted({n.removeprefix(prefix).split("/")[0] for n in file if n.startswith(prefix)})

    def read_tree(name: str) -> Tree:
        if name in file:
            return npz_array(file, name)
        return hdf5.dict_or_tuple(members(f"{name}/"), lambda key: read_tree(f"{name}/{key}"))

    raw = read_arrays(members(""), read_tree, "d4rl-npz")
    return _with_metadata(raw, file[metadata.KEY].tobytes()) if metadata.KEY in file else raw


def read_arrays(present: list[str], read_tree: Callable[[str], Tree], format: str) -> RawSteps:
    names = match_fields(_ALIASES, present)
    for field in "observations", "actions":
        if field not in names:
            raise InputError(
                f"it has no array named {field}, only {listing(present) or 'nothing'}. D4RL's "
                "layout is observations, actions, rewards and terminals, and optionally timeouts "
                "and next_observations."
            )
    # Beside a flag of terminations, `done` marks every end.
    done = next((n for n in DONE_NAMES if n in present and n != names["terminals"]), None)
    names |= {"timeouts": done} if done and "timeouts" not in names else {}
    unused = [name for name in present if name not in (*names.values(), *_EXTRAS, metadata.KEY)]
    fields, notes = {field: read_tree(name) for field, name in names.items()}, unused_note(unused)
    if names.get("timeouts") in DONE_NAMES and names["terminals"] in ("terminal", "terminals"):
        notes += (
            f"{names['terminals']} is read as terminations, and other ends in {done} as time "
            f"limits. If it is the other way round, as in SCOPE-RL, rename it to timeouts.",
        )
    if metadata.KEY not in present and (filled := _filled_rows(fields)):
        fields = {name: array[:filled] for name, array in fields.items()}
        notes += (f"Only {filled:,} rows are read. The rest is all zeros: an unfilled buffer.",)
    return RawSteps(
        **fields,
        terminals_include_timeouts=names.get("terminals") in DONE_NAMES,
        origin=Origin(format, notes=notes),
    )


def _filled_rows(fields: dict[str, Any]) -> int | None:
    """How many rows come before a tail that was allocated and never written, if there is one."""
    arrays = list(fields.values())
    if not all(
        isinstance(a, np.ndarray) and a.ndim and a.size and a.dtype.kind in "biuf" for a in arrays
    ):
        return None
    if len({len(array) for array in arrays}) > 1 or any(array[-2:].any() for array in arrays):
        return None
    written = np.any([array.reshape(len(array), -1).any(axis=1) for array in arrays], axis=0)
    filled = len(written) - int(written[::-1].argmax())
    # Where a step of all zeros is possible, the tail may be real.
    return filled if written[:filled].all() else None


def unused_note(names: list[str]) -> tuple[str, ...]:
    return (f"Not used from the file: {listing(names)}.",) if names else ()


def _with_metadata(raw: RawSteps, text: Any) -> RawSteps:
    """A file that offbeat wrote, and whose episodes are those of its flags alone."""
    info = metadata.loads(text)
    ends = np.asarray(raw.terminals, bool) | np.asarray(raw.timeouts, bool)
    if len(ends) != info["steps"]:  # another program has changed it
        return raw
    ids = np.cumsum(np.roll(ends, 1), dtype=np.int32)
    rows = None if raw.next_observations is None else np.arange(len(ends))
    raw = dataclasses.replace(raw, episode_ids=ids, next_observation_rows=rows)
    return metadata.apply(raw, info, info["unknown_next"])


def check_npz(path: Path, every: bool = False) -> None:
    """Check each array by its header, which NumPy trusts when it allocates."""
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".npy") and (
                every or not member.filename.startswith(_EXTRAS)
            ):
                with archive.open(member) as file:
                    old = read_magic(file) == (1, 0)
                    read_header = read_array_header_1_0 if old else read_array_header_2_0
                    try:
                        shape, _, dtype = read_header(file)
                    except (tokenize.TokenError, SyntaxError, TypeError) as error:
                        raise ValueError(f"the header of {member.filename} is scrambled") from error
                limits.check_size(0, math.prod(shape) * dtype.itemsize, path.stat().st_size)


def npz_array(file: np.lib.npyio.NpzFile, name: str) -> np.ndarray:
    try:
        return file[name]
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise InputError(
            f"{name} holds pickled objects, which offbeat does not run. Save an array of "
            f"numbers; for dict observations, one named {name}/KEY for each key."
        ) from None


def write_hdf5(data: Episodes, path: Path) -> None:
    with replacing(path) as temporary, h5py.File(temporary, "w") as file:
        for name, array in _arrays(data).items():
            file[name] = array
        file.attrs[metadata.KEY] = _metadata(data)


def write_npz(data: Episodes, path: Path) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        text = np.frombuffer(_metadata(data).encode(), np.uint8)
        np.savez(file, allow_pickle=False, **_arrays(data) | {metadata.KEY: text})


def _metadata(data: Episodes) -> str:
    unknown = np.flatnonzero(data.successors == UNKNOWN).tolist()
    return metadata.dumps(data, steps=data.num_steps, unknown_next=unknown)


def _arrays(data: Episodes) -> dict[str, np.ndarray]:
    arrays = {
        **named_arrays("observations", data.observation_space, data.observations),
        **named_arrays("actions", data.action_space, data.actions),
        "terminals": data.terminal_rows(),
        "timeouts": data.truncated_rows(),
    }
    if (data.successors >= data.num_steps).any():
        following = data.next_observations()
        arrays |= named_arrays("next_observations", data.observation_space, following)
    return arrays | ({} if data.rewards is None else {"rewards": data.rewards})


def named_arrays(name: str, space: Space, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Flat rows as an array for each part of their space, named by its path."""
    space = space if isinstance(space, Group) else space.structure or space
    if not isinstance(space, Group):
        # The layout has no spaces, so the type must tell discrete from continuous.
        typed = rows.astype(np.int64) if is_whole(space) else as_floats(rows)
        return {name: typed.reshape(len(rows), *space.shape)}
    arrays: dict[str, np.ndarray] = {}
    for key, part in space.parts:
        member = metadata.array_name(str(key)) if space.is_dict else f"{hdf5.TUPLE_PREFIX}{key}"
        arrays |= named_arrays(f"{name}/{member}", part, rows[:, : part.size])
        rows = rows[:, part.size :]
    return arrays
