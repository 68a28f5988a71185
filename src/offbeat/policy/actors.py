"""Trained actors. They take a network's inputs, and give actions in [-1, 1] or indices."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np

from offbeat.base.ops import NUMPY, Ops
from offbeat.base.shapes import Float, Int
from offbeat.policy.mlp import Layers, halves, layer_arrays, layers_from, mlp
from offbeat.spaces.actions import Heads

LOG_STD_RANGE = (-20.0, 2.0)
# A deterministic actor has no spread of its own. This is TD3's exploration noise.
DETERMINISTIC_NOISE = 0.1
# Nor do action values, so their sample is a random action this often.
SAMPLE_EPSILON = 0.05

_GATE, _NORM = ("gate_weight", "gate_bias"), ("norm_gain", "norm_bias")

ContinuousKind = Literal["deterministic", "gaussian", "squashed", "mcp", "mcp2"]
DiscreteKind = Literal["categorical", "utilities"]


@dataclass(frozen=True, eq=False)
class ContinuousActor:
    """A ReLU network whose output x becomes an action in one of these ways.

    deterministic  tanh x
    gaussian       N(tanh x, σ), with a free vector `log_std`
    squashed       tanh N(μ, σ), with x = [μ, log σ]
    mcp, mcp2      the same, for the product of several such Gaussians that `gate` weighs
    """

    kind: ContinuousKind
    layers: Layers
    log_std: Float[np.ndarray, "action"] | None = None
    gate: Layers = ()

    def act(self, inputs: Any, ops: Ops = NUMPY) -> Any:
        return ops.tanh(self._gaussian(inputs, ops)[0])

    def sample(
        self, inputs: Float[np.ndarray, "*batch inputs"], rng: np.random.Generator
    ) -> Float[np.ndarray, "*batch action"]:
        """A draw, which may lie outside [-1, 1]."""
        mean, log_std = self._gaussian(inputs, NUMPY)
        std = DETERMINISTIC_NOISE if log_std is None else _std(log_std)
        if self.kind in ("deterministic", "gaussian"):
            return rng.normal(np.tanh(mean), std)
        return np.tanh(mean + std * rng.standard_normal(mean.shape))

    def _gaussian(self, inputs: Any, ops: Ops) -> tuple[Any, Any]:
        """The mean before its tanh, and any log σ."""
        output = ops.checked(mlp(ops, self.layers, inputs))
        if self.gate:
            gate = mlp(ops, self.gate, inputs)
            mean, log_std = multiply_gaussians(ops, output, gate, softmax=self.kind == "mcp")
            return ops.checked(mean), log_std
        return halves(output) if self.kind == "squashed" else (output, self.log_std)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {} if self.log_std is None else {"log_std": self.log_std}
        return arrays | layer_arrays(self.layers) | layer_arrays(self.gate, _GATE)

    @classmethod
    def from_arrays(cls, kind: ContinuousKind, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(kind, layers_from(arrays), arrays.get("log_std"), layers_from(arrays, _GATE))


@dataclass(frozen=True, eq=False)
class DiscreteActor:
    """ReLU networks that score each choice of each head. The best mean score wins.

    categorical  one network, whose scores are logits
    utilities    an ensemble of one or more, whose scores are action values
    """

    kind: DiscreteKind
    heads: Heads
    layers: Layers  # each array has a first axis of members
    norms: Layers  # the gain and bias of each hidden layer's layer norm, if any

    @cached_property
    def _members(self) -> list[tuple[Layers, Layers]]:
        def own(layers: Layers, member: int) -> Layers:
            return tuple((first[member], second[member]) for first, second in layers)

        return [(own(self.layers, k), own(self.norms, k)) for k in range(len(self.layers[0][0]))]

    def act(self, inputs: Any, ops: Ops = NUMPY) -> Any:
        return self.heads.best(self.scores(inputs, ops), ops)

    def sample(
        self,
        inputs: Float[np.ndarray, "*batch inputs"],
        rng: np.random.Generator,
        epsilon: float = SAMPLE_EPSILON,
    ) -> Int[np.ndarray, "*batch heads"]:
        """A draw from the logits; or for utilities, the best action of one random member.

        With probability `epsilon`, utilities give way to a uniform draw for all heads.
        """
        if self.kind == "categorical":
            logits = self.scores(inputs)
            return self.heads.best(logits + rng.gumbel(size=logits.shape), NUMPY)
        rows = inputs.reshape(-1, inputs.shape[-1])
        choices = rng.integers(self.heads.sizes, size=(len(rows), len(self.heads)))
        guides = rng.integers(len(self._members), size=len(rows))
        guides[rng.random(len(rows)) < epsilon] = -1
        for member in set(guides.tolist()) - {-1}:
            # Every row goes through, so that a row's rounding never depends on the others' draws.
            best = self.heads.best(self._scores_of(member, rows, NUMPY), NUMPY)
            choices = np.where((guides == member)[:, None], best, choices)
        return choices.reshape(*inputs.shape[:-1], len(self.heads))

    def scores(self, inputs: Any, ops: Ops = NUMPY) -> Any:
        """The members' mean."""
        first, *rest = (self._scores_of(k, inputs, ops) for k in range(len(self._members)))
        return sum(rest, first) / len(self._members)

    def _scores_of(self, member: int, inputs: Any, ops: Ops) -> Any:
        layers, norms = self._members[member]
        return ops.checked(mlp(ops, layers, inputs, norms))

    def to_arrays(self) -> dict[str, np.ndarray]:
        return layer_arrays(self.layers) | layer_arrays(self.norms, _NORM)

    @classmethod
    def from_arrays(
        cls, kind: DiscreteKind, heads: Heads, arrays: Mapping[str, np.ndarray]
    ) -> Self:
        return cls(kind, heads, layers_from(arrays), layers_from(arrays, _NORM))


