"""d3rlpy's HDF5 files: flat arrays up to its version 1, and arrays for each episode since."""

import dataclasses
import itertools
from pathlib import Path

import h5py
import numpy as np

from offbeat.base.errors import InputError, about, count
from offbeat.data.builders import RawStepsBuilder
from offbeat.data.episodes import Origin
from offbeat.data.formats import hdf5
from offbeat.data.raw_steps import RawSteps
from offbeat.data.trees import Tree, as_numbers, row_count

# Its rewards pay for the action of the row before.
OLDEST = "d3rlpy-v0"


def is_d3rlpy(path: Path) -> bool:
    with hdf5.open_file(path) as file:
        flat = "episode_terminals" in file or "discrete_action" in file
        return flat or ("num_episodes" in file and "observations" not in file)


def read(path: Path) -> RawSteps:
    with hdf5.open_file(path) as file:
        return _read_flat(file) if "observations" in file else _read_episodes(file)


def _array(file: h5py.File, name: str) -> np.ndarray:
    tree = as_numbers(hdf5.read_tree(file, name), name)
    if not isinstance(tree, np.ndarray):
        raise InputError(f"{name} is a group. Store one array.")
    return tree


def _scalar(file: h5py.File, name: str) -> int:
    value = np.asarray(hdf5.read_tree(file, name))
    if value.size != 1 or value.dtype.kind not in "biuf" or not np.isfinite(value).all():
        raise InputError(f"{name} is not one number. Export the data again.")
    return int(value.item())


def _read_flat(file: h5py.File) -> RawSteps:
    terminals = _array(file, "terminals").ravel()
    ends = _array(file, "episode_terminals").ravel() if "episode_terminals" in file else terminals
    row_count(terminals=terminals, episode_terminals=ends)
    actions, notes, ends = _array(file, "actions"), [], ends != 0
    discrete = "discrete_action" in file and _scalar(file, "discrete_action")
    if discrete and (actions % 1 == 0).all():
        actions = squeeze_discrete(actions.astype(np.int64))
    elif "discrete_action" in file and actions.dtype.kind != "f":
        actions = actions.astype(np.float32)
    ends[-1:] = True
    if early := int(((terminals != 0) & ~ends).sum()):
        notes.append(
            f"terminals is set inside an episode at {count(early, 'row')}. As in d3rlpy, only "
            "episode_terminals ends one."
        )
    return RawSteps(
        observations=_array(file, "observations"),
        actions=actions,
        rewards=_array(file, "rewards"),
        terminals=np.where(ends, terminals, 0),
        episode_ids=np.cumsum(np.roll(ends, 1), dtype=np.int32),
        origin=Origin("d3rlpy-v1" if "version" in file else OLDEST, notes=tuple(notes)),
        overrides={"action_source": "file"} if discrete and actions.dtype.kind != "f" else {},
    )


def _read_episodes(file: h5py.File) -> RawSteps:
    builder = RawStepsBuilder()
    for index in range(_scalar(file, "num_episodes")):
        with about(section := f"episode {index}"):
            names = "observations", "actions", "rewards"
            columns = {name: _tree(file, f"{name}_{index}") for name in names}
            steps = row_count(actions=columns["actions"])
            terminals = np.zeros(steps, bool)
            terminals[-1:] = steps and _scalar(file, f"terminated_{index}")
            builder.add(section, columns | {"terminals": terminals})
    raw = builder.build(origin=Origin("d3rlpy-v2"))
    return dataclasses.replace(raw, actions=squeeze_discrete(raw.actions))


def _tree(file: h5py.File, name: str) -> Tree:
    """An array, or a tuple of them that is stored with a number after each one's name."""
    if name in file or f"{name}_0" not in file:
        return _array(file, name)
    names = itertools.takewhile(file.__contains__, (f"{name}_{j}" for j in itertools.count()))
    return tuple(_array(file, part) for part in names)


def squeeze_discrete(actions: Tree) -> Tree:
    """Some libraries give a single discrete action an axis of its own."""
    whole = isinstance(actions, np.ndarray) and actions.dtype.kind != "f"
    return actions[:, 0] if whole and actions.shape[1:] == (1,) else actions
