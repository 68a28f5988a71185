"""A log: columns as a reader found them, before they are checked and cut into episodes."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from offbeat.base.errors import InputError
from offbeat.data.episodes import Origin
from offbeat.data.limits import check_row_shape
from offbeat.data.places import Places
from offbeat.spaces.kinds import Box, Discrete, Space

if TYPE_CHECKING:
    from jaxtyping import Int

# An array with a row for each step, or a dict or tuple of such trees.
Tree = Any


@dataclass(frozen=True, kw_only=True)
class Log:
    observations: Tree
    actions: Any
    rewards: Any = None
    next_observations: Tree = None
    terminals: Any = None
    timeouts: Any = None
    episode_ids: Any = None
    step_numbers: Any = None  # within the episode, from 0
    # `terminals` is a "done" flag, which is also set at time limits.
    terminals_include_timeouts: bool = False
    # For formats that store only each episode's last observation: the steps that these follow.
    next_observation_rows: Int[np.ndarray, "known"] | None = None
    observation_space: Space | None = None
    action_space: Box | Discrete | None = None
    origin: Origin = field(default_factory=Origin)
    # The first row of each line, file or episode, with its name, for messages.
    parts: list[tuple[int, str]] = field(default_factory=list)
    places: Places | None = None  # in their stead, for tables
    # The Dataset's fields that the file settles, and whether offbeat wrote it, so that its
    # episodes and next observations need no second guess.
    facts: Mapping[str, Any] = field(default_factory=dict)
    exact: bool = False

    def locate(self, row: int) -> str:
        """Words for where a row is."""
        if self.places:
            return self.places(row)
        if not self.parts:
            return f"row {row} (counting from 0)"
        start, name = self.parts[bisect.bisect_right(self.parts, row, key=lambda p: p[0]) - 1]
        return f"row {row} (row {row - start} of {name}, counting from 0)"


def map_tree(function: Callable[[Any], Any], tree: Tree) -> Tree:
    if isinstance(tree, Mapping):
        return {str(key): map_tree(function, part) for key, part in tree.items()}
    if isinstance(tree, tuple):
        return tuple(map_tree(function, part) for part in tree)
    return function(tree)


def named_leaves(tree: Tree, name: str) -> dict[str, Any]:
    """Each array of the tree under its dotted name."""
    if not isinstance(tree, Mapping | tuple):
        return {name: tree}
    parts = tree.items() if isinstance(tree, Mapping) else enumerate(tree)
    return {k: v for key, part in parts for k, v in named_leaves(part, f"{name}.{key}").items()}


def as_numbers(tree: Tree, name: str) -> Tree:
    """The tree with arrays of numbers for leaves. Rows that are dicts or tuples become columns."""
    if isinstance(tree, list) and tree and isinstance(tree[0], Mapping):
        if any(not isinstance(row, Mapping) or row.keys() != tree[0].keys() for row in tree):
            raise InputError(f"the rows of {name} have different keys. Make them equal.")
        tree = {key: [row[key] for row in tree] for key in tree[0]}
    elif isinstance(tree, list) and tree and _has_parts(tree[0]):
        if any(not isinstance(row, list | tuple) or len(row) != len(tree[0]) for row in tree):
            raise InputError(f"the rows of {name} have different parts. Make them equal.")
        tree = tuple(map(list, zip(*tree, strict=True)))
    if isinstance(tree, Mapping):
        return {str(key): as_numbers(part, f"{name}.{key}") for key, part in tree.items()}
    if isinstance(tree, tuple):
        return tuple(as_numbers(part, f"{name}.{index}") for index, part in enumerate(tree))
    try:
        array = np.asarray(tree)
        if array.dtype.kind == "O" and not any(isinstance(v, str) for v in array.flat):
            array = array.astype(np.float64)  # None becomes NaN, and is reported with its row
    except (ValueError, TypeError, OverflowError):
        raise InputError(
            f"{name} is not a table of numbers. Give every row the same number of values."
        ) from None
    if array.dtype.kind not in "biuf":
        held = "text" if array.dtype.kind in "OSU" else f"{array.dtype.name} values"
        raise InputError(f"{name} holds {held}. Give numbers.")
    if array.ndim == 0:
        raise InputError(f"{name} is a single value. Give an array with a row for each step.")
    check_row_shape(name, array.shape[1:], array.dtype)
    return array


def _has_parts(row: Any) -> bool:
    """Whether a row is a tuple observation, such as (array, 1), and not just a row of numbers."""
    if not isinstance(row, list | tuple):
        return False
    nested = [isinstance(part, list | tuple | np.ndarray | Mapping) for part in row]
    if isinstance(row, tuple) or not all(nested):
        return any(nested)
    # JSON has no tuples, but a matrix's rows would be alike.
    return any(isinstance(part, Mapping) for part in row) or len(set(map(len, row))) > 1


def row_count(columns: Mapping[str, np.ndarray]) -> int:
    """The length that all the columns share."""
    if not columns:
        raise InputError("a dict or tuple of observations is empty. Give it at least one part.")
    (first_name, first), *others = columns.items()
    for name, column in others:
        if len(column) != len(first):
            raise InputError(
                f"columns have unequal lengths: {first_name} has {len(first):,} rows, but {name} "
                f"has {len(column):,}. Give each one row for each step."
            )
    return len(first)
