"""CSV and its kin. Polars parses regular blocks, and Python's csv module the rest."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from offbeat.base.errors import InputError
from offbeat.data import limits
from offbeat.data.options import DataOptions
from offbeat.data.places import File
from offbeat.data.tables import layout as layouts
from offbeat.data.tables.layout import HEADER_WITHIN, TOTALS, Layout, Row, Sieve
from offbeat.data.tables.source import SAMPLE_ROWS, Piece, Source, Wanted
from offbeat.data.tables.text import Block, blocks

# Commas come last, since they are also decimal marks.
_SEPARATORS = "\t;|,"


class NoTableError(InputError):
    """Text in which no separator makes columns."""


def open_delimited(path: Path, options: DataOptions, is_wanted: Callable[[str], bool]) -> Source:
    with closing(blocks(path, options.encoding, [])) as stream:
        start = next(stream, Block(b"", 1.0, True))
    text = start.lines.decode()
    separator = _separator(text, is_wanted)
    rows = _first_rows(text, separator, HEADER_WITHIN + SAMPLE_ROWS)
    whole = start.last and len(rows) < HEADER_WITHIN + SAMPLE_ROWS
    given = options.header_row
    header = given - 1 if given else layouts.find_header(rows, is_wanted)
    layout = layouts.find_layout(rows, header, given is not None)
    above, notes = len(layout.above), list(layout.notes)
    # The last row may be the first lines of a quoted cell.
    body = rows[above:] if whole and not "".join(rows[-1]).endswith("\n") else rows[above:-1]
    sample = Sieve(layout, []).piece(body, above + 1, range(len(layout.names)), whole)
    reader = _Reader(layout, separator, Sieve(layout, notes))

    def pieces(wanted: Wanted) -> Iterator[Piece]:
        return _ahead(reader.pieces(blocks(path, options.encoding, notes), wanted))

    file = File(str(path), "sheet")
    return Source(file, "csv", layout.names, sample, pieces, separator != ";", notes)


def _ahead(pieces: Iterator[Piece]) -> Iterator[Piece]:
    """Parse each piece while the one before is being stored."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, pieces, None)
        while piece := coming.result():
            coming = pool.submit(next, pieces, None)
            yield piece


def _records(text: str, separator: str) -> Any:
    """The csv module's reader, whose type has no public name."""
    return csv.reader(io.StringIO(text, newline="\n"), delimiter=separator, skipinitialspace=True)


def _first_rows(text: str, separator: str, most: int) -> list[Row]:
    rows: list[Row] = []
    with suppress(csv.Error):  # reading them in earnest will say what is wrong
        rows.extend(itertools.islice(_records(text, separator), most))
    return rows


def _separator(text: str, is_wanted: Callable[[str], bool]) -> str:
    """The one under which most rows are as wide as a header."""

    def fit(separator: str) -> float:
        rows = _first_rows(text, separator, 2 * HEADER_WITHIN)
        if rows:
            limits.check_width("the table", max(map(len, rows)))
        header = layouts.find_header(rows, is_wanted)
        body = [row for row in rows[header or 0 :] if "".join(row).strip() and row[0][:2] != "# "]
        widths = Counter(len(row) for row in body)
        if header is None:
            width, times = max(widths.items(), key=lambda item: item[1], default=(0, 0))
            return 0.1 * (width > 1 and times > max(1, len(body) / 2))
        # One more is a separator at the end of each row.
        width = len(rows[header])
        return round(0.2 + (widths[width] + widths[width + 1]) / max(len(body), 1), 1)

    fits = {separator: fit(separator) for separator in _SEPARATORS if separator in text}
    if not any(fits.values()):
        raise NoTableError("unknown format: no commas, semicolons or tabs make columns of it")
    return max(fits, key=fits.__getitem__)


