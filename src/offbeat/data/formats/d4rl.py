"""D4RL's layout, in HDF5 or .npz: flat arrays with a row for each step."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from offbeat.base.errors import InputError, listing
from offbeat.data.dataset import Origin
from offbeat.data.formats import hdf5
from offbeat.data.log import Log, Tree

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
        return _read(list(file), lambda name: hdf5.read_tree(file, name), "d4rl-hdf5")


def read_npz(path: Path) -> Log:
    with np.load(path, allow_pickle=False) as file:

        def read_tree(name: str) -> Tree:
            if name not in file:
                return {key: read_tree(f"{name}/{key}") for key in _members(list(file), f"{name}/")}
            try:
                return file[name]
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                raise InputError(
                    f"{name} holds pickled objects, which offbeat does not run. Save an array of "
                    f"numbers; for dict observations, one named {name}/KEY for each key."
                ) from None

        return _read(_members(list(file), ""), read_tree, "d4rl-npz")


def _members(paths: list[str], prefix: str) -> list[str]:
    return sorted({p.removeprefix(prefix).split("/")[0] for p in paths if p.startswith(prefix)})


def _read(present: list[str], read_tree: Callable[[str], Tree], format: str) -> Log:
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
