"""A first look at tables whose columns have no roles yet: their layout, and what each holds."""

import re
from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from offbeat.base.errors import InputError
from offbeat.data.formats.detect import Input
from offbeat.data.options import DataOptions
from offbeat.data.read_errors import reading
from offbeat.data.tables.clocks import find_clock, holds_dates, is_time_name
from offbeat.data.tables.columns import ColumnParser
from offbeat.data.tables.files import NO_ROWS, decimal_of, open_table, read_each
from offbeat.data.tables.literals import DOUBTFUL, OUTAGES
from offbeat.data.tables.long import LongRows, long_columns
from offbeat.data.tables.quality import is_quality_column
from offbeat.data.tables.reader import SAMPLE_ROWS, Decimal, TableReader
from offbeat.data.tables.tag_files import looks_like_tag_files, open_tag_files
from offbeat.data.tables.times import trend
from offbeat.data.tables.wide import named_apart

_MOST_LABELS = 20


class Preview(NamedTuple):
    format: str
    rows: int  # the most that were looked at in a column
    columns: list[dict[str, Any]]  # or tags
    layout: dict[str, Any]  # the options that it seems to need, whatever the roles
    clocks: Collection[str] = ()  # further columns of numbers that count the time


def preview(tables: Sequence[Input], options: DataOptions) -> Preview:
    with reading(tables[0].source) if len(tables) > 1 else nullcontext():
        reader = named_apart(open_table(tables[0], options))
    if options.file_per_tag or (not options.long and looks_like_tag_files(tables, options)):
        return _of_tag_files(tables, options)
    if not len(reader.sample.rows):
        raise InputError(NO_ROWS)
    clock = find_clock(reader, options.decimal or "point")
    layout: dict[str, Any] = {"time": options.time or [reader.columns[i] for i in clock]}
    if long := options.long or (layout["time"] and long_columns(reader, clock)):
        return _of_long(
            tables, reader, DataOptions.pick(options.changes() | layout | {"long": long})
        )
    indices = [index for index, name in enumerate(reader.columns) if name]
    decimal = options.decimal or decimal_of(reader, reader.sample, indices)
    columns = [_describe(reader.columns[i], reader.sample.column(i), decimal) for i in indices]
    named = (index for index in indices if is_time_name(reader.columns[index]))
    clocks = [reader.columns[i] for i in named if trend(reader.sample.column(i), decimal)]
    layout |= _quality([reader])
    return Preview(reader.format, len(reader.sample.rows), columns, layout, clocks)


def _of_long(tables: Sequence[Input], reader: TableReader, options: DataOptions) -> Preview:
    rows = LongRows(options)
    read_each(tables, True, rows.read)
    names, owners = rows.tags()
    runs, order = rows.readings.values, np.argsort(owners, kind="stable")
    values = pl.concat([cells.cast(pl.String) if len(runs) > 1 else cells for _, cells, _ in runs])
    own = np.split(order, np.cumsum(np.bincount(owners))[:-1])
    samples = [values.gather(indices[:SAMPLE_ROWS]) for indices in own]
    # WinCC's own rows, such as $RT_OFF$, are no tags.
    pairs = [(n, cells) for n, cells in zip(names, samples, strict=True) if re.match(r"[^$]", n)]
    columns = [_describe(name, cells, runs[-1][2]) for name, cells in pairs]
    layout = {"long": options.long, "time": options.time} | _quality([reader])
    return Preview(reader.format, max(map(len, samples)), columns, layout)


def _of_tag_files(tables: Sequence[Input], options: DataOptions) -> Preview:
    files, columns = open_tag_files(tables, options), dict[str, dict[str, Any]]()
    for table, reader, _, tags in files:
        with reading(table.source):
            decimal = options.decimal or decimal_of(reader, reader.sample, tags.values())
        for name, index in tags.items():
            columns.setdefault(name, _describe(name, reader.sample.column(index), decimal))
    readers = [file.reader for file in files]
    rows, layout = max(len(one.sample.rows) for one in readers), {"file_per_tag": True}
    return Preview(readers[0].format, rows, [*columns.values()], layout | _quality(readers))


def _quality(readers: Sequence[TableReader]) -> dict[str, list[str]]:
    names = (n for r in readers for i, n in enumerate(r.columns) if is_quality_column(r, i))
    return {"quality": list(dict.fromkeys(names))}


def _describe(name: str, cells: pl.Series, decimal: Decimal | None) -> dict[str, Any]:
    if is_time_name(name) and holds_dates(cells, decimal):
        return {"name": name, "kind": "times"}
    with suppress(InputError):
        column = ColumnParser(
            name, "value", cells, decimal, True, outages=OUTAGES | DOUBTFUL - {"bad"}
        )
        column.add(cells, decimal, str)
        values = column.finish()
        if np.isnan(values).all():
            return {
                "name": name,
                "kind": "empty" if column.causes(len(values)) is None else "outage",
            }
        if column.labels is None:
            span = {"min": float(np.nanmin(values)), "max": float(np.nanmax(values))}
            span["missing"] = int(np.isnan(values).sum())
            return {"name": name, "kind": "lists" if column.width else "numbers"} | span
        if len(column.labels) <= _MOST_LABELS:
            return {"name": name, "kind": "labels", "labels": list(column.labels)}
    return {"name": name, "kind": "times" if holds_dates(cells, decimal) else "text"}
