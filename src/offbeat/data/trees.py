"""Trees of arrays, which is how dict and tuple observations are read."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from offbeat.base.errors import InputError
from offbeat.data.limits import check_row_shape

# An array with a row for each step, or a dict or tuple of such trees.
Tree = Any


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


def row_count(**trees: Tree) -> int:
    """The number of rows that all the arrays share. Messages name them by their keywords."""
    arrays = [leaf for name, tree in trees.items() for leaf in named_leaves(tree, name).items()]
    if not arrays:
        raise InputError("a dict or tuple of observations is empty. Give it at least one part.")
    (first_name, first), *others = arrays
    for name, array in others:
        if len(array) != len(first):
            raise InputError(
                f"columns have unequal lengths: {first_name} has {len(first):,} rows, but {name} "
                f"has {len(array):,}. Give each one row for each step."
            )
    return len(first)


def take_rows(tree: Tree, rows: slice | np.ndarray) -> Tree:
    return map_tree(lambda array: array[rows], tree)
