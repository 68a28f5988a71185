"""The parts of the NumPy runtime again, in ONNX. Every export checks one against the other."""

import itertools
from typing import Any

import numpy as np

from offbeat.exporters.onnx import Tensor
from offbeat.policy.actor import LOG_STD_RANGE, Actor, Layers
from offbeat.policy.chooser import LAYER_NORM_EPSILON, DiscreteActor
from offbeat.policy.encoder import SMALLEST_VARIANCE, Encoder
from offbeat.policy.ood import OODDetector
from offbeat.policy.residual import IncrementalActor
from offbeat.spaces.kinds import column_choices
from offbeat.spaces.transforms import ActionTransform, DiscreteActionTransform, ObservationTransform

Actions = ActionTransform | DiscreteActionTransform


def single(values: Any) -> np.ndarray:
    return np.asarray(values, np.float32)


def less(rows: Tensor, offset: np.ndarray, dtype: Any) -> Tensor:
    """In float32, which many runtimes are limited to. The second step keeps the offset's digits."""
    head = np.asarray(offset, dtype)
    return (rows - head).cast(np.float32) - single(offset - head)


def standardized(transform: ObservationTransform, rows: Tensor, dtype: Any) -> Tensor:
    """An unknown discrete value gives a vector of zeros, since a graph cannot raise an error."""
    parts, start = [], 0
    for choices, run in itertools.groupby(column_choices(transform.space)):
        stop = start + len(list(run))
        own = rows.columns(start, stop)
        if choices:
            hot = own.shaped(stop - start, 1).op("Equal", np.array(choices, dtype))
            parts.append(hot.cast(np.float32).shaped((stop - start) * len(choices)))
        else:
            spread = single(transform.scale[start:stop])
            parts.append(less(own, transform.mean[start:stop], dtype) / spread)
        start = stop
    return rows.graph.join(parts)


def forward(layers: Layers, x: Tensor, activation: str = "Relu") -> Tensor:
    for index, (weight, bias) in enumerate(layers):
        x = (x.op(activation) if index else x) @ single(weight) + single(bias)
    return x


def decide(network: Actor | DiscreteActor | IncrementalActor, inputs: Tensor) -> Tensor:
    """Its `act`: actions in [-1, 1], or each head's index."""
    if isinstance(network, IncrementalActor):
        skip, layers = network.network
        return (forward(layers, inputs, "Tanh") + inputs @ single(skip)).clip(-1.0, 1.0)
    return _choose(network, inputs) if isinstance(network, DiscreteActor) else _act(network, inputs)