@dataclass(frozen=True, eq=False)
class MixedActor:
    """One ReLU network for both kinds of action: as `ContinuousActor`'s, and then the logits."""

    kind: ClassVar[str] = "mixed"
    heads: Heads
    layers: Layers
    log_std: Float[np.ndarray, "continuous"] | None = None

    def act(self, inputs: Any, ops: Ops = NUMPY) -> Any:
        return mixed_action(ops.checked(mlp(ops, self.layers, inputs)), self.heads, ops.tanh, ops)

    def sample(
        self, inputs: Float[np.ndarray, "*batch inputs"], rng: np.random.Generator
    ) -> Float[np.ndarray, "*batch action"]:
        outputs, width = NUMPY.checked(mlp(NUMPY, self.layers, inputs)), self.heads.width
        outputs[..., -width:] += rng.gumbel(size=outputs[..., -width:].shape)
        std = DETERMINISTIC_NOISE if self.log_std is None else _std(self.log_std)
        return mixed_action(outputs, self.heads, lambda x: rng.normal(np.tanh(x), std), NUMPY)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return layer_arrays(self.layers) | (
            {} if self.log_std is None else {"log_std": self.log_std}
        )


def mixed_action(outputs: Any, heads: Heads, bounded: Callable[[Any], Any], ops: Ops) -> Any:
    """The first outputs give any continuous values, and the rest score the heads' choices."""
    size = outputs.shape[-1] - heads.width
    choices = heads.best(outputs[..., size:], ops)
    if not size:
        return choices
    return ops.concatenate([bounded(outputs[..., :size]), choices.astype(np.float32)], axis=-1)


def _std(log_std: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    return np.exp(NUMPY.clip(log_std, *LOG_STD_RANGE))


def multiply_gaussians(ops: Ops, primitives: Any, gate: Any, softmax: bool) -> tuple[Any, Any]:
    """The mean and log σ of Π N(μᵢ, σᵢ²)^wᵢ.

    `primitives` is (*batch, k × [μ, log σ]), and the weights are a softmax or a sigmoid of `gate`,
    (*batch, k). Precisions are added as logarithms, since they span 19 orders of magnitude.
    """

    def log_sum(x: Any, axis: int) -> Any:
        top = x.max(axis=axis, keepdims=True)
        return top + ops.log(ops.exp(x - top).sum(axis=axis, keepdims=True))

    size = primitives.shape[-1] // gate.shape[-1]
    means, log_stds = halves(primitives.reshape(*gate.shape, size))
    log_weights = gate - log_sum(gate, -1) if softmax else -ops.logaddexp(-gate, 0)
    log_precisions = log_weights.reshape(*gate.shape, 1) - 2 * ops.clip(log_stds, *LOG_STD_RANGE)
    total = log_sum(log_precisions, -2)
    mean = (ops.exp(log_precisions - total) * means).sum(axis=-2)
    return mean, ops.clip(-total.reshape(*mean.shape) / 2, *LOG_STD_RANGE)
