"""Reading the chosen columns of one or more tables into arrays."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass

import numpy as np
import polars as pl

from offbeat.base.errors import InputError, listing
from offbeat.base.names import name_key
from offbeat.base.progress import ProgressBar
from offbeat.data import limits
from offbeat.data.builders import ArrayBuilder
from offbeat.data.formats.detect import Input
from offbeat.data.options import DataOptions
from offbeat.data.read_errors import reading
from offbeat.data.row_origins import InputFile, RowOrigins
from offbeat.data.tables import numbers
from offbeat.data.tables.columns import ColumnParser, Use
from offbeat.data.tables.delimited import open_delimited
from offbeat.data.tables.frames import open_frame, open_parquet
from offbeat.data.tables.json_lines import open_json_lines
from offbeat.data.tables.reader import Chunk, Decimal, TableReader
from offbeat.data.tables.roles import Roles, find_roles, index_of, quoted, refuse_late
from offbeat.data.tables.times import TIME_NAME, TimeParser, combine_date_and_time, trend
from offbeat.data.tables.xlsx import open_xlsx

# The keys of a table's episode ids and its times in seconds, which no column's name can equal.
IDS, TIMES = "\0ids", "\0times"
NO_ROWS = "it has a header, but no rows. Check that the logs were written."
_SHOWN_FROM = 50 << 20  # bytes; smaller files are read before a progress bar could be seen


@dataclass
class Table:
    """Columns as floats, with NaN for missing values. `columns` knows their labels and widths."""

    format: str
    roles: Roles
    values: dict[str, np.ndarray]
    columns: dict[str, ColumnParser]
    origins: RowOrigins
    notes: list[str]
    decimal: Decimal | None  # the last file's mark

    def __len__(self) -> int:
        return len(self.origins.rows)

    def keep(self, rows: np.ndarray) -> None:
        """Only these rows, in this order. One column at a time, so that no copy of all is held."""
        for name, values in self.values.items():
            self.values[name] = values[rows]
        self.origins = self.origins.take(rows)

    def locate_first(self, mask: np.ndarray, offset: int = 0) -> str:
        """Where the first row in the mask is, for a message."""
        return self.origins.locate(int(mask.argmax()) + offset)

    def missing(self, *names: str) -> np.ndarray:
        """The rows that lack a value in any of these columns."""
        missing = np.zeros(len(self), bool)
        for name in names:
            missing |= np.isnan(self.values[name]).reshape(len(self), -1).any(axis=1)
        return missing

    def flagged(self) -> np.ndarray:
        """The rows that have a termination or truncation flag."""
        flags = (self.values[name] == 1 for name in self.roles.flags)
        return np.any([np.zeros(len(self), bool), *flags], axis=0)


def open_table(table: Input, options: DataOptions) -> TableReader:
    if table.kind in ("parquet", "frame"):
        return (open_parquet if table.kind == "parquet" else open_frame)(table.source)
    openers = {"text": open_delimited, "xlsx": open_xlsx, "json": open_json_lines}
    return openers[table.kind](table.source, options)


def read_table(
    tables: Sequence[Input], options: DataOptions, progress: bool, roles: Roles | None = None
) -> Table:
    """By default the options and the first table's names decide the roles."""
    sizes = [0 if kind == "frame" else source.stat().st_size for source, kind in tables]
    shown, done = progress and sum(sizes) >= _SHOWN_FROM, 0
    builder = None
    with ProgressBar("reading", "MB", 0, sum(sizes) >> 20, shown) as bar:
        for table, size in zip(tables, sizes, strict=True):
            with reading(table.source) if len(tables) > 1 else nullcontext():
                reader = open_table(table, options)
                builder = builder or _TableBuilder(reader, options, roles)
                for share in builder.read(reader):
                    bar.update((done + int(share * size)) >> 20)
            done += size
    assert builder is not None
    return builder.build()


def decimal_of(reader: TableReader, chunk: Chunk, chosen: Iterable[int]) -> Decimal | None:
    """The decimal mark that the chosen columns prove, with the others' help if they need it."""
    columns = {index: chunk.column(index) for index in chosen}
    try:
        return numbers.find_decimal(columns.values(), reader.trusts_points)
    except numbers.AmbiguousNumberError as error:
        cell = str(error)
    # A column that is not used, such as a version's, is too weak a reason to multiply by 1,000.
    own: Decimal = "point" if "." in cell else "comma"
    with suppress(numbers.AmbiguousNumberError):
        if numbers.find_decimal(chunk.frame, reader.trusts_points) == own:
            return own
    texts = {i: numbers.normalize(c) for i, c in columns.items() if c.dtype == pl.String}
    index, row = next((i, r) for i, c in texts.items() if (r := c.index_of(cell)) is not None)
    raise InputError(
        f"{reader.file.locate(chunk.rows[row])}, column {reader.columns[index]!r}: {cell!r} may "
        "have decimals or thousands, and no other number tells. Give --decimal point or comma."
    )


