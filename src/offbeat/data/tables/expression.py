"""A reward or an observation as a formula over columns.

Python's parser gives the syntax tree, and nothing is ever compiled or run: the few kinds of node
that arithmetic needs are evaluated here on arrays, and all others are refused.
"""

import ast
import functools
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from offbeat.base.errors import InputError, listing, suggest
from offbeat.base.names import name_key
from offbeat.data.tables.literals import BOOLEANS
from offbeat.data.tables.names import numbered

LONGEST, _DEEPEST = 2000, 100
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.Pow: np.power, ast.Mod: np.mod, ast.USub: np.negative, ast.UAdd: np.positive,
    ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal,
    ast.Eq: np.equal, ast.NotEq: np.not_equal,
    ast.And: np.logical_and, ast.Or: np.logical_or, ast.Not: np.logical_not,
}  # fmt: skip
_UNARY = "abs", "sqrt", "square", "exp", "log", "sign", "floor", "sin", "cos", "tan", "tanh"
# With the number of arguments; 0 is two or more.
_FUNCTIONS: dict[str, tuple[Any, int]] = {
    **{name: (getattr(np, name), 1) for name in _UNARY},
    "atan2": (np.arctan2, 2), "pow": (np.power, 2), "clip": (np.clip, 3), "where": (np.where, 3),
    "min": (np.minimum, 0), "max": (np.maximum, 0), "next": (None, 1), "prev": (None, 1),
}  # fmt: skip
_SQL = {"power": "pow", "least": "min", "greatest": "max", "ln": "log"}
_SQL |= {"lead": "next", "lag": "prev"}
_SIGNS = {"^": "**", "=": "==", "<>": "!=", "−": "-", "×": "*", "≤": "<=", "≥": ">=", "≠": "!="}
_SIGNS |= {"=<": "<=", "=>": ">="}
_CONSTANTS = {"pi": np.pi, "true": 1.0, "false": 0.0}
_RESERVED = {*_FUNCTIONS, *_CONSTANTS, "and", "or", "not", "if", "else"}


class Variables(Protocol):
    """The columns that a formula is evaluated on."""

    def values(self, column: str, shift: int) -> np.ndarray:
        """The column `shift` rows later, and NaN where the episode has no such row."""

    def labels(self, column: str) -> Sequence[str] | None: ...

    def apply(self, function: Callable[..., Any], *values: Any) -> Any:
        """One of NumPy's functions, or its counterpart for these rows' kind of array."""


