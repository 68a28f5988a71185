"""C as a back end of the array operations: running a function on tensors writes its loops."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from offbeat.base.ops import Ops

_A_LINE = 6  # numbers


def c_type(dtype: Any) -> str:
    """Truth values and indices are ints. Other whole numbers may need more than 32 bits."""
    return {"f4": "float", "f8": "double", "i8": "long long"}.get(np.dtype(dtype).str[1:], "int")


def literal(value: Any, dtype: Any = float) -> str:
    if np.dtype(dtype).kind != "f":
        return str(int(value))
    if not math.isfinite(value):
        return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    # The shortest spelling that gives the same bits.
    return f"{np.float32(value)!s}f" if dtype == np.float32 else repr(float(value))


def literals(values: Any, dtype: Any = float) -> str:
    """An array's initialiser."""
    texts = [literal(value, dtype) for value in np.ravel(values)]
    if len(texts) <= _A_LINE:
        return "{" + ", ".join(texts) + "}"
    lines = (", ".join(texts[i : i + _A_LINE]) for i in range(0, len(texts), _A_LINE))
    return "{\n    " + ",\n    ".join(lines) + "\n}"


@dataclass(eq=False)
class _Buffer:
    dtype: np.dtype
    size: int
    name: str = ""  # of an argument. The others get a place in a work array.
    values: np.ndarray | None = None  # of a constant


@dataclass
class _Statement:
    text: str  # with {0} for the result, and {1}, {2}, ... for the operands
    buffers: list[_Buffer]


