"""Finding the columns that hold times."""

import re
from collections.abc import Collection

import numpy as np
import polars as pl

from offbeat.base.names import name_key
from offbeat.data.tables.names import words_of
from offbeat.data.tables.reader import Decimal, TableReader
from offbeat.data.tables.times import TIME_NAME, DateOrder, TimeParser, trend, try_parse

_TIME_WORDS = {"time", "times", "timestamp", "stamp", "date", "datetime", "ts", "clock", "epoch"}
_TIME_WORDS |= {"zeit", "zeitstempel", "datum", "uhrzeit", "tempo", "temps", "tiempo", "elapsed"}
_TIME_IN_NAME = re.compile(
    r"[ _.:/-]*(time ?stamp|date ?time|time|zeit(stempel)?)(?![a-z])[ _.:/-]*"
)
_VALUE_AFTER = r"([ _.:/-]*(value|wert)[ _]?y?)?( ?[(\[].*)?"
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
    seconds = try_parse(cells, decimal, ORDERS)
    if seconds is None or np.isnan(seconds).all():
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
    if whole := [index for index in dated if index not in days + hours]:
        # An export's own start and stop stand still.
        return [max(whole, key=lambda index: cells(index).n_unique())]
    if dated:
        return days[:1] + hours[:1]
    rising = (i for i in (named or probed if anyhow else named) if trend(cells(i), decimal))
    return [index for index in [next(rising, None)] if index is not None]


def _first(cells: pl.Series) -> str:
    return next((text for cell in cells[:200] if cell is not None and (text := str(cell))), "")


def _has_time_of_day(cells: pl.Series) -> bool:
    texts = cells[:200].drop_nulls().to_list()
    return any(
        re.search("[0-9]{10}|[0-9]{8}.[0-9]|:", re.sub(r"(?<=.) 00:00:00(\.0+)?$", "", str(text)))
        for text in texts
    )


def own_clocks(
    reader: TableReader, used: Collection[str], main: int | None, decimal: Decimal | None
) -> dict[str, int]:
    """For the used columns that have a time column of their own, its index."""
    owners = {index: _owners(index, reader.columns) for index in _maybe_clocks(reader.columns)}
    paired, found = bool(main is not None and owners.get(main)), dict[str, int]()
    for index, names in owners.items():
        if index == main or not (names := [name for name in names if name in used]):
            continue
        cells = reader.sample.column(index).drop_nulls()
        cells = cells.filter(cells != "") if cells.dtype == pl.String else cells
        # A pump's running time rises too, and the time of a last change mostly stands still.
        if (paired or holds_dates(cells, decimal)) and trend(cells, decimal):
            found |= dict.fromkeys(names if cells.n_unique() > 0.9 * len(cells) else (), index)
    return found


def _maybe_clocks(columns: list[str]) -> list[int]:
    return [i for i, name in enumerate(columns) if _TIME_IN_NAME.search(name_key(name))]


def _owners(clock: int, columns: list[str]) -> list[str]:
    """`Temp time` is the clock of `Temp`, and one of several `Time`s that of those after it."""
    stem = _stem(columns[clock])
    if stem and not stem.isdigit():
        return [c for c in columns if re.fullmatch(re.escape(stem) + _VALUE_AFTER, name_key(c))]
    plain = [
        i for i in _maybe_clocks(columns) if _stem(columns[i]).isdigit() or not _stem(columns[i])
    ]
    end = next((index for index in plain if index > clock), len(columns))
    return columns[clock + 1 : end] if len(plain) > 1 else []


def _stem(name: str) -> str:
    return _TIME_IN_NAME.sub("", re.sub(r" ?[(\[].*", "", name_key(name)), count=1)
