"""A table's termination and truncation flags, as different programs mean them."""

import numpy as np

from offbeat.base.errors import InputError, count
from offbeat.base.names import name_key
from offbeat.data.options import DataOptions
from offbeat.data.raw_steps import DONE_NAMES
from offbeat.data.tables.roles import DONE
from offbeat.data.tables.table import Table


def end_flags(table: Table, options: DataOptions) -> tuple[np.ndarray, np.ndarray]:
    roles = table.roles
    terminals, timeouts = (_flags(table, name) for name in (roles.terminated, roles.truncated))
    names = name_key(roles.terminated or ""), name_key(roles.truncated or "")
    if names[1] in DONE_NAMES and not options.truncated:
        # SCOPE-RL's `terminal` marks the time limit, and most others' the opposite.
        unmarked = timeouts & ~terminals
        if names[0] in ("terminal", "terminals") and not options.terminated and unmarked.any():
            terminal, done = roles.terminated, roles.truncated
            problem = (
                f"{done!r} marks ends that {terminal!r} lacks (first at "
                f"{table.locate_first(unmarked)}). If {terminal!r} marks the task's own ends, give "
                f"--terminated {terminal} --truncated {done}. If it marks time limits, as "
                f"SCOPE-RL's does, give --terminated {done} --truncated {terminal}."
            )
            if not roles.episode:
                raise InputError(problem)
            table.notes.append(problem)
    if names[1] in DONE:
        timeouts &= ~terminals
    return terminals, timeouts


def _flags(table: Table, name: str | None) -> np.ndarray:
    if name is None:
        return np.zeros(len(table), bool)
    if empty := int(table.missing(name).sum()):
        table.notes.append(f"Read {count(empty, 'empty cell')} in {name!r} as false.")
    return table.values[name] == 1


def drop_padding(table: Table, flagged: np.ndarray) -> None:
    """RLDS's last row holds the final observation. Its action and reward may only fill a place."""
    roles, rows = table.roles, np.flatnonzero(flagged)
    if name_key(roles.truncated or "") != "is_last" or not len(rows):
        return
    paid = roles.reward.columns if roles.reward and roles.reward.is_column else []
    if not any(np.nan_to_num(table.values[name][rows]).any() for name in (*roles.actions, *paid)):
        for name in roles.actions:
            table.declare_missing(name, rows)
        table.notes.append("The rows with is_last have no action, and are final observations.")
