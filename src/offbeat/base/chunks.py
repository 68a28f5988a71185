"""Passes over large arrays that keep their temporaries small."""

from collections.abc import Iterator

import numpy as np

from offbeat.base.shapes import Float, Real

_VALUES_A_CHUNK = 1 << 18


def chunks(rows: int, width: int = 1) -> Iterator[slice]:
    """Slices that cover `rows` rows of `width` values each."""
    step = max(1, _VALUES_A_CHUNK // max(width, 1))
    for start in range(0, rows, step):
        yield slice(start, min(start + step, rows))


def mean_and_std(
    table: Real[np.ndarray, "rows columns"],
) -> tuple[Float[np.ndarray, "columns"], Float[np.ndarray, "columns"]]:
    """Each column's mean and standard deviation, summed in float64."""
    mean = table.mean(axis=0, dtype=np.float64)
    squares = sum(np.square(table[rows] - mean).sum(axis=0) for rows in chunks(*table.shape))
    return mean, np.sqrt(squares / len(table))
