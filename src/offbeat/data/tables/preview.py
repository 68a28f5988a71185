"""A first look at a table whose columns have no roles yet, and a guess at what they might be."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from offbeat.base.errors import InputError
from offbeat.base.names import name_key
from offbeat.data.formats.detect import Input
from offbeat.data.options import DataOptions
from offbeat.data.tables.columns import ColumnParser
from offbeat.data.tables.reader import Decimal
from offbeat.data.tables.roles import usual_role
from offbeat.data.tables.table import NO_ROWS, decimal_of, open_table
from offbeat.data.tables.times import TIME_NAME, TimeParser, trend, try_parse

_TIME = re.compile(f"{TIME_NAME.pattern}|.*(time|date|zeit).*")
_EPISODE = re.compile(r"(episode|run|batch|trial|cycle|session)([ _]?(id|no|number))?")
_ACTION = re.compile(
    r"heater|valve|input|command|cmd|action|power|torque|pump|throttle|steer|force|duty|pwm|fan"
    r"|^[uqa][ _]?[0-9]*$|(\b|_)(op|mv|out)\b"
)
_MOST_LABELS = 20


class Preview(NamedTuple):
    format: str
    rows: int  # those that were looked at
    columns: list[dict[str, Any]]
    guess: dict[str, list[str]]  # the values of some options


def preview(table: Input, options: DataOptions) -> Preview:
    reader = open_table(table, options)
    if not len(reader.sample.rows):
        raise InputError(NO_ROWS)
    indices = [index for index, name in enumerate(reader.columns) if name]
    decimal = options.decimal or decimal_of(reader, reader.sample, indices)
    columns = [_describe(reader.columns[i], reader.sample.column(i), decimal) for i in indices]

    def named(pattern: str | re.Pattern[str], *kinds: str) -> list[str]:
        names = [column["name"] for column in columns if column["kind"] in kinds]
        return [name for name in names if re.fullmatch(pattern, name_key(name))]

    def cells(name: str) -> pl.Series:
        return reader.sample.column(reader.columns.index(name))

    time = named(".*", "times")[:2]
    time = time or [name for name in named(_TIME, "numbers") if trend(cells(name), decimal)][:1]
    # A second column goes with the first only as its time of day.
    time = time if time and re.match("[0-9]+:", str(cells(time[-1])[0])) else time[:1]
    episode = named(_EPISODE, "numbers", "labels", "text")[:1]
    usable = named(".*", "numbers", "labels", "lists")
    usable = [name for name in usable if name not in (*time, *episode) and not usual_role(name)]
    actions = list(options.actions or ()) or [n for n in usable if _ACTION.search(name_key(n))]
    actions = usable[-1:] if actions in ([], usable) else actions
    observations = list(options.observations or ()) or [n for n in usable if n not in actions]
    guess = {"time": time, "episode": episode, "observations": observations, "actions": actions}
    if any(column.get("missing") for column in columns if column["name"] in usable):
        guess["missing"] = ["split"]
    return Preview(reader.format, len(reader.sample.rows), columns, guess)


def _describe(name: str, cells: pl.Series, decimal: Decimal | None) -> dict[str, Any]:
    with suppress(InputError):
        column = ColumnParser(name, "value", cells, decimal)
        column.add(cells, decimal, str)
        values = column.finish()
        if np.isnan(values).all():
            return {"name": name, "kind": "empty"}
        if column.labels is None:
            span = {"min": float(np.nanmin(values)), "max": float(np.nanmax(values))}
            span["missing"] = int(np.isnan(values).sum())
            return {"name": name, "kind": "lists" if column.width else "numbers"} | span
        if len(column.labels) <= _MOST_LABELS:
            return {"name": name, "kind": "labels", "labels": list(column.labels)}
    dated = try_parse(cells[:20], decimal, ("day-first", "month-first")) is not None
    is_time = dated and not TimeParser(name, cells[:20], decimal).is_plain
    return {"name": name, "kind": "times" if is_time else "text"}