class Expression:
    def __init__(self, text: str, columns: Sequence[str], flag: str = "--reward") -> None:
        self.text, self._known = text, [column for column in columns if column]
        self._flag = flag
        self.columns: list[str] = []  # those that it reads
        self.looks_ahead = self.looks_back = False
        if len(text) > LONGEST:
            raise InputError(f"{flag} is over the limit of {LONGEST:,} characters. Shorten it.")
        plain = self._find(text)
        self.is_column = plain is not None
        source = self._placeholder(plain) if plain else self._rewrite(text)
        try:
            with warnings.catch_warnings(action="ignore"):
                self._tree = ast.parse(source.strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self._error("it is no column, and not a whole formula") from None
        self._evaluate(self._tree, None, 0, 0)

    def __call__(self, rows: Variables) -> Any:
        """An array of values, or one number for all."""
        with np.errstate(all="ignore"):
            return self._evaluate(self._tree, rows, 0, 0)

    def _find(self, name: str) -> str | None:
        if name.strip() in self._known:
            return name.strip()
        keys = name_key(name), numbered(name.strip())
        return next((c for key in keys for c in self._known if name_key(c) == key), None)

    def _placeholder(self, column: str) -> str:
        if column not in self.columns:
            self.columns.append(column)
        return f" _{self.columns.index(column)} "

    def _rewrite(self, text: str) -> str:
        """The formula with a plain name for each column, since theirs have spaces and units."""
        # Bare names, the longest first. One that starts with a digit or a sign needs quotes.
        names = sorted((c for c in self._known if c[0].isalpha() or c[0] == "_"), key=len)[::-1]
        names = [name for name in names if name.split()[0].casefold() in text.casefold()]
        bare = "|".join(r"\s+".join(map(re.escape, name.split())) for name in names) or "(?!)"
        token = re.compile(
            r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?)"
            r"|\"(?P<quoted>[^\"]*)\"|`(?P<ticked>[^`]*)`|'(?P<text>[^']*)'"
            rf"|(?P<column>{bare})(?![\w(])|next[_.](?P<ahead>{bare})(?![\w(])"
            r"|(?P<word>\w+)|(?P<sign>[=!<>]=|=[<>]|<>|\S)|\s+",
            re.IGNORECASE,
        )

        def replace(match: re.Match[str]) -> str:
            kind = match.lastgroup
            word = match[kind] if kind else " "
            if kind in ("quoted", "ticked", "text", "column", "ahead"):
                compared = match.string[: match.start()].rstrip().endswith(("=", "<>"))
                column = None if kind == "text" and compared else self._find(word)
                if column:
                    return (
                        f"next({self._placeholder(column)})"
                        if kind == "ahead"
                        else self._placeholder(column)
                    )
                if compared or kind == "text":
                    return repr(word)
            elif kind != "word":
                if word in "#\\'\"`":
                    raise self._error(f"it has a stray {word}")
                return repr(float(word)) if kind == "number" else _SIGNS.get(word, word)
            elif (name := _SQL.get(word.lower(), word.lower())) in _RESERVED:
                return f" {name}"
            raise self._error(
                f"{word!r} is no column or function.{suggest(word, [*self._known, *_FUNCTIONS])} "
                f"The columns are {listing(map(repr, self._known), 30)}"
            )

        return token.sub(replace, text)

    def _evaluate(self, node: ast.expr, rows: Variables | None, shift: int, depth: int) -> Any:
        """The node's value. With no `rows`, it is only checked."""
        if depth > _DEEPEST:
            raise self._error(f"it is nested over the limit of {_DEEPEST} levels")

        call = propagating_nan if rows is None else rows.apply

        def values(*nodes: ast.expr) -> list[Any]:
            return [self._evaluate(one, rows, shift, depth + 1) for one in nodes]

        def apply(function: Callable[..., Any], *nodes: ast.expr) -> Any:
            return call(function, *values(*nodes))

        def reduce(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
            return functools.reduce(functools.partial(call, function), operands)

        match node:
            case ast.Constant(value=float() as value):
                return np.float64(value)
            case ast.Name(id=name) if name in _CONSTANTS:
                return np.float64(_CONSTANTS[name])
            case ast.Name() | ast.Subscript() if self._column_of(node):
                return self._read(node, rows, shift)
            case ast.BinOp(op=op) if type(op) in _OPERATORS:
                return apply(_OPERATORS[type(op)], node.left, node.right)
            case ast.UnaryOp(op=op) if type(op) in _OPERATORS:
                return apply(_OPERATORS[type(op)], node.operand)
            case ast.BoolOp(op=op):
                return reduce(_OPERATORS[type(op)], values(*node.values))
            case ast.IfExp():
                return apply(np.where, node.test, node.body, node.orelse)
            case ast.Compare(
                ops=[ast.Eq() | ast.NotEq() as op], comparators=[ast.Constant(value=str() as label)]
            ):
                return call(_OPERATORS[type(op)], *self._label(node.left, label, rows, shift))
            case ast.Compare(ops=ops) if all(type(op) in _OPERATORS for op in ops):
                sides = values(node.left, *node.comparators)
                pairs = zip(ops, sides, sides[1:], strict=False)
                results = [call(_OPERATORS[type(op)], a, b) for op, a, b in pairs]
                return reduce(np.logical_and, results)
            case ast.Call(func=ast.Name(id=name), args=given, keywords=[]) if name in _FUNCTIONS:
                function, number = _FUNCTIONS[name]
                if len(given) != number and (number or len(given) < 2):
                    takes = number or "2 or more"
                    raise self._error(f"{name} takes {takes}, not {len(given)} values")
                if function is None:
                    return self._evaluate(given[0], rows, self._shift(shift, name), depth + 1)
                return apply(function, *given) if number else reduce(function, values(*given))
        raise self._error(
            "it may have only columns, numbers, + - * / ^ %, comparisons, and, or, not, and the "
            f"functions {', '.join(_FUNCTIONS)}"
        )

    def _shift(self, shift: int, function: str) -> int:
        if shift:
            raise self._error("next and prev reach one row, and cannot be put inside each other")
        self.looks_ahead |= function == "next"
        self.looks_back |= function == "prev"
        return 1 if function == "next" else -1

    def _column_of(self, node: ast.expr) -> str | None:
        node = node.value if isinstance(node, ast.Subscript) else node
        slot = isinstance(node, ast.Name) and re.fullmatch(r"_([0-9]+)", node.id)
        return self.columns[int(slot[1])] if slot else None

    def _read(self, node: ast.expr, rows: Variables | None, shift: int) -> Any:
        column, index = str(self._column_of(node)), getattr(node, "slice", None)
        if rows is None:
            return np.float64(1)
        if labels := rows.labels(column):
            mend = f"Compare it with one, as in == {labels[0]!r}"
            raise self._error(f"{column!r} holds labels. {mend}")
        values = rows.values(column, shift)
        lists = values.reshape(len(values), -1)
        entry = getattr(index, "value", None) if index or lists.shape[1] > 1 else 0.0
        if not isinstance(entry, float) or entry not in range(lists.shape[1]):
            raise self._error(f"{column!r} has the entries [0] to [{lists.shape[1] - 1}]. Name one")
        return lists[:, int(entry)]

    def _label(
        self, node: ast.expr, label: str, rows: Variables | None, shift: int
    ) -> tuple[Any, Any]:
        """A column's codes, and the code of the label that it is compared with."""
        match node:
            case ast.Call(func=ast.Name(id="next" | "prev" as name), args=[inner], keywords=[]):
                return self._label(inner, label, rows, self._shift(shift, name))
            case ast.Name() if column := self._column_of(node):
                if rows is None:
                    return 0.0, 0.0
                labels = rows.labels(column) or ()
                if label in labels:
                    return rows.values(column, shift), float(labels.index(label))
                if not labels and label.lower() in BOOLEANS:
                    return rows.values(column, shift), BOOLEANS[label.lower()]
                names = listing(map(repr, labels))
                known = f"Its labels are {names}" if labels else "It holds numbers"
                raise self._error(f"{column!r} is never {label!r}. {known}")
        raise self._error(f"{label!r} is no column, and only a column can be compared with a label")

    def _error(self, problem: str) -> InputError:
        return InputError(f"{self._flag} {self.text!r:.100}: {problem}.")


def propagating_nan(function: Callable[..., Any], *values: Any) -> Any:
    """A comparison would turn NaN into false, and so hide that a row is not there."""
    with np.errstate(all="ignore"):
        result = np.asarray(function(*values), float)
    # A branch that is not taken may well be NaN, as the logarithm of a negative number is.
    deciding = values[:1] if function is np.where else values
    return np.where(functools.reduce(np.logical_or, map(np.isnan, deciding)), np.nan, result)
