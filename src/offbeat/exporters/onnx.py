"""ONNX as a back end of the array operations: running a function on tensors writes its graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from offbeat.base.ops import LAYER_NORM_EPSILON, Ops
from offbeat.base.version import __version__
from offbeat.exporters.signatures import Signature
from offbeat.policy.step import Arrays

# Old enough for the runtimes on controllers, and new enough for layer norm.
OPSET, IR_VERSION = 17, 8
# The functions of formulas that are one operator.
_OPERATORS = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow",
    "negative": "Neg", "less": "Less", "less_equal": "LessOrEqual", "greater": "Greater",
    "greater_equal": "GreaterOrEqual", "equal": "Equal", "minimum": "Min", "maximum": "Max",
    "absolute": "Abs", "sqrt": "Sqrt", "exp": "Exp", "log": "Log", "sign": "Sign",
    "floor": "Floor", "sin": "Sin", "cos": "Cos", "tanh": "Tanh",
}  # fmt: skip


def to_onnx(signature: Signature, metadata: Mapping[str, str]) -> onnx.ModelProto:
    graph, values = Graph(), {}
    for name, port in signature.inputs.items():
        graph.types[name] = _type(port.dtype, ["batch", *port.shape])
        values[name] = Tensor(graph, name).reshape(0, math.prod(port.shape))
    results = signature.run(OnnxOps(graph), values)
    for name, shape in signature.shapes.items():
        graph.nodes.append(
            helper.make_node("Identity", [results[name].reshape(0, *shape).name], [name])
        )
        graph.types[name] = _type(results[name].dtype, ["batch", *shape])
    inputs, outputs = (
        [helper.make_value_info(name, graph.types[name]) for name in names]
        for names in (signature.inputs, signature.shapes)
    )
    model = helper.make_model(
        helper.make_graph(
            graph.nodes, signature.name, inputs, outputs, [*graph.constants.values()]
        ),
        producer_name="offbeat",
        producer_version=__version__,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
    )
    helper.set_model_props(model, dict(metadata))
    onnx.checker.check_model(model, full_check=True)
    return model


def runtime(model: onnx.ModelProto) -> Callable[[Arrays], Arrays]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    providers = ["CPUExecutionProvider"]
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=providers)
    names = [output.name for output in model.graph.output]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def describe(ports: Sequence[onnx.ValueInfoProto]) -> dict[str, str]:
    """Each one's type and shape, such as `float32[batch, 2]`."""
    return {
        port.name: f"{helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)}"
        f"[{', '.join(d.dim_param or str(d.dim_value) for d in port.type.tensor_type.shape.dim)}]"
        for port in ports
    }


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.types: dict[str, onnx.TypeProto] = {}
        self.constants: dict[str, onnx.TensorProto] = {}
        self._names: dict[tuple[Any, ...], str] = {}  # of the constants, by their content

    def add(self, kind: str, *inputs: Tensor | np.ndarray, **attributes: Any) -> Tensor:
        names = [x.name if isinstance(x, Tensor) else self._constant(x) for x in inputs]
        node = helper.make_node(kind, names, [f"{kind.lower()}_{len(self.nodes)}"], **attributes)
        schema = onnx.defs.get_schema(kind, OPSET)
        self.types |= onnx.shape_inference.infer_node_outputs(
            schema, node, self.types, self.constants
        )
        self.nodes.append(node)
        return Tensor(self, node.output[0])

    def elementwise(self, kind: str, *inputs: Any, **attributes: Any) -> Tensor:
        return self.add(kind, *_alike(*inputs), **attributes)

    def _constant(self, array: np.ndarray) -> str:
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._names:
            name = self._names[key] = f"constant_{len(self.constants)}"
            self.constants[name] = numpy_helper.from_array(array, name)
            self.types[name] = _type(array.dtype, array.shape)
        return self._names[key]


def _operator(kind: str, reflected: bool = False) -> Callable[[Tensor, Any], Any]:
    return lambda x, y: x.graph.elementwise(kind, *((y, x) if reflected else (x, y)))


class Tensor:
    """A value in a graph, which behaves as an array whose batch axis has length 0."""

    __array_ufunc__ = None  # so that NumPy leaves `array * tensor` to the tensor

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name
        described = graph.types[name].tensor_type
        self.dtype = helper.tensor_dtype_to_np_dtype(described.elem_type)
        self.shape = tuple(dim.dim_value for dim in described.shape.dim)

    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __matmul__, __pow__, __and__ = _operator("MatMul"), _operator("Pow"), _operator("And")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __eq__: Any = _operator("Equal")

    def __neg__(self) -> Tensor:
        return self.graph.add("Neg", self)

    def __getitem__(self, index: tuple[Any, slice | np.ndarray]) -> Tensor:
        """`[..., start:stop]` or `[..., columns]`."""
        if isinstance(columns := index[1], np.ndarray):
            return self.graph.add("Gather", self, _integers(columns), axis=-1)
        start, stop, _ = columns.indices(self.shape[-1])
        return self.graph.add("Slice", self, *map(_integers, ([start], [stop], [-1])))

    def reshape(self, *shape: int) -> Tensor:
        # To Reshape, 0 means that the axis stays as it is.
        return self if shape == self.shape else self.graph.add("Reshape", self, _integers(shape))

    def astype(self, dtype: Any) -> Tensor:
        wanted = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self if self.dtype == dtype else self.graph.add("Cast", self, to=wanted)

    def sum(self, axis: int, keepdims: bool = False) -> Tensor:
        return self.graph.add("ReduceSum", self, _integers([axis]), keepdims=int(keepdims))

    def min(self, axis: int, keepdims: bool = False) -> Tensor:
        return self.graph.add("ReduceMin", self, axes=[axis], keepdims=int(keepdims))

    def max(self, axis: int, keepdims: bool = False) -> Tensor:
        return self.graph.add("ReduceMax", self, axes=[axis], keepdims=int(keepdims))

    def all(self, axis: int, keepdims: bool = False) -> Tensor:
        return self.astype(np.float32).min(axis, keepdims) > 0