@dataclass
class Graph:
    """The statements of one C function."""

    statements: list[_Statement] = field(default_factory=list)
    _constants: dict[tuple[Any, ...], _Buffer] = field(default_factory=dict)

    def argument(self, name: str, dtype: Any, size: int) -> Tensor:
        return Tensor(self, _Buffer(np.dtype(dtype), size, name), (size,))

    def tensor(self, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value
        array = np.ascontiguousarray(value)
        buffer = _Buffer(array.dtype, array.size, values=array)
        return Tensor(
            self, self._constants.setdefault((array.dtype, array.tobytes()), buffer), array.shape
        )

    def add(self, text: str, dtype: Any, sizes: Sequence[int], *operands: _Operand) -> Tensor:
        result = _Buffer(np.dtype(dtype), math.prod(sizes))
        self.statements.append(_Statement(text, [result, *(x.buffer for x in operands)]))
        return Tensor(self, result, tuple(sizes))

    def elementwise(self, formula: str, *values: Any, dtype: Any = None, truths: int = 0) -> Tensor:
        """`formula` has {0}, {1}, ... for the values, and {f} where a float function's suffix goes.

        All but the first `truths` values are taken in one type, as NumPy would take them.
        """
        typed = [x.dtype if isinstance(x, Tensor) else x for x in values[truths:]]
        common = np.result_type(*typed)
        arrays = [self._unbatched(x) for x in values if isinstance(x, Tensor) or np.ndim(x)]
        sizes, terms = np.broadcast_shapes(*(x.sizes for x in arrays)), []
        operands = enumerate(arrays, 1)
        for number, value in enumerate(values):
            if not isinstance(value, Tensor) and not np.ndim(value):
                terms.append(f"({literal(value, common)})")
                continue
            place, x = next(operands)
            term = f"{{{place}}}[{_index(x.sizes, sizes)}]"
            terms.append(
                term if x.dtype == common or number < truths else f"({c_type(common)}){term}"
            )
        result = formula.format(*terms, f="f" * (common == np.float32))
        if dtype is not None and np.dtype(dtype).kind != "b":
            result = f"({c_type(dtype)})({result})"
        text = f"{_loops(sizes)}{{0}}[{_index(sizes, sizes)}] = {result};"
        return self.add(text, common if dtype is None else dtype, sizes, *arrays)

    def _unbatched(self, value: Any) -> _Operand:
        x = self.tensor(value)
        sizes = x.sizes
        while not isinstance(value, Tensor) and len(sizes) > 1 and sizes[0] == 1:
            sizes = sizes[1:]  # the batch axis that a constant was aligned with
        return _Operand(self, x.buffer, sizes)

    def body(self, results: Mapping[str, Tensor], prefix: str) -> tuple[str, str]:
        """The constants and the statements that put the results into arguments of those names."""
        statements = list(self.statements)
        for name, x in results.items():
            flat = [x.buffer.size]
            copy = f"{_loops(flat)}{{0}}[{_index(flat, flat)}] = {{1}}[{_index(flat, flat)}];"
            statements.append(_Statement(copy, [_Buffer(x.dtype, x.buffer.size, name), x.buffer]))
        needed, kept = set[_Buffer](), list[_Statement]()
        for statement in reversed(statements):
            if statement.buffers[0].name or statement.buffers[0] in needed:
                needed.update(statement.buffers)
                kept.insert(0, statement)
        names, declarations = _work_places(kept)
        constants: list[str] = []
        for buffer in (b for b in self._constants.values() if b in needed):
            names[buffer] = f"{prefix}_{len(constants)}"
            declared = f"static const {c_type(buffer.dtype)} {names[buffer]}[{buffer.size}]"
            constants.append(f"{declared} = {literals(buffer.values, buffer.dtype)};")
        lines = [s.text.format(*(b.name or names[b] for b in s.buffers)) for s in kept]
        return "\n".join(constants), "\n".join(f"    {line}" for line in (*declarations, *lines))


def _work_places(statements: Sequence[_Statement]) -> tuple[dict[_Buffer, str], list[str]]:
    """Each result's place in a work array, which others take over once it has been read."""
    last_read = {
        buffer: n for n, statement in enumerate(statements) for buffer in statement.buffers
    }
    live: dict[str, dict[_Buffer, int]] = {}
    names, sizes = {}, dict[str, int]()
    for number, statement in enumerate(statements):
        if (result := statement.buffers[0]).name:
            continue
        kind, start = c_type(result.dtype), 0
        taken = live[kind] = {
            b: at for b, at in live.get(kind, {}).items() if last_read[b] >= number
        }
        for other, at in sorted(taken.items(), key=lambda item: item[1]):
            if start + result.size <= at:
                break
            start = at + other.size
        taken[result], sizes[kind] = start, max(sizes.get(kind, 0), start + result.size)
        names[result] = f"({kind[0]} + {start})" if start else kind[0]
    return names, [f"{kind} {kind[0]}[{size}];" for kind, size in sizes.items()]


def _loops(sizes: Sequence[int]) -> str:
    return "".join(
        f"for (long k{a} = 0; k{a} < {n}; k{a}++) " for a, n in enumerate(sizes) if n > 1
    )


def _index(own: Sequence[int], sizes: Sequence[int]) -> str:
    """The flat index into an array that is broadcast to the loops' sizes."""
    terms = [
        f"k{axis}" + f" * {stride}" * (stride > 1)
        for offset, size in enumerate(own)
        if size > 1
        for axis, stride in [(len(sizes) - len(own) + offset, math.prod(own[offset + 1 :]))]
    ]
    return " + ".join(terms) or "0"


def _operator(formula: str, dtype: Any = None) -> Callable[[Tensor, Any], Any]:
    return lambda x, y: x.graph.elementwise(formula, x, y, dtype=dtype)


@dataclass(eq=False)
class _Operand:
    graph: Graph
    buffer: _Buffer
    sizes: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype


class Tensor(_Operand):
    """One row's value, which behaves as an array whose batch axis has length 0."""

    __array_ufunc__ = None  # so that NumPy leaves `array * tensor` to the tensor

    __add__ = __radd__ = _operator("{0} + {1}")
    __mul__ = __rmul__ = _operator("{0} * {1}")
    __sub__, __rsub__ = _operator("{0} - {1}"), _operator("{1} - {0}")
    __truediv__, __rtruediv__ = _operator("{0} / {1}"), _operator("{1} / {0}")
    __pow__, __and__ = _operator("pow{f}({0}, {1})"), _operator("{0} && {1}")
    __lt__, __le__ = _operator("{0} < {1}", bool), _operator("{0} <= {1}", bool)
    __gt__, __ge__ = _operator("{0} > {1}", bool), _operator("{0} >= {1}", bool)
    __eq__: Any = _operator("{0} == {1}", bool)

    @property
    def shape(self) -> tuple[int, ...]:
        return 0, *self.sizes

    def __neg__(self) -> Tensor:
        return self.graph.elementwise("-{0}", self)

    def __matmul__(self, weight: np.ndarray) -> Tensor:
        """Row by row of the weights, which compilers turn into vector instructions."""
        (rows, columns), dtype = weight.shape, np.result_type(self.dtype, weight)
        each = f"for (long k1 = 0; k1 < {columns}; k1++)"
        text = (
            f"{each} {{0}}[k1] = 0;\n    for (long k0 = 0; k0 < {rows}; k0++) {{{{\n"
            f"        const {c_type(dtype)} x = {{1}}[k0];\n"
            f"        {each} {{0}}[k1] += x * {{2}}[k0 * {columns} + k1];\n    }}}}"
        )
        return self.graph.add(text, dtype, (columns,), self, self.graph.tensor(weight))

    def __getitem__(self, index: tuple[Any, slice | np.ndarray]) -> Tensor:
        """`[..., start:stop]` or `[..., columns]`."""
        *outer, width = self.sizes
        columns, operands = np.arange(width, dtype=np.int32)[index[1]], [self]
        sizes = math.prod(outer), columns.size
        place = _index(sizes[1:], sizes)
        if isinstance(index[1], slice):
            place = f"{columns[0]} + {place}"
        else:
            place, operands = f"{{2}}[{place}]", [self, self.graph.tensor(columns)]
        row = f"k0 * {width} + " * (sizes[0] > 1)
        text = f"{_loops(sizes)}{{0}}[{_index(sizes, sizes)}] = {{1}}[{row}{place}];"
        return self.graph.add(text, self.dtype, (*outer, *columns.shape), *operands)

    def reshape(self, *shape: int) -> Tensor:
        return Tensor(self.graph, self.buffer, shape[1:])

    def astype(self, dtype: Any) -> Tensor:
        return self if self.dtype == dtype else self.graph.elementwise("{0}", self, dtype=dtype)

    def reduce(self, update: str, axis: int, keepdims: bool, dtype: Any = None) -> Tensor:
        """`update` has r for the result so far, x for the next value, and n for its index."""
        axis %= len(self.sizes) + 1
        before, (length, *after) = self.sizes[: axis - 1], self.sizes[axis - 1 :]
        sizes, kind = (math.prod(before), math.prod(after)), c_type(self.dtype)
        first = (
            f"{'k0' if sizes[0] > 1 else 0} * {length * sizes[1]} + {'k1' if sizes[1] > 1 else 0}"
        )
        text = (
            f"{_loops(sizes)}{{{{\n        {kind} r = {{1}}[{first}];"
            + " long best = 0;" * bool(dtype)
            + f"\n        for (long n = 1; n < {length}; n++) {{{{ "
            f"const {kind} x = {{1}}[{first} + n * {sizes[1]}]; {update} }}}}\n"
            f"        {{0}}[{_index(sizes, sizes)}] = {'best' if dtype else 'r'};\n    }}}}"
        )
        return self.graph.add(text, dtype or self.dtype, (*before, *[1] * keepdims, *after), self)

    def sum(self, axis: int, keepdims: bool = False) -> Tensor:
        return self.reduce("r += x;", axis, keepdims)

    def min(self, axis: int, keepdims: bool = False) -> Tensor:
        return self.reduce("r = x < r ? x : r;", axis, keepdims)

    def max(self, axis: int, keepdims: bool = False) -> Tensor:
        return self.reduce("r = x > r ? x : r;", axis, keepdims)

    def all(self, axis: int, keepdims: bool = False) -> Tensor:
        return self.reduce("r = r && x;", axis, keepdims)


_LIBM = "exp", "log", "sqrt", "tanh", "sin", "cos", "tan", "floor"
_SIGNS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "less": "<", "less_equal": "<=",
    "greater": ">", "greater_equal": ">=", "equal": "==", "not_equal": "!=",
}  # fmt: skip
# By NumPy's names, and with its meanings.
_FUNCTIONS = {
    **{name: f"{name}{{f}}({{0}})" for name in _LIBM},
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _SIGNS.items()},
    "absolute": "fabs{f}({0})",
    "arctan2": "atan2{f}({0}, {1})",
    "power": "pow{f}({0}, {1})",
    "remainder": "{0} - {1} * floor{f}({0} / {1})",
    "negative": "-{0}",
    "positive": "{0}",
    "square": "{0} * {0}",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "logical_and": "{0} != 0 && {1} != 0",
    "logical_or": "{0} != 0 || {1} != 0",
    "logical_not": "{0} == 0",
    "where": "{0} != 0 ? {1} : {2}",
    "minimum": "{0} < {1} || isnan({0}) ? {0} : {1}",
    "maximum": "{0} > {1} || isnan({0}) ? {0} : {1}",
    "logaddexp": "fmax{f}({0}, {1}) + log1p{f}(exp{f}(-fabs{f}({0} - {1})))",
}


