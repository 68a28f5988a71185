"""Dates that are written without separators, such as 20240321230000."""

import re
from collections.abc import Callable

import polars as pl

from offbeat.data.tables import numbers

_COMPACT = (
    r"^(19[7-9][0-9]|20[0-9]{2})([0-9]{2})([0-9]{2})"
    r"(?:[Tt_ -]?([0-9]{2})(?::?([0-9]{2})(?::?([0-9]{2})(?:[.,]?([0-9]+))?)?)?)?"
    r"( ?[A-Za-z]+| ?[-+][0-9:]+)?$"
)
# The same with the year last or short, which leaves the order of the date's parts open.
_OPEN_ORDER = (
    r"^([0-9]{2})(0[1-9]|[12][0-9]|3[01])((?:19|20)?[0-9]{2})"
    r"([01][0-9]|2[0-3])([0-5][0-9])([0-5][0-9])$"
)
_MOST_PROBED = 2000  # rows


def compact_form(sample: pl.Series) -> Callable[[pl.Series], pl.Series] | None:
    """If the cells are dates without separators, such as 20240321230000, what spells them out."""
    if not (sample.dtype.is_numeric() or sample.dtype == pl.String):
        return None
    text = _as_digits(sample).drop_nulls()
    if not len(text) or not re.match("[0-9]{8}", text[0]):
        return None
    text = text.filter(~numbers.is_missing(text))
    # A counter passes through such numbers too, but not through those alone.
    iso = _spelled_out(text).str.slice(0, 19).str.to_datetime("%F %T", strict=False)
    if iso.null_count() <= len(text) // 100:
        return _spelled_out
    return _in_open_order if len(text) >= 10 and text.str.contains(_OPEN_ORDER).all() else None


def is_counter(cells: pl.Series) -> bool:
    """Whether a whole column is of plain numbers, although its first rows passed for dates."""
    if compact_form(cells.gather_every(len(cells) // _MOST_PROBED | 1)):
        return False
    # A 0 among dates is a faulty date.
    return (cells.str.contains(r"^ *[0-9]{8,}(\.[0-9]*)? *$") | numbers.is_missing(cells)).all()


def _in_open_order(cells: pl.Series) -> pl.Series:
    return _as_digits(cells).str.replace(_OPEN_ORDER, "$1-$2-$3 $4:$5:$6")


def _as_digits(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).str.strip_chars().str.replace(r"\.0+$", "")


def _spelled_out(cells: pl.Series) -> pl.Series:
    text = _as_digits(cells)
    year, month, day, *clock, fraction, zone = text.str.extract_groups(_COMPACT).struct.unnest()
    hour, minute, second = (part.fill_null("00") for part in clock)
    iso = year + "-" + month + "-" + day + " " + hour + ":" + minute + ":" + second
    return (iso + ("." + fraction).fill_null("") + zone.fill_null("")).fill_null(text)
