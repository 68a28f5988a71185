"""Columns that each have a time column of their own, as a trend display exports them."""

import itertools
import re
from collections.abc import Collection, Iterator

import numpy as np

from offbeat.base.names import name_key
from offbeat.data.tables.clocks import ORDERS, is_time_name
from offbeat.data.tables.names import with_stem
from offbeat.data.tables.reader import Decimal, TableReader
from offbeat.data.tables.times import Times, combine_date_and_time, try_parse

_TIME_WORD = re.compile(
    r"[ _.:/-]*(time ?stamp|date ?time|time|date|zeit(stempel)?|(?<![a-z])ts?)(?![a-z])[ _.:/-]*"
)
_RISING = 0.8  # of a clock's steps. The time of a last change mostly stands still.
_ZONE_STEP = 1800.0  # seconds


def own_clocks(
    reader: TableReader, used: Collection[str], main: list[int], decimal: Decimal
) -> dict[str, list[int]]:
    """For the used columns that have a clock other than the `main` one, its columns."""
    names = reader.columns
    maybe = [i for i, name in enumerate(names) if _may_be_clock(name) and name not in used]
    clocks = [[i - 1, i][-len(main) :] for i in maybe if i not in main and i >= len(main) - 1]
    if not clocks or (times := _times(reader, main, decimal)) is None:
        return {}
    found = [clock for clock in clocks if _runs_beside(reader, clock, main, times, decimal)]
    starts = sorted(clock[0] for clock in [main, *found])
    return {
        name: clock
        for clock in found
        for name in _named_after(names, clock[-1]) or _placed_after(names, clock, starts)
        if name in used
    }


def first_clock(reader: TableReader) -> list[int]:
    return [index for index, name in enumerate(reader.columns) if _may_be_clock(name)][:1]


def differ(main: np.ndarray, own: np.ndarray) -> bool:
    """By more than the moment between two readings of one scan."""
    steps = np.abs(np.diff(main[~np.isnan(main)]))
    near = np.abs(own - main) <= (np.median(steps) / 4 if len(steps) else 0)
    return bool((~near & ~np.isnan(own)).any())


def differ_at_first(reader: TableReader, main: list[int], own: list[int], decimal: Decimal) -> bool:
    first, second = (_times(reader, clock, decimal) for clock in (main, own))
    return bool(first and second and differ(first.values, second.values))


def _may_be_clock(name: str) -> bool:
    return is_time_name(name) or bool(_TIME_WORD.search(name_key(name)))


def _times(reader: TableReader, clock: list[int], decimal: Decimal) -> Times | None:
    cells = combine_date_and_time([reader.sample.column(index) for index in clock])
    return try_parse(cells, decimal, ORDERS)


def _runs_beside(
    reader: TableReader, clock: list[int], main: list[int], times: Times, decimal: Decimal
) -> bool:
    """Whether it is a second clock, and not the first in another unit or zone, or a duration."""
    own, names = _times(reader, clock, decimal), reader.columns
    if own is None or own.clock != times.clock:
        return False
    values = own.values[~np.isnan(own.values)]
    steps = np.sign(np.diff(values))
    if not len(steps) or abs(steps.mean()) < _RISING:
        return False
    name, first = names[clock[-1]], names[main[-1]]
    named = bool(_named_after(names, clock[-1]))
    repeated = _without_number(name) == _without_number(first)
    if times.clock != "dates":  # a pump's running time rises too
        return repeated or (named and bool(_named_after(names, main[-1])))
    offsets = (own.values - times.values) / _ZONE_STEP
    zone = np.nanmax(np.abs(offsets - offsets.round()), initial=0) < 1e-3
    zone = zone and np.nanmax(offsets, initial=-99) - np.nanmin(offsets, initial=99) <= 2
    return named or repeated or not (zone or re.search(r"utc|gmt|local", name_key(name + first)))


def _without_number(name: str) -> str:
    return re.sub(r"[ _.]*[0-9]+$", "", name_key(name))


def _named_after(names: list[str], clock: int) -> list[str]:
    """`Temp time` is the clock of `Temp` and of `Temp Value`."""
    stem = _TIME_WORD.sub("", re.sub(r" ?[(\[].*", "", name_key(names[clock])), count=1)
    return with_stem(stem, "(value|wert)[ _]?y?", names, names[clock])


def _placed_after(names: list[str], clock: list[int], starts: list[int]) -> Iterator[str]:
    """Each clock stands before its columns. Clocks that stand side by side say nothing by that."""
    if all(later - start > len(clock) for start, later in itertools.pairwise(starts)):
        yield from names[clock[-1] + 1 : next((s for s in starts if s > clock[0]), len(names))]
