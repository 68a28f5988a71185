"""Finding the table in rows of text: its header, and what lies above its data."""

import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from offbeat.base.errors import InputError
from offbeat.data import limits
from offbeat.data.options import DataOptions
from offbeat.data.tables.literals import MISSING, is_numeric, is_word
from offbeat.data.tables.names import numbered
from offbeat.data.tables.reader import INDEX
from offbeat.data.tables.roles import has_role

Row = Sequence[str]
HEADER_WITHIN = 200  # rows
_MOST_UNIT_ROWS = 3
LABVIEW = "LabVIEW Measurement"
# InfluxDB puts these rows above each of its tables.
_ANNOTATIONS = "#group", "#datatype", "#default"
# A last column that rows leave off while it is empty.
_REMARKS = re.compile(r"(comment|remark|note|annotation|kommentar|bemerkung)(s|en)?", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    names: list[str]
    above: list[Row]  # all the rows before the data, the header among them
    notes: list[str]
    numeric_first: bool  # whether the rows begin with a number or a time
    segmented: bool = False  # blocks of details like those above may come again


def filled(row: Row) -> list[str]:
    return [cell for cell in map(str.strip, row) if cell]


def is_comment(row: Row, width: int) -> bool:
    first = row[0].strip() if row else ""
    if first in _ANNOTATIONS:
        return True
    if not first.startswith(("#", "//")) or first.lower() in MISSING:
        return False
    return len(row) != width or first[:2] in ("# ", "//") or not filled(row[1:])


def _names(row: Row) -> list[str]:
    names = [" ".join(cell.split()) for cell in row]
    names[0] = re.sub(r"^#+ ?(?=.)", "", names[0])  # NumPy writes its header as a comment
    return names


def is_all_data(row: Row, width: int) -> bool:
    """Whether it is as full as the data's rows, and mostly numbers, unlike a line of details."""
    cells = filled(row)
    return len(cells) >= max(2, width) and 2 * sum(map(is_numeric, cells)) > len(cells)


def _usual_width(rows: Sequence[Row]) -> int:
    """How many cells the data's rows fill."""
    counts = [len(cells) for row in rows if (cells := filled(row))]
    return statistics.median_high(counts[len(counts) // 2 :]) if counts else 0


def find_header(rows: Sequence[Row], options: DataOptions) -> int | None:
    """The row of names, of which titles, groups and units are near rivals."""
    if _is_labview(rows):
        return next((i for i, row in enumerate(rows) if row[:1] == ["X_Value"]), None)
    usual, scores = _usual_width(rows[: 2 * HEADER_WITHIN]), {}
    for index, row in enumerate(rows[:HEADER_WITHIN]):
        if row and row[0] in _ANNOTATIONS:
            continue
        cells = filled(row)
        data = sum(map(is_numeric, cells))
        if len(cells) >= max(2, usual / 2) and 2 * data < len(cells):
            names = {name for name in _names(row) if name}
            known = sum(has_role(name, options) for name in names)
            fullness = min(len(names) + (not row[0].strip()), usual)  # pandas' index has no name
            scores[index] = known, not data, fullness, not row[0].startswith("#"), -index
        elif scores and is_all_data(row, usual):
            break  # the data has begun
    return max(scores, key=scores.__getitem__, default=None)


def is_remarks(name: str) -> bool:
    return bool(_REMARKS.fullmatch(name.strip()))


def _is_labview(rows: Sequence[Row]) -> bool:
    return bool(rows and rows[0] and rows[0][0] == LABVIEW)


def _no_header(given: int | None) -> InputError:
    return InputError(
        f"{'--header-row names no' if given else 'it has no'} row of column names. Put the names "
        "above the data, or give their row with --header-row N, or 0 to number the columns."
    )


def _first_of_data(rows: Sequence[Row], usual: int) -> int | None:
    """The first row that is as full as the rest."""
    full = (
        index
        for index, row in enumerate(rows[:HEADER_WITHIN])
        if len(filled(row)) >= max(2, usual / 2) and not is_comment(row, usual)
    )
    return next(full, None)


def _without_header(rows: Sequence[Row], given: int | None) -> Layout:
    """The columns are numbered, unless the first row may be names after all."""
    start = _first_of_data(rows, _usual_width(rows[: 2 * HEADER_WITHIN]))
    if start is None:
        raise _no_header(given)
    width = len(rows[start]) - (not rows[start][-1].strip())
    limits.check_width("the table", width)
    body = [row for row in rows[start : start + HEADER_WITHIN] if len(row) >= width]
    if given is None and _may_be_names(body[0], body[1:]):
        raise _no_header(given)
    note = "It has no header, so its columns are column_1, column_2 and so on, or just 1, 2."
    numeric_first = 2 * sum(is_numeric(row[0]) for row in body) > len(body)
    names = [numbered(number + 1) for number in range(width)]
    return Layout(names, list(rows[:start]), [note], numeric_first)


def _may_be_names(row: Row, later: Sequence[Row]) -> bool:
    """Numbers can be names: pandas' 0, 1, 2, or those of channels."""
    cells = filled(row)
    if not later or any(
        is_word(c) and all(map(is_numeric, own)) for c, *own in zip(row, *later, strict=False)
    ):
        return True
    if len(set(cells)) < len(cells) or not all(cell.isdigit() for cell in cells):
        return False
    counted = cells in ([str(n + first) for n in range(len(cells))] for first in (0, 1))
    return counted or not any(cell.strip().isdigit() for own in later for cell in own)


def find_layout(rows: Sequence[Row], options: DataOptions) -> Layout:
    given = options.header_row
    header = find_header(rows, options) if given is None else given - 1 if given else None
    if header is None:
        return _without_header(rows, given)
    if header >= len(rows) or not filled(rows[header]):
        raise _no_header(given)
    names, start, notes = _names(rows[header]), header + 1, []
    limits.check_width("the table", len(names))
    body = [row for row in rows[start:] if filled(row) and not is_comment(row, len(names))]
    if titles := [row for row in rows[:header] if filled(row)]:
        width = _usual_width(body[:20])
        if not (given or _is_labview(rows)) and any(is_all_data(row, width) for row in titles):
            raise InputError(
                f"its column names seem to be in row {header + 1}, but there is data above them. "
                f"Put the names first, or skip that data with --header-row {header + 1}."
            )
        notes.append(f"The column names are in row {start}; what is above them is skipped.")
    for _ in range(_MOST_UNIT_ROWS):
        if len(body) < 2 or not _is_units(body[0], body[1:][-20:]):
            break
        start = rows.index(body.pop(0), start) + 1
        notes.append(f"Row {start} holds words where numbers follow, and is skipped as units.")
    firsts = [row[0].strip() for row in body[:HEADER_WITHIN]]
    if not names[0] and not all(re.fullmatch("[0-9]*", cell) for cell in firsts):
        names[0] = "" if INDEX in names else INDEX
    strays = (len(row) == len(names) + 1 and not row[-1].strip() for row in body[:-1] or body)
    if body and all(strays):
        notes.append(
            "The rows have one cell more than the header, and the last is empty. It is taken for a "
            "stray separator. If it is the first column that has no name, give it one."
        )
    numeric_first = 2 * sum(map(is_numeric, firsts)) > len(firsts)
    return Layout(names, list(rows[:start]), notes, numeric_first, _is_labview(rows))


def _is_units(row: Row, later: Sequence[Row]) -> bool:
    """Whether the columns of numbers have only words here, or the units "-" and 1."""
    cells = []
    for index, cell in enumerate(map(str.strip, row)):
        if 2 * sum(is_numeric(r[index]) for r in later if index < len(r)) > len(later):
            if is_numeric(cell) and cell != "1":
                return False
            cells.append(cell)
    words = sum(is_word(cell) and not re.search(r"\d[.,]\d", cell) for cell in cells)
    return words + cells.count("-") > cells.count("1")