class _TableBuilder:
    def __init__(self, first: TableReader, options: DataOptions, roles: Roles | None) -> None:
        self._options, self._format, self._names = options, first.format, first.columns
        roles = self._roles = roles or find_roles(first.columns, options)
        self._uses: dict[str, Use] = dict.fromkeys([*roles.values, *roles.next.values()], "value")
        self._uses |= dict.fromkeys(roles.categorical, "category")
        self._uses |= dict.fromkeys(roles.labelled, "id")
        self._uses |= dict.fromkeys(roles.flags, "flag")
        self._columns: dict[str, ColumnParser] = {}
        self._times: TimeParser | None = None
        self._files: list[tuple[InputFile, int, list[str]]] = []  # with its length and notes
        self._rows = ArrayBuilder("rows")

    def read(self, reader: TableReader) -> Iterator[float]:
        """Add a file's rows, and give the share of it that is done as that goes."""
        roles, first = self._roles, self._rows.rows
        names = [*self._uses, *roles.time, *filter(None, [roles.episode])]
        at = self._at = {name: _index(name, reader) for name in names}
        refuse_late(reader.columns, self._names, self._options)
        numeric = [at[name] for name in (*self._uses, *roles.time)]
        self._decimal = self._options.decimal or decimal_of(reader, reader.sample, numeric)
        if len(reader.sample.rows):
            self._make_parsers(reader.sample)
        plain = {at[column.name] for column in self._columns.values() if column.is_plain}
        plain |= {at[roles.time[0]]} if self._times and self._times.is_plain else set()
        plain -= {at[roles.episode]} if roles.episode else set()
        # Where a point can only be a decimal one, whole numbers too can take the quick way.
        mark = self._decimal or ("point" if reader.trusts_points else None)
        for chunk in reader.chunks({i: mark if i in plain else None for i in at.values()}):
            if len(chunk.rows):
                self._decimal = self._decimal or decimal_of(reader, chunk, numeric)
                self._make_parsers(chunk)
                self._add(reader.file, chunk)
            yield chunk.progress
        notes = [*reader.notes, *self._assumptions(reader, numeric)]
        notes += ["It has a header, but no rows."] if self._rows.rows == first else []
        self._files.append((reader.file, self._rows.rows - first, notes))

    def _assumptions(self, reader: TableReader, numeric: list[int]) -> Iterator[str]:
        sample, decimal = reader.sample, self._decimal
        if decimal and not self._options.decimal:
            if decimal == "comma":
                yield "Its numbers are read with a decimal comma."
            if cell := numbers.with_thousands(map(sample.column, numeric), decimal):
                yield f"Numbers such as {cell!r} are read as over a thousand."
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
        roles, lenient = self._roles, self._options.missing != "error"
        uses: dict[str, tuple[str, Use]] = {name: (name, use) for name, use in self._uses.items()}
        if roles.episode:
            uses[IDS] = roles.episode, "id"
        for key, (name, use) in uses.items():
            cells = sample.column(self._at[name])
            self._columns[key] = ColumnParser(name, use, cells, self._decimal, lenient)
        if roles.time:
            self._times = TimeParser(" ".join(roles.time), self._time_cells(sample), self._decimal)

    def _time_cells(self, chunk: Chunk) -> pl.Series:
        return combine_date_and_time([chunk.column(self._at[name]) for name in self._roles.time])

    def _add(self, file: InputFile, chunk: Chunk) -> None:
        def locate(row: int) -> str:
            return file.locate(int(chunk.rows[row]))

        rows = self._rows.rows + len(chunk.rows)
        # The columns and the arrays that they are joined into exist side by side for a while.
        limits.check_size(rows, 16 * rows * sum(c.width or 1 for c in self._columns.values()))
        for column in self._columns.values():
            column.add(chunk.column(self._at[column.name]), self._decimal, locate)
        if self._times:
            self._times.add(self._time_cells(chunk), self._decimal, locate)
        self._rows.append(chunk.rows.astype(np.uint32))

    def build(self) -> Table:
        if not self._rows.rows:
            raise InputError(NO_ROWS)
        files, lengths, _ = zip(*self._files, strict=True)
        indices = np.repeat(np.arange(len(files), dtype=np.int32), lengths)
        origins = RowOrigins(files, indices, self._rows.build())
        values = {name: column.finish() for name, column in self._columns.items()}
        if self._times:
            values[TIMES] = self._times.finish(self._options.date_order, origins.locate)

        noted: dict[str, list[str]] = {}
        for file, _, notes in self._files:
            for note in notes:
                noted.setdefault(note, []).append(file.name)
        notes = [f"{listing(names, 2)}: " * (len(files) > 1) + n for n, names in noted.items()]
        notes += [
            f"In {name!r}, words among numbers are read as missing: {listing(map(repr, words))}."
            for name, column in self._columns.items()
            if (words := column.statuses)
        ]
        notes += self._roles.notes
        return Table(
            self._format, self._roles, values, self._columns, origins, notes, self._decimal
        )


def _index(name: str, reader: TableReader) -> int:
    if (index := index_of(name, reader.columns)) is None:
        raise InputError(
            f"it has no column {name!r}, as the first file does. Its columns are "
            f"{quoted(reader.columns)}. Give files that are alike."
        )
    return index
