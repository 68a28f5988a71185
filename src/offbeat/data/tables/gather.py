"""Reading the chosen columns of one or more tables into arrays."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from offbeat.base.errors import InputError, listing
from offbeat.base.names import name_key
from offbeat.base.progress import ProgressBar
from offbeat.data import limits
from offbeat.data.formats.damage import reading
from offbeat.data.joining import Stack
from offbeat.data.options import DataOptions
from offbeat.data.places import Places
from offbeat.data.tables import numerals
from offbeat.data.tables.cells import Column, Use
from offbeat.data.tables.delimited import open_delimited
from offbeat.data.tables.frames import open_frame, open_parquet
from offbeat.data.tables.records import open_records
from offbeat.data.tables.roles import Roles, find_roles, index_of, is_wanted, refuse_late
from offbeat.data.tables.sheets import open_sheet
from offbeat.data.tables.source import Decimal, Piece, Source
from offbeat.data.tables.times import TIME_NAME, Times, trend

# A file with the kind that its content shows, or a frame with the kind "frame".
Given = tuple[Any, str]
_SHOWN_FROM = 50 << 20  # bytes; smaller files are read before a bar could be seen


@dataclass
class Table:
    """Columns as floats, with NaN for holes. `columns` knows their labels."""

    format: str
    roles: Roles
    values: dict[str, np.ndarray]
    columns: dict[str, Column]
    seconds: np.ndarray | None
    places: Places
    notes: list[str]
    decimal: Decimal | None = None  # the last file's mark

    def __len__(self) -> int:
        return len(self.places.numbers)

    def keep(self, rows: np.ndarray) -> None:
        """Only these rows, in this order. One column at a time, so that no copy of all is held."""
        for name, values in self.values.items():
            self.values[name] = values[rows]
        self.seconds = None if self.seconds is None else self.seconds[rows]
        self.places = self.places.take(rows)


def open_table(given: Given, options: DataOptions) -> Source:
    path, kind = given
    wanted = functools.partial(is_wanted, options)
    openers: dict[str, Callable[[], Source]] = {
        "text": lambda: open_delimited(path, options, wanted),
        "xlsx": lambda: open_sheet(path, options, wanted),
        "json": lambda: open_records(path, options),
        "parquet": lambda: open_parquet(path),
        "frame": lambda: open_frame(path),
    }
    return openers[kind]()


def gather(
    tables: Sequence[Given], options: DataOptions, progress: bool, roles: Roles | None = None
) -> Table:
    """By default the options and the first table's names decide the roles."""
    sizes = [path.stat().st_size if isinstance(path, Path) else 0 for path, _ in tables]
    shown, done = progress and sum(sizes) >= _SHOWN_FROM, 0
    gatherer = None
    with ProgressBar("reading", "MB", 0, sum(sizes) >> 20, shown) as reporter:
        for given, size in zip(tables, sizes, strict=True):
            with reading(given[0]) if len(tables) > 1 else nullcontext():
                source = open_table(given, options)
                gatherer = gatherer or _Gatherer(source, options, roles)
                for share in gatherer.read(source):
                    reporter.update((done + int(share * size)) >> 20)
            done += size
    assert gatherer is not None
    return gatherer.finish()


def decimal_of(source: Source, piece: Piece, chosen: Iterable[int]) -> Decimal | None:
    """The decimal mark that the chosen columns prove, with the others' help if they need it."""
    columns = {index: piece.frame[str(index)] for index in chosen}
    try:
        return numerals.find_decimal(columns.values(), source.trusts_points)
    except numerals.AmbiguousNumberError as error:
        cell = str(error)
    # A column that is not used, such as a version's, is too weak a reason to multiply by 1,000.
    own: Decimal = "point" if "." in cell else "comma"
    with suppress(numerals.AmbiguousNumberError):
        if numerals.find_decimal(piece.frame, source.trusts_points) == own:
            return own
    texts = {i: numerals.tidied(c) for i, c in columns.items() if c.dtype == pl.String}
    index, row = next((i, r) for i, c in texts.items() if (r := c.index_of(cell)) is not None)
    raise InputError(
        f"{source.file.place(piece.rows[row])}, column {source.columns[index]!r}: {cell!r} may "
        "have decimals or thousands, and no other number tells. Give --decimal point or comma."
    )


