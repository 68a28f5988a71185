"""Finding the columns that hold times."""

import re

import numpy as np
import polars as pl

from offbeat.base.names import name_key
from offbeat.data.tables.intervals import even_interval
from offbeat.data.tables.names import words_of
from offbeat.data.tables.reader import Decimal, TableReader
from offbeat.data.tables.times import (
    TIME_NAME,
    DateOrder,
    TimeParser,
    combine_date_and_time,
    trend,
    try_parse,
)

_TIME_WORDS = {"time", "times", "timestamp", "stamp", "date", "datetime", "ts", "clock", "epoch"}
_TIME_WORDS |= {"zeit", "zeitstempel", "datum", "uhrzeit", "tempo", "temps", "tiempo", "elapsed"}
ORDERS: tuple[DateOrder, ...] = "day-first", "month-first"
_PROBED, _MOST_PROBED = 20, 300  # rows and columns


def is_time_name(name: str) -> bool:
    return bool(TIME_NAME.fullmatch(name_key(name)) or _TIME_WORDS.intersection(words_of(name)))


def holds_dates(cells: pl.Series, decimal: Decimal | None) -> bool:
    """Whether it has dates or times of day, and not plain numbers."""
    cells = cells.drop_nulls()
    cells = (cells.filter(cells != "") if cells.dtype == pl.String else cells)[:_PROBED]
    if not len(cells) or not (cells.dtype.is_temporal() or re.search("[0-9]", str(cells[0]))):
        return False
    if re.fullmatch(r"\s*[-+]?[0-9]{0,7}([.,][0-9]*)?\s*", str(cells[0])):
        return False
    times = try_parse(cells, decimal, ORDERS)
    if times is None or np.isnan(times.values).all():
        return False
    return not TimeParser("", cells, decimal).is_plain


def find_clock(reader: TableReader, decimal: Decimal | None, anyhow: bool = False) -> list[int]:
    """The time column, or a date's and a time's. `anyhow`, any column of rising numbers will do."""
    cells, names = reader.sample.column, reader.columns
    named = [index for index, name in enumerate(names) if is_time_name(name)]
    probed = dict.fromkeys([*named, *range(min(len(names), _MOST_PROBED))])
    dated = sorted(index for index in probed if holds_dates(cells(index), decimal))
    days = [i for i in dated if not _has_time_of_day(cells(i))]
    hours = [i for i in dated if re.match(r"\s*[0-9]+:[0-9]{2}", _first(cells(i)))]
    if days and re.fullmatch("[0-9]{8}", _first(cells(days[0]))):  # then 083000 is a time of day
        hours += [i for i in named if re.fullmatch("[0-9]{6}", _first(cells(i)))]
    if whole := [index for index in dated if index not in days + hours]:
        # An export's own start and stop stand still.
        return [max(whole, key=lambda index: cells(index).n_unique())]
    if dated:
        return days[:1] + hours[:1]
    rising = (i for i in (named or probed if anyhow else named) if trend(cells(i), decimal))
    return [index for index in [next(rising, None)] if index is not None]


def sampled_period(reader: TableReader, decimal: Decimal | None) -> float | None:
    """The seconds between a table's first rows, if it has dates and they are evenly spaced."""
    cells = [reader.sample.column(index) for index in find_clock(reader, decimal)]
    if not cells or not holds_dates(cells[0], decimal):
        return None
    readings = (try_parse(combine_date_and_time(cells), decimal, (order,)) for order in ORDERS)
    return min(
        filter(None, (even_interval(np.sort(r.values)) for r in readings if r)), default=None
    )


def _first(cells: pl.Series) -> str:
    return next((text for cell in cells[:200] if cell is not None and (text := str(cell))), "")


def _has_time_of_day(cells: pl.Series) -> bool:
    texts = cells[:200].drop_nulls().to_list()
    return any(
        re.search("[0-9]{10}|[0-9]{8}.[0-9]|:", re.sub(r"(?<=.) 00:00:00(\.0+)?$", "", str(text)))
        for text in texts
    )
