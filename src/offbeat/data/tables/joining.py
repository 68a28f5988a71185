"""Joining tags on the times that they share."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from offbeat.base.errors import InputError, count, listing
from offbeat.data import limits
from offbeat.data.options import DataOptions, NeedsOptionsError
from offbeat.data.row_origins import RowOrigins
from offbeat.data.tables.columns import Cause
from offbeat.data.tables.intervals import spelled, usual_interval
from offbeat.data.tables.ordering import SHUFFLES
from offbeat.data.tables.table import IDS, TIMES, Table
from offbeat.data.tables.tags import Tags

_SHARED = 0.9  # of the times of all tags, which each must have
_SURELY = 10_000  # times, among which a sparse tag is no accident
_CLASHES = 0.2  # the share of a tag's rows that may change its value twice at one time


def sort_tags(tags: Tags, options: DataOptions) -> None:
    """Put each tag in time order, episode by episode, with one row for each time."""
    clashed = []
    for key, tag in tags.items():
        times, ids = tag.values[TIMES], tag.values.get(IDS) if key != IDS else None
        steps = np.diff(times)
        if (steps > 0).all() and (ids is None or (np.diff(ids) >= 0).all()):
            continue
        # Of rows with one time, the one that was written last comes last.
        rows = np.arange(len(tag))[:: -1 if (steps < 0).sum() > (steps > 0).sum() else 1]
        runs = np.append(0, np.cumsum(np.diff(times[rows]) < 0))
        order = np.lexsort([axis[rows] for axis in (times, ids) if axis is not None])
        tag.keep(rows[order])
        again = np.diff(tag.values[TIMES]) == 0
        # Sorting would shuffle two series together like cards. An overlap only repeats its rows.
        turns = (np.diff(runs[order][np.append(True, ~again)]) != 0).sum()
        if turns > max(SHUFFLES * runs[-1], len(tag) / 10):
            first = np.diff(runs[order]) != 0
            raise InputError(
                f"{tag.locate_first(first)} and {tag.locate_first(first, 1)} begin two series of "
                f"{key!r} over the same time. If they are runs, mark them in a column for "
                "--episode. If they are sensors, give --long both columns that name them, as in "
                "_field,host."
            )
        again &= True if ids is None else np.diff(tag.values[IDS]) == 0
        values = tag.values[key].reshape(len(tag), -1)
        alike = (values[1:] == values[:-1]) | (np.isnan(values[1:]) & np.isnan(values[:-1]))
        clashes = again & ~alike.all(axis=1)
        if clashes.any() and (not options.period or clashes.sum() > max(_CLASHES * len(tag), 3)):
            raise InputError(
                f"{tag.locate_first(clashes)} and {tag.locate_first(clashes, 1)} give {key!r} "
                "different values at one time. If it changed twice there, give --period, which "
                "takes the last. If they are of two runs, give --episode; if of two sensors, name "
                "those apart; and if the clocks went back, give --time-zone."
            )
        clashed += [f"{key!r} at {tag.locate_first(clashes, 1)}"] if clashes.any() else []
        tag.keep(np.flatnonzero(~np.append(again, False)))
    notes = next(iter(tags.values())).notes
    if clashed:
        notes.append(f"Of several values with one time, the last counts: {listing(clashed, 3)}.")
    if mixed := [repr(key) for key, tag in tags.items() if _alternates(tag, key)]:
        notes.append(
            f"The values of {listing(mixed)} alternate, as those of two sensors with one name do. "
            "If so, give --long both columns that name them, as in _field,host."
        )


def _alternates(tag: Table, key: str) -> bool:
    values = tag.values[key][:2000]
    if values.ndim > 1 or key in tag.roles.actions or len(np.unique(values)) < 10:
        return False
    near, far = (np.median(np.nan_to_num(np.abs(values[n:] - values[:-n]))) for n in (1, 2))
    return bool(far < near / 5)


def by_episode(tags: Tags) -> Iterator[tuple[float, dict[str, slice]]]:
    """Each episode's id, and every tag's rows in it. The tags are sorted."""
    ids = [tag.values[IDS] for key, tag in tags.items() if IDS in tag.values and key != IDS]
    if not ids:
        yield 0, {key: slice(0, len(tag)) for key, tag in tags.items()}
        return
    every = np.unique(np.concatenate(ids))
    ends = {
        key: [np.searchsorted(tag.values[IDS], every, side).tolist() for side in ("left", "right")]
        for key, tag in tags.items()
    }
    for index, episode in enumerate(every):
        yield episode, {key: slice(low[index], high[index]) for key, (low, high) in ends.items()}


def gather(tags: Tags, times: np.ndarray, rows: dict[str, np.ndarray]) -> Table:
    """A table of these rows of each tag, where -1 is none. Messages name each step's newest."""
    first = next(iter(tags.values()))
    values, causes, newest = {TIMES: times}, {}, np.full(len(times), -np.inf)
    files, numbers = np.zeros(len(times), np.int32), np.zeros(len(times), np.uint32)
    for key, tag in tags.items():
        own = rows.pop(key)
        if not len(tag):  # a flag that is never set
            values[key] = np.zeros(len(times))
            continue
        column = values[key] = tag.values[key][own]
        column[own < 0] = 0 if key in first.roles.flags else np.nan
        if np.isnan(column).any():  # what was an error has been refused in the tag's own rows
            causes[key] = np.full(len(times), Cause.DECLARED, np.uint8)
        logged = tag.values[TIMES][own]
        newer = np.flatnonzero((logged > newest) & (own >= 0))
        newest[newer] = logged[newer]
        files[newer], numbers[newer] = (
            x[own[newer]] for x in (tag.origins.file_indices, tag.origins.rows)
        )
    columns = {key: tag.columns[key] for key, tag in tags.items()}
    origins = RowOrigins(first.origins.files, files, numbers)
    return dataclasses.replace(
        first, values=values, columns=columns, origins=origins, causes=causes, joined=True
    )


