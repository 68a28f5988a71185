"""A table's reward formula, worked out on simulated steps."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from offbeat.base.errors import InputError
from offbeat.data.tables.expression import Expression, propagating_nan
from offbeat.dynamics.trajectories import Trajectories, sample

Apply = Callable[..., Any]


@dataclass(frozen=True)
class RewardFormula:
    text: str
    names: tuple[str, ...]  # of a row's columns
    labels: tuple[tuple[str, tuple[str, ...]], ...]

    @classmethod
    def of(cls, logs: Trajectories) -> RewardFormula | None:
        """The logs' formula, if it gives their rewards from the observations and actions alone."""
        text = logs.data.origin.reward_formula
        if not text or logs.data.rewards is None:
            return None
        formula = cls(text, tuple(logs.names), tuple(logs.data.labels.items()))
        rows = sample(logs.known, 2000)
        try:
            found = formula(around(logs, rows))
        except InputError:
            return None
        logged = logs.rewards[rows]
        # Clipping to the bounds may have moved a few actions since the rewards were worked out.
        same = np.isclose(found, logged, rtol=1e-4, atol=1e-5 * np.abs(logged).max(initial=0))
        return (
            formula if len(rows) and same.mean() > 0.95 and not formula._reads_ahead(logs) else None
        )

    def __call__(self, rows: Sequence[Any], apply: Apply = propagating_nan) -> Any:
        """`rows` are those before, at and after each step: (steps, columns), in plant units."""
        return self._expression(_Rows(self, rows, apply)) + 0 * rows[1][:, 0]

    def reads(self, column: int) -> bool:
        return any(column in self.columns[name] for name in self._expression.columns)

    def depends_on(self, logs: Trajectories, columns: Sequence[int]) -> bool:
        """Whether the reward changes if these columns all shift for good, by one amount."""
        steps = around(logs, np.flatnonzero(logs.known)[:: -(-int(logs.known.sum()) // 500)])
        shift = logs.scaler.scale[columns[0]] * np.isin(np.arange(logs.width), columns)
        shifted = self([step + shift for step in steps])
        return not np.allclose(shifted, self(steps), rtol=1e-6, equal_nan=True)

    def _reads_ahead(self, logs: Trajectories) -> bool:
        """Whether it reads the next action, which a simulated step does not have yet."""
        before, now, after = around(logs, sample(logs.known, 50))
        known = np.isfinite(self((before, now, after)))
        after[:, logs.actions] = np.nan
        return bool((known & np.isnan(self((before, now, after)))).any())

    @cached_property
    def columns(self) -> dict[str, list[int]]:
        """A table's column of lists has several of a row's."""
        found: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            found.setdefault(name, []).append(index)
            if entry := re.fullmatch(r"(.+)\[[0-9]+\]", name):
                found.setdefault(entry[1], []).append(index)
        return found

    @cached_property
    def _expression(self) -> Expression:
        return Expression(self.text, list(self.columns))


def around(logs: Trajectories, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The logged rows before these, these, and those after."""
    table = logs.table
    return table[np.maximum(rows - 1, logs.first[rows])], table[rows], table[rows + 1]


@dataclass(frozen=True)
class _Rows:
    formula: RewardFormula
    rows: Sequence[Any]
    apply: Apply

    def labels(self, column: str) -> Sequence[str] | None:
        return dict(self.formula.labels).get(column)

    def values(self, column: str, shift: int) -> Any:
        found = self.formula.columns[column]
        return self.rows[shift + 1][:, found[0] if len(found) == 1 else np.array(found)]
