"""A column of times as seconds: numbers, typed times, or dates in the usual spellings."""

import re
from contextlib import suppress
from typing import Literal, get_args

import numpy as np
import polars as pl

from offbeat.base.errors import InputError
from offbeat.data.tables import numbers
from offbeat.data.tables.reader import Decimal
from offbeat.data.validation import Locate

DateOrder = Literal["day-first", "month-first", "year-first"]
TIME_NAME = re.compile(
    r"(t|ts|(date)?[ _]?time([ _]?stamp)?|date|zeit|seconds?|step|index)( ?[(\[].*)?"
)
# Only intervals matter, so a name that several zones share does no harm.
_ZONES = {"cet": 1, "cest": 2, "mez": 1, "mesz": 2, "bst": 1, "eet": 2, "eest": 3, "jst": 9}
_ZONES |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_DAY = 86_400.0
_ISO = r"^[0-9]{4}-..-..[ T]..:..:..(\.[0-9]+)?$"
# A weekday, a date, a time of day and a zone, each of which may be absent.
_SPELLING = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?<date>(?:[0-9]{1,4}|[a-z]{3,9})(?<mark>[-/. ]) ?(?:[0-9]{1,2}|[a-z]{3,9})[-/., ]+"
    r"[0-9]{1,4})?[t_, ]*"
    r"(?:(?<hour>[0-9]{1,4}):(?<minute>[0-9]{2})(?::(?<second>[0-9]{2}(?:[.,][0-9]+|:[0-9]{3})?))?"
    r" ?(?<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?<sign>[-+])(?<east>[0-9]{2}):?(?<past>[0-9]{2})?)?)?$"
)
# A Y stands before a year that is written in full, since Polars' %Y would also take 31 for one.
_UNAMBIGUOUS = "Y%Y %m %d", "Y%Y %b %d", "%b %d Y%Y", "%b %d %y"
_FORMATS = {
    "day-first": ("%d %m Y%Y", "%d %m %y", "%d %b Y%Y", "%d %b %y"),
    "month-first": ("%m %d Y%Y", "%m %d %y", "%d %b Y%Y", "%d %b %y"),
    "year-first": ("%y %m %d", "%y %b %d"),
}


class TimeParser:
    """Dates stay text until all are read, because a late one may settle what the first meant."""

    def __init__(self, name: str, sample: pl.Series, decimal: Decimal | None) -> None:
        self.name = name
        self._chunks: list[pl.DataFrame] = []  # each has seconds or text
        self.is_plain = sample.dtype.is_numeric()
        if sample.dtype == pl.String and len(filled := sample.filter(sample != "")):
            self.is_plain = 2 * numbers.parse(filled, decimal).null_count() < len(filled)

    def add(self, cells: pl.Series, decimal: Decimal | None, locate: Locate) -> None:
        if cells.dtype in (pl.Datetime, pl.Date):
            cells = cells.dt.epoch("us") / 1e6
        elif cells.dtype == pl.Duration:
            cells = cells.dt.total_microseconds() / 1e6
        elif cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
            raise InputError(f"the column {self.name!r} holds no times. Give another --time.")
        cells = cells.cast(pl.Float64 if cells.dtype.is_numeric() else pl.String)
        if cells.dtype == pl.String and self.is_plain:
            text, cells = cells, numbers.parse(cells, decimal)
            self._refuse_any(cells.is_null() & ~numbers.is_missing(text), text, locate)
        if cells.dtype == pl.Float64:
            self._refuse_any(cells.is_infinite(), cells, locate)
        self._chunks.append(cells.to_frame("text" if cells.dtype == pl.String else "seconds"))

    def finish(self, order: DateOrder | None, locate: Locate) -> np.ndarray:
        empty = pl.DataFrame(schema={"seconds": pl.Float64, "text": pl.String})
        times = pl.concat([empty, *self._chunks], how="diagonal")
        seconds = times["seconds"].to_numpy(writable=True)
        if len(rows := np.flatnonzero(times["text"].is_not_null())):
            text = times["text"].drop_nulls()
            seconds[rows] = self._parse(text, order, lambda row: locate(int(rows[row])))
        return seconds

    def _parse(self, text: pl.Series, order: DateOrder | None, locate: Locate) -> np.ndarray:
        if re.match(_ISO, text[0]):  # the most usual spelling, and far quicker to read
            iso = text.str.to_datetime(f"%F{text[0][10]}%T%.f", strict=False, cache=False)
            if not iso.null_count():
                return (iso.dt.epoch("us") / 1e6).to_numpy()
        missing = numbers.is_missing(text).to_numpy()
        zones = {f" {name}": f"{hours:+03}" for name, hours in _ZONES.items()}
        spelled = numbers.normalize(text).str.to_lowercase().str.replace_many(zones)
        fields = spelled.str.extract_groups(_SPELLING).struct.unnest()
        # 31.01.2024 is day first wherever it is written so.
        dotted = (fields["mark"].drop_nulls() == ".").all()
        short = spelled.str.contains(r"^[0-9]{2}-[0-9]{2}-[0-9]{2}([^0-9]|$)").all()  # 24-01-31
        orders = [order] if order else get_args(DateOrder)[: 2 - dotted + short]
        readings = (_seconds(fields, order) for order in orders)
        seconds, *others = sorted(readings, key=lambda reading: np.isnan(reading).sum())
        self._refuse_any(pl.Series(np.isnan(seconds) & ~missing), text, locate)
        if fields["date"].is_null().all() and (back := np.diff(seconds) < -_DAY / 2).any():
            raise InputError(
                f"{locate(int(back.argmax()) + 1)}, column {self.name!r}: the time of day starts "
                "again, and there is no date. Give the date's column too: --time DATE TIME."
            )
        # Only the intervals matter, and within one day both orders give the same.
        for other in others:
            shifts = (other - seconds)[~missing]
            if (moved := np.abs(shifts - shifts[:1]) > 1).any() and not np.isnan(shifts).any():
                row = int(np.flatnonzero(~missing)[moved.argmax()])
                raise InputError(
                    f"{locate(row)}, column {self.name!r}: {text[row]!r} may have the day, the "
                    f"month or the year first. Give --date-order {' or '.join(orders)}."
                )
        return seconds

    def _refuse_any(self, wrong: pl.Series, cells: pl.Series, locate: Locate) -> None:
        if (row := wrong.index_of(True)) is not None:
            raise InputError(
                f"{locate(row)}, column {self.name!r}: {cells[row]!r:.60} is not a time like the "
                "others. Write a number, or a date such as 2024-01-31 13:45:00."
            )


