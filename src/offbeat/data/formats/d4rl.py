"""D4RL's layout, in HDF5 or .npz: flat arrays with a row for each step."""

import dataclasses
import math
import tokenize
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from offbeat.base.errors import InputError, listing
from offbeat.base.files import replacing
from offbeat.data import limits
from offbeat.data.episodes import UNKNOWN, Episodes, Origin
from offbeat.data.formats import description, hdf5
from offbeat.data.log import Log, Tree, map_tree
from offbeat.spaces.kinds import Discrete, Group, Space, as_floats

# D4RL's own name first. Overlooking a flag under another usual name would be a silent misreading.
_NAMES = {
    "observations": ("observations",),
    "actions": ("actions",),
    "rewards": ("rewards", "reward"),
    "next_observations": ("next_observations", "next_obs"),
    "terminals": ("terminals", "terminations", "terminated", "dones", "terminal", "done"),
    "timeouts": ("timeouts", "truncations", "truncated", "timeout"),
    "episode_ids": ("episode_ids", "episode_id", "episode"),
}
_EXTRAS = "infos", "metadata"


def read_hdf5(path: Path) -> Log:
    with hdf5.open_file(path) as file:
        present = [name for name in file if name != description.KEY]
        log = read_arrays(present, lambda name: hdf5.read_tree(file, name), "d4rl-hdf5")
        if description.KEY not in file.attrs:
            return log
        return _described(log, file.attrs[description.KEY])


def _described(log: Log, text: Any) -> Log:
    """A file that offbeat wrote, and whose episodes are those of its flags alone."""
    info = description.from_text(text)
    ends = np.asarray(log.terminals, bool) | np.asarray(log.timeouts, bool)
    if len(ends) != info["steps"]:  # another program has changed it
        return log
    changes: dict[str, Any] = {"episode_ids": np.cumsum(np.roll(ends, 1), dtype=np.int32)}
    if log.next_observations is not None:
        rows = np.setdiff1d(np.arange(len(ends)), info["unknown_next"], assume_unique=True)
        following = map_tree(lambda array: array[rows], log.next_observations)
        changes |= {"next_observation_rows": rows, "next_observations": following}
    return description.described(dataclasses.replace(log, **changes), info)


def check_npz(path: Path) -> None:
    """Check each array by its header, which NumPy trusts when it allocates."""
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".npy") and not member.filename.startswith(_EXTRAS):
                with archive.open(member) as file:
                    old = np.lib.format.read_magic(file) == (1, 0)
                    read = (
                        np.lib.format.read_array_header_1_0
                        if old
                        else np.lib.format.read_array_header_2_0
                    )
                    try:
                        shape, _, dtype = read(file)
                    except (tokenize.TokenError, SyntaxError, TypeError) as error:
                        raise ValueError(f"the header of {member.filename} is scrambled") from error
                limits.check_size(0, math.prod(shape) * dtype.itemsize, path.stat().st_size)


def read_npz(path: Path) -> Log:
    with np.load(path, allow_pickle=False) as file:

        def read_tree(name: str) -> Tree:
            if name not in file:
                keys = _members(list(file), f"{name}/")
                return hdf5.dict_or_tuple(keys, lambda key: read_tree(f"{name}/{key}"))
            return npz_array(file, name)

        present = [name for name in _members(list(file), "") if name != description.KEY]
        log = read_arrays(present, read_tree, "d4rl-npz")
        return _described(log, file[description.KEY].tobytes()) if description.KEY in file else log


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
        file.attrs[description.KEY] = _description(data)


def write_npz(data: Episodes, path: Path) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        text = np.frombuffer(_description(data).encode(), np.uint8)
        np.savez(file, allow_pickle=False, **_arrays(data) | {description.KEY: text})


def _description(data: Episodes) -> str:
    unknown = np.flatnonzero(data.successors == UNKNOWN).tolist()
    return description.to_text(data, steps=data.num_steps, unknown_next=unknown)


def _arrays(data: Episodes) -> dict[str, np.ndarray]:
    arrays = {
        **named_arrays("observations", data.observation_space, data.observations),
        **named_arrays("actions", data.action_space, data.actions),
        "terminals": data.terminal_rows(),
        "timeouts": data.truncated_rows(),
    }
    if (data.successors >= data.num_steps).any():
        arrays |= named_arrays(
            "next_observations", data.observation_space, data.next_observations()
        )
    return arrays | ({} if data.rewards is None else {"rewards": data.rewards})


def named_arrays(name: str, space: Space, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Flat rows as an array for each part of their space, named by its path."""
    if not isinstance(space, Group):
        # The layout has no spaces, so the type must tell discrete from continuous.
        whole = isinstance(space, Discrete) and all(isinstance(c[0], int) for c in space.choices)
        typed = rows.astype(np.int64) if whole else as_floats(rows)
        return {name: typed.reshape(len(rows), *space.shape)}
    arrays: dict[str, np.ndarray] = {}
    for key, part in space.parts:
        member = description.array_name(str(key)) if space.is_dict else f"{hdf5.TUPLE_PREFIX}{key}"
        arrays |= named_arrays(f"{name}/{member}", part, rows[:, : part.size])
        rows = rows[:, part.size :]
    return arrays


def _members(paths: list[str], prefix: str) -> list[str]:
    return sorted({p.removeprefix(prefix).split("/")[0] for p in paths if p.startswith(prefix)})


def read_arrays(present: list[str], read_tree: Callable[[str], Tree], format: str) -> Log:
    chosen = {
        column: next((name for name in names if name in present), None)
        for column, names in _NAMES.items()
    }
    for column in "observations", "actions":
        if chosen[column] is None:
            raise InputError(
                f"it has no array named {column}, only {listing(present) or 'nothing'}. D4RL's "
                "layout is observations, actions, rewards and terminals, and optionally timeouts "
                "and next_observations."
            )
    unused = [name for name in present if name not in (*chosen.values(), *_EXTRAS)]
    notes = (f"Not used from the file: {listing(unused)}.",) if unused else ()
    columns = {column: read_tree(name) for column, name in chosen.items() if name}
    is_done = chosen["terminals"] in ("dones", "done")
    return Log(**columns, terminals_include_timeouts=is_done, origin=Origin(format, notes=notes))
