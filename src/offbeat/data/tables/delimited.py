"""CSV and its kin. Polars parses regular chunks, and Python's csv module the rest."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from offbeat.base.errors import InputError
from offbeat.data import limits
from offbeat.data.formats.detect import KNOWN
from offbeat.data.options import DataOptions
from offbeat.data.row_origins import InputFile
from offbeat.data.tables import layout as layouts
from offbeat.data.tables.layout import HEADER_WITHIN, LABVIEW, Layout, Row
from offbeat.data.tables.literals import is_numeric
from offbeat.data.tables.reader import SAMPLE_ROWS, Chunk, Projection, TableReader
from offbeat.data.tables.row_filter import TOTALS, RowFilter
from offbeat.data.tables.text import Tabulate, TextFile

# Commas come last, since they are also decimal marks.
_SEPARATORS = "\t;|,"


def open_delimited(path: Path, options: DataOptions) -> TableReader:
    file = TextFile(path, options.encoding)
    text, _, last = next(file.chunks(), ("", 1.0, True))
    separator, file.tabulate = _separator(text, options)
    text = file.tabulate(text) if file.tabulate else text
    rows = _first_rows(text, separator, HEADER_WITHIN + SAMPLE_ROWS)
    whole = last and len(rows) < HEADER_WITHIN + SAMPLE_ROWS
    layout = layouts.find_layout(rows, options)
    above, notes = len(layout.above), file.notes
    notes[:0] = layout.notes
    # The last row may be the first lines of a quoted cell.
    body = rows[above:] if whole and not "".join(rows[-1]).endswith("\n") else rows[above:-1]
    sample = RowFilter(layout, []).chunk(body, above + 1, range(len(layout.names)), whole)
    parser = _Parser(file, layout, separator, RowFilter(layout, notes))

    def chunks(wanted: Projection) -> Iterator[Chunk]:
        return _prefetch(parser.chunks(wanted))

    name = InputFile(str(path), "sheet")
    return TableReader(name, "csv", layout.names, sample, chunks, notes, separator != ";")


def _prefetch(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Parse each chunk while the one before is being stored."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, chunks, None)
        while chunk := coming.result():
            coming = pool.submit(next, chunks, None)
            yield chunk


def _records(text: str, separator: str) -> Any:
    """The csv module's reader, whose type has no public name."""
    return csv.reader(io.StringIO(text, newline="\n"), delimiter=separator, skipinitialspace=True)


def _first_rows(text: str, separator: str, most: int) -> list[Row]:
    rows: list[Row] = []
    with suppress(csv.Error):  # parsing them later will say what is wrong
        rows.extend(itertools.islice(_records(text, separator), most))
    return rows


def _separator(text: str, options: DataOptions) -> tuple[str, Tabulate | None]:
    """The one under which most rows are as wide as a header. Spaces are turned into tabs."""
    if text.startswith(LABVIEW):
        return "," if text.startswith(f"{LABVIEW},") else "\t", None

    def fit(separator: str, text: str = text) -> float:
        rows = _first_rows(text, separator, 2 * HEADER_WITHIN)
        if rows:
            limits.check_width("the table", max(map(len, rows)))
        header = layouts.find_header(rows, options)
        body = [row for row in rows[header or 0 :] if "".join(row).strip() and row[0][:2] != "# "]
        widths = Counter(len(row) for row in body)
        if header is None:
            width, times = max(widths.items(), key=lambda item: item[1], default=(0, 0))
            return 0.1 * (width > 1 and times > max(1, len(body) / 2))
        # One more is a separator at the end of each row.
        width = len(rows[header])
        width -= widths[width - 1] > widths[width] and layouts.is_remarks(rows[header][-1])
        return round(0.2 + (widths[width] + widths[width + 1]) / max(len(body), 1), 1)

    fits = {separator: fit(separator) for separator in _SEPARATORS if separator in text}
    # In 1,5 2,5 the commas are decimal marks.
    if not any(fits.values()) or (max(fits, key=fits.__getitem__) == "," and _COMMAS.search(text)):
        start = "\n".join(text.split("\n", 2 * HEADER_WITHIN)[: 2 * HEADER_WITHIN])
        tables = {way: way(start) for way in _SPACED}
        spaced = {way: fit("\t", table) for way, table in tables.items() if _has_numbers(table)}
        if any(spaced.values()) and max(spaced.values()) >= max(fits.values(), default=0):
            return "\t", max(spaced, key=spaced.__getitem__)
    if not any(fits.values()):
        problem = "no commas, semicolons, tabs or spaces make columns of it"
        raise InputError(f"unknown format: {problem}. offbeat reads {KNOWN}.")
    return max(fits, key=fits.__getitem__), None


