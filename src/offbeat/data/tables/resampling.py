"""Putting tags on a grid of times. A step has the latest values, and never a later one."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from offbeat.base.errors import InputError, TypedWarning, count, listing
from offbeat.data.options import DataOptions
from offbeat.data.tables.grid import JITTER, find_grid, grid_times
from offbeat.data.tables.intervals import (
    even_interval,
    sample_intervals,
    spelled_interval,
    usual_interval,
)
from offbeat.data.tables.joining import by_episode, check_memory, gather, no_common_time
from offbeat.data.tables.names import is_set_point_name
from offbeat.data.tables.table import IDS, TIMES, Table
from offbeat.data.tables.tags import Tags

# By default a reading may be this many times as old as nine in ten of its tag's ever get.
_OLDEST = 5.0
_RARELY = 10.0  # times the fastest tag's interval
_REPEATS = 0.05  # the share of rows that repeat a value, above which a tag is polled
_FINEST, _COARSEST = 100, 5000  # steps a row and rows a step, on a clock of unknown unit


class BriefTagWarning(TypedWarning):
    """One tag covers so little of the log that most steps are lost."""

    tag: str

    @classmethod
    def of(cls, tag: str, steps: int, usual: int) -> Self:
        warning = cls(
            f"{tag!r} has a value at only {count(steps, 'step')}, where other tags have one at "
            f"{usual:,}. Leave it out to keep those."
        )
        warning.tag = tag
        return warning


class _Logging(NamedTuple):
    """How a tag was logged."""

    usual: float | None  # its interval
    even: bool
    held: bool  # its silence means that it has not changed
    doubtful: bool  # that is only likely
    oldest: float  # the age up to which a reading counts


def resample(tags: Tags, options: DataOptions) -> Table:
    """The tags are sorted. Steps at which a value is not yet known, or too old, are left out."""
    assert options.period is not None
    period, first = options.period, next(iter(tags.values()))
    logging = _find_logging({k: t for k, t in tags.items() if k not in first.roles.flags}, options)
    fastest = logging[max(logging, key=lambda key: len(tags[key]))]
    if first.clock == "numbers" and fastest.usual:
        _check_unit(first, period, fastest.usual)
    readings = [one.oldest for one in logging.values() if not one.held]
    silence = max(readings, default=fastest.oldest)
    episodes = [
        (
            episode,
            parts,
            find_grid([tags[key].values[TIMES][parts[key]] for key in logging], period, silence),
        )
        for episode, parts in by_episode(tags)
        if all(parts[key].start < parts[key].stop for key in logging)
    ]
    total = sum(float(grid.steps.sum()) for _, _, grid in episodes)
    check_memory(tags, total, f"Give a longer --period than {period:g}, or a shorter --max-gap.")
    if not total:
        raise no_common_time(tags)

    # The grid's rounding errors must not make a reading late.
    largest = max(float(np.abs(tag.values[TIMES]).max(initial=0)) for tag in tags.values())
    slack = max(1e-9 * period, 4 * math.ulp(largest))
    grids = [grid_times(grid, period) for _, _, grid in episodes]
    times, ends = (np.concatenate(part) for part in zip(*grids, strict=True))
    known, stale, unknown, rows = np.ones(len(times), bool), {}, {}, {}
    for key, tag in tags.items():
        own = [
            (parts[key], grid + slack)
            for (_, parts, _), (grid, _) in zip(episodes, grids, strict=True)
        ]
        if key not in logging:
            rows[key] = np.concatenate([_flag_rows(tag, key, *one, JITTER * period) for one in own])
            continue
        found = [_latest(tag, key, *one, logging[key], options, slack) for one in own]
        rows[key], old = (np.concatenate(part) for part in zip(*found, strict=True))
        known &= (rows[key] >= 0) & ~old
        stale[key], unknown[key] = int(old.sum()), int((old | (rows[key] < 0)).sum())
    if not known.any():
        raise no_common_time(tags)
    table = gather(tags, times, rows)
    changes = np.append(np.diff(table.values[IDS]) != 0, True) if IDS in tags else False
    if not known.all():
        table.keep(np.flatnonzero(known))
    table.ends = (ends | changes | ~np.roll(known, -1))[known]
    table.period = period
    table.logged_period = even_interval(max(tags.values(), key=len).values[TIMES])
    stretches = len(np.unique(np.cumsum(np.roll(ends, 1))[known]))
    table.notes += _notes(table, logging, stale, max(stretches - len(episodes), 0), silence)
    table.notes += _long_holds(tags, logging)
    table.notes += _brief_tag(unknown, len(times))
    return table


def _brief_tag(unknown: dict[str, int], steps: int) -> Iterator[BriefTagWarning]:
    """`unknown` counts the steps that each tag lacks. Those that most lack lie outside the log."""
    *others, brief = sorted(unknown, key=unknown.__getitem__)
    usual = steps - unknown[others[len(others) // 2] if others else brief]
    if (own := steps - unknown[brief]) < usual / 2:
        yield BriefTagWarning.of(brief, own, usual)


def _check_unit(tag: Table, period: float, usual: float) -> None:
    if not 1 / _FINEST <= period / usual <= _COARSEST:
        raise InputError(
            f"--period {period:g} is in the unit of {tag.roles.time[0]!r}, whose rows are "
            f"{usual:g} apart. Give it in that unit, or save a spreadsheet's day numbers as dates."
        )


def _long_holds(tags: Tags, logging: dict[str, _Logging]) -> Iterator[str]:
    """Where a held tag may rather have failed: it seldom rests, or may be a measurement."""
    end, found = max(float(tag.values[TIMES].max()) for tag in map(tags.__getitem__, logging)), []
    fastest = max(logging, key=lambda key: len(tags[key]))
    for key, one in logging.items():
        if one.held and one.doubtful:
            tag, busy = tags[key], tags[fastest].values[TIMES]
            times = np.append(tag.values[TIMES], end)
            # Only silences in which the plant was logged count.
            row = int(np.diff(np.searchsorted(busy, times)).argmax())
            if key != fastest and (length := times[row + 1] - times[row]) > one.oldest:
                held = spelled_interval(length, tag.clock)
                found.append(f"{key!r} for {held} from {tag.origins.locate(row)}")
    if found:
        yield (
            f"Held through a long silence: {listing(found, 4)}. If that was an outage, add a row "
            "that says No Data where it began."
        )


def _find_logging(tags: Tags, options: DataOptions) -> dict[str, _Logging]:
    usuals = {key: usual_interval(tag.values[TIMES]) for key, tag in tags.items()}
    fastest, found = min(filter(None, usuals.values()), default=0.0), {}
    for key, tag in tags.items():
        times, values = tag.values[TIMES], tag.values[key].reshape(len(tag), -1)[:, 0]
        even = len(tag) > 5 and even_interval(times) is not None
        polled = even and np.mean(values[1:] == values[:-1]) > _REPEATS
        chosen = key in tag.roles.actions or key in tag.roles.categorical or is_set_point_name(key)
        rare = not even and (usuals[key] or math.inf) > _RARELY * fastest
        held = (chosen or rare or tag.on_change or tag.labels(key) is not None) and not polled
        steps = sample_intervals(times)
        longer = float(np.quantile(steps, 0.9, method="lower")) if len(steps) else 0.0
        oldest = options.max_gap or max(_OLDEST * longer, options.period or 0)
        doubtful = even or not (chosen or tag.on_change)
        found[key] = _Logging(usuals[key], even, held, doubtful, oldest)
    return found


def _latest(
    tag: Table,
    key: str,
    part: slice,
    grid: np.ndarray,
    logging: _Logging,
    options: DataOptions,
    slack: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The tag's row for each step, or -1 before its first; and the steps at which it is too old."""
    times = tag.values[TIMES][part]
    rows = np.searchsorted(times, grid, side="right") - 1
    oldest = np.full(len(grid), math.inf if logging.held else logging.oldest)
    if logging.held and logging.even:  # a tag that changed all the time has stopped being logged
        oldest[rows == len(times) - 1] = max(logging.oldest, 3 * np.diff(times).max(initial=0))
    old = (rows >= 0) & (grid - times[rows] > oldest + 2 * slack)
    lacking = np.isnan(tag.values[key][part]).reshape(len(times), -1).any(axis=1)
    if options.missing == "hold" and lacking.any():
        good = np.maximum.accumulate(np.where(lacking, -1, np.arange(len(times))))[rows]
        # A held value was good until the outage began.
        since = times[np.minimum(good + logging.held, len(times) - 1)]
        old |= (rows > good) & (good >= 0) & (grid - since > logging.oldest + 2 * slack)
        rows = np.where(rows < 0, -1, good)
    return np.where(rows < 0, -1, rows + part.start), old


