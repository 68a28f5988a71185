"""Putting a table's rows in order, episode by episode."""

import numpy as np

from offbeat.base.errors import InputError, count
from offbeat.data.options import DataOptions, NeedsOptionsError
from offbeat.data.tables.intervals import even_interval
from offbeat.data.tables.missing import forward_fill, missing_error
from offbeat.data.tables.table import IDS, TIMES, Table

# Of the usual interval. It lets a clock jitter, and catches a single lost row.
USUAL_GAP = 1.5
SHUFFLES = 5  # changes of run, for each run, that late rows cannot explain
# In a Table: the rows after which one was dropped, because nothing said where it belongs.
_CUT = "\0cut"


def sort_rows(table: Table, options: DataOptions) -> np.ndarray:
    """Sort the table's rows. Returns those that are the last of an unbroken series."""
    if table.ends is not None:
        return table.ends
    series, seconds = number_series(table, options), table.values.get(TIMES)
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
    if seconds is not None:
        ends = _cut_at_gaps(table, _drop_duplicates(table, ends), options.max_gap)
    return ends | table.values.pop(_CUT, False)


def number_series(table: Table, options: DataOptions) -> np.ndarray:
    """For each row, the number of its episode or file, in the order of their starts."""
    _drop_unassigned(table, options.missing)
    series = _episode_numbers(table)
    seconds = table.values.get(TIMES)
    if seconds is not None and IDS not in table.values:
        series = _split_at_restarts(table, series)
    starts = np.full(series.max() + 1, np.inf)
    np.minimum.at(starts, series, np.arange(float(len(series))) if seconds is None else seconds)
    return np.argsort(np.argsort(starts, kind="stable"))[series]


def _drop_unassigned(table: Table, missing: str) -> None:
    """Deal with rows that have no time or no episode."""
    if missing == "hold" and IDS in table.values:  # as a sheet's merged cells are saved
        firsts = np.append(True, np.diff(table.origins.file_indices) != 0)
        table.values[IDS][:] = forward_fill(table.values[IDS], firsts)
    lost = np.zeros(len(table), bool)
    for key, name in (TIMES, " ".join(table.roles.time)), (IDS, str(table.roles.episode)):
        if key in table.values and (rows := table.missing(key)).any():
            if missing == "error" or rows.all():
                raise missing_error(table, name, rows)
            lost |= rows
    if lost.all():
        raise InputError("no row has both a time and an episode. Mend the table.")
    if lost.any():
        table.notes.append(
            f"Dropped {count(int(lost.sum()), 'row')} with no time or episode (first at "
            f"{table.locate_first(lost)})."
        )
        if TIMES not in table.values:  # with times, the gap shows it
            # Any episode might have lost a step there.
            series, epochs = table.values[IDS], np.cumsum(lost)
            order = np.argsort(series, kind="stable")
            table.values[_CUT] = np.zeros(len(table), bool)
            table.values[_CUT][order[:-1]] = np.diff(epochs[order]) != 0
        table.keep(np.flatnonzero(~lost))


def _episode_numbers(table: Table) -> np.ndarray:
    """A number for each row's episode: its id's, or else its file's."""
    files = table.origins.file_indices.astype(np.int64)
    if IDS not in table.values:
        return files
    ids = table.values[IDS].astype(np.int64)
    if files[0] == files[-1] or table.joined:
        return ids
    pairs, parts = np.unique(ids * (files[-1] + 1) + files, return_inverse=True)
    owners = pairs // (files[-1] + 1)
    shared = np.diff(owners) == 0
    if not shared.any():
        return ids
    if TIMES not in table.values:
        # An episode goes on if it ends one file and begins the next.
        joined = shared.sum() == ((np.diff(files) != 0) & (np.diff(ids) == 0)).sum()
    else:
        starts, stops = np.full(len(pairs), np.inf), np.full(len(pairs), -np.inf)
        np.minimum.at(starts, parts, table.values[TIMES])
        np.maximum.at(stops, parts, table.values[TIMES])
        order = np.lexsort((starts, owners))
        joined = (starts[order][1:] > stops[order][:-1])[shared].all()
    how = "Each is one episode that goes on." if joined else "Each file's are episodes of its own."
    table.notes.append(f"Some ids in {table.roles.episode!r} are in several files. {how}")
    return ids if joined else parts


def _split_at_restarts(table: Table, files: np.ndarray) -> np.ndarray:
    """Tell a clock that starts again with each run from rows that are merely out of order."""
    others = np.diff(files) != 0
    back = (np.diff(table.values[TIMES]) < 0) & ~others
    if not back.any():
        return files
    runs = np.append(0, np.cumsum(back | others))
    if table.flagged()[:-1][back].all():
        table.notes.append("The time starts again after end flags, so each run is sorted alone.")
        return runs
    # Sorting would shuffle the runs together like cards. Rows that only repeat others do not count.
    order = np.lexsort((table.values[TIMES], files))
    order = order[np.append(True, np.diff(table.values[TIMES][order]) != 0)]
    if np.count_nonzero(np.diff(runs[order])) > SHUFFLES * runs[-1]:
        raise InputError(
            f"{table.locate_first(back, 1)}: the time starts again, and sorting would mix "
            "two runs. Give --episode, or flag the end of each run."
        )
    return files


def _drop_duplicates(table: Table, ends: np.ndarray) -> np.ndarray:
    pairs = np.flatnonzero((np.diff(table.values[TIMES]) == 0) & ~ends[:-1])
    if not len(pairs):
        return ends
    locate = table.origins.locate
    for name, values in table.values.items():
        first, second = (values[rows].reshape(len(pairs), -1) for rows in (pairs, pairs + 1))
        differs = ((first != second) & ~(np.isnan(first) & np.isnan(second))).any(axis=1)
        if differs.any():
            row = int(pairs[differs.argmax()])
            raise NeedsOptionsError(
                f"{locate(row)} and {locate(row + 1)} have a duplicate time in "
                f"{' '.join(table.roles.time)!r}, but differ in {name!r}. Remove one. If they are "
                "of different episodes, give --episode; if the clocks went back, --time-zone; and "
                "if each row is one tag's, --long. If the clock is coarse, leave --time out.",
                time=None,
            )
    table.notes.append(
        f"Dropped {count(len(pairs), 'duplicate row')} with the time and values of another (first "
        f"at {locate(int(pairs[0]) + 1)})."
    )
    table.keep(np.delete(np.arange(len(ends)), pairs + 1))
    return np.delete(ends, pairs)


def _cut_at_gaps(table: Table, ends: np.ndarray, longest: float | None) -> np.ndarray:
    inside, intervals = ~(ends | table.flagged())[:-1], np.diff(table.values[TIMES])
    if not inside.any():
        return ends
    usual = float(np.quantile(intervals[inside], 0.5, method="lower"))
    table.logged_period = even_interval(table.values[TIMES])
    table.period = None if table.clock == "numbers" else table.logged_period
    longest = longest or USUAL_GAP * usual
    gaps = inside & (intervals > longest)
    if gaps.any():
        table.notes.append(
            f"Rows are usually {usual:.4g} apart, so episodes end at "
            f"{count(int(gaps.sum()), 'gap')} of over {longest:.4g} (first after "
            f"{table.locate_first(gaps)}). --max-gap sets that length."
        )
    if (short := inside & (intervals < usual / 2)).mean() > 0.05:
        table.notes.append(
            f"The rows are unevenly spaced: {short.mean():.0%} follow in under half the usual "
            "time. A step is a row, however long it took, so resample the table with --period."
        )
    return ends | np.append(gaps, False)
