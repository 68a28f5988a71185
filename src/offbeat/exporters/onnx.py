"""Writing an ONNX graph as arithmetic on tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from offbeat.base.version import __version__

# Old enough for the runtimes on controllers, and new enough for layer norm.
OPSET, IR_VERSION = 17, 8


@dataclass(frozen=True, eq=False)
class Tensor:
    """Its first axis is the batch."""

    graph: Graph
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> Tensor:
        return self.graph.op(kind, self, *others, **attributes)

    def __add__(self, other: Any) -> Tensor:
        return self.op("Add", other)

    def __sub__(self, other: Any) -> Tensor:
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> Tensor:
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> Tensor:
        return self.op("Div", other)

    def __matmul__(self, other: Any) -> Tensor:
        return self.op("MatMul", other)

    def columns(self, start: int, stop: int) -> Tensor:
        """A slice of the last axis."""
        return self.op("Slice", [start], [stop], [-1])

    def shaped(self, *shape: int) -> Tensor:
        """With this shape after the batch axis."""
        return self.op("Reshape", [0, *shape])

    def sum(self, axis: int = -1, keep: bool = True) -> Tensor:
        return self.op("ReduceSum", [axis], keepdims=int(keep))

    def cast(self, dtype: Any) -> Tensor:
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def clip(self, low: Any, high: Any) -> Tensor:
        return self.op("Max", low).op("Min", high)

    def where(self, then: Any, otherwise: Any) -> Tensor:
        return self.op("Where", then, otherwise)


class Graph:
    def __init__(self, name: str) -> None:
        self._name = name
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._constants: dict[tuple[Any, ...], onnx.TensorProto] = {}

    def input(self, name: str, dtype: Any, shape: Sequence[int]) -> Tensor:
        self._inputs.append(_described(name, dtype, shape))
        return Tensor(self, name)

    def output(self, name: str, value: Tensor, dtype: Any, shape: Sequence[int]) -> None:
        self._nodes.append(helper.make_node("Identity", [value.shaped(*shape).name], [name]))
        self._outputs.append(_described(name, dtype, shape))

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Tensor:
        """Inputs that are no tensors become constants. A Python float is float32, an int int64."""
        names = [x.name if isinstance(x, Tensor) else self._constant(x) for x in inputs]
        result = Tensor(self, f"{kind.lower()}_{len(self._nodes)}")
        self._nodes.append(helper.make_node(kind, names, [result.name], **attributes))
        return result

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=-1)

    def model(self, metadata: Mapping[str, str]) -> onnx.ModelProto:
        constants = list(self._constants.values())
        model = helper.make_model(
            helper.make_graph(self._nodes, self._name, self._inputs, self._outputs, constants),
            producer_name="offbeat",
            producer_version=__version__,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
        )
        helper.set_model_props(model, dict(metadata))
        onnx.checker.check_model(model, full_check=True)
        return model

    def _constant(self, value: Any) -> str:
        usual = np.float32 if isinstance(value, float) else np.int64
        array = value if isinstance(value, np.ndarray) else np.array(value, usual)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(
                array, f"constant_{len(self._constants)}"
            )
        return self._constants[key].name


def _described(name: str, dtype: Any, shape: Sequence[int]) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["batch", *shape])