def _flag_rows(tag: Table, key: str, part: slice, grid: np.ndarray, early: float) -> np.ndarray:
    """A flag belongs to the step in which it was set, or to one that it is only `early` for."""
    rows, flagged = np.full(len(grid), -1), part.start + np.flatnonzero(tag.values[key][part] == 1)
    steps = np.searchsorted(grid, tag.values[TIMES][flagged] + early, side="right") - 1
    rows[steps[steps >= 0]] = flagged[steps >= 0]
    return rows


def _notes(
    table: Table, logging: dict[str, _Logging], stale: dict[str, int], gaps: int, silence: float
) -> Iterator[str]:
    def length(value: float) -> str:
        return spelled_interval(value, table.clock)

    period = table.period or 0
    unit = f", in the unit of {table.roles.time[0]!r}" * (table.clock == "numbers")
    held = [repr(key) for key, one in logging.items() if one.held and key != IDS]
    yield (
        f"Resampled to {count(len(table), 'step')}, one every {length(period)}{unit}."
        + f" Taken to stay the same until their next row, however late: {listing(held)}."
        * bool(held)
    )
    if gaps:
        yield (
            f"Episodes end at {count(gaps, 'gap')} of over {length(silence)} in all the tags. "
            "--max-gap sets that length."
        )
    if old := [f"{key!r} at {count(steps, 'step')}" for key, steps in stale.items() if steps]:
        yield (
            f"Episodes end where a value is too old: {listing(old)}. If a tag is logged only when "
            "it changes, raise --max-gap."
        )
    slow = (key for key, one in logging.items() if one.even and (one.usual or 0) > 1.5 * period)
    if slow_names := [repr(key) for key in slow if not logging[key].held]:
        yield (
            f"Logged less often than --period, and so repeated in steps between: "
            f"{listing(slow_names)}."
        )
