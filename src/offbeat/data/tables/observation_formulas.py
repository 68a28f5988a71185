"""Observations that are computed from a table's columns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from offbeat.base.errors import InputError
from offbeat.base.formulas import Formula, compute
from offbeat.base.ops import NUMPY
from offbeat.data.tables.table import Table


def add_formulas(table: Table) -> dict[str, Formula]:
    """Add a column for each, and one for its next value if the table has next values."""
    roles, formulas = table.roles, {}
    for name, expression in roles.formulas.items():
        tracer = _Tracer(table, name)
        formula = formulas[name] = _node(expression(tracer))
        values = table.values[name] = compute(formula, tracer.reader({}), NUMPY)
        if (wrong := ~np.isfinite(values) & ~table.missing(*expression.columns)).any():
            raise InputError(
                f"{table.locate_first(wrong)}: --observations {name!r:.100} is {values[wrong][0]}. "
                "Keep it from dividing by zero, overflowing, or taking the root or logarithm of a "
                "negative number."
            )
        if roles.next:
            roles.next[name] = f"\0next {name}"
            table.values[roles.next[name]] = compute(formula, tracer.reader(roles.next), NUMPY)
    return formulas


@dataclass
class _Tracer:
    """Variables whose values are formulas, so that evaluating an expression writes it down."""

    table: Table
    name: str
    entries: dict[str, tuple[str, int]] = field(default_factory=dict)  # each with its column

    def reader(self, renamed: Mapping[str, str]) -> Callable[[str], np.ndarray]:
        def read(name: str) -> np.ndarray:
            column, entry = self.entries[name]
            values = self.table.values[renamed.get(column, column)]
            return values.reshape(len(values), -1)[:, entry]

        return read

    def labels(self, column: str) -> None:
        if self.table.labels(column):
            raise InputError(
                f"--observations {self.name!r:.100}: {column!r} holds labels, and an observation "
                "is computed from numbers. Give that column as an observation of its own."
            )

    def values(self, column: str, shift: int) -> np.ndarray:
        width, nodes = self.table.width(column), []
        for entry in range(width or 1):
            name = f"{column}[{entry}]" if width else column
            self.entries[name] = column, entry
            values = self.reader({})(name)
            ends = np.nan_to_num([np.fmin.reduce(values), np.fmax.reduce(values)])
            nodes.append({"column": name, "range": ends.tolist()})
        return np.array([nodes], object)

    def apply(self, function: Callable[..., Any], *values: Any) -> Formula:
        operands = [_node(value) for value in values]
        if not any(isinstance(operand, dict) for operand in operands):
            return NUMPY.apply(function.__name__, *operands)
        return {"function": function.__name__, "of": operands}


def _node(value: Any) -> Formula:
    return np.asarray(value).item()
