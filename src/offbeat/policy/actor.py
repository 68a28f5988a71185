"""A trained actor on NumPy, in network units."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Float

LOG_STD_RANGE = (-20.0, 2.0)
# A deterministic actor has no spread of its own. This is TD3's exploration noise.
DETERMINISTIC_NOISE = 0.1

Head = Literal["deterministic", "gaussian", "squashed"]


@dataclass(frozen=True, eq=False)
class Actor:
    """A ReLU network whose output x becomes an action in one of three ways.

    deterministic  tanh x
    gaussian       N(tanh x, σ), with a free vector `log_std`
    squashed       tanh N(μ, σ), with x = [μ, log σ]
    """

    head: Head
    layers: tuple[tuple[Float[np.ndarray, "in out"], Float[np.ndarray, "out"]], ...]
    log_std: Float[np.ndarray, "action"] | None = None

    def act(self, inputs: Float[np.ndarray, "*batch inputs"]) -> Float[np.ndarray, "*batch action"]:
        output = self._forward(inputs)
        return np.tanh(output[..., : output.shape[-1] // 2] if self.head == "squashed" else output)

    def sample(
        self, inputs: Float[np.ndarray, "*batch inputs"], rng: np.random.Generator
    ) -> Float[np.ndarray, "*batch action"]:
        """A draw, which may lie outside [-1, 1]."""
        if self.head == "squashed":
            mean, log_std = np.split(self._forward(inputs), 2, axis=-1)
            return np.tanh(rng.normal(mean, _std(log_std)))
        std = DETERMINISTIC_NOISE if self.log_std is None else _std(self.log_std)
        return rng.normal(self.act(inputs), std)

    def _forward(self, x: Float[np.ndarray, "*batch inputs"]) -> Float[np.ndarray, "*batch out"]:
        for weight, bias in self.layers[:-1]:
            x = np.maximum(x @ weight + bias, 0)
        weight, bias = self.layers[-1]
        return without_nan(x @ weight + bias)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {} if self.log_std is None else {"log_std": self.log_std}
        for index, (weight, bias) in enumerate(self.layers):
            arrays |= {f"{index}/weight": weight, f"{index}/bias": bias}
        return arrays

    @classmethod
    def from_arrays(cls, head: Head, arrays: Mapping[str, np.ndarray]) -> Actor:
        depth = sum(name.endswith("/weight") for name in arrays)
        layers = tuple((arrays[f"{i}/weight"], arrays[f"{i}/bias"]) for i in range(depth))
        return cls(head, layers, arrays.get("log_std"))


def without_nan(output: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    """No action may come from a NaN, which a clip or an argmax would hide."""
    if np.isnan(output).any():
        raise FloatingPointError("the network's output is NaN")
    return output


def _std(log_std: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    return np.exp(np.clip(log_std, *LOG_STD_RANGE))
