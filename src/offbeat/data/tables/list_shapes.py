"""The shape of a cell that holds a list, which may be nested."""

import itertools
import re

import polars as pl

from offbeat.data import limits

LIST_ENTRY = r"[^\[\](),;\s]+"


def spelled_shape(cell: str) -> tuple[int, ...]:
    """The shape of nested lists, from how many brackets open at each depth."""
    depth, opened = 0, [0] * (limits.DEEPEST + 2)
    for bracket in re.findall(r"[\[\]]", cell):
        if bracket == "[" and 0 <= depth < len(opened):
            opened[depth] += 1
        depth += 1 if bracket == "[" else -1
    counts = [*filter(None, opened), len(re.findall(LIST_ENTRY, cell))]
    return tuple(inner // outer for outer, inner in itertools.pairwise(counts))


def typed_shape(cell: pl.Series) -> tuple[int, ...]:
    shape: list[int] = []
    while len(cell) and isinstance(inner := cell[0], pl.Series) and len(shape) <= limits.DEEPEST:
        shape.append(len(cell := inner))
    return tuple(shape)
