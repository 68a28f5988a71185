"""Excel workbooks. They are streamed, so that one far-off cell cannot fill the memory."""

import datetime
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from offbeat.base.errors import InputError, listing
from offbeat.base.names import name_key
from offbeat.data.options import DataOptions
from offbeat.data.row_origins import InputFile
from offbeat.data.tables.layout import HEADER_WITHIN, Row, find_layout
from offbeat.data.tables.reader import SAMPLE_ROWS, Chunk, Projection, TableReader
from offbeat.data.tables.row_filter import RowFilter

_MOST_ROWS = 1 << 20  # Excel's own limit
_CELLS_A_CHUNK = 1 << 18


def open_xlsx(path: Path, options: DataOptions) -> TableReader:
    start = itertools.islice(_rows(path, options.sheet), HEADER_WITHIN + SAMPLE_ROWS)
    rows = [row for row, _ in start]
    layout = find_layout(rows, options)
    above, width, notes = len(layout.above), len(layout.names), list(layout.notes)
    sample = RowFilter(layout, [], padded=True).chunk(rows[above:], above + 1, range(width), True)

    def chunks(wanted: Projection) -> Iterator[Chunk]:
        row_filter, number = RowFilter(layout, notes, padded=True), above + 1
        stream = itertools.islice(_rows(path, options.sheet, width), above, None)
        batches = iter(lambda: list(itertools.islice(stream, _CELLS_A_CHUNK // width + 1)), [])
        for batch, following in itertools.pairwise(itertools.chain(batches, [[]])):
            chunk = row_filter.chunk([row for row, _ in batch], number, wanted, not following)
            yield chunk._replace(progress=batch[-1][1])
            number += len(batch)

    return TableReader(InputFile(str(path), "sheet"), "xlsx", layout.names, sample, chunks, notes)


def _rows(path: Path, name: str | None, width: int | None = None) -> Iterator[tuple[Row, float]]:
    """Each row as text, with the share of the sheet that has been read."""
    from openpyxl import load_workbook  # slow to import

    with path.open("rb") as file:
        try:
            with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
                book = load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheet = _choose(book.worksheets, name)
            declared = sheet.max_row or _MOST_ROWS
            sheet.reset_dimensions()  # many programs declare them wrongly
            for number, row in enumerate(sheet.iter_rows(values_only=True, max_col=width), 1):
                if number > _MOST_ROWS:
                    raise ValueError("it has more rows than Excel allows")
                yield [_as_text(value) for value in row], min(number / declared, 1)
        except InputError:
            raise
        except Exception as error:  # openpyxl passes on whatever a damaged part sets off
            raise OSError(f"{type(error).__name__}: {error}") from error


def _choose(sheets: list[Any], name: str | None) -> Any:
    titles = listing(repr(sheet.title) for sheet in sheets)
    if name is not None:
        for sheet in sheets:
            if name_key(sheet.title) == name_key(name):
                return sheet
        raise InputError(f"it has no sheet {name!r}. Give --sheet one of {titles}.")

    def has_table(sheet: Any) -> bool:
        sheet.reset_dimensions()
        rows = sheet.iter_rows(values_only=True, max_row=HEADER_WITHIN)
        return sum(sum(value is not None for value in row) > 1 for row in rows) > 1

    if len(sheets) > 1:
        tables = [s for s in sheets if s.sheet_state == "visible" and has_table(s)]
        if len(tables) > 1:
            raise InputError(f"it has several sheets: {titles}. Choose one with --sheet.")
        sheets = tables or sheets
    return sheets[0]


def _as_text(value: Any) -> str:
    if isinstance(value, float):
        # Excel has one type of number, and shows a whole one without a point.
        if value.is_integer() and abs(value) < 2**53:
            return str(int(value))
        # With a fourth decimal, no one can take 1.234 for over a thousand.
        return repr(value) + "0" * (repr(value)[-4:-3] == "." and "e" not in repr(value))
    if isinstance(value, datetime.timedelta):
        return repr(value.total_seconds())
    return "" if value is None else str(value)
