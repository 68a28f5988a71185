"""Missing values in a table: refusing them, or filling them forward."""

import numpy as np

from offbeat.base.errors import InputError, count, listing
from offbeat.data.tables.table import Table


def refuse_missing(table: Table) -> None:
    if (missing := table.missing(*table.roles.values)).any():
        row = missing.argmax()
        name = next(n for n in table.roles.values if np.isnan(table.values[n][row]).any())
        raise missing_error(table, name, table.missing(name))


def fill_missing(table: Table, starts: np.ndarray) -> None:
    roles, filled = table.roles, []
    # A measurement stays as it was, but a reward is not given again.
    has_rewards = roles.reward and roles.reward.is_column
    for name in [*roles.observations, *roles.actions] if has_rewards else roles.values:
        if before := int(np.isnan(table.values[name]).sum()):
            table.values[name] = forward_fill(table.values[name], starts)
            if number := before - int(np.isnan(table.values[name]).sum()):
                filled.append(f"{number:,} in {name}")
    if filled:
        table.notes.append(f"Missing values repeat the one before: {listing(filled)}.")


def missing_error(table: Table, column: str, missing: np.ndarray) -> InputError:
    if missing.all():
        return InputError(f"the column {column!r} has no values. Leave it out, or mend the table.")
    return InputError(
        f"{table.locate_first(missing)}, column {column!r}: the value is missing or NaN "
        f"({count(int(missing.sum()), 'row')} in all). Mend it, or give --missing split to end the "
        "episode there, or --missing hold to repeat the value before."
    )


def forward_fill(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Each NaN replaced by the value before it, except in the rows that `starts` marks."""
    rows = np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))
    sources = np.where(np.isnan(values) & ~starts.reshape(rows.shape), 0, rows)
    return np.take_along_axis(values, np.maximum.accumulate(sources, axis=0), axis=0)
