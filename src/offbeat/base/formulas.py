"""A formula as plain JSON, which a policy file can hold and any back end can compute.

It is a number, {"column": name, "range": [low, high]}, or {"function": name, "of": [formulas]}.
The range is that of the logs, and the functions have NumPy's names.
"""

from collections.abc import Callable, Iterator
from typing import Any

from offbeat.base.errors import InputError
from offbeat.base.ops import Ops

Formula = Any
FUNCTIONS = {
    *("add", "subtract", "multiply", "divide", "power", "remainder", "negative", "positive"),
    *("less", "less_equal", "greater", "greater_equal", "equal", "not_equal"),
    *("logical_and", "logical_or", "logical_not", "where", "clip", "minimum", "maximum"),
    *("absolute", "sqrt", "square", "exp", "log", "sign", "floor"),
    *("sin", "cos", "tan", "tanh", "arctan2"),
}


def compute(formula: Formula, column: Callable[[str], Any], ops: Ops) -> Any:
    """`column` gives a column's values by its name. Where one of them is NaN, so is the result."""

    def value(node: Formula) -> Any:
        if not isinstance(node, dict):
            return float(node)
        if "column" in node:
            return column(node["column"])
        if node["function"] not in FUNCTIONS:
            raise InputError(f"this offbeat has no function {node['function']!r}. Upgrade offbeat.")
        return ops.apply(node["function"], *map(value, node["of"]))

    # A comparison would hide a NaN.
    return sum((0 * column(name) for name in dict(columns_of(formula))), value(formula))


def columns_of(formula: Formula) -> Iterator[tuple[str, list[float]]]:
    """The name and range of each column that it reads, in order and with repeats."""
    if isinstance(formula, dict) and "column" in formula:
        yield formula["column"], formula["range"]
    elif isinstance(formula, dict):
        for operand in formula["of"]:
            yield from columns_of(operand)
