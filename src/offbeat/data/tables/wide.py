"""Reading tables that have a column for each variable."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from offbeat.base.errors import InputError
from offbeat.base.formatting import quoted
from offbeat.base.names import name_key, unique_name
from offbeat.data import limits
from offbeat.data.formats.detect import Input
from offbeat.data.options import DataOptions, NeedsOptionsError
from offbeat.data.row_origins import InputFile
from offbeat.data.tables.clocks import find_clock, holds_dates, is_time_name
from offbeat.data.tables.columns import ColumnParser
from offbeat.data.tables.files import (
    FilesRead,
    decimal_of,
    indices_in_file,
    number_notes,
    open_table,
    read_each,
)
from offbeat.data.tables.long import long_columns
from offbeat.data.tables.names import numbered
from offbeat.data.tables.own_clocks import differ, differ_at_first, first_clock, own_clocks
from offbeat.data.tables.parsers import Parsers, parsing_notes
from offbeat.data.tables.quality import bad_rows, find_quality, is_quality_name
from offbeat.data.tables.reader import Chunk, Decimal, TableReader
from offbeat.data.tables.roles import FindRoles, Roles, refuse_late
from offbeat.data.tables.table import IDS, TIMES, Table
from offbeat.data.tables.times import TIME_NAME, TimeParser, combine_date_and_time, trend
from offbeat.data.tables.zones import refuse_mixed, to_utc

_WIDEST_LONG, _MANY_COLUMNS = 20, 100


def read_wide(
    tables: Sequence[Input], options: DataOptions, progress: bool, find_roles: FindRoles
) -> Table:
    """A column NAME that has a clock of its own has its times under the key TIMES + NAME."""
    builders: list[_TableBuilder] = []

    def read(table: Input) -> Iterator[float]:
        reader = named_apart(open_table(table, options))
        if not builders:
            builders.append(_TableBuilder(reader, options, find_roles))
        return builders[0].read(reader)

    read_each(tables, progress, read)
    return builders[0].build()


def named_apart(reader: TableReader) -> TableReader:
    """Some exports repeat `Time` before each column, or `Quality` after it."""
    names, times = list(reader.columns), Counter(reader.columns)
    if len(times) == len(names) and "" not in times:
        return reader
    taken = set(map(name_key, names))
    for index, name in enumerate(reader.columns):
        if not name and index and holds_dates(reader.sample.column(index), None):
            names[index] = unique_name(f"time {index + 1}", taken, "{}0")
        elif times[name] > 1 and index and is_quality_name(name):
            names[index] = unique_name(f"{names[index - 1]} {name}", taken, "{}_")
        elif times[name] > 1 and is_time_name(name) and name in names[:index]:
            names[index] = unique_name(f"{name}.{index + 1}", taken, "{}0")
    return dataclasses.replace(reader, columns=names)


def _roles(reader: TableReader, options: DataOptions, find_roles: FindRoles) -> Roles:
    """A long table that is read as a wide one mixes its tags, so say where one seems to be."""
    hint, long = "", list[str]()
    if len(reader.columns) < _WIDEST_LONG and (
        long := long_columns(reader, find_clock(reader, "point"))
    ):
        hint = f"If each row is one reading of a tag, give --long {quoted(*long)}."
    elif reader.columns[0] == numbered(1):
        hint = "They are numbered, since it has no row of column names."
    elif Path(reader.file.name).stem in (*(options.observations or ()), *(options.actions or ())):
        hint = "If each file is one tag, give --file-per-tag."
    elif reader.format in ("npz", "mat"):
        hint = " ".join(reader.notes)
    try:
        roles = find_roles(reader.columns, options, ())
    except InputError as error:
        error.args = (f"{error.args[0]} {hint}".strip(),)
        raise
    mixed = long and long[1] in roles.actions
    return dataclasses.replace(roles, notes=[*roles.notes, hint]) if mixed else roles


class _TableBuilder:
    def __init__(self, first: TableReader, options: DataOptions, find_roles: FindRoles) -> None:
        self._options, self._format, self._names = options, first.format, first.columns
        roles = self._roles = _roles(first, options, find_roles)
        self._parsers, self._files = Parsers(roles, options), FilesRead()
        self._columns: dict[str, ColumnParser] = {}
        self._times: dict[tuple[str, ...], TimeParser] = {}
        self._used = {*self._parsers.uses, *roles.time, roles.episode}
        found = find_quality(first, options.quality or (), roles.values)
        if options.quality and not (roles.partial or any(one.given for one in found)):
            raise NeedsOptionsError(
                f"--quality {options.quality[0]!r} is about no used column. Leave it out.",
                quality=None,
            )
        self._quality = [one for one in found if one.given or one.name not in self._used]
        decimal, names = options.decimal or "point", first.columns
        main = [*indices_in_file(roles.time, first).values()]
        own = own_clocks(first, set(roles.values), main, decimal) if main else {}
        self._own_clocks = {name: tuple(names[i] for i in clock) for name, clock in own.items()}
        if not main:
            _refuse_unlike_clocks(first, set(roles.values), decimal)
        self._clocks = list(
            dict.fromkeys(filter(None, [tuple(roles.time), *self._own_clocks.values()]))
        )

    def read(self, reader: TableReader) -> Iterator[float]:
        """Add a file's rows, and give the share of it that is done as that goes."""
        roles = self._roles
        # A quality column that was not asked for need not be in every file.
        codes = [q.name for q in self._quality if q.given or reader.columns.count(q.name) == 1]
        codes += filter(None, [roles.episode])
        names = [*self._parsers.uses, *(name for clock in self._clocks for name in clock)]
        at = self._at = indices_in_file([*names, *codes], reader)
        refuse_late(reader.columns, self._names, self._options)
        numeric = [at[name] for name in names]
        self._decimal = self._options.decimal or decimal_of(reader, reader.sample, numeric)
        if len(reader.sample.rows):
            self._make_parsers(reader.sample)
        plain = {column.name for column in self._columns.values() if column.is_plain}
        plain |= {clock[0] for clock, times in self._times.items() if times.is_plain}
        plain -= set(codes)
        # Where a point can only be a decimal one, whole numbers too can take the quick way.
        mark = self._decimal or ("point" if reader.trusts_points else None)
        for chunk in reader.chunks({i: mark if name in plain else None for name, i in at.items()}):
            if len(chunk.rows):
                self._decimal = self._decimal or decimal_of(reader, chunk, numeric)
                self._make_parsers(chunk)
                self._add(reader.file, chunk)
            yield chunk.progress
        self._files.end_file(reader.file, [*reader.notes, *self._assumptions(reader, numeric)])

    def _assumptions(self, reader: TableReader, numeric: list[int]) -> Iterator[str]:
        sample, decimal = reader.sample, self._decimal
        if not self._options.decimal:
            yield from number_notes(reader, numeric, decimal)
        for index, name in enumerate(() if self._roles.time else reader.columns):
            if TIME_NAME.fullmatch(name_key(name)) and trend(sample.column(index), decimal) < 0:
                yield (
                    f"{name!r} runs backwards, and the rows are taken in their order. If the "
                    f"newest come first, give --time {name!r}."
                )

    def _make_parsers(self, sample: Chunk) -> None:
        """The first rows of all decide what each column holds."""
        if self._columns:
            return
        for name in self._parsers.uses:
            self._columns[name] = self._parsers.make(name, self._cells(sample, name), self._decimal)
        codes = {one.name: one.name for one in self._quality}
        codes |= {IDS: self._roles.episode} if self._roles.episode else {}
        for key, name in codes.items():
            self._columns[key] = ColumnParser(name, "id", self._cells(sample, name), None)
        for clock in self._clocks:
            cells, zone = self._cells(sample, *clock), self._options.time_zone
            self._times[clock] = TimeParser(" ".join(clock), cells, self._decimal, zone)

    def _cells(self, chunk: Chunk, *names: str) -> pl.Series:
        if names[0] not in self._at:
            return pl.Series(dtype=pl.String).clear(len(chunk.rows))
        return combine_date_and_time([chunk.column(self._at[name]) for name in names])

    def _add(self, file: InputFile, chunk: Chunk) -> None:
        def locate(row: int) -> str:
            return file.locate(int(chunk.rows[row]))

        rows = self._files.rows.rows + len(chunk.rows)
        # The columns and the arrays that they are joined into exist side by side for a while.
        limits.check_size(rows, 16 * rows * sum(c.width or 1 for c in self._columns.values()))
        done = self._add_floats(chunk) if len(self._columns) > _MANY_COLUMNS else ()
        for key, column in self._columns.items():
            if key not in done:
                column.add(self._cells(chunk, column.name), self._decimal, locate)
        for clock, times in self._times.items():
            times.add(self._cells(chunk, *clock), self._decimal, locate)
        self._files.add(chunk)

    def _add_floats(self, chunk: Chunk) -> set[str]:
        """All at once, which is far quicker for many short columns. Returns those that it added."""
        floats = {name for name, dtype in chunk.frame.schema.items() if dtype == pl.Float64}
        chosen = [
            k for k, c in self._columns.items() if c.takes_floats and str(self._at[k]) in floats
        ]
        block = chunk.frame[[str(self._at[key]) for key in chosen]].to_numpy()
        if not chosen or np.isinf(block).any():
            return set()
        for key, values in zip(chosen, block.T, strict=True):
            self._columns[key].add_floats(values)
        return set(chosen)

    def build(self) -> Table:
        origins, notes, columns = self._files.origins(), self._files.notes(), self._columns
        values = {name: column.finish() for name, column in columns.items()}
        table = Table(self._format, self._roles, values, columns, origins, notes, self._decimal)
        for name, column in columns.items():
            if (causes := column.causes(len(table))) is not None:
                table.causes[name] = causes
        used = {*filter(None, self._used), *(name for clock in self._clocks for name in clock)}
        for one in self._quality:
            rows = bad_rows(one, columns.pop(one.name), values.pop(one.name), notes)
            if rows is not None:
                used.add(one.name)
                for name in one.judged:
                    table.declare_missing(name, rows)
        self._add_times(table)
        notes += [*self._roles.notes, *parsing_notes(columns, self._names, used)]
        return table

    def _add_times(self, table: Table) -> None:
        options, origins, ids = self._options, table.origins, table.values.get(IDS)
        found = {
            c: times.finish(options.date_order, origins.locate) for c, times in self._times.items()
        }
        if len(found) > 1 and not options.time_zone:
            every, local = (
                np.concatenate([one[part] for one in found.values()]) for part in (0, 2)
            )
            refuse_mixed(every, local, set(), lambda row: origins.locate(row % len(table)))
        seconds = {}
        for clock, (values, kind, local) in found.items():
            seconds[clock], notes = to_utc(
                values, local, options.time_zone, origins.file_indices, ids, origins.locate
            )
            table.notes += notes
            table.clock, table.in_utc = table.clock or kind, not local.any()
        if seconds:
            main = table.values[TIMES] = seconds[self._clocks[0]]
            for name, clock in self._own_clocks.items():
                if differ(main, seconds[clock]):
                    table.values[TIMES + name] = seconds[clock]


def _refuse_unlike_clocks(reader: TableReader, used: set[str], decimal: Decimal) -> None:
    """Without --time, each row would be taken for one moment."""
    main = first_clock(reader)
    for own in own_clocks(reader, used, main, decimal).values() if main else ():
        first, second = reader.columns[main[0]], reader.columns[own[0]]
        if differ_at_first(reader, main, own, decimal):
            raise NeedsOptionsError(
                f"{first!r} and {second!r} are different clocks, so a row's values are not of one "
                f"time. Give --time {first!r}, to join the columns by their own times.",
                time=[first],
            )
