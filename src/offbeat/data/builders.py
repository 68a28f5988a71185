"""Concatenating what a reader finds chunk by chunk, without holding it twice."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from offbeat.base.errors import InputError, listing
from offbeat.data.limits import check_size
from offbeat.data.raw_steps import RawSteps
from offbeat.data.trees import Tree, map_tree, named_leaves, row_count

_CHECKED_FROM = 1 << 16  # bytes; asking for the memory's size takes a system call


class ArrayBuilder:
    """An array, or a tree of them, that grows in place."""

    def __init__(self, name: str) -> None:
        self.name, self.rows = name, 0
        self._tree: Tree = None
        self._arrays: dict[str, np.ndarray] = {}

    def append(self, tree: Tree) -> None:
        is_vector = isinstance(tree, np.ndarray) and tree.ndim == 1
        if is_vector and (self._tree is None or np.ndim(self._arrays.get(self.name, 0)) == 1):
            # A table appends to each of thousands of columns, for each chunk.
            if self._tree is None:
                self._tree, self._arrays = self.name, {self.name: tree[:0].copy()}
            return self._store({self.name: tree}, len(tree))
        leaves = named_leaves(tree, self.name)
        if self._tree is None:
            names = iter(leaves)
            self._tree = map_tree(lambda _: next(names), tree)
            self._arrays = {name: leaf[:0].copy() for name, leaf in leaves.items()}
        shapes = {name: leaf.shape[1:] for name, leaf in leaves.items()}
        before = {name: array.shape[1:] for name, array in self._arrays.items()}
        if shapes != before:
            raise InputError(f"the shapes here are {shapes}, but {before} before. Make them equal.")
        self._store(leaves, row_count(**leaves))

    def _store(self, leaves: Mapping[str, np.ndarray], rows: int) -> None:
        stop = self.rows + rows
        for name, leaf in leaves.items():
            array = self._arrays[name]
            array = self._arrays[name] = array.astype(np.result_type(array, leaf), copy=False)
            if stop > len(array):
                if (size := stop * leaf[:1].nbytes) > _CHECKED_FROM:
                    check_size(stop, size)
                array.resize((stop + stop // 8, *array.shape[1:]), refcheck=False)
            array[self.rows : stop] = leaf
        self.rows = stop

    def build(self) -> Tree:
        """All the rows, or None if nothing was appended."""
        if self._tree is None:
            return None
        return map_tree(lambda name: self._arrays[name][: self.rows], self._tree)


class RawStepsBuilder:
    """Collects the sections of a file: its episodes, lines or batches."""

    def __init__(self) -> None:
        self.rows = 0
        self.sections: list[tuple[int, str]] = []
        self._fields: dict[str, ArrayBuilder] = {}

    def add(self, section: str, fields: Mapping[str, Tree]) -> bool:
        """`fields` are those of `RawSteps`. A section without rows is left out, and gives False."""
        if not (rows := row_count(**fields)):
            return False
        self._fields = self._fields or {name: ArrayBuilder(name) for name in fields}
        if fields.keys() != self._fields.keys():
            raise InputError(
                f"it has {listing(fields)}, but {self.sections[0][1]} has {listing(self._fields)}. "
                "Make them equal."
            )
        for name, builder in self._fields.items():
            builder.append(fields[name])
        self.sections.append((self.rows, section))
        self.rows += rows
        return True

    def build(self, sections_are_episodes: bool = True, **fields: Any) -> RawSteps:
        if not self.sections:
            raise InputError("the data is empty: it has no episodes. Check that they were written.")
        fields |= {name: builder.build() for name, builder in self._fields.items()}
        if sections_are_episodes:
            lengths = np.diff([start for start, _ in self.sections], append=self.rows)
            fields["episode_ids"] = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        return RawSteps(sections=self.sections, **fields)
