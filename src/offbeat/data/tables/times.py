"""A column of times as seconds: numbers, typed times, or dates in the usual spellings."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, NamedTuple, get_args

import numpy as np
import polars as pl

from offbeat.base.errors import InputError
from offbeat.data.options import NeedsOptionsError
from offbeat.data.tables import numbers
from offbeat.data.tables.compact_times import compact_form, is_counter
from offbeat.data.tables.intervals import Clock
from offbeat.data.tables.reader import Decimal
from offbeat.data.tables.zones import repeats_hour, zone_offsets
from offbeat.data.validation import Locate

DateOrder = Literal["day-first", "month-first", "year-first"]
TIME_NAME = re.compile(
    r"(t|ts|(date)?[ _]?time([ _]?stamp)?|date|zeit|seconds?|step|index|x_value(\.[0-9]+)?)"
    r"( ?[(\[].*)?"
)
_DAY = 86_400.0
_PROBED = 1000  # rows
_ISO = r"^[0-9]{4}-..-..[ T]..:..:..(\.[0-9]+)?(?P<zone>Z|[-+]..:..)?$"
_DOTTED = r"^[0-9]{2}\.[0-9]{2}\.[0-9]{4} ..:..:..(\.[0-9]+)?$"
_JAVA = (
    r"^([a-z]{3} [a-z]{3} +[0-9]{1,2}) ([0-9:.]{8,}(?: [a-z]+)?) ([0-9]{4})$"  # the year is last
)
# A weekday, a date, a time of day and a zone, each of which may be absent.
_SPELLING = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?<date>(?:[0-9]{1,4}|[a-z]{3,9})(?<mark>[-/. ]) ?(?:[0-9]{1,2}|[a-z]{3,9})[-/., ]+"
    r"[0-9]{1,4})?[t_, ]*"
    r"(?:(?<hour>[0-9]{1,4}):(?<minute>[0-9]{2})(?::(?<second>[0-9]{2}(?:[.,][0-9]+|:[0-9]{3})?))?"
    r" ?(?<half>[ap]m)? ?(?<zone>[a-z]{1,5})?"
    r"(?:(?<sign>[-+])(?<east>[0-9]{2}):?(?<past>[0-9]{2})?(?: ?\[.*\]| [a-z_/]+)?)?)?$"
)
# A Y stands before a year that is written in full, since Polars' %Y would also take 31 for one.
_UNAMBIGUOUS = "Y%Y %m %d", "Y%Y %b %d", "%b %d Y%Y", "%b %d %y"
_FORMATS = {
    "day-first": ("%d %m Y%Y", "%d %m %y", "%d %b Y%Y", "%d %b %y"),
    "month-first": ("%m %d Y%Y", "%m %d %y", "%d %b Y%Y", "%d %b %y"),
    "year-first": ("%y %m %d", "%y %b %d"),
}


class Times(NamedTuple):
    """`values` are seconds, except on a clock of plain numbers, whose unit is not known."""

    values: np.ndarray
    clock: Clock
    local: np.ndarray  # the rows with a date and no zone, which are counted as if they were UTC


class TimeParser:
    """Dates stay text until all are read, because a late one may settle what the first meant."""

    def __init__(
        self, name: str, sample: pl.Series, decimal: Decimal | None, zone: str | None = None
    ) -> None:
        self.name, self._zone = name, zone
        self._chunks: list[pl.DataFrame] = []  # each has seconds or text
        self._clock: Clock = "numbers"
        self.zone_names: set[str] = set()
        self._spell_out = compact_form(sample)
        self.is_plain = sample.dtype.is_numeric()
        if sample.dtype == pl.String and len(filled := sample.filter(sample != "")):
            self.is_plain = 2 * numbers.parse(filled, decimal).null_count() < len(filled)
        self.is_plain &= not self._spell_out

    def add(self, cells: pl.Series, decimal: Decimal | None, locate: Locate) -> None:
        local = False
        if cells.dtype in (pl.Datetime, pl.Date):
            local, self._clock = not getattr(cells.dtype, "time_zone", None), "dates"
            cells = cells.dt.epoch("us") / 1e6
        elif cells.dtype == pl.Duration:
            cells, self._clock = cells.dt.total_microseconds() / 1e6, "elapsed"
        elif cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
            raise InputError(f"the column {self.name!r} holds no times. Give another --time.")
        elif self._spell_out:
            cells = cells.cast(pl.String)
        cells = cells.cast(pl.Float64 if cells.dtype.is_numeric() else pl.String)
        if cells.dtype == pl.String and self.is_plain:
            text, cells = cells, numbers.parse(cells, decimal)
            self._refuse_any(cells.is_null() & ~numbers.is_missing(text), text, locate)
        if cells.dtype == pl.Float64:
            self._refuse_any(cells.is_infinite(), cells, locate)
        chunk = cells.to_frame("text" if cells.dtype == pl.String else "seconds")
        self._chunks.append(chunk.with_columns(local=local))

    def finish(
        self, order: DateOrder | None, locate: Locate, series: np.ndarray | None = None
    ) -> Times:
        """Where the rows are of several `series`, each has a clock that may start again."""
        empty = pl.DataFrame(schema={"seconds": pl.Float64, "text": pl.String, "local": pl.Boolean})
        times, self._chunks = pl.concat([empty, *self._chunks], how="diagonal"), []
        seconds, local = (times[name].to_numpy(writable=True) for name in ("seconds", "local"))
        if not len(text := times["text"].drop_nulls()):
            return Times(seconds, self._clock, local)
        rows = (
            slice(None) if len(text) == len(times) else np.flatnonzero(times["text"].is_not_null())
        )
        if self._spell_out and is_counter(text):
            seconds[rows] = numbers.parse(text, "point").to_numpy()
            return Times(seconds, self._clock, local)
        text = self._spell_out(text) if self._spell_out else text
        parsed = self._parse(text, order, lambda row: locate(int(np.arange(len(times))[rows][row])))
        seconds[rows], local[rows] = parsed.values, parsed.local
        if parsed.clock == "elapsed":
            back = np.diff(seconds) < -_DAY / 2
            if (back := back if series is None else back & (np.diff(series) == 0)).any():
                raise InputError(
                    f"{locate(int(back.argmax()) + 1)}, column {self.name!r}: the time of day "
                    "starts again, and there is no date. Give the date's column too: --time DATE "
                    "TIME."
                )
        return Times(seconds, parsed.clock, local)

    def _parse(self, text: pl.Series, order: DateOrder | None, locate: Locate) -> Times:
        """A long table has each time once for each tag, so that is parsed only once."""
        start = text[:_PROBED]
        if len(text) > _PROBED and 2 * len(start.rle()) < _PROBED:
            runs = text.rle().struct.unnest()
            distinct, codes = runs["value"], np.repeat(np.arange(len(runs)), runs["len"].to_numpy())
        elif quick := _in_usual_spelling(text, order):
            return quick
        else:
            distinct = text.unique(maintain_order=True)
            codes = text.cast(pl.Enum(distinct)).to_physical().to_numpy()
        if quick := _in_usual_spelling(distinct, order):
            return Times(quick.values[codes], quick.clock, quick.local[codes])
        readings = self._in_any_spelling(
            distinct, order, lambda code: locate(int((codes == code).argmax()))
        )
        times = [Times(one.values[codes], one.clock, one.local[codes]) for one in readings]
        # Within one day, only a repeated hour can show which date is meant.
        return max(times, key=lambda one: len(times) > 1 and repeats_hour(one.values, self._zone))

    def _in_any_spelling(
        self, text: pl.Series, order: DateOrder | None, locate: Locate
    ) -> list[Times]:
        """Each reading that the dates allow. They all have the same intervals."""
        missing = numbers.is_missing(text).to_numpy()
        spelled = numbers.normalize(text).str.to_lowercase().str.replace(_JAVA, "$1 $3 $2")
        fields = spelled.str.extract_groups(_SPELLING).struct.unnest()
        self.zone_names = set(fields["zone"].drop_nulls().unique())
        offsets = zone_offsets(self.zone_names, self._zone)
        named = fields["zone"].replace_strict(offsets, default=None, return_dtype=pl.Float64)
        if (row := (named.is_null() & fields["zone"].is_not_null()).index_of(True)) is not None:
            raise InputError(
                f"{locate(row)}, column {self.name!r}: {text[row]!r:.60} is not a time in a zone "
                "that offbeat knows. Give the zone with --time-zone, or write its offset."
            )
        fields = fields.with_columns(named=named)
        # 31.01.2024 is day first wherever it is written so.
        open_order = fields.filter(pl.col("date").str.contains("^[0-9]{1,2}[^0-9a-z]+[0-9]"))
        dotted = (open_order["mark"] == ".").all()
        short = spelled.str.contains(r"^[0-9]{2}-[0-9]{2}-[0-9]{2}([^0-9]|$)").all()  # 24-01-31
        orders = [order] if order else get_args(DateOrder)[: 2 - dotted + short]
        readings = (_seconds(fields, order) for order in orders)
        seconds, *others = sorted(readings, key=lambda reading: np.isnan(reading).sum())
        self._refuse_any(pl.Series(np.isnan(seconds) & ~missing), text, locate)
        # Only the intervals matter, and within one day both orders give the same.
        for other in others:
            shifts = (other - seconds)[~missing]
            if (moved := np.abs(shifts - shifts[:1]) > 1).any() and not np.isnan(shifts).any():
                moved = moved if shifts[moved.argmax()] else shifts != 0  # not one that is sure
                row = int(np.flatnonzero(~missing)[moved.argmax()])
                raise NeedsOptionsError(
                    f"{locate(row)}, column {self.name!r}: {text[row]!r} may have the day, the "
                    f"month or the year first. Give --date-order {' or '.join(orders)}.",
                    date_order=_likeliest(fields, orders),
                )
        dated = fields["date"].is_not_null()
        local = (dated & fields["zone"].is_null() & fields["sign"].is_null()).to_numpy()
        rivals = (o for o in others if not np.isnan(o[~missing]).any() and (o != seconds).any())
        return [
            Times(one, "dates" if dated.any() else "elapsed", local) for one in (seconds, *rivals)
        ]

    def _refuse_any(self, wrong: pl.Series, cells: pl.Series, locate: Locate) -> None:
        if (row := wrong.index_of(True)) is not None:
            raise InputError(
                f"{locate(row)}, column {self.name!r}: {cells[row]!r:.60} is not a time like the "
                "others. Write a number, or a date such as 2024-01-31 13:45:00."
            )


def _in_usual_spelling(text: pl.Series, order: DateOrder | None) -> Times | None:
    """These need no search, and are far quicker to read."""
    if found := re.match(_ISO, text[0]):
        zone = {None: "", "Z": "Z"}.get(found["zone"], "%:z")
        spelling = f"%Y-%m-%d{text[0][10]}%H:%M:%S"
    elif order in (None, "day-first") and re.match(_DOTTED, text[0]):
        spelling, zone = "%d.%m.%Y %H:%M:%S", ""
        if text.str.len_bytes().min() != len(text[0]):  # %Y would take 24 for a year
            return None
    else:
        return None
    for fraction in "", "%.f":
        if (fraction or "." not in text[0][11:]) and not (
            parsed := text.str.to_datetime(spelling + fraction + zone, strict=False, cache=False)
        ).null_count():
            seconds = parsed.dt.epoch("us").to_numpy() / 1e6
            return Times(seconds, "dates", np.full(len(text), not zone))
    return None


def _likeliest(fields: pl.DataFrame, orders: Sequence[DateOrder]) -> DateOrder:
    """The order under which the log is the shortest: days apart, and not months."""
    seconds = [_seconds(fields, order) for order in orders[:2]]
    spans = [np.fmax.reduce(one) - np.fmin.reduce(one) for one in seconds]
    return orders[int(np.argmin(spans))]


def _seconds(fields: pl.DataFrame, order: DateOrder) -> np.ndarray:
    """NaN where the fields make no time."""
    date = pl.col("date").str.replace_all(r"([a-z]{3})[a-z]+", "$1")
    date = date.str.replace_all("[-/., ]+", " ").str.replace("[0-9]{4}", "Y$0")
    dates = pl.coalesce(date.str.to_date(f, strict=False) for f in _UNAMBIGUOUS + _FORMATS[order])
    calendar = fields.select(pl.col("date").unique()).with_columns(days=dates.dt.epoch("d"))
    fields = fields.join(calendar, on="date", how="left", maintain_order="left")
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
        days, valid = pl.col("days"), valid & (hour <= 24)
    hour = pl.coalesce(hour % 12 + 12 * (pl.col("half") == "pm"), hour)
    zone = pl.when(pl.col("sign") == "-").then(-1).otherwise(1) * (60 * east + past)
    zone = pl.when(pl.col("sign").is_null()).then(60 * pl.col("named").fill_null(0)).otherwise(zone)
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
    # Stored as a number, a compact time of day loses its leading zeros.
    digits = texts[1].str.contains("^[0-9]{1,6}$") & texts[0].str.contains("^[0-9]{8}$")
    if digits.any():
        width = 6 if columns[1].dtype.is_numeric() or (texts[1].str.len_bytes() != 4).any() else 4
        texts[1] = texts[1].str.zfill(width).zip_with(digits.fill_null(False), texts[1])
    return texts[0] + " " + texts[1]


def trend(sample: pl.Series, decimal: Decimal | None) -> int:
    """1 if these are times that mostly rise, -1 if they mostly fall, and otherwise 0."""
    if (times := try_parse(sample[:50], decimal, get_args(DateOrder))) is None:
        return 0
    steps = np.diff(times.values)
    rises, falls = int((steps > 0).sum()), int((steps < 0).sum())
    return (rises > 3 * falls) - (falls > 3 * rises)


def try_parse(
    cells: pl.Series, decimal: Decimal | None, orders: tuple[DateOrder, ...]
) -> Times | None:
    """The cells under the first order that makes times of them, if one does."""
    for order in orders:
        with suppress(InputError):
            times = TimeParser("", cells, decimal)
            times.add(cells, decimal, str)
            return times.finish(order, str)
    return None
