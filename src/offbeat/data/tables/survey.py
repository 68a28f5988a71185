"""A first look at a table whose columns have no roles yet, and a guess at what they might be."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from offbeat.base.errors import InputError
from offbeat.base.names import name_key
from offbeat.data.options import DataOptions
from offbeat.data.tables.cells import Column
from offbeat.data.tables.gather import Given, decimal_of, open_table
from offbeat.data.tables.roles import usual_role
from offbeat.data.tables.source import Decimal, Source
from offbeat.data.tables.times import TIME_NAME, Times, trend

_TIME = re.compile(f"{TIME_NAME.pattern}|.*(time|date|zeit).*")
_EPISODE = re.compile(r"(episode|run|batch|trial|cycle|session)([ _]?(id|no|number))?")
_ACTION = re.compile(
    r"heater|valve|input|command|cmd|action|power|torque|pump|throttle|steer|force|duty|pwm|fan"
    r"|^[uqa][ _]?[0-9]*$|(\b|_)(op|mv|out)\b"
)
_MOST_LABELS = 20


@dataclass(frozen=True)
class Survey:
    format: str
    rows: int  # those that were looked at
    columns: list[dict[str, Any]]
    guess: dict[str, list[str]]  # the values of some options


def survey(given: Given, options: DataOptions) -> Survey:
    source = open_table(given, options)
    if not len(source.sample.rows):
        raise InputError("it has a header, but no rows. Check that the logs were written.")
    indices = [index for index, name in enumerate(source.columns) if name]
    decimal = options.decimal or decimal_of(source, source.sample, indices)
    columns = [_describe(source, index, decimal) for index in indices]

    def named(pattern: re.Pattern[str], *kinds: str) -> list[str]:
        return [
            c["name"]
            for c in columns
            if c["kind"] in kinds and pattern.fullmatch(name_key(c["name"]))
        ]

    def cells(name: str) -> pl.Series:
        return source.sample.frame[str(source.columns.index(name))]

    time = [c["name"] for c in columns if c["kind"] == "times"][:2]
    time = time or [name for name in named(_TIME, "numbers") if trend(cells(name), decimal)][:1]
    # A second column goes with the first only as its time of day.
    time = time if time and re.match("[0-9]+:", str(cells(time[-1])[0])) else time[:1]
    episode = named(_EPISODE, "numbers", "labels", "text")[:1]
    usable = [c["name"] for c in columns if c["kind"] in ("numbers", "labels", "lists")]
    usable = [name for name in usable if name not in (*time, *episode) and not usual_role(name)]
    actions = list(options.actions or ()) or [n for n in usable if _ACTION.search(name_key(n))]
    actions = usable[-1:] if actions in ([], usable) else actions
    observations = list(options.observations or ()) or [n for n in usable if n not in actions]
    guess = {"time": time, "episode": episode, "observations": observations, "actions": actions}
    if any(column.get("missing") for column in columns if column["name"] in usable):
        guess["missing"] = ["split"]
    return Survey(source.format, len(source.sample.rows), columns, guess)


def _describe(source: Source, index: int, decimal: Decimal | None) -> dict[str, Any]:
    name, cells = source.columns[index], source.sample.frame[str(index)]
    try:
        column = Column(name, "value", cells, decimal)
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
    except InputError:
        pass
    for order in "day-first", "month-first":
        try:
            times = Times(name, cells[:20], decimal)
            times.add(cells[:20], decimal, str)
            times.finish(order, str)
            if not times.is_plain:
                return {"name": name, "kind": "times"}
        except InputError:
            pass
    return {"name": name, "kind": "text"}