class _Reader:
    def __init__(self, layout: Layout, separator: str, sieve: Sieve) -> None:
        self._layout, self._separator, self._sieve = layout, separator, sieve

    def pieces(self, stream: Iterator[Block], wanted: Wanted) -> Iterator[Piece]:
        number, open_quote = 1, b""
        for lines, done, last in stream:
            lines = open_quote + lines if open_quote else lines
            if number == 1:
                lines, number = self._below_header(lines), 1 + len(self._layout.above)
            frame = self._regular(lines, wanted, last)
            if frame is not None:
                yield Piece(frame, np.arange(number, number + len(frame)), done)
                number, open_quote = number + len(frame), b""
                continue
            rows, open_quote = self._irregular(lines, number, last)
            yield self._sieve.piece(rows, number, wanted, last)._replace(done=done)
            number += len(rows)

    def _below_header(self, lines: bytes) -> bytes:
        records = _records(lines.decode(), self._separator)
        for _ in self._layout.above:
            next(records)
        return lines.split(b"\n", records.line_num)[-1]

    def _regular(self, lines: bytes, wanted: Wanted, last: bool) -> pl.DataFrame | None:
        """The rows, if each line is one with a cell for each column, and all of them are data."""
        separator, width = self._separator, len(self._layout.names)
        codes = np.frombuffer(lines, np.uint8)
        ends = np.flatnonzero(codes == ord("\n"))
        firsts, marks = np.append(0, ends[:-1] + 1), codes == ord(separator)
        if not len(ends) or np.count_nonzero(marks) != len(ends) * (width - 1):
            return None
        # Bytes add up fastest. One that wraps around has shown in the total.
        counter = np.uint8 if width <= 256 else np.uint32
        if (np.add.reduceat(marks.view(np.uint8), firsts, dtype=counter) != width - 1).any():
            return None
        starts = codes[firsts]
        lower = codes[firsts + (starts == ord('"'))] | 32
        # A few rows that start with a word may be summaries. If most do, it is a month's name.
        if (
            self._layout.data_first
            and 0 < ((lower >= ord("a")) & (lower <= ord("z"))).mean() <= 0.5
        ):
            return None
        final = lines[lines.rfind(b"\n", 0, -1) + 1 :].decode().strip(f'{separator} "')
        if np.isin(starts, list(b"#/")).any() or (
            last and TOTALS.fullmatch(final.split(separator)[0])
        ):
            return None
        if b'"' in lines and (b' "' in lines or b'" ' in lines or lines.count(b'"') % 2):
            return None
        # Polars takes a point for a decimal mark even among commas, where it marks thousands.
        typed = "point" in wanted.values() or ("comma" in wanted.values() and b"." not in lines)
        for numbers in (wanted, {}) if typed else ({},):
            schema = {str(i): pl.Float64 if numbers.get(i) else pl.String for i in range(width)}
            with suppress(pl.exceptions.PolarsError):
                frame = pl.read_csv(
                    lines,
                    has_header=False,
                    separator=separator,
                    schema=schema,
                    columns=sorted(wanted),
                    decimal_comma="comma" in numbers.values(),
                )
                return frame if len(frame) == len(ends) and self._all_data(frame) else None
        return None

    def _all_data(self, frame: pl.DataFrame) -> bool:
        """Whether no row can be an empty one, or one of those from above the data again."""
        doubts = []
        for name, dtype in frame.schema.items():
            doubt = pl.col(name).is_null()
            if dtype == pl.String:
                above = [row[int(name)] for row in self._layout.above if int(name) < len(row)]
                texts = ["", *(text.strip().lower() for text in above)]
                doubt |= pl.col(name).str.strip_chars().str.to_lowercase().is_in(texts)
            elif not frame[name].null_count():
                return True
            doubts.append(doubt)
        return not frame.select(pl.all_horizontal(doubts).any()).item()

    def _irregular(self, lines: bytes, first: int, last: bool) -> tuple[list[Row], bytes]:
        """The whole rows, and the lines of one whose quote is still open."""
        # No row holds this line, unless a quote has swallowed it.
        end = "\x1eend"
        records = _records(lines.decode() + end, self._separator)
        rows: list[Row] = []
        begun = ended = 0
        try:
            for row in records:
                rows.append(row)
                begun, ended = ended, records.line_num
            if rows.pop() == [end]:
                return rows, b""
            if not last:
                return rows, lines.split(b"\n", begun)[-1]
        except csv.Error:  # the cell has grown past the module's limit
            pass
        raise InputError(
            f"row {first + len(rows)} has a quote that is never closed, or a cell over the limit "
            f"of {csv.field_size_limit():,} characters. Mend it."
        )
