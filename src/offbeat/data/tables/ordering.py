"""Putting a table's rows in order, episode by episode."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from offbeat.base.errors import InputError, count
from offbeat.data.options import DataOptions
from offbeat.data.tables.gather import IDS, Table

if TYPE_CHECKING:
    from jaxtyping import Bool, Int

# Of the usual interval. It lets a clock jitter, and catches a single lost row.
USUAL_GAP = 1.5
_SHUFFLES = 5  # changes of run, for each run, that late rows cannot explain
# In a Table: the rows after which one was dropped, because nothing said where it belongs.
_CUT = " cut"


def arrange(table: Table, options: DataOptions) -> Bool[np.ndarray, "rows"]:
    """Sort the table's rows. Returns those that are the last of an unbroken series."""
    _drop_unplaced(table, options.missing)
    series = _series(table)
    seconds = table.seconds
    if seconds is not None:
        series = series if IDS in table.values else _with_restarts(table, series)
        starts = np.full(series.max() + 1, np.inf)
        np.minimum.at(starts, series, seconds)
        series = np.argsort(np.argsort(starts, kind="stable"))[series]
    elif IDS in table.values:
        firsts = np.full(series.max() + 1, len(series))
        np.minimum.at(firsts, series, np.arange(len(series)))
        series = firsts[series]
    steps = np.diff(series)
    mixed = (steps < 0).any() and len(np.unique(series)) <= np.count_nonzero(steps)
    back = seconds is not None and ((steps == 0) & (np.diff(seconds) < 0)).any()
    if (steps < 0).any() or back:
        order = np.lexsort((series,) if seconds is None else (seconds, series))
        table.keep(order)
        series = series[order]
        table.notes += ["Rows of different episodes were mixed, and are regrouped."] * int(mixed)
        table.notes += ["The rows were not in time order, and are sorted."] * int(back)
    ends = np.append(np.diff(series) != 0, True)
    if table.seconds is not None:
        ends = _cut_at_gaps(table, _drop_repeats(table, ends), options.max_gap)
    return ends | table.values.pop(_CUT, False)


def _drop_unplaced(table: Table, missing: str) -> None:
    """Deal with rows that have no time or no episode."""
    keys = {" ".join(table.roles.time): table.seconds, table.roles.episode: table.values.get(IDS)}
    if missing == "hold" and IDS in table.values:  # as a sheet's merged cells are saved
        firsts = np.append(True, np.diff(table.places.owners) != 0)
        table.values[IDS][:] = held(table.values[IDS], firsts)
    lost = np.zeros(len(table), bool)
    for name, values in keys.items():
        if values is not None and (holes := np.isnan(values)).any():
            if missing == "error" or holes.all():
                raise hole_error(table, int(holes.argmax()), str(name), holes)
            lost |= holes
    if lost.all():
        raise InputError("no row has both a time and an episode. Mend the table.")
    if lost.any():
        table.notes.append(
            f"Dropped {count(int(lost.sum()), 'row')} with no time or episode (first at "
            f"{table.places(int(lost.argmax()))})."
        )
        if table.seconds is None:  # with times, the gap shows it
            # Any episode might have lost a step there.
            series, epochs = table.values[IDS], np.cumsum(lost)
            order = np.argsort(series, kind="stable")
            table.values[_CUT] = np.zeros(len(table), bool)
            table.values[_CUT][order[:-1]] = np.diff(epochs[order]) != 0
        table.keep(np.flatnonzero(~lost))


def hole_error(table: Table, row: int, column: str, holes: Bool[np.ndarray, "rows"]) -> InputError:
    if holes.all():
        return InputError(f"the column {column!r} has no values. Leave it out, or mend the table.")
    return InputError(
        f"{table.places(row)}, column {column!r}: the value is missing or NaN "
        f"({count(int(holes.sum()), 'row')} in all). Mend it, or give --missing split to end the "
        "episode there, or --missing hold to repeat the value before."
    )


def held(values: np.ndarray, firsts: Bool[np.ndarray, "rows"]) -> np.ndarray:
    """Each hole filled with the value before it, but never across the rows in `firsts`."""
    rows = np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))
    sources = np.where(np.isnan(values) & ~firsts.reshape(rows.shape), 0, rows)
    return np.take_along_axis(values, np.maximum.accumulate(sources, axis=0), axis=0)


