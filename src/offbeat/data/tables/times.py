"""A column of times as seconds: numbers, typed times, or dates in the usual spellings."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np
import polars as pl

from offbeat.base.errors import InputError
from offbeat.data.tables import numerals
from offbeat.data.tables.source import Decimal
from offbeat.data.tables.words import MISSING

if TYPE_CHECKING:
    from jaxtyping import Float

DateOrder = Literal["day-first", "month-first", "year-first"]
TIME_NAME = re.compile(
    r"(t|ts|(date)?[ _]?time([ _]?stamp)?|date|zeit|seconds?|step|index)( ?[(\[].*)?"
)
# Only intervals matter, so a name that several zones share does no harm.
_ZONES = {"cet": 1, "cest": 2, "mez": 1, "mesz": 2, "bst": 1, "eet": 2, "eest": 3, "jst": 9}
_ZONES |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_DAY = 86_400.0
_MONTH_NAMES = "jan feb mar apr may jun jul aug sep oct nov dec"
_MONTHS = {name: str(number) for number, name in enumerate(_MONTH_NAMES.split(), 1)}
_SPELLING = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?:(?<a>[0-9]{1,4}|[a-z]{3,9})(?<mark>[-/. ]) ?(?<b>[0-9]{1,2}|[a-z]{3,9})[-/., ]+"
    r"(?<c>[0-9]{1,4}))?[t_, ]*"
    r"(?:(?<hour>[0-9]{1,4}):(?<minute>[0-9]{2})(?::(?<second>[0-9]{2}(?:[.,][0-9]+|:[0-9]{3})?))?"
    r" ?(?<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?<sign>[-+])(?<east>[0-9]{2}):?(?<past>[0-9]{2})?)?)?$"
)


class Times:
    """Dates stay text until all are read, because a late one may settle what the first meant."""

    def __init__(self, name: str, sample: pl.Series, decimal: Decimal | None) -> None:
        self.name = name
        self._parts: list[pl.Series] = []
        self.is_plain = sample.dtype.is_numeric()
        if sample.dtype == pl.String and len(filled := sample.filter(sample != "")):
            self.is_plain = 2 * numerals.parse(filled, decimal).null_count() < len(filled)

    def add(self, cells: pl.Series, decimal: Decimal | None, locate: Callable[[int], str]) -> None:
        if cells.dtype in (pl.Datetime, pl.Date):
            cells = cells.dt.epoch("us") / 1e6
        elif cells.dtype == pl.Duration:
            cells = cells.dt.total_microseconds() / 1e6
        elif cells.dtype.is_numeric():
            cells = cells.cast(pl.Float64)
        elif cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
            raise InputError(f"the column {self.name!r} holds no times. Give another --time.")
        elif self.is_plain:
            text = cells.cast(pl.String)
            cells = numerals.parse(text, decimal)
            self._refuse_any(cells.is_null() & ~_is_hole(text), text, locate)
        else:
            cells = cells.cast(pl.String)
        if cells.dtype == pl.Float64:
            self._refuse_any(cells.is_infinite(), cells, locate)
        self._parts.append(cells.rename(""))

    def finish(
        self, order: DateOrder | None, locate: Callable[[int], str]
    ) -> Float[np.ndarray, "rows"]:
        parts = self._parts
        spelled = np.repeat([p.dtype == pl.String for p in parts], [len(p) for p in parts])
        seconds = np.empty(len(spelled))
        if not spelled.all():
            seconds[~spelled] = pl.concat(p for p in parts if p.dtype != pl.String).to_numpy()
        if spelled.any():
            rows, text = (
                np.flatnonzero(spelled),
                pl.concat(p for p in parts if p.dtype == pl.String),
            )
            seconds[rows] = self._parse(text, order, lambda row: locate(int(rows[row])))
        return seconds

    def _parse(
        self, text: pl.Series, order: DateOrder | None, locate: Callable[[int], str]
    ) -> Float[np.ndarray, "rows"]:
        for between in " T":  # ISO's spelling is the most usual, and far quicker to read
            if text[:1].str.contains(rf"^[0-9]{{4}}-..-..{between}..:..:..(\.[0-9]+)?$").all():
                iso = text.str.to_datetime(
                    f"%Y-%m-%d{between}%H:%M:%S%.f", strict=False, cache=False
                )
                if not iso.null_count():
                    return (iso.dt.epoch("us") / 1e6).to_numpy()
        holes = _is_hole(text).to_numpy()
        zones = {f" {name}": f"{hours:+03}" for name, hours in _ZONES.items()}
        spelled = numerals.tidied(text).str.to_lowercase().str.replace_many(zones)
        fields = spelled.str.extract_groups(_SPELLING).struct.unnest()
        # 31.01.2024 is day first wherever it is written so.
        dotted = (fields["mark"].drop_nulls() == ".").all()
        short = spelled.str.contains(r"^[0-9]{2}-[0-9]{2}-[0-9]{2}([^0-9]|$)").all()  # 24-01-31
        orders = [order] if order else get_args(DateOrder)[: 2 - dotted + short]
        readings = sorted((_seconds(fields, o) for o in orders), key=lambda x: np.isnan(x).sum())
        self._refuse_any(pl.Series(np.isnan(readings[0]) & ~holes), text, locate)
        seconds = readings[0]
        if not fields["a"].is_not_null().any() and (back := np.diff(seconds) < -_DAY / 2).any():
            raise InputError(
                f"{locate(int(back.argmax()) + 1)}, column {self.name!r}: the time of day starts "
                "again, and there is no date. Give the date's column too: --time DATE TIME."
            )
        # Only the intervals matter, and within one day both orders give the same.
        for other in readings[1:]:
            shifts = (other - seconds)[~holes]
            moved = np.flatnonzero(np.abs(shifts - shifts[:1]) > 1)
            if len(moved) and not np.isnan(shifts).any():
                row = int(np.flatnonzero(~holes)[moved[0]])
                raise InputError(
                    f"{locate(row)}, column {self.name!r}: {text[row]!r} may have the day, the "
                    f"month or the year first. Give --date-order {' or '.join(orders)}."
                )
        return seconds

    def _refuse_any(self, wrong: pl.Series, cells: pl.Series, locate: Callable[[int], str]) -> None:
        if wrong.any():
            row = int(wrong.arg_max() or 0)
            raise InputError(
                f"{locate(row)}, column {self.name!r}: {cells[row]!r:.60} is not a time like the "
                "others. Write a number, or a date such as 2024-01-31 13:45:00."
            )


def trend(sample: pl.Series, decimal: Decimal | None) -> int:
    """1 if these are times that mostly rise, -1 if they mostly fall, and otherwise 0."""
    for order in get_args(DateOrder):
        with suppress(InputError):
            times = Times("", sample[:50], decimal)
            times.add(sample[:50], decimal, str)
            steps = np.diff(times.finish(order, str))
            rises, falls = int((steps > 0).sum()), int((steps < 0).sum())
            return (rises > 3 * falls) - (falls > 3 * rises)
    return 0


def _is_hole(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().str.to_lowercase().is_in(MISSING).fill_null(True)


def _seconds(fields: pl.DataFrame, order: DateOrder) -> Float[np.ndarray, "rows"]:
    """NaN where the fields make no time."""

    def number(name: str, empty: float = np.nan) -> Float[np.ndarray, "rows"]:
        text = fields[name].str.replace("[,:]", ".")
        if name in "ab":
            text = text.str.replace(r"^([a-z]{3})[a-z]*$", "$1").replace(_MONTHS)
        values = text.cast(pl.Float64, strict=False).to_numpy()
        return np.where(text.is_null().to_numpy(), empty, values)

    def has(name: str, pattern: str) -> np.ndarray:
        return fields[name].str.contains(pattern).fill_null(False).to_numpy()

    a, b, c, dated = number("a"), number("b"), number("c"), has("a", ".")
    year_first = has("a", "[0-9]{4}") | (order == "year-first")
    month_first = has("a", "[a-z]") | (~has("b", "[a-z]") & (order == "month-first") & ~year_first)
    year = np.where(year_first, a, c)
    year = np.where(year < 100, year + np.where(year < 70, 2000, 1900), year)
    month = np.where(month_first, a, b)
    day = np.where(year_first, c, np.where(month_first, b, a))
    months = np.nan_to_num((year - 1970) * 12 + month - 1).astype(int).astype("M8[M]")
    ends = months, months + np.timedelta64(1, "M")
    first, following = (end.astype("M8[D]").astype(float) for end in ends)
    real = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    days = np.where(dated, np.where(real, first + day - 1, np.nan), 0)

    # A column holds dates or bare times of day, never both.
    timeless = 0.0 if dated.any() else np.nan
    hour, minute, second = number("hour", timeless), number("minute", 0), number("second", 0)
    sound = (minute < 60) & (second < 61) & (dated == dated.any()) & ((hour <= 24) | ~dated)
    hour = np.where(has("half", "."), hour % 12 + 12 * has("half", "p"), hour)
    zone = np.where(has("sign", "-"), -1, 1) * (60 * number("east", 0) + number("past", 0))
    return np.where(sound, days * _DAY + 3600 * hour + 60 * (minute - zone) + second, np.nan)
