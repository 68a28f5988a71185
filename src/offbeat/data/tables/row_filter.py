"""Telling the rows of data from comments, summaries, footers and repeated headers."""

import itertools
import re
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from offbeat.base.errors import InputError, count
from offbeat.base.names import name_key
from offbeat.data.tables.layout import Layout, Row, filled, is_all_data, is_comment, is_remarks
from offbeat.data.tables.literals import is_numeric, is_word
from offbeat.data.tables.reader import Chunk

TOTALS = re.compile(r"\W*((grand )?totals?|sum|summe|gesamt)\W*", re.IGNORECASE)
# These could be labels, so they count only where the first column has numbers or times.
_SUMMARY = re.compile(
    r"\W*((grand |sub-?)?totals?|summe|sum|gesamt|average|avg|mean|median|mittelwert|count|min|max"
    r"|minimum|maximum|std|stdev)\b.*",
    re.IGNORECASE,
)
_MOST_FOOTER_ROWS = 20


class RowFilter:
    """Keeps the rows of data, and makes sure that each has its cells under the right names."""

    def __init__(self, layout: Layout, notes: list[str], padded: bool = False) -> None:
        """A sheet's rows are `padded`: they simply end at their last filled cell."""
        self._width, self._notes, self._padded = len(layout.names), notes, padded
        self._numeric_first = layout.numeric_first
        self._noted: set[str] = set()
        self._named = max((i + 1 for i, name in enumerate(layout.names) if name), default=0)
        self._named -= self._named > 2 and is_remarks(layout.names[self._named - 1])
        self._segmented = layout.segmented
        above = [row for row in layout.above if not is_all_data(row, self._named)]
        self._above = {tuple(map(name_key, filled(row))) for row in above}
        self._firsts = {name_key(row[0]) for row in layout.above if row} | {""}

    def chunk(self, rows: Sequence[Row], first: int, wanted: Collection[int], last: bool) -> Chunk:
        """The rows of data, which are numbered from `first`. The file may end with them."""
        rows = self._without_footer(rows, first) if last else rows
        kept = [index for index, row in enumerate(rows) if self._is_data(row, first + index)]
        if last and kept and TOTALS.fullmatch(filled(rows[kept[-1]])[0]):
            self._note("totals", f"Row {first + kept.pop()} holds totals, and is skipped.")
        if self._numeric_first:
            kept = [i for i in kept if not self._is_summary(rows[i][0], first + i, 0 in wanted)]
        data = [rows[index] for index in kept]
        columns = list(itertools.zip_longest(*data))
        cells = {
            str(i): list(columns[i]) if i < len(columns) else [None] * len(data) for i in wanted
        }
        return Chunk(
            pl.DataFrame(cells, dict.fromkeys(cells, pl.String)), first + np.array(kept, np.int64)
        )

    def _without_footer(self, rows: Sequence[Row], first: int) -> Sequence[Row]:
        end = len(rows)
        for index in range(len(rows) - 1, max(len(rows) - 1 - _MOST_FOOTER_ROWS, -1), -1):
            if self.is_footer(rows[index]):
                end = index
            elif filled(rows[index]) and not is_comment(rows[index], self._width):
                break
        if end < len(rows):
            text = filled(rows[end])[0]
            self._note("footer", f"The footer from row {first + end} is skipped: {text!r:.40}.")
        return rows[:end]

    def is_footer(self, row: Row) -> bool:
        """Whether a row at the end is words about the table. One that is cut off is still data."""
        cells = filled(row)
        if not cells or is_comment(row, self._width) or not is_word(cells[0]) or not row[0].strip():
            return False
        if TOTALS.fullmatch(cells[0]) or _SUMMARY.fullmatch(cells[0]):
            return len(row) < self._named
        if tuple(map(name_key, cells)) in self._above:
            return False
        remark = bool(re.search(r"^\W\W|\w\W* \W*\w|:$|^end\b", cells[0], re.IGNORECASE))
        if self._numeric_first:
            whole = len(cells) == self._named and all(map(is_numeric, cells[1:]))
            begins_as_data = re.match(r"[-+]?[0-9]\S*$|[0-9]+[-/.:]", cells[0])
            return not begins_as_data and (not whole or cells[0].endswith(":"))
        return remark and (len(cells) == 1 or cells[0].endswith(":")) and len(cells) < self._named

    def _is_data(self, row: Row, number: int) -> bool:
        start = row[0].strip().casefold() if row else ""
        if self._segmented and start and start in self._firsts:
            self._note("segments", "It has several segments, which are read as one.")
            return False
        usual = len(row) == self._width and start.isascii() and not start.startswith(("#", "/"))
        if usual and start not in self._firsts:
            return True
        cells = filled(row)
        if not cells:
            return False
        # In a first column of remarks, one may well start with a #.
        remark = not self._numeric_first and len(row) == self._width and is_all_data(row[1:], 0)
        if is_comment(row, self._width) and not remark:
            self._note("comment", f"Comments are skipped (first at row {number}).")
            return False
        if tuple(map(name_key, cells)) in self._above:
            self._note("header", "The header comes again among the data, and is skipped.")
            return False
        # Remarks beside a sheet's table shift nothing.
        if not self._padded and (filled(row[self._width :]) or len(row) < self._named):
            cause = "is cut off" if len(row) < self._named else "has a separator inside a value"
            raise InputError(
                f"row {number} has {count(len(row), 'cell')}, but the header has {self._named}: it "
                f"{cause}, or is not data. Mend it or remove it."
            )
        return True

    def _is_summary(self, cell: str, number: int, used: bool) -> bool:
        """Whether a word stands for the row's time or number. A `used` column judges odd ones."""
        if not cell.lstrip()[:1].isalpha() or not is_word(cell):
            return False
        if not _SUMMARY.fullmatch(cell) and (used or re.search("[0-9]", cell)):
            return False
        self._note(
            "summary",
            f"Rows that start with a word, unlike the others, are skipped as summaries (first "
            f"{cell.strip()!r:.40} at row {number}).",
        )
        return True

    def _note(self, kind: str, note: str) -> None:
        if kind not in self._noted:
            self._noted.add(kind)
            self._notes.append(note)