def _series(table: Table) -> Int[np.ndarray, "rows"]:
    """A number for each row's episode: its id's, or else its file's."""
    files = table.places.owners.astype(np.int64)
    if IDS not in table.values:
        return files
    ids = table.values[IDS].astype(np.int64)
    if files[0] == files[-1]:
        return ids
    pairs, parts = np.unique(ids * (files[-1] + 1) + files, return_inverse=True)
    owners = pairs // (files[-1] + 1)
    shared = np.diff(owners) == 0
    if not shared.any():
        return ids
    if table.seconds is None:
        # An episode goes on if it ends one file and begins the next.
        joined = shared.sum() == ((np.diff(files) != 0) & (np.diff(ids) == 0)).sum()
    else:
        starts, stops = np.full(len(pairs), np.inf), np.full(len(pairs), -np.inf)
        np.minimum.at(starts, parts, table.seconds)
        np.maximum.at(stops, parts, table.seconds)
        order = np.lexsort((starts, owners))
        joined = (starts[order][1:] > stops[order][:-1])[shared].all()
    table.notes.append(
        f"Some ids in {table.roles.episode!r} are in several files. "
        + (
            "Each is one episode that goes on."
            if joined
            else "Each file's are episodes of its own."
        )
    )
    return ids if joined else parts


def _with_restarts(table: Table, files: Int[np.ndarray, "rows"]) -> Int[np.ndarray, "rows"]:
    """Tell a clock that starts again with each run from rows that are merely out of order."""
    assert table.seconds is not None
    others = np.diff(files) != 0
    back = (np.diff(table.seconds) < 0) & ~others
    if not back.any():
        return files
    runs, flagged = np.append(0, np.cumsum(back | others)), np.zeros(len(back), bool)
    for name in table.roles.flags:
        flagged |= table.values[name][:-1] == 1
    if flagged[back].all():
        table.notes.append("The time starts again after end flags, so each run is sorted alone.")
        return runs
    # Sorting would shuffle the runs together like cards. Rows that only repeat others do not count.
    order = np.lexsort((table.seconds, files))
    order = order[np.append(True, np.diff(table.seconds[order]) != 0)]
    if np.count_nonzero(np.diff(runs[order])) > _SHUFFLES * runs[-1]:
        raise InputError(
            f"{table.places(int(back.argmax()) + 1)}: the time starts again, and sorting would mix "
            "two runs. Give --episode, or flag the end of each run."
        )
    return files


def _drop_repeats(table: Table, ends: Bool[np.ndarray, "rows"]) -> Bool[np.ndarray, "rows"]:
    assert table.seconds is not None
    twins = np.flatnonzero((np.diff(table.seconds) == 0) & ~ends[:-1])
    if not len(twins):
        return ends
    for name, values in table.values.items():
        first, second = (
            values[twins].reshape(len(twins), -1),
            values[twins + 1].reshape(len(twins), -1),
        )
        differs = ((first != second) & ~(np.isnan(first) & np.isnan(second))).any(axis=1)
        if differs.any():
            row = int(twins[differs.argmax()])
            raise InputError(
                f"{table.places(row)} and {table.places(row + 1)} have a duplicate time in "
                f"{' '.join(table.roles.time)!r}, but differ in {name!r}. Remove one. If they are "
                "of different episodes, give --episode; if the clock is coarse or was put back, "
                "leave --time out."
            )
    table.notes.append(
        f"Dropped {count(len(twins), 'duplicate row')} with the time and values of another (first "
        f"at {table.places(int(twins[0]) + 1)})."
    )
    table.keep(np.delete(np.arange(len(ends)), twins + 1))
    return np.delete(ends, twins)


def _cut_at_gaps(
    table: Table, ends: Bool[np.ndarray, "rows"], longest: float | None
) -> Bool[np.ndarray, "rows"]:
    assert table.seconds is not None
    inside = ~ends[:-1]
    for name in table.roles.flags:
        inside &= table.values[name][:-1] != 1
    intervals = np.diff(table.seconds)
    if not inside.any():
        return ends
    usual = float(np.quantile(intervals[inside], 0.5, method="lower"))
    longest = longest or USUAL_GAP * usual
    gaps = inside & (intervals > longest)
    if gaps.any():
        table.notes.append(
            f"Rows are usually {usual:.4g} apart, so episodes end at "
            f"{count(int(gaps.sum()), 'gap')} of over {longest:.4g} (first after "
            f"{table.places(int(gaps.argmax()))}). --max-gap sets that length."
        )
    if (short := inside & (intervals < usual / 2)).mean() > 0.05:
        table.notes.append(
            f"The rows are unevenly spaced: {short.mean():.0%} follow in under half the usual "
            "time. A step is a row, however long it took, so resample the table at one rate."
        )
    return ends | np.append(gaps, False)
