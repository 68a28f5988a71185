"""Opening tables of any kind, and going through several of them in turn."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from offbeat.base.errors import InputError, listing
from offbeat.base.progress import ProgressBar
from offbeat.data.builders import ArrayBuilder
from offbeat.data.formats.detect import Input
from offbeat.data.options import DataOptions
from offbeat.data.read_errors import reading
from offbeat.data.row_origins import InputFile, RowOrigins
from offbeat.data.tables import numbers
from offbeat.data.tables.arrays import open_arrays
from offbeat.data.tables.delimited import open_delimited
from offbeat.data.tables.frames import open_frame, open_parquet
from offbeat.data.tables.json_lines import open_json_lines
from offbeat.data.tables.names import index_of, quoted
from offbeat.data.tables.reader import Chunk, Decimal, TableReader
from offbeat.data.tables.xlsx import open_xlsx

NO_ROWS = "it has a header, but no rows. Check that the logs were written."
_SHOWN_FROM = 50 << 20  # bytes; smaller files are read before a progress bar could be seen


def open_table(table: Input, options: DataOptions) -> TableReader:
    if table.kind in ("npz-table", "mat"):
        return open_arrays(*table, options)
    if table.kind in ("parquet", "frame"):
        return (open_parquet if table.kind == "parquet" else open_frame)(table.source)
    openers = {"text": open_delimited, "xlsx": open_xlsx, "json": open_json_lines}
    return openers[table.kind](table.source, options)


def read_each(
    tables: Sequence[Input], progress: bool, read: Callable[[Input], Iterable[float]]
) -> None:
    """`read` gives the share of its file that is done as it goes."""
    sizes = [0 if kind == "frame" else source.stat().st_size for source, kind in tables]
    shown, done = progress and sum(sizes) >= _SHOWN_FROM, 0
    with ProgressBar("reading", "MB", 0, sum(sizes) >> 20, shown) as bar:
        for table, size in zip(tables, sizes, strict=True):
            with reading(table.source) if len(tables) > 1 else nullcontext():
                for share in read(table):
                    bar.update((done + int(share * size)) >> 20)
            done += size


@dataclass
class FilesRead:
    """Which rows of which files have been read, and what was assumed about each file."""

    rows: ArrayBuilder = field(default_factory=lambda: ArrayBuilder("rows"))
    _files: list[tuple[InputFile, int]] = field(default_factory=list)  # each with its end
    _notes: dict[str, list[str]] = field(default_factory=dict)

    def add(self, chunk: Chunk) -> None:
        self.rows.append(chunk.rows.astype(np.uint32))

    def end_file(self, file: InputFile, notes: Iterable[str]) -> None:
        empty = self.rows.rows == (self._files[-1][1] if self._files else 0)
        self._files.append((file, self.rows.rows))
        for note in *notes, *["It has a header, but no rows."] * empty:
            self._notes.setdefault(note, []).append(file.name)

    def origins(self) -> RowOrigins:
        if not self.rows.rows:
            raise InputError(NO_ROWS)
        files, ends = zip(*self._files, strict=True)
        indices = np.repeat(np.arange(len(files), dtype=np.int32), np.diff(ends, prepend=0))
        return RowOrigins(files, indices, self.rows.build())

    def notes(self) -> list[str]:
        several = len(self._files) > 1
        return [f"{listing(names, 2)}: " * several + note for note, names in self._notes.items()]


def indices_in_file(names: Iterable[str], reader: TableReader) -> dict[str, int]:
    places, found = {name: index for index, name in enumerate(reader.columns)}, {}
    distinct = len(places) == len(reader.columns)
    for name in names:
        index = places[name] if distinct and name in places else index_of(name, reader.columns)
        if index is None:
            raise InputError(
                f"it has no column {name!r}, as the first file does. Its columns are "
                f"{quoted(reader.columns)}. Give files that are alike."
            )
        found[name] = index
    return found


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


def number_notes(
    reader: TableReader, chosen: Iterable[int], decimal: Decimal | None
) -> Iterator[str]:
    """For a mark that was detected."""
    if decimal == "comma":
        yield "Its numbers are read with a decimal comma."
    if decimal and (cell := numbers.with_thousands(map(reader.sample.column, chosen), decimal)):
        yield f"Numbers such as {cell!r} are read as over a thousand."