def _seconds(fields: pl.DataFrame, order: DateOrder) -> np.ndarray:
    """NaN where the fields make no time."""
    date = pl.col("date").str.replace_all(r"([a-z]{3})[a-z]+", "$1")
    date = date.str.replace_all("[-/., ]+", " ").str.replace("[0-9]{4}", "Y$0")
    dates = pl.coalesce(date.str.to_date(f, strict=False) for f in _UNAMBIGUOUS + _FORMATS[order])
    # The clock is added up, not parsed, because 24:00 and elapsed times such as 100:30 are none.
    hour, minute, second, east, past = (
        pl.col(name).str.replace("[,:]", ".").cast(pl.Float64).fill_null(0)
        for name in ("hour", "minute", "second", "east", "past")
    )
    valid = (minute < 60) & (second < 61)
    # A column holds dates or bare times of day, never both.
    if fields["date"].is_null().all():
        days, valid = pl.lit(0), valid & pl.col("hour").is_not_null()
    else:
        days, valid = dates.dt.epoch("d"), valid & (hour <= 24)
    hour = pl.coalesce(hour % 12 + 12 * (pl.col("half") == "pm"), hour)
    zone = pl.when(pl.col("sign") == "-").then(-1).otherwise(1) * (60 * east + past)
    seconds = days * _DAY + 3600 * hour + 60 * (minute - zone) + second
    return fields.select(pl.when(valid).then(seconds)).to_series().to_numpy()


def combine_date_and_time(columns: list[pl.Series]) -> pl.Series:
    if len(columns) == 1:
        return columns[0]
    texts = []
    for column in columns:
        if column.dtype == pl.Duration:
            column = column.dt.total_nanoseconds().cast(pl.Time, strict=False)
        # A spreadsheet's dates come with a midnight of their own.
        texts.append(column.cast(pl.String).str.strip_chars().str.replace(r" 00:00:00(\.0+)?$", ""))
    return texts[0] + " " + texts[1]


def trend(sample: pl.Series, decimal: Decimal | None) -> int:
    """1 if these are times that mostly rise, -1 if they mostly fall, and otherwise 0."""
    if (seconds := try_parse(sample[:50], decimal, get_args(DateOrder))) is None:
        return 0
    rises, falls = int((np.diff(seconds) > 0).sum()), int((np.diff(seconds) < 0).sum())
    return (rises > 3 * falls) - (falls > 3 * rises)


def try_parse(
    cells: pl.Series, decimal: Decimal | None, orders: tuple[DateOrder, ...]
) -> np.ndarray | None:
    """The seconds under the first order that makes times of the cells, if one does."""
    for order in orders:
        with suppress(InputError):
            times = TimeParser("", cells, decimal)
            times.add(cells, decimal, str)
            return times.finish(order, str)
    return None
