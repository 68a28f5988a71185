"""A trained actor on NumPy, in network units."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Float

LOG_STD_RANGE = (-20.0, 2.0)
# A deterministic actor has no spread of its own. This is TD3's exploration noise.
DETERMINISTIC_NOISE = 0.1

_GATE = "gate_weight", "gate_bias"
_ZERO = np.zeros((), np.float32)

Head = Literal["deterministic", "gaussian", "squashed", "mcp", "mcp2"]
Layers = tuple[tuple[np.ndarray, np.ndarray], ...]  # each a weight (in, out) and a bias (out,)


@dataclass(frozen=True, eq=False)
class Actor:
    """A ReLU network whose output x becomes an action in one of these ways.

    deterministic  tanh x
    gaussian       N(tanh x, σ), with a free vector `log_std`
    squashed       tanh N(μ, σ), with x = [μ, log σ]
    mcp, mcp2      the same, for the product of several such Gaussians that `gate` weighs
    """

    head: Head
    layers: Layers
    log_std: Float[np.ndarray, "action"] | None = None
    gate: Layers = ()

    def act(self, inputs: Float[np.ndarray, "*batch inputs"]) -> Float[np.ndarray, "*batch action"]:
        return np.tanh(
            self._gaussian(inputs)[0] if self._squashed else forward(self.layers, inputs)
        )

    def sample(
        self, inputs: Float[np.ndarray, "*batch inputs"], rng: np.random.Generator
    ) -> Float[np.ndarray, "*batch action"]:
        """A draw, which may lie outside [-1, 1]."""
        if self._squashed:
            mean, log_std = self._gaussian(inputs)
            return np.tanh(mean + _std(log_std) * rng.standard_normal(mean.shape))
        std = DETERMINISTIC_NOISE if self.log_std is None else _std(self.log_std)
        return rng.normal(self.act(inputs), std)

    @property
    def _squashed(self) -> bool:
        return self.head not in ("deterministic", "gaussian")

    def _gaussian(
        self, inputs: Float[np.ndarray, "*batch inputs"]
    ) -> tuple[np.ndarray, np.ndarray]:
        output = forward(self.layers, inputs)
        if self.gate:
            mean, log_std = multiply(output, forward(self.gate, inputs), self.head == "mcp", np)
            return without_nan(mean), log_std
        size = output.shape[-1] // 2
        return output[..., :size], output[..., size:]

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {} if self.log_std is None else {"log_std": self.log_std}
        return arrays | layer_arrays(self.layers) | layer_arrays(self.gate, _GATE)

    @classmethod
    def from_arrays(cls, head: Head, arrays: Mapping[str, np.ndarray]) -> Actor:
        gate = layers_from(arrays, _GATE)
        return cls(head, layers_from(arrays), arrays.get("log_std"), gate)


def multiply(primitives: Any, gate: Any, softmax: bool, xp: ModuleType) -> tuple[Any, Any]:
    """The mean and log σ of Π N(μᵢ, σᵢ²)^wᵢ, with `xp` as NumPy or jax.numpy.

    `primitives` is (*batch, k × [μ, log σ]), and the weights are a softmax or a sigmoid of `gate`,
    (*batch, k). Precisions are added as logarithms, since they span 19 orders of magnitude.
    """

    def log_sum(x: Any, axis: int) -> Any:
        top = x.max(axis=axis, keepdims=True)
        return top + xp.log(xp.exp(x - top).sum(axis=axis, keepdims=True))

    size = primitives.shape[-1] // gate.shape[-1]
    means, log_stds = xp.split(primitives.reshape(*gate.shape, size), 2, axis=-1)
    log_weights = gate - log_sum(gate, -1) if softmax else -xp.logaddexp(0, -gate)
    log_precisions = log_weights[..., None] - 2 * xp.clip(log_stds, *LOG_STD_RANGE)
    total = log_sum(log_precisions, -2)
    mean = (xp.exp(log_precisions - total) * means).sum(axis=-2)
    return mean, xp.clip(-total[..., 0, :] / 2, *LOG_STD_RANGE)


def forward(layers: Layers, x: Float[np.ndarray, "*batch in"]) -> Float[np.ndarray, "*batch out"]:
    # For one observation, NumPy's overhead is most of the time, and these spellings have the least.
    product = np.ndarray.dot if x.ndim < 3 else np.matmul
    for weight, bias in layers[:-1]:
        x = product(x, weight)
        x += bias
        np.maximum(x, _ZERO, out=x)
    weight, bias = layers[-1]
    return without_nan(product(x, weight) + bias)


def layer_arrays(
    layers: Layers, parts: tuple[str, str] = ("weight", "bias")
) -> dict[str, np.ndarray]:
    return {
        f"{index}/{part}": array
        for index, layer in enumerate(layers)
        for part, array in zip(parts, layer, strict=True)
    }


def layers_from(
    arrays: Mapping[str, np.ndarray], parts: tuple[str, str] = ("weight", "bias")
) -> Layers:
    indices = itertools.takewhile(lambda index: f"{index}/{parts[0]}" in arrays, itertools.count())
    return tuple((arrays[f"{i}/{parts[0]}"], arrays[f"{i}/{parts[1]}"]) for i in indices)


def without_nan(output: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    """No action may come from a NaN, which a clip or an argmax would hide."""
    if np.count_nonzero(np.isnan(output)):
        raise FloatingPointError("the network's output is NaN")
    return output


def _std(log_std: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    return np.exp(np.clip(log_std, *LOG_STD_RANGE))