class COps(Ops):
    """Every value has the type that it has in NumPy, so only the order of sums can differ."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        for name in Ops.__annotations__.keys() & _FUNCTIONS.keys():
            setattr(self, name, functools.partial(graph.elementwise, _FUNCTIONS[name]))
        self.where = functools.partial(graph.elementwise, "{0} ? {1} : {2}", truths=1)
        self.concatenate = self._concatenate
        self.argmax = lambda x, axis, keepdims=False: x.reduce(
            "if (x > r) {{ r = x; best = n; }}", axis, keepdims, np.int64
        )

    def _concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        """Of flat rows."""
        sizes = [part.buffer.size for part in parts]
        lines = [
            f"{_loops([size])}{{0}}[{start} + {_index([size], [size])}] = "
            f"{{{number}}}[{_index([size], [size])}];"
            for number, (size, start) in enumerate(
                zip(sizes, itertools.accumulate([0, *sizes]), strict=False), 1
            )
        ]
        dtype = np.result_type(*(part.dtype for part in parts))
        return self._graph.add("\n    ".join(lines), dtype, (sum(sizes),), *parts)

    def relu(self, x: Tensor) -> Tensor:
        return self._graph.elementwise("{0} > 0 ? {0} : 0", x)

    def apply(self, function: str, *values: Any) -> Tensor:
        if function == "clip":
            return self.clip(*values)
        return self._graph.elementwise(_FUNCTIONS[function], *values, dtype=float)

    def take(self, values: np.ndarray, indices: Tensor) -> Tensor:
        at = _index(indices.sizes, indices.sizes)
        text = f"{_loops(indices.sizes)}{{0}}[{at}] = {{1}}[{{2}}[{at}]];"
        return self._graph.add(
            text, values.dtype, indices.sizes, self._graph.tensor(values), indices
        )

    def broadcast(self, row: Any, like: Tensor) -> Tensor:
        return self._graph.tensor(row)
