"""Joining what a reader finds piece by piece, without holding it twice."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from offbeat.base.errors import InputError, listing
from offbeat.data.limits import check_size
from offbeat.data.log import Log, Tree, map_tree, named_leaves, row_count


class Stack:
    """The pieces of one column."""

    def __init__(self, name: str) -> None:
        self.name, self.rows = name, 0
        self._tree: Tree = None
        self._arrays: dict[str, np.ndarray] = {}

    def append(self, tree: Tree) -> None:
        leaves = named_leaves(tree, self.name)
        if self._tree is None:
            names = iter(leaves)
            self._tree = map_tree(lambda _: next(names), tree)
            self._arrays = {name: leaf[:0].copy() for name, leaf in leaves.items()}
        shapes = {name: leaf.shape[1:] for name, leaf in leaves.items()}
        expected = {name: array.shape[1:] for name, array in self._arrays.items()}
        if shapes != expected:
            raise InputError(
                f"the shapes here are {shapes}, but {expected} before. Make them equal."
            )
        stop = self.rows + row_count(leaves)
        for name, leaf in leaves.items():
            array = self._arrays[name]
            array = self._arrays[name] = array.astype(np.result_type(array, leaf), copy=False)
            if stop > len(array):
                check_size(stop, stop * leaf[:1].nbytes)
                array.resize((stop + stop // 8, *array.shape[1:]), refcheck=False)
            array[self.rows : stop] = leaf
        self.rows = stop

    def result(self) -> Tree:
        """The joined column, or None if nothing was appended."""
        if self._tree is None:
            return None
        return map_tree(lambda name: self._arrays[name][: self.rows], self._tree)


class Pieces:
    """A file's episodes or batches, each with columns that are named as a Log's."""

    def __init__(self) -> None:
        self.rows = 0
        self._parts: list[tuple[int, str]] = []
        self._stacks: dict[str, Stack] = {}

    def __len__(self) -> int:
        return len(self._parts)

    def add(self, place: str, columns: Mapping[str, Tree]) -> bool:
        """False for a piece without rows, which is left out."""
        leaves = {k: v for n, tree in columns.items() for k, v in named_leaves(tree, n).items()}
        if not (rows := row_count(leaves)):
            return False
        self._stacks = self._stacks or {name: Stack(name) for name in columns}
        if columns.keys() != self._stacks.keys():
            raise InputError(
                f"it has {listing(columns)}, but {self._parts[0][1]} has {listing(self._stacks)}. "
                "Make them equal."
            )
        for name, stack in self._stacks.items():
            stack.append(columns[name])
        self._parts.append((self.rows, place))
        self.rows += rows
        return True

    def log(self, **fields: Any) -> Log:
        if not self._parts:
            raise InputError("the data is empty: it has no episodes. Check that they were written.")
        columns = {name: stack.result() for name, stack in self._stacks.items()}
        return Log(**columns, parts=self._parts, **fields)

    def episodes(self, **fields: Any) -> Log:
        """The log in which each piece is an episode."""
        lengths = np.diff([start for start, _ in self._parts] + [self.rows])
        ids = np.repeat(np.arange(len(self), dtype=np.int32), lengths)
        return self.log(episode_ids=ids, **fields)
