"""A table's rewards, from its reward column or formula."""

from dataclasses import dataclass

import numpy as np

from offbeat.base.errors import InputError, count
from offbeat.data.tables.expression import propagating_nan
from offbeat.data.tables.table import Table


def compute_rewards(
    table: Table, stops: np.ndarray, terminals: np.ndarray, incomplete: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray]:
    """The rewards, and the rows that have none because there is no next row to compute it from."""
    formula, unknown = table.roles.reward, np.zeros(len(table), bool)
    if formula is None:
        return None, unknown
    rewards = np.array(np.broadcast_to(formula(_Variables(table, stops, terminals)), len(table)))
    if formula.looks_ahead:
        unknown = np.isnan(rewards) & (stops | np.roll(incomplete, -1)) & ~terminals
        if number := int((unknown & ~incomplete).sum()):
            table.notes.append(
                f"On {count(number, 'row')} with no next one, the reward is 0 and is not learned."
            )
        if terminals.any() and not table.roles.next:
            table.notes.append("A terminal row has no next one, so there next() is the row itself.")
    rewards[unknown | incomplete] = 0
    if (wrong := ~np.isfinite(rewards)).any():
        raise InputError(
            f"{table.locate_first(wrong)}: --reward {formula.text!r:.100} is {rewards[wrong][0]}. "
            "Keep it from dividing by zero, overflowing, or taking the root or logarithm of a "
            "negative number."
        )
    return rewards, unknown


@dataclass(frozen=True)
class _Variables:
    table: Table
    stops: np.ndarray  # the last rows of episodes
    terminals: np.ndarray
    apply = staticmethod(propagating_nan)

    def labels(self, column: str) -> list[str] | None:
        return list(self.table.columns[column].labels or ()) or None

    def values(self, column: str, shift: int) -> np.ndarray:
        own = self.table.values[column]
        if not shift:
            return own
        moved = np.roll(own, -shift, axis=0)
        if shift < 0:  # at the start of an episode, nothing has changed yet
            moved[np.roll(self.stops, 1)] = np.nan
            return np.where(np.isnan(moved), own, moved)
        moved[self.stops] = np.nan
        if following := self.table.roles.next.get(column):
            moved = self.table.values[following].copy()
        moved[self.terminals] = np.where(np.isnan(moved), own, moved)[self.terminals]
        return moved
