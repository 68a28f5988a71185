"""Checking a log's columns, and flattening them into tables."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from offbeat.base.chunks import chunks
from offbeat.base.errors import InputError, listing
from offbeat.data.limits import check_size
from offbeat.data.log import Log, Tree, as_numbers, named_leaves, row_count
from offbeat.spaces import kinds
from offbeat.spaces.kinds import Box, Discrete, Space

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int, Real, Shaped

# A column of integers with a wider range is taken for a quantity, not a category.
MOST_INFERRED_CHOICES = 1000


@dataclass(frozen=True)
class Columns:
    """Flat, finite and of one length."""

    observations: Float[np.ndarray, "steps columns"]
    next_observations: Float[np.ndarray, "known columns"] | None
    actions: Real[np.ndarray, "steps action"]
    rewards: Float[np.ndarray, "steps"] | None
    terminals: Bool[np.ndarray, "steps"]
    timeouts: Bool[np.ndarray, "steps"]
    step_numbers: Real[np.ndarray, "steps"] | None
    episode_ids: Shaped[np.ndarray, "steps"] | None
    observation_space: Space
    action_space: Box | Discrete

    def take(self, rows: Int[np.ndarray, "steps"]) -> Columns:
        """The same steps in another order."""
        arrays: dict[str, Any] = {
            k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)
        }
        return dataclasses.replace(self, **arrays)


def check_columns(log: Log) -> Columns:
    names = (
        "observations",
        "actions",
        "rewards",
        "terminals",
        "timeouts",
        "step_numbers",
        "next_observations",
    )
    found = {n: as_numbers(getattr(log, n), n) for n in names if getattr(log, n) is not None}
    for name in names[:2]:
        if name not in found:
            raise InputError(f"there are no {name}. Give an array with a row for each step.")
    for name in names[1:-1]:
        if isinstance(found.get(name), dict | tuple):
            raise InputError(f"{name} is a dict or tuple. Give one array.")
    ids = None if log.episode_ids is None else np.atleast_1d(np.asarray(log.episode_ids))
    known = log.next_observation_rows

    full = {n: tree for n, tree in found.items() if known is None or n != "next_observations"}
    leaves = {k: v for name, tree in full.items() for k, v in named_leaves(tree, name).items()}
    steps = row_count(leaves if ids is None else leaves | {"episode_ids": ids})
    if steps == 0:
        raise InputError("the data is empty: it has no steps. Check that the logs were written.")

    check_size(steps, 0)
    observation_space = log.observation_space or _infer_observations(
        found["observations"], found.get("next_observations")
    )
    action_space = log.action_space or _infer_actions(found["actions"])
    column_names = log.origin.observation_names, log.origin.action_names
    observations = _table(found, "observations", observation_space, column_names[0], log.locate)
    next_observations = _table(
        found,
        "next_observations",
        observation_space,
        None,
        log.locate if known is None else lambda row: f"the end of {log.locate(known[row])}",
    )
    actions = _table(found, "actions", action_space, column_names[1], log.locate)
    assert observations is not None and actions is not None
    rewards, step_numbers = found.get("rewards"), found.get("step_numbers")
    terminals = _flags(found.get("terminals"), "terminals", steps, log)
    timeouts = _flags(found.get("timeouts"), "timeouts", steps, log)
    return Columns(
        observations=kinds.as_floats(observations),
        next_observations=None if next_observations is None else kinds.as_floats(next_observations),
        actions=actions,
        rewards=None if rewards is None else kinds.as_floats(_vector(rewards, "rewards", log)),
        terminals=terminals & ~timeouts if log.terminals_include_timeouts else terminals,
        timeouts=timeouts,
        step_numbers=None if step_numbers is None else _vector(step_numbers, "t", log),
        episode_ids=None if ids is None else _vector(ids, "episode_ids", log),
        observation_space=observation_space,
        action_space=action_space,
    )


def check_choices(
    table: Real[np.ndarray, "rows columns"], space: Space, name: str, locate: Callable[[int], str]
) -> None:
    """Refuse a value that its discrete column does not allow."""
    for column, choices in enumerate(kinds.column_choices(space)):
        if choices and len(wrong := np.flatnonzero(~np.isin(table[:, column], choices))):
            raise InputError(
                f"{kinds.column_names(space, name)[column]} is {table[wrong[0], column]:g} at "
                f"{locate(int(wrong[0]))}, but its space allows only {listing(choices)}. "
                "Check that the data belongs to this space."
            )


def _infer_observations(tree: Tree, following: Tree) -> Space:
    """`following` counts too, because a goal state may appear only as a next observation."""
    if isinstance(tree, Mapping):
        others = following if isinstance(following, Mapping) else {}
        return kinds.group({k: _infer_observations(v, others.get(k)) for k, v in tree.items()})
    if isinstance(tree, tuple):
        others = dict(enumerate(following)) if isinstance(following, tuple) else {}
        return kinds.group([_infer_observations(v, others.get(i)) for i, v in enumerate(tree)])
    arrays = [tree, following] if isinstance(following, np.ndarray) else [tree]
    if all(array.ndim == 1 and array.dtype.kind != "f" for array in arrays):
        low, high = min(int(a.min()) for a in arrays), max(int(a.max()) for a in arrays)
        if high - low < MOST_INFERRED_CHOICES and max(-low, high) < 2**24:
            return kinds.discrete(high - low + 1, low)
    return Box(tree.shape[1:] or (1,))


def _infer_actions(actions: np.ndarray) -> Box | Discrete:
    # The type decides, never the values: 0.0 and 1.0 may well be a valve's two favourite settings.
    if actions.dtype.kind != "f" and actions.size:
        choices = logged_choices(actions.reshape(len(actions), -1), MOST_INFERRED_CHOICES)
        if choices:
            return Discrete(actions.shape[1:], choices)
    return Box(actions.shape[1:] or (1,))


def logged_choices(
    actions: Real[np.ndarray, "steps action"], most: int
) -> tuple[tuple[float, ...], ...] | None:
    """The values that each column takes, or None if one takes more than `most`."""
    kind, choices = float if actions.dtype.kind == "f" else int, []
    for column in actions.T:
        # The first rows settle it for nearly all continuous columns, without sorting the rest.
        if len(np.unique(column[: 2 * most])) > most or len(values := np.unique(column)) > most:
            return None
        choices.append(tuple(map(kind, values)))
    return tuple(choices)


def _table(
    found: Mapping[str, Tree],
    name: str,
    space: Space,
    column_names: tuple[str, ...] | None,
    locate: Callable[[int], str],
) -> Real[np.ndarray, "rows columns"] | None:
    if name not in found:
        return None
    leaves = named_leaves(found[name], name)
    expected = dict(kinds.leaves(space, name))
    if leaves.keys() != expected.keys():
        raise InputError(f"there is {listing(leaves)}, but there should be {listing(expected)}.")
    parts = []
    for path, leaf in expected.items():
        array = leaves[path]
        if leaf.size == 0:
            raise InputError(f"{path} has no columns. Give at least one value in each row.")
        # A single value may come with or without an axis of its own.
        if (array.shape[1:] or (1,)) != (leaf.shape or (1,)):
            raise InputError(
                f"each row of {path} has shape {array.shape[1:]}, but should have {leaf.shape}."
            )
        parts.append(array.reshape(len(array), leaf.size))
    table = parts[0] if len(parts) == 1 else np.hstack([kinds.as_floats(part) for part in parts])
    if column_names is not None and not len(column_names) == len(set(column_names)) == space.size:
        raise InputError(
            f"{name} have {space.size} columns, but {len(set(column_names))} different names. "
            "Give each column one name."
        )
    _check_finite(table, column_names or kinds.column_names(space, name), locate)
    check_choices(table, space, name, locate)
    return table


def _vector(array: np.ndarray, name: str, log: Log) -> Shaped[np.ndarray, "steps"]:
    if array.size != len(array):
        raise InputError(f"each row of {name} has shape {array.shape[1:]}. Give one value a row.")
    _check_finite(array.reshape(-1, 1), [name], log.locate)
    return array.reshape(-1)


def _flags(array: np.ndarray | None, name: str, steps: int, log: Log) -> Bool[np.ndarray, "steps"]:
    if array is None:
        return np.zeros(steps, bool)
    array = _vector(array, name, log)
    wrong = np.flatnonzero((array != 0) & (array != 1))
    if len(wrong):
        raise InputError(
            f"{name} is {array[wrong[0]]:g} at {log.locate(int(wrong[0]))}. "
            "A flag must be 0 or 1, or true or false."
        )
    return array.astype(bool)


def _check_finite(
    table: Shaped[np.ndarray, "rows columns"],
    names: list[str] | tuple[str, ...],
    locate: Callable[[int], str],
) -> None:
    if table.dtype.kind != "f":
        return
    for rows in chunks(*table.shape):
        finite = np.isfinite(table[rows])
        if not finite.all():
            row, column = np.argwhere(~finite)[0] + (rows.start, 0)
            what = "NaN or missing" if np.isnan(table[row, column]) else "infinite"
            raise InputError(
                f"{names[column]} is {what} at {locate(int(row))}. Mend that value, "
                "or remove the row and end the episode before it."
            )
