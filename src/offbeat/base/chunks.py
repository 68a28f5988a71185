"""Passes over large arrays that keep their temporaries small."""

from collections.abc import Iterator

import numpy as np

from offbeat.base.shapes import Bool, Float, Real

_VALUES_A_CHUNK = 1 << 18
# Rounding errors, as shares of a value: those of arithmetic, and of a trip through float32.
_FLOAT64, _FLOAT32 = 1e-13, 4 * float(np.finfo(np.float32).eps)
_NEAR_ZERO, _FEW_VALUES = 1e-14, 9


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


def constant_columns(table: Real[np.ndarray, "rows columns"]) -> Bool[np.ndarray, "columns"]:
    """Those whose values differ by no more than rounding, as 0.3 and 0.1 + 0.2 do."""
    # The first rows settle it for nearly all that vary.
    head = table[:1000].astype(float)
    with np.errstate(over="ignore"):
        constant = np.ptp(head, axis=0) <= _FLOAT32 * np.abs(head[0]) + 2 * _NEAR_ZERO
    for column in np.flatnonzero(constant):
        constant[column] = _is_constant(table[:, column])
    return constant


def _is_constant(values: Real[np.ndarray, "rows"]) -> bool:
    low, high = float(values.min()), float(values.max())
    size = max(-low, high)
    if high - low <= _FLOAT64 * size:
        return True
    if high - low > _FLOAT32 * size and not (size < _NEAR_ZERO and low <= 0 <= high):
        return False
    # A small signal on top of a large offset has many values, or whole ones.
    distinct = np.unique(values)
    exact = values.dtype != np.float32 and (distinct % 1 == 0).all()
    return len(distinct) <= _FEW_VALUES and not exact