class OnnxOps(Ops):
    """Past the inputs it keeps to float32, which many runtimes are limited to."""

    def __init__(self, graph: Graph) -> None:
        def each(kind: str) -> Callable[..., Tensor]:
            return lambda *inputs: graph.elementwise(kind, *inputs)

        self._graph = graph
        self.exp, self.log, self.sqrt, self.tanh = map(each, ("Exp", "Log", "Sqrt", "Tanh"))
        self.maximum, self.minimum = each("Max"), each("Min")
        self.square = lambda x: x * x
        self.logaddexp = lambda x, y: graph.add("Softplus", x - y) + y
        self.concatenate = lambda parts, axis: graph.elementwise("Concat", *parts, axis=axis)
        self.where = lambda test, x, y: graph.add("Where", test, *_alike(x, y))
        self.argmax = lambda x, axis, keepdims=False: graph.add(
            "ArgMax", x, axis=axis, keepdims=int(keepdims)
        )

    def relu(self, x: Tensor) -> Tensor:
        return self._graph.add("Relu", x)

    def layer_norm(self, x: Tensor, gain: Any, bias: Any) -> Tensor:
        return self._graph.elementwise(
            "LayerNormalization", x, gain, bias, epsilon=LAYER_NORM_EPSILON
        )

    def standardize(self, x: Tensor, mean: Any, scale: Any) -> Tensor:
        rounded = np.asarray(mean, x.dtype)  # the second subtraction keeps the mean's last digits
        return ((x - rounded).astype(np.float32) - (mean - rounded)) / scale

    def unstandardize(self, x: Tensor, mean: Any, scale: Any) -> Tensor:
        rounded = np.asarray(mean, np.float32)
        return x * scale + (mean - rounded) + rounded

    def apply(self, function: str, *values: Any) -> Tensor:
        """In the observations' own type, where the runtime has that."""
        graph, dtype = self._graph, next(x.dtype for x in values if isinstance(x, Tensor))
        x, *others = (v if isinstance(v, Tensor) else self._like(v, values) for v in values)
        y = others[0] if others else x
        if function in _OPERATORS:
            return graph.add(_OPERATORS[function], x, *others).astype(dtype)
        if function == "arctan2":
            turn = self.where(x < 0, x * 0 - math.pi, math.pi)
            angle = graph.add("Atan", self.where(x == 0, x, x / y).astype(np.float32)).astype(dtype)
            return self.where(y < 0, angle + turn, angle)
        formulas: dict[str, Callable[[], Tensor]] = {
            "positive": lambda: x,
            "square": lambda: x * x,
            "tan": lambda: graph.add("Sin", x) / graph.add("Cos", x),
            "remainder": lambda: x - y * graph.add("Floor", x / y),
            "not_equal": lambda: graph.add("Not", x == y),
            "logical_not": lambda: x == 0,
            "logical_and": lambda: graph.add("Not", graph.add("Or", x == 0, y == 0)),
            "logical_or": lambda: graph.add("Not", (x == 0) & (y == 0)),
            "where": lambda: self.where(x == 0, others[1], y),
            "clip": lambda: self.clip(x, *others),
        }
        return formulas[function]().astype(dtype)

    @staticmethod
    def _like(number: float, values: Sequence[Any]) -> Tensor:
        tensor = next(x for x in values if isinstance(x, Tensor))
        return tensor.graph.add("Identity", np.array([[number]], tensor.dtype))

    def take(self, values: np.ndarray, indices: Tensor) -> Tensor:
        return self._graph.add("Gather", values, indices)

    def broadcast(self, row: np.ndarray, like: Tensor) -> Tensor:
        row = row.astype(like.dtype if row.dtype.kind == "f" else np.int64)
        return self._graph.add("Where", like[..., :1] > 0, row, row)


def _alike(*values: Any) -> list[Any]:
    """All in the type of the first tensor."""
    dtype = next(x.dtype for x in values if isinstance(x, Tensor))
    return [x.astype(dtype) if isinstance(x, Tensor) else np.asarray(x, dtype) for x in values]


def _integers(values: Any) -> np.ndarray:
    return np.asarray(values, np.int64)


def _type(dtype: Any, shape: Sequence[int | str]) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
