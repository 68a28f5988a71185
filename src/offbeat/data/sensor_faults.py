"""Readings that are no measurements: sentinel values, and sensors that have frozen."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from offbeat.base.chunks import chunks
from offbeat.base.shapes import Real

# -9999 and 8888.8, the ends of integer types with any scaling, and a few instruments' own.
_USUAL = re.compile(
    r"-?([67]999|9{3,}[089]?|8{4,}|7{4,}|3276[78]|6553[456]|214748364[78]|4294967295)0*"
    r"|-(99|99925|1270*|10{3,})|10{6,}"
)
_HUGE = 1e20  # such as float32's largest, or SCPI's 9.9e37
# How far a value must lie from the others, as a multiple of their range. Negative ones are surer.
_FAR_BELOW, _FAR_ABOVE, _FAR_FOR_ANY = 1.0, 3.0, 10.0
_FEW_VALUES, _RARE, _MOST_KINDS = 20, 0.1, 4
_SHORTEST_FREEZE, _CHANCE = 20, 1e-6


class Sentinel(NamedTuple):
    column: int
    value: float
    sure: bool  # it is a usual one, and does not look like a switch's setting


def find_sentinels(table: Real[np.ndarray, "rows columns"]) -> Iterator[Sentinel]:
    """Values that lie far from all the others of their column. NaN is passed over."""
    if len(table) < 2:
        return
    ends = np.fmin.reduce(table, axis=0), np.fmax.reduce(table, axis=0)
    # If a sample has rows all over the range, nothing lies far off.
    sample = np.sort(np.vstack([*ends, table[:: -(-len(table) // 200)]]).astype(float), axis=0)
    with np.errstate(over="ignore", invalid="ignore"):
        widest = np.fmax.reduce(np.diff(sample, axis=0), axis=0)
        suspects = widest > (ends[1] / 4 - ends[0] / 4)
    for column in np.flatnonzero(suspects).tolist():
        if _may_have_one(np.unique(sample[:, column])):
            yield from (Sentinel(column, *found) for found in _in_column(table[:, column]))


def _may_have_one(values: np.ndarray) -> bool:
    """`values` are a sorted sample with the column's ends. This saves sorting all of it."""
    sample = values[~np.isnan(values)].tolist()
    if _is_usual(sample[0]) or _is_usual(sample[-1]):
        return True
    gaps = (sample[1] - sample[0], sample[-1] - sample[-2]) if len(sample) > 4 else (0,)
    return max(gaps) > _FAR_FOR_ANY * (sample[-1] - sample[0] - max(gaps))


def has_usual_sentinel(values: np.ndarray) -> bool:
    """A quick test that any column with a sure one passes."""
    return any(_is_usual(float(end.reduce(values, axis=None))) for end in (np.fmin, np.fmax))


def _in_column(values: Real[np.ndarray, "rows"]) -> list[tuple[float, bool]]:
    distinct, counts = np.unique(values[~np.isnan(values)].astype(float), return_counts=True)
    # Several kinds may hide each other, so all the usual ones are set aside at once.
    first, last = 0, len(distinct) - 1
    while first < min(last, _MOST_KINDS) and _is_usual(distinct[first]) and distinct[first] < 0:
        first += 1
    while last > max(first, len(distinct) - 1 - _MOST_KINDS) and _is_usual(distinct[last]):
        last -= 1
    low, high = float(distinct[first]), float(distinct[last])
    varied, found = last - first >= _FEW_VALUES, []
    for index in *range(first), *range(last + 1, len(distinct)):
        value, rare = float(distinct[index]), counts[index] < _RARE * counts.sum()
        if low - value > _FAR_BELOW * (high - low) or value - high > _FAR_ABOVE * (high - low):
            far = abs(value) > 2 * max(-low, high)
            rare &= low != 0 or high != 0  # an output that is off or fully on
            if far or varied:
                found.append((value, bool(varied or (far and (rare or value < 0 <= low)))))
    if found or not varied:
        return found
    # Any number may be a sentinel, if it comes again to the last digit.
    for index, near, far_end in (0, 1, -1), (-1, -2, 0):
        value, others = float(distinct[index]), distinct[[near, far_end]].tolist()
        apart = abs(value - others[0]) > _FAR_FOR_ANY * abs(others[1] - others[0])
        found += [(value, False)] * bool(apart and counts[index] > 1)
    return found


def _is_usual(value: float) -> bool:
    if abs(value) >= _HUGE:
        return True
    spelled = f"{value:.0f}" if value % 1 == 0 else f"{value:.7g}"
    return (value <= -99 or value >= 999) and bool(_USUAL.fullmatch(spelled.replace(".", "")))


def find_frozen(table: Real[np.ndarray, "rows columns"]) -> Iterator[tuple[int, int, int]]:
    """For each column's longest freeze: the column, and the first and number of its repeats."""
    half, suspects = _SHORTEST_FREEZE // 2, np.zeros(table.shape[1], bool)
    strided = table[::half]  # any freeze holds two of these rows in turn
    for rows in chunks(len(strided) - 1, table.shape[1]):
        same = strided[rows] == strided[rows.start + 1 : rows.stop + 1]
        suspects |= (same & (strided[rows] != 0)).any(axis=0)
    for column in np.flatnonzero(suspects).tolist():
        values = table[:, column]
        starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
        lengths, levels = np.diff(starts, append=len(values)), values[starts]
        # How often a change is followed by none. A set point or a coarse reading mostly stays.
        if (stays := np.mean(lengths > 1)) > 0.5 or len(starts) < _SHORTEST_FREEZE:
            continue
        # A reading at rest or at the end of its range may well stay there.
        inner = (
            (levels != 0) & (levels > np.fmin.reduce(levels)) & (levels < np.fmax.reduce(levels))
        )
        run = int(np.argmax(lengths * inner))
        unlikely = len(starts) * stays ** (lengths[run] - 1) < _CHANCE
        # One that has settled has slowed down first.
        sudden = np.median(lengths[max(run - 5, 0) : run + 6]) == 1
        if inner[run] and lengths[run] >= _SHORTEST_FREEZE and unlikely and sudden:
            yield column, int(starts[run]) + 1, int(lengths[run]) - 1