def check_memory(tags: Tags, rows: float, mend: str) -> None:
    """Each column exists as indices, as values and in the dataset's arrays."""
    width = sum(tag.width(key) or 1 for key, tag in tags.items())
    limits.check_grid(rows, rows * (20 * width + 80), mend)


def join(tags: Tags) -> Table:
    """A row for each time, from when the last tag begins until the first one stops."""
    needed = [key for key in tags if key not in next(iter(tags.values())).roles.flags]
    times, ids, rows = [], [], {key: list[np.ndarray]() for key in tags}
    for episode, parts in by_episode(tags):
        own = {key: tags[key].values[TIMES][part] for key, part in parts.items()}
        if not all(len(own[key]) for key in needed):
            continue
        start, stop = max(own[key][0] for key in needed), min(own[key][-1] for key in needed)
        shared = own[needed[0]]
        if not all(np.array_equal(shared, own[key]) for key in needed):
            shared = np.unique(np.concatenate([own[key] for key in needed]))
        times.append(shared := shared[(start <= shared) & (shared <= stop)])
        ids.append(np.full(len(shared), episode))
        for key, part in parts.items():
            if key in needed and len(shared) > _SURELY:  # before it can fill the memory
                _refuse_sparse(tags, key, len(own[key]), len(shared))
            at = np.searchsorted(own[key], shared)
            rows[key].append(
                np.where(np.append(own[key], np.nan)[at] == shared, at + part.start, -1)
            )
    found = {key: np.concatenate([np.zeros(0, int), *parts]) for key, parts in rows.items()}
    total = sum(map(len, times))
    lacking = {key: int((found[key] < 0).sum()) for key in needed}
    worst = max(lacking, key=lacking.__getitem__)
    if total < min(2, max(len(tags[key]) for key in needed)):
        raise _unshared(tags, worst) if _overlap(tags, needed) else no_common_time(tags)
    _refuse_sparse(tags, worst, total - lacking[worst], total)
    outside = max(len(tags[key]) - total + lacking[key] for key in needed)
    table = gather(tags, np.concatenate(times), found)
    if IDS not in tags:
        table.values[IDS] = np.concatenate(ids)
    if outside:
        table.notes.append(
            f"The tags are joined where all of them were logged, which leaves out up to "
            f"{count(outside, 'row')} of a tag."
        )
    if lacking[worst]:
        table.notes.append(
            f"{worst!r} has no row at {count(lacking[worst], 'time')} of the other tags, and is "
            "missing there. If it is logged only when it changes, give --period."
        )
    return table


def _refuse_sparse(tags: Tags, key: str, rows: int, times: int) -> None:
    if rows < _SHARED * times and times - rows > 1:
        raise _unshared(tags, key)


def _unshared(tags: Tags, key: str) -> InputError:
    busiest = max(tags.values(), key=len)
    period = usual_interval(busiest.values[TIMES]) or 1.0
    period = float(round(period) if period >= 10 else f"{period:.2g}")
    return NeedsOptionsError(
        f"the tags do not share their times: {key!r} has no row at many of the others'. Give "
        f"--period {period:g} to put them on one grid, where each step has the latest values.",
        period=period,
    )


def _overlap(tags: Tags, keys: list[str]) -> bool:
    """A set point that was logged once holds from then on."""
    times = [tags[key].values[TIMES] for key in keys]
    return max(t.min() for t in times) <= max(times, key=len).max()


def no_common_time(tags: Tags) -> InputError:
    spans = (
        f"{key!r} from {spelled(times.min(), tag.clock)} to {spelled(times.max(), tag.clock)}"
        for key, tag in tags.items()
        if len(times := tag.values[TIMES])
    )
    return InputError(
        f"there is no time at which all the tags have a value: {listing(spans, 6)}. Export them "
        "over one stretch of time, leave one out, or raise --max-gap."
    )
