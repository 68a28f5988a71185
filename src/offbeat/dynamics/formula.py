"""A table's formulas, such as its reward, worked out on simulated steps."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from offbeat.base.errors import InputError
from offbeat.data.tables.expression import Expression, propagating_nan
from offbeat.dynamics.trajectories import Trajectories, sample

Apply = Callable[..., Any]


@dataclass(frozen=True)
class StepFormula:
    text: str
    names: tuple[str, ...]  # of a row's columns
    labels: tuple[tuple[str, tuple[str, ...]], ...]

    flag: ClassVar[str] = "--reward"

    @classmethod
    def on(cls, text: str, logs: Trajectories) -> Self:
        return cls(text, tuple(logs.names), tuple(logs.data.labels.items()))

    def __call__(self, rows: Sequence[Any], apply: Apply = propagating_nan) -> Any:
        """`rows` are those before, at and after each step: (steps, columns), in plant units."""
        return self.evaluate(rows, apply) + 0 * rows[1][:, 0]

    def evaluate(self, rows: Sequence[Any], apply: Apply) -> Any:
        """Whatever `apply` makes of it, which for a constant is one number."""
        return self._trace.run(rows, apply)

    def reads(self, column: int) -> bool:
        return any(column in self.columns[name] for name in self._expression.columns)

    def reads_next_action(self, logs: Trajectories) -> bool:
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
    def _trace(self) -> _Trace:
        return _Trace(self, self._expression)

    @cached_property
    def _expression(self) -> Expression:
        return Expression(self.text, list(self.columns), self.flag)


@dataclass(frozen=True)
class RewardFormula(StepFormula):
    @classmethod
    def of(cls, logs: Trajectories) -> RewardFormula | None:
        """The logs' formula, if it gives their rewards from the observations and actions alone."""
        text = logs.data.origin.reward_formula
        if not text or logs.data.rewards is None:
            return None
        formula = cls.on(text, logs)
        rows = sample(logs.known, 2000)
        try:
            found = formula(around(logs, rows))
        except InputError:
            return None
        logged = logs.rewards[rows]
        # Clipping to the bounds may have moved a few actions since the rewards were worked out.
        same = np.isclose(found, logged, rtol=1e-4, atol=1e-5 * np.abs(logged).max(initial=0))
        return (
            formula
            if len(rows) and same.mean() > 0.95 and not formula.reads_next_action(logs)
            else None
        )

    def depends_on(self, logs: Trajectories, columns: Sequence[int]) -> bool:
        """Whether the reward changes if these columns all shift for good, by one amount."""
        steps = around(logs, np.flatnonzero(logs.known)[:: -(-int(logs.known.sum()) // 500)])
        shift = logs.scaler.scale[columns[0]] * np.isin(np.arange(logs.width), columns)
        shifted = self([step + shift for step in steps])
        return not np.allclose(shifted, self(steps), rtol=1e-6, equal_nan=True)


def around(logs: Trajectories, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The logged rows before these, these, and those after."""
    table = logs.table
    return table[np.maximum(rows - 1, logs.first[rows])], table[rows], table[rows + 1]


class _Trace:
    """Records a formula's operations, since walking its syntax tree in each step is slow.

    While it is traced, each array holds the number of its own place among the results.
    """

    def __init__(self, formula: StepFormula, expression: Expression) -> None:
        self._formula = formula
        self._reads: list[tuple[int, int]] = []  # a row and a column
        self._calls: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []
        self._result = expression(self)

    def labels(self, column: str) -> Sequence[str] | None:
        return dict(self._formula.labels).get(column)

    def values(self, column: str, shift: int) -> np.ndarray:
        """The places of reads count down from -1."""
        first = len(self._reads)
        self._reads += [(shift + 1, one) for one in self._formula.columns[column]]
        return -1 - np.arange(first, len(self._reads))[None]

    def apply(self, function: Callable[..., Any], *values: Any) -> np.ndarray:
        self._calls.append((function, values))
        return np.array([len(self._calls) - 1])

    def run(self, rows: Sequence[Any], apply: Apply) -> Any:
        results: list[Any] = []

        def value(operand: Any) -> Any:
            if not isinstance(operand, np.ndarray):
                return operand
            if (place := operand.item()) >= 0:
                return results[place]
            row, column = self._reads[-1 - place]
            return rows[row][:, column]

        for function, operands in self._calls:
            results.append(apply(function, *map(value, operands)))
        return value(self._result)
