"""Tags: variables that each have times of their own, in a long table or in a file each."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from offbeat.base.errors import InputError
from offbeat.data import limits
from offbeat.data.options import DataOptions
from offbeat.data.row_origins import RowOrigins
from offbeat.data.tables.columns import ColumnParser
from offbeat.data.tables.files import FilesRead
from offbeat.data.tables.intervals import even_interval
from offbeat.data.tables.missing import missing_error
from offbeat.data.tables.parsers import Parsers, parsing_notes
from offbeat.data.tables.quality import QualityColumn, bad_rows
from offbeat.data.tables.reader import Chunk, Decimal
from offbeat.data.tables.roles import Roles
from offbeat.data.tables.table import IDS, TIMES, Table
from offbeat.data.tables.times import TimeParser, Times
from offbeat.data.tables.zones import refuse_mixed, to_utc

# Each tag is a table of its own, with its values, TIMES and any IDS. They share roles and notes.
Tags = dict[str, Table]
# No clock of plain numbers comes near these, so they are times since 1970 in ms, µs or ns.
_EPOCH_UNITS, _EPOCH_YEARS = (1e3, 1e6, 1e9), (6e8, 4e9)
_BYTES_A_ROW = 100
_OFTEN = 0.1  # the share of a column's values that an empty cell follows


@dataclass
class Readings:
    """The cells of rows that each hold one reading, from all files."""

    files: FilesRead = field(default_factory=FilesRead)
    times: list[pl.Series] = field(default_factory=list)
    # Runs of value cells of one type, each with its first row and its decimal mark.
    values: list[tuple[int, pl.Series, Decimal | None]] = field(default_factory=list)
    # Quality columns, and episode ids under IDS: runs of cells, each with its first row.
    codes: dict[QualityColumn | str, list[tuple[int, pl.Series]]] = field(default_factory=dict)

    def add(
        self,
        chunk: Chunk,
        times: pl.Series,
        values: pl.Series,
        decimal: Decimal | None,
        codes: dict[QualityColumn | str, pl.Series],
    ) -> None:
        first = self.files.rows.rows
        limits.check_size(first + len(values), _BYTES_A_ROW * (first + len(values)))
        if self.values and (self.values[-1][1].dtype, self.values[-1][2]) == (
            values.dtype,
            decimal,
        ):
            self.values[-1][1].append(values)
        else:
            self.values.append((first, values.clone(), decimal))
        self.times.append(times)
        for column, cells in codes.items():
            self.codes.setdefault(column, []).append((first, cells))
        self.files.add(chunk)


def to_tags(
    readings: Readings,
    format: str,
    names: list[str],
    owners: np.ndarray,
    roles: Roles,
    options: DataOptions,
) -> Tags:
    """`owners` has the index in `names` of each row's tag. Only the used tags' rows are parsed."""
    parsers, origins = Parsers(roles, options, of_tags=True), readings.files.origins()
    notes, keys = readings.files.notes(), {name: name for name in parsers.uses}
    if roles.episode and IDS not in readings.codes:
        keys[IDS], parsers.uses[roles.episode] = roles.episode, "id"
    places = {name: place for place, name in enumerate(names)}
    used = np.zeros(len(names) + 1, bool)
    used[[places[name] for name in keys.values()]] = True
    kept = None if (wanted := used[owners]).all() else np.flatnonzero(wanted)
    if kept is not None:
        origins, owners = origins.take(kept), owners[kept]
    order = np.argsort(owners, kind="stable")
    starts = np.append(0, np.cumsum(np.bincount(owners, minlength=len(names))))
    if empty := [n for n in keys.values() if starts[places[n]] == starts[places[n] + 1]]:
        raise InputError(f"the tag {empty[0]!r} has no rows. Leave it out.")

    times = _times(readings, kept, origins, owners, roles, options, notes)
    ids, in_utc = None, not times.local.any()
    bad, verdicts = np.zeros(len(wanted), bool), dict[tuple[str, str], bool]()
    for column, cells in readings.codes.items():
        parser, at, codes = _codes(str(column), cells, wanted)
        if isinstance(column, str):
            ids = codes
        elif len(at) and (rows := bad_rows(column, parser, codes, notes, verdicts)) is not None:
            bad[at[rows]] = True
    bad = bad[wanted]
    runs = [(first, cells.rechunk(), decimal) for first, cells, decimal in readings.values]
    readings.values.clear()

    tags: Tags = {}
    for key, name in keys.items():
        rows = order[starts[places[name]] : starts[places[name] + 1]]
        own = origins.take(rows)
        parser = _parse(parsers, name, runs, rows if kept is None else kept[rows], own)
        values = {TIMES: times.values[rows], **({} if ids is None else {IDS: ids[rows]})}
        values[key] = parser.finish()
        tag = tags[key] = Table(format, roles, values, {key: parser}, own, notes, runs[-1][2])
        tag.clock, tag.in_utc = times.clock, in_utc
        if (causes := parser.causes(len(rows))) is not None:
            tag.causes[key] = causes
        if len(doubted := np.flatnonzero(bad[rows])):
            tag.declare_missing(key, doubted)
        _drop_unplaced(tag, options)
    columns = {key: tag.columns[key] for key, tag in tags.items()}
    notes += [*roles.notes, *parsing_notes(columns, names, set(keys.values()))]
    return tags


def _parse(
    parsers: Parsers,
    name: str,
    runs: Sequence[tuple[int, pl.Series, Decimal | None]],
    rows: np.ndarray,
    origins: RowOrigins,
) -> ColumnParser:
    parser, cuts = None, np.searchsorted(rows, [first for first, _, _ in runs]).tolist()
    for (first, cells, decimal), start, stop in zip(
        runs, cuts, [*cuts[1:], len(rows)], strict=True
    ):
        if start < stop:
            own = cells.gather(rows[start:stop] - first)
            # From all over the log, so that no outage can be all that is seen.
            parser = parser or parsers.make(name, own.gather_every(len(own) // 2000 + 1), decimal)
            parser.add(own, decimal, lambda row, start=start: origins.locate(start + row))  # type: ignore[misc]
    assert parser is not None
    return parser


def _codes(
    name: str, runs: Sequence[tuple[int, pl.Series]], wanted: np.ndarray
) -> tuple[ColumnParser, np.ndarray, np.ndarray]:
    """With the parser, those `wanted` rows whose files have the column, and their codes."""
    parser = ColumnParser(name, "id", runs[0][1], None)
    for _, cells in runs:
        parser.add(cells, None, str)
    rows = np.concatenate([first + np.arange(len(cells), dtype=np.int32) for first, cells in runs])
    return parser, rows[kept := wanted[rows]], parser.finish()[kept].astype(float, copy=False)


def _times(
    readings: Readings,
    kept: np.ndarray | None,
    origins: RowOrigins,
    owners: np.ndarray,
    roles: Roles,
    options: DataOptions,
    notes: list[str],
) -> Times:
    parser, first, done = None, 0, 0
    decimal = readings.values[0][2] or "point"
    while readings.times:
        cells = readings.times.pop(0)
        rows, first = (first, first + len(cells)), first + len(cells)
        if kept is not None:
            cells = cells.gather(kept[slice(*np.searchsorted(kept, rows))] - rows[0])
        if len(cells):
            name = " ".join(roles.time)
            parser = parser or TimeParser(name, cells[:2000], decimal, options.time_zone)
            parser.add(cells, decimal, lambda row, done=done: origins.locate(done + row))  # type: ignore[misc]
            done += len(cells)
    assert parser is not None
    seconds, clock, local = parser.finish(options.date_order, origins.locate, owners)
    if not options.time_zone:
        refuse_mixed(seconds, local, parser.zone_names, origins.locate)
    zone, files = options.time_zone, origins.file_indices
    seconds, found = to_utc(seconds, local, zone, files, owners, origins.locate)
    notes += found
    return in_seconds(Times(seconds, clock, local), notes)


def in_seconds(times: Times, notes: list[str]) -> Times:
    """Numbers that count from 1970 are dates, and a period is in seconds for them too."""
    if times.clock != "numbers":
        return times
    low, high = np.fmin.reduce(times.values), np.fmax.reduce(times.values)
    for unit in _EPOCH_UNITS:
        if _EPOCH_YEARS[0] * unit < low <= high < _EPOCH_YEARS[1] * unit:
            notes.append(f"The times count from 1970 in 1/{unit:,.0f} s, and are read as dates.")
            return Times(times.values / unit, "dates", times.local)
    return times


def _drop_unplaced(tag: Table, options: DataOptions) -> None:
    """Rows with no time or no episode. Where the value is lacking too, the row is only padding."""
    (key,) = tag.columns
    for axis, name in (TIMES, " ".join(tag.roles.time)), (IDS, str(tag.roles.episode)):
        if axis in tag.values and axis != key and (lost := tag.missing(axis)).any():
            if lost.all() or (options.missing == "error" and (lost & ~tag.missing(key)).any()):
                raise missing_error(tag, name, lost)
            tag.keep(np.flatnonzero(~lost))


def split_into_tags(table: Table, series: np.ndarray | None, options: DataOptions) -> Tags:
    """A wide table's columns, each with only the rows that say something about it."""
    keys, tags = [key for key in table.columns if key != IDS], Tags()
    blanks = {key: table.missing(key) & (table.causes.get(key, 0) == 0) for key in keys}
    # A column that is filled on every row and then stops has failed. These are blank by habit.
    sparse = {k for k, b in blanks.items() if (b[1:] > b[:-1]).sum() > _OFTEN * (~b).sum() > 0}
    for key, blank in blanks.items():
        own_clock = TIMES + key in table.values
        values = {key: table.values.pop(key), TIMES: table.values[TIMES + key * own_clock]}
        values |= {} if series is None else {IDS: series}
        causes = {key: table.causes[key]} if key in table.causes else {}
        columns = {key: table.columns[key]}
        tag = tags[key] = dataclasses.replace(table, values=values, columns=columns, causes=causes)
        if blank.all() and key not in table.roles.flags:
            raise missing_error(tag, key, blank)
        if blank.any() and (sparse or options.missing != "split" or key in table.roles.flags):
            tag.keep(np.flatnonzero(~blank))
        if len(tag):
            _drop_unplaced(tag, options)
        if options.missing == "hold" and key in sparse and not own_clock:
            tag.on_change = even_interval(tag.values[TIMES]) is None
    return tags