class _Gatherer:
    def __init__(self, first: Source, options: DataOptions, roles: Roles | None) -> None:
        self._options, self._format, self._names = options, first.format, first.columns
        roles = self._roles = roles or find_roles(first.columns, options)
        self._uses: dict[str, Use] = dict.fromkeys(
            (*roles.values, *roles.next_observations), "value"
        )
        self._uses |= dict.fromkeys(roles.categorical, "category")
        self._uses |= dict.fromkeys(roles.labelled, "id")
        self._uses |= dict.fromkeys(roles.flags, "flag")
        self._ids: Column | None = None
        self._times: Times | None = None
        self._columns: dict[str, Column] = {}
        self._files: list[Source] = []
        self._lengths: list[int] = []
        self._numbers = Stack("rows")

    def read(self, source: Source) -> Iterable[float]:
        """Add a file's rows, and give the share of it that is done as that goes."""
        roles = self._roles
        names = [*self._uses, *roles.time, *filter(None, [roles.episode])]
        at = {name: _index(name, source) for name in names}
        refuse_late(source.columns, self._names, self._options)
        valued = [at[name] for name in (*self._uses, *roles.time)]
        decimal = self._options.decimal or decimal_of(source, source.sample, valued)
        if not self._columns and len(source.sample.rows):
            self._begin(source.sample.frame, at, decimal)
        plain = {at[name] for name, column in self._columns.items() if column.is_plain}
        plain |= {at[roles.time[0]]} if self._times and self._times.is_plain else set()
        plain -= {at[roles.episode]} if roles.episode else set()
        # Where a point can only be a decimal one, whole numbers too can take the quick way.
        mark = decimal or ("point" if source.trusts_points else None)
        first = self._numbers.rows
        for piece in source.pieces({i: mark if i in plain else None for i in at.values()}):
            if len(piece.rows):
                decimal = decimal or decimal_of(source, piece, valued)
                if not self._columns:
                    self._begin(piece.frame, at, decimal)
                self._add(source, piece, at, decimal)
            yield piece.done
        self._note_guesses(source, valued, decimal)
        self._decimal = decimal
        if self._numbers.rows == first:
            source.notes.append("It has a header, but no rows.")
        self._files.append(
            dataclasses.replace(source, sample=Piece(pl.DataFrame(), np.zeros(0, int)))
        )
        self._lengths.append(self._numbers.rows - first)

    def _note_guesses(self, source: Source, valued: list[int], decimal: Decimal | None) -> None:
        sample = source.sample.frame
        if decimal and not self._options.decimal:
            if decimal == "comma":
                source.notes.append("Its numbers are read with a decimal comma.")
            if cell := numerals.with_thousands((sample[str(i)] for i in valued), decimal):
                source.notes.append(f"Numbers such as {cell!r} are read as over a thousand.")
        for index, name in enumerate(() if self._roles.time else source.columns):
            if TIME_NAME.fullmatch(name_key(name)) and trend(sample[str(index)], decimal) < 0:
                source.notes.append(
                    f"{name!r} runs backwards, and the rows are taken in their order. If the "
                    f"newest come first, give --time {name!r}."
                )

    def _begin(self, sample: pl.DataFrame, at: dict[str, int], decimal: Decimal | None) -> None:
        roles = self._roles
        for name, use in self._uses.items():
            lenient = self._options.missing != "error"
            self._columns[name] = Column(name, use, sample[str(at[name])], decimal, lenient)
        if roles.episode:
            self._ids = Column(roles.episode, "id", sample[str(at[roles.episode])], decimal)
        if roles.time:
            self._times = Times(" ".join(roles.time), self._time_cells(sample, at), decimal)

    def _time_cells(self, frame: pl.DataFrame, at: dict[str, int]) -> pl.Series:
        parts = [frame[str(at[name])] for name in self._roles.time]
        if len(parts) == 1:
            return parts[0]
        parts = [
            p.dt.total_nanoseconds().cast(pl.Time, strict=False) if p.dtype == pl.Duration else p
            for p in parts
        ]
        # A sheet's dates come with a midnight of their own.
        texts = [
            p.cast(pl.String).str.strip_chars().str.replace(r" 00:00:00(\.0+)?$", "") for p in parts
        ]
        return pl.select(pl.concat_str(texts, separator=" ")).to_series()

    def _add(
        self, source: Source, piece: Piece, at: dict[str, int], decimal: Decimal | None
    ) -> None:
        def locate(row: int) -> str:
            return source.file.place(int(piece.rows[row]))

        rows = self._numbers.rows + len(piece.rows)
        # The columns and the tables that they are joined into exist side by side for a while.
        limits.check_size(rows, 16 * rows * sum(c.width or 1 for c in self._columns.values()))
        for column in *self._columns.values(), *filter(None, [self._ids]):
            column.add(piece.frame[str(at[column.name])], decimal, locate)
        if self._times:
            self._times.add(self._time_cells(piece.frame, at), decimal, locate)
        self._numbers.append(piece.rows.astype(np.uint32))

    def finish(self) -> Table:
        if not self._numbers.rows:
            raise InputError("it has a header, but no rows. Check that the logs were written.")
        owners = np.repeat(np.arange(len(self._files), dtype=np.int32), self._lengths)
        places = Places(tuple(s.file for s in self._files), owners, self._numbers.result())
        columns = self._columns | ({IDS: self._ids} if self._ids else {})
        values = {name: column.finish() for name, column in columns.items()}
        seconds = self._times.finish(self._options.date_order, places) if self._times else None

        files: dict[str, list[str]] = {}
        for source in self._files:
            for note in source.notes:
                files.setdefault(note, []).append(source.file.name)
        several = len(self._files) > 1
        notes = [
            f"{listing(names, 2)}: {note}" if several else note for note, names in files.items()
        ]
        notes += [
            f"In {name!r}, words among numbers are read as missing: {listing(map(repr, words))}."
            for name, column in columns.items()
            if (words := column.statuses)
        ]
        return Table(
            self._format,
            self._roles,
            values,
            columns,
            seconds,
            places,
            notes + self._roles.notes,
            self._decimal,
        )


# The episode ids' key in a Table. No column that is read has an empty name.
IDS = ""


def _index(name: str, source: Source) -> int:
    index = index_of(name, source.columns)
    if index is None:
        raise InputError(
            f"it has no column {name!r}, as the first file does. Its columns are "
            f"{listing(map(repr, filter(None, source.columns)), 30)}. Give files that are alike."
        )
    return index
