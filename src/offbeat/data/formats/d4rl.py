"""D4RL's layout, in HDF5 or .npz: flat arrays with a row for each step."""

from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np

from offbeat.base.errors import InputError, listing
from offbeat.base.files import replacing
from offbeat.data.dataset import UNKNOWN, Dataset, Origin
from offbeat.data.formats import hdf5
from offbeat.data.log import Log, Tree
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
        if "episode_terminals" in file or "num_episodes" in file:
            raise InputError(
                "this is a d3rlpy file, whose episode ends and rewards mean something other than "
                "D4RL's. Load it with d3rlpy and pass its arrays to offbeat.Dataset.from_arrays."
            )
        return read_arrays(list(file), lambda name: hdf5.read_tree(file, name), "d4rl-hdf5")


def read_npz(path: Path) -> Log:
    with np.load(path, allow_pickle=False) as file:

        def read_tree(name: str) -> Tree:
            if name not in file:
                keys = _members(list(file), f"{name}/")
                return hdf5.dict_or_tuple(keys, lambda key: read_tree(f"{name}/{key}"))
            return npz_array(file, name)

        return read_arrays(_members(list(file), ""), read_tree, "d4rl-npz")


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


def write_hdf5(data: Dataset, path: Path) -> None:
    with replacing(path) as temporary, h5py.File(temporary, "w") as file:
        for name, array in _arrays(data).items():
            file[name] = array


def write_npz(data: Dataset, path: Path) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **_arrays(data))


def _arrays(data: Dataset) -> dict[str, np.ndarray]:
    """The arrays of a dataset that has rewards and knows every next observation."""
    assert data.rewards is not None and UNKNOWN not in data.successors
    following = np.concatenate([data.observations, data.extra_observations])[data.successors]
    terminals, timeouts = data.terminal_rows(), np.zeros(data.num_steps, bool)
    timeouts[data.last_rows()] = ~data.episode_terminated
    return {
        **_unflatten("observations", data.observation_space, data.observations),
        **_unflatten("next_observations", data.observation_space, following),
        **_unflatten("actions", data.action_space, data.actions),
        "rewards": data.rewards,
        "terminals": terminals,
        "timeouts": timeouts,
    }


def _unflatten(name: str, space: Space, rows: np.ndarray) -> dict[str, np.ndarray]:
    if not isinstance(space, Group):
        # The layout has no spaces, so the type must tell discrete from continuous.
        typed = rows.astype(np.int64) if isinstance(space, Discrete) else as_floats(rows)
        return {name: typed.reshape(len(rows), *space.shape)}
    arrays: dict[str, np.ndarray] = {}
    for key, part in space.parts:
        member = key if space.is_dict else f"{hdf5.TUPLE_PREFIX}{key}"
        arrays |= _unflatten(f"{name}/{member}", part, rows[:, : part.size])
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