def _act(actor: Actor, inputs: Tensor) -> Tensor:
    output, width = forward(actor.layers, inputs), len(actor.layers[-1][1])
    if actor.gate:
        primitives = len(actor.gate[-1][1])
        size, gate = width // primitives // 2, forward(actor.gate, inputs)
        both = output.shaped(primitives, 2 * size)
        # A softmax gate's own normaliser cancels in the softmax below.
        log_weights = gate if actor.head == "mcp" else softplus(gate * -1.0) * -1.0
        log_stds = both.columns(size, 2 * size).clip(*LOG_STD_RANGE)
        shares = (log_weights.shaped(primitives, 1) - log_stds * 2.0).op("Softmax", axis=1)
        output = (shares * both.columns(0, size)).sum(1, keep=False)
    elif actor.head == "squashed":
        output = output.columns(0, width // 2)
    return output.op("Tanh")


def softplus(x: Tensor) -> Tensor:
    return x.op("Softplus")


def _choose(chooser: DiscreteActor, inputs: Tensor) -> Tensor:
    members = []
    for member in range(chooser.members):
        x = inputs
        for index, (weight, bias) in enumerate(chooser.layers):
            x = (x.op("Relu") if index else x) @ weight[member] + bias[member]
            for gain, shift in chooser.norms[index : index + 1]:
                x = x.op(
                    "LayerNormalization", gain[member], shift[member], epsilon=LAYER_NORM_EPSILON
                )
        members.append(x)
    scores, heads = inputs.graph.op("Sum", *members), chooser.heads
    # A narrow head repeats its last choice, which the first of equal maxima never picks.
    within = np.minimum(np.arange(max(heads.sizes)), np.array(heads.sizes)[:, None] - 1)
    padded = scores.op("Gather", (heads.starts[:, None] + within).astype(np.int64), axis=1)
    return padded.op("ArgMax", axis=2, keepdims=0)


def plant_type(actions: Actions) -> Any:
    return np.float32 if isinstance(actions, ActionTransform) else actions._values.dtype


def to_env(actions: Actions, decided: Tensor) -> Tensor:
    if isinstance(actions, DiscreteActionTransform):
        columns = decided + actions.heads.starts.astype(np.int64)
        return decided.graph.op("Gather", actions._values, columns)
    center = single(actions.center)
    raw = decided * single(actions.radius) + single(actions.center - center) + center
    return raw.clip(actions._low, actions._high)


def to_network(actions: Actions, raw: Tensor) -> Tensor:
    assert isinstance(actions, ActionTransform)
    radius = single(np.where(actions.radius > 0, actions.radius, np.inf))
    return (less(raw, actions.center, np.float32) / radius).clip(-1.0, 1.0)


def one_hot(indices: Tensor, size: int) -> Tensor:
    return indices.op("Equal", np.arange(size, dtype=np.int64)).cast(np.float32)


def is_familiar(record: OODDetector, widths: tuple[int, ...], inputs: Tensor) -> Tensor:
    inside = inputs.op("GreaterOrEqual", record.low).op(
        "And", inputs.op("LessOrEqual", record.high)
    )
    rows = (inside.where(inputs, record.low) - record.low) / record.scale
    gaps = rows @ single(-2 * record.anchors.T) + np.square(record.anchors).sum(axis=1)
    distance = gaps.op("ReduceMin", axes=[1]) + (rows * rows).sum()
    # Each discrete column must have marked one of its values.
    hot = single(np.repeat(np.array(widths) > 0, np.maximum(widths, 1)))
    passed = inside.cast(np.float32).sum() + inside.where(inputs * hot, 0.0).sum()
    whole = passed.op("Greater", len(hot) + float(np.count_nonzero(widths)) - 0.5)
    return whole.op("And", distance.op("LessOrEqual", single(record.radius**2)))


def read(encoder: Encoder, state: Tensor, row: Tensor) -> Tensor:
    """The encoder's state after one more row."""
    outputs = forward(encoder.layers, row)
    if not encoder.cell:
        return state + _evidence(encoder, outputs)
    size = len(encoder.empty().state)
    driven, recalled = (
        forward(encoder.cell[:1], outputs.op("Relu")),
        forward(encoder.cell[1:2], state),
    )
    gates = (driven + recalled).columns(0, 2 * size).op("Sigmoid")
    candidate = driven.columns(2 * size, 3 * size)
    fresh = (candidate + gates.columns(0, size) * recalled.columns(2 * size, 3 * size)).op("Tanh")
    return fresh + gates.columns(size, 2 * size) * (state - fresh)


def belief(encoder: Encoder, rows: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the variance after this many rows."""
    total, size, seen = state, encoder.code_size, rows.op("Greater", 0.0)
    if encoder.cell:
        total, rows = _evidence(encoder, forward(encoder.cell[2:], state)), rows.op("Min", 1.0)
    total = seen.where(total, 0.0)
    if not encoder.bottleneck:
        return total / rows.op("Max", 1.0), total * 0.0
    precision = seen.where(total.columns(size, 2 * size), 1.0)
    return total.columns(0, size) / precision, precision.op("Reciprocal")


def _evidence(encoder: Encoder, outputs: Tensor) -> Tensor:
    if not encoder.bottleneck:
        return outputs
    size = encoder.code_size
    variances = softplus(outputs.columns(size, 2 * size)).op("Max", SMALLEST_VARIANCE)
    return outputs.graph.join([outputs.columns(0, size) / variances, variances.op("Reciprocal")])
