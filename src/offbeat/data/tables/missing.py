"""Missing values in a table: refusing them and their sentinels, or filling them forward."""

from collections.abc import Iterator

import numpy as np

from offbeat.base.errors import InputError, count, listing
from offbeat.data.options import NeedsOptionsError
from offbeat.data.sensor_faults import find_frozen, find_sentinels, has_usual_sentinel
from offbeat.data.tables.literals import DOUBTFUL, FAULTS
from offbeat.data.tables.table import Table


def refuse_missing(table: Table) -> None:
    firsts = {
        name: int(rows.argmax())
        for name in _needed(table)
        if (rows := table.undeclared(name)).any()
    }
    if firsts:
        name = min(firsts, key=firsts.__getitem__)
        raise missing_error(table, name, table.undeclared(name))


def refuse_sentinels(*tables: Table) -> None:
    """One error names them all, and any frozen sensor, so that one more command mends the log."""
    measured = [one for table in tables for one in _measured(table)]
    places, sentinels = [], dict[str, None]()
    for table, name, values in measured:
        suspect = values.shape[1] > 1 or has_usual_sentinel(values)
        if found := [one for one in (find_sentinels(values) if suspect else ()) if one.sure]:
            rows = np.isin(values, [one.value for one in found]).max(axis=1)
            sentinels |= dict.fromkeys(f"{one.value:.10g}" for one in found)
            places.append(
                f"{name!r} is {' or '.join(f'{one.value:.10g}' for one in found)} in "
                f"{count(int(rows.sum()), 'row')} (first at {table.locate_first(rows)})"
            )
    if not places:
        return
    frozen = [
        f"{name!r} for {count(length, 'row')} from {table.origins.locate(start)}"
        for table, name, values in measured
        for _, start, length in (find_frozen(values) if name in table.roles.observed else ())
    ]
    raise NeedsOptionsError(
        f"a value lies far from all others, as a sentinel for no reading does: "
        f"{listing(places, 4)}. Give --missing-values {' '.join(sentinels)}, or "
        "--no-check-sentinels if it was really measured."
        + f" Also, a sensor seems frozen: {listing(frozen, 3)}."
        * bool(frozen),
        missing_values=list(sentinels),
    )


def _measured(table: Table) -> Iterator[tuple[Table, str, np.ndarray]]:
    reward = table.roles.reward
    paid = reward.columns if reward and reward.is_column else ()  # a large penalty may be meant
    for name in _needed(table):
        if table.columns[name].use == "value" and table.labels(name) is None and name not in paid:
            yield table, name, table.values[name].reshape(len(table), -1)


def _needed(table: Table) -> list[str]:
    """A tag's table has only one of the columns."""
    names = table.roles.values
    return names if len(table.columns) > 1 else [name for name in table.columns if name in names]


def fill_missing(table: Table, starts: np.ndarray) -> None:
    roles, filled = table.roles, []
    # A measurement stays as it was, but a reward is not given again.
    has_rewards = roles.reward and roles.reward.is_column
    for name in [*roles.observed, *roles.actions] if has_rewards else roles.values:
        if before := int(np.isnan(table.values[name]).sum()):
            table.values[name] = forward_fill(table.values[name], starts)
            if number := before - int(np.isnan(table.values[name]).sum()):
                filled.append(f"{number:,} in {name}")
    if filled:
        table.notes.append(f"Missing values repeat the one before: {listing(filled)}.")


def missing_error(table: Table, column: str, missing: np.ndarray) -> InputError:
    if missing.all():
        return InputError(f"the column {column!r} has no values. Leave it out, or mend the table.")
    word = table.columns[column].outage if column in table.columns else None
    return NeedsOptionsError(
        f"{table.locate_first(missing)}, column {column!r}: the value is missing or NaN "
        f"({count(int(missing.sum()), 'row')} in all). Mend it, or give --missing split to end the "
        "episode there, or --missing hold to repeat the value before."
        + f" {word!r} is taken for an outage." * bool(word)
        + " If it is a real state, give --categorical." * (str(word).lower() in DOUBTFUL | FAULTS),
        missing="split",
    )


def forward_fill(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Each NaN replaced by the value before it, except in the rows that `starts` marks."""
    rows = np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))
    sources = np.where(np.isnan(values) & ~starts.reshape(rows.shape), 0, rows)
    return np.take_along_axis(values, np.maximum.accumulate(sources, axis=0), axis=0)