def _spaces_to_tabs(between: str, whole: str = "(?!)") -> Tabulate:
    """`between` matches what separates two cells, and `whole` a cell that has spaces."""
    pattern = re.compile(rf'("[^"\n]*"|^# |{whole})|{between}', re.MULTILINE)

    def tabulate(text: str) -> str:
        text = "\n".join(map(str.strip, text.split("\n")))
        if any(sign in text for sign in '"#:'):
            return pattern.sub(lambda found: found[1] or "\t", text)
        return re.sub(between, "\t", text)

    return tabulate


# Any spaces but that between a date and its time; any at all; and two or more, as names have one.
_SPACED = [
    _spaces_to_tabs(r"[ \t]+", r"\b[0-9]{1,4}[-/.]\w{1,3}[-/.][0-9]{1,4} [0-9]+:\S+(?: [AP]M\b)?"),
    _spaces_to_tabs(r"[ \t]+"),
    _spaces_to_tabs(r"[ \t]{2,}|\t"),
]
_COMMAS = re.compile(r"[0-9],[0-9]+ +-?[0-9]+,[0-9]")


def _has_numbers(table: str) -> bool:
    """Prose has spaces too."""
    rows = [line.split("\t") for line in table.splitlines() if line]
    cells = [cell for row in rows[len(rows) // 2 :] for cell in row]
    return 2 * sum(map(is_numeric, cells)) >= len(cells) > 0


@dataclass
class _Parser:
    _file: TextFile
    _layout: Layout
    _separator: str
    _row_filter: RowFilter

    def chunks(self, wanted: Projection) -> Iterator[Chunk]:
        number, open_quote = 1, ""
        for lines, progress, last in self._file.chunks():
            lines = open_quote + lines
            if number == 1:
                lines, number = self._below_header(lines), 1 + len(self._layout.above)
            frame = self._regular(lines.encode(), wanted, last)
            if frame is not None:
                yield Chunk(frame, np.arange(number, number + len(frame)), progress)
                number, open_quote = number + len(frame), ""
                continue
            rows, open_quote = self._irregular(lines, number, last)
            yield self._row_filter.chunk(rows, number, wanted, last)._replace(progress=progress)
            number += len(rows)

    def _below_header(self, lines: str) -> str:
        records = _records(lines, self._separator)
        for _ in self._layout.above:
            next(records)
        return lines.split("\n", records.line_num)[-1]

    def _regular(self, lines: bytes, wanted: Projection, last: bool) -> pl.DataFrame | None:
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
        words = ((lower >= ord("a")) & (lower <= ord("z"))).mean()
        if self._layout.numeric_first and 0 < words <= 0.5:
            return None
        final = lines[lines.rfind(b"\n", 0, -1) + 1 :].decode().strip(f'{separator} "')
        has_totals = last and TOTALS.fullmatch(final.split(separator)[0])
        has_footer = last and self._row_filter.is_footer(final.split(separator))
        if has_totals or has_footer or self._layout.segmented or np.isin(starts, list(b"#/")).any():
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
        if any(cells.dtype != pl.String and not cells.null_count() for cells in frame):
            return True
        doubted = pl.repeat(True, len(frame), eager=True)
        for cells in frame:
            doubt, at = cells.is_null(), int(cells.name)
            if cells.dtype == pl.String:
                above = [row[at].strip() for row in self._layout.above if at < len(row)]
                texts = "|".join(pl.escape_regex(text) for text in above)
                doubt |= cells.str.contains(rf"(?i)^\s*({texts})?\s*$")
            if not (doubted := doubted & doubt).any():
                return True
        return False

    def _irregular(self, lines: str, first: int, last: bool) -> tuple[list[Row], str]:
        """The whole rows, and the lines of one whose quote is still open."""
        # No row holds this line, unless a quote has swallowed it.
        end = "\x1eend"
        records = _records(lines + end, self._separator)
        rows: list[Row] = []
        begun = ended = 0
        try:
            for row in records:
                rows.append(row)
                begun, ended = ended, records.line_num
            if rows.pop() == [end]:
                return rows, ""
            if not last:
                return rows, lines.split("\n", begun)[-1]
        except csv.Error:  # the cell has grown past the module's limit
            pass
        raise InputError(
            f"row {first + len(rows)} has a quote that is never closed, or a cell over the limit "
            f"of {csv.field_size_limit():,} characters. Mend it."
        )
