"""Numbers as a file spells them, with a decimal point or a decimal comma."""

from collections.abc import Iterable

import polars as pl

from offbeat.base.errors import InputError
from offbeat.data.tables.literals import MISSING
from offbeat.data.tables.reader import Decimal

# The decimal mark, and the thousands separator.
_MARKS: dict[Decimal, tuple[str, str]] = {"point": (r"\.", ","), "comma": (",", r"\.")}
_AMBIGUOUS = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"


def _grouped(decimal: Decimal) -> str:
    mark, group = _MARKS[decimal]
    return rf"^[-+]?[1-9][0-9]{{0,2}}(([ ']|{group})[0-9]{{3}})+({mark}[0-9]*)?$"


def normalize(text: pl.Series) -> pl.Series:
    """With ASCII for wide digits, odd spaces and signs, and accountants' negatives."""
    text = text.str.normalize("NFKC").str.replace_many(["−", "’", "\0"], ["-", "'", ""])
    text = text.str.strip_chars()
    return text.str.replace(r"^\(([0-9][0-9., ']*)\)$|^([0-9][0-9., ']*)-$", "-${1}${2}")


def is_missing(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().str.to_lowercase().is_in(MISSING).fill_null(True)


def parse(text: pl.Series, decimal: Decimal | None) -> pl.Series:
    """Float64, with null for all that is no number. With no `decimal`, only whole ones are."""
    if decimal == "point" or (decimal and not text.str.contains(".", literal=True).any()):
        pointed = text if decimal == "point" else text.str.replace(",", ".", literal=True)
        values = pointed.cast(pl.Float64, strict=False)
        if values.null_count() > text.null_count():
            values = pointed.str.strip_chars().cast(pl.Float64, strict=False)
        if values.null_count() == text.null_count():
            return values
    cell = pl.first()
    if decimal is None:
        cell = pl.when(~cell.str.contains("[.,]")).then(cell)
    else:
        ungrouped = cell.str.replace_all(f"[ ']|{_MARKS[decimal][1]}", "")
        cell = pl.when(cell.str.contains(_grouped(decimal))).then(ungrouped).otherwise(cell)
    if decimal == "comma":
        cell = pl.when(~cell.str.contains(r"\.")).then(cell.str.replace(",", "."))
    return normalize(text).to_frame().select(cell.cast(pl.Float64, strict=False)).to_series()


def find_decimal(columns: Iterable[pl.Series], trusts_points: bool) -> Decimal | None:
    """The mark that most of these cells prove, or None if they have none.

    An error, which the caller must locate, if all that have one could be read both ways.
    """
    cells = _joined(columns)
    cells = normalize(cells.filter(cells.str.contains("[.,．，]")))
    ambiguous = cells.str.contains(_AMBIGUOUS)
    sure = cells.filter(~ambiguous & cells.str.contains("[.,]"))
    votes: dict[Decimal, int] = {}
    for decimal, (mark, _) in _MARKS.items():
        plain = rf"^[-+]?[0-9]*{mark}[0-9]+([eE][-+]?[0-9]+)?$"
        votes[decimal] = int(sure.str.contains(f"{plain}|{_grouped(decimal)}").sum())
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    unsure = cells.filter(ambiguous)
    if trusts_points:
        unsure = unsure.filter(unsure.str.contains(","))
    if len(unsure):
        raise AmbiguousNumberError(unsure[0])
    return "point" if ambiguous.any() else None


def with_thousands(columns: Iterable[pl.Series], decimal: Decimal) -> str | None:
    """The first cell that has a point or comma between its thousands."""
    cells = _joined(columns)
    cells = cells.filter(cells.str.contains(_MARKS[decimal][1]))
    cells = cells.filter(normalize(cells).str.contains(_grouped(decimal)))
    return cells[0].strip() if len(cells) else None


def _joined(columns: Iterable[pl.Series]) -> pl.Series:
    texts = [column for column in columns if column.dtype == pl.String]
    return pl.concat(texts, rechunk=True).drop_nulls() if texts else pl.Series(dtype=pl.String)


class AmbiguousNumberError(InputError):
    """Its argument is the cell."""
