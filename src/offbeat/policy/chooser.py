"""A trained network that picks discrete actions, on NumPy and in network units."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from offbeat.policy.actor import layer_arrays, layers_from, without_nan
from offbeat.spaces.heads import Heads

if TYPE_CHECKING:
    from jaxtyping import Float, Int

# FactoredQEnsemble have no spread of their own, so a sample is a random action this often.
SAMPLE_EPSILON = 0.05
LAYER_NORM_EPSILON = 1e-5
_NORM = "norm_gain", "norm_bias"

ChoiceHead = Literal["categorical", "utilities"]


@dataclass(frozen=True, eq=False)
class DiscreteActor:
    """ReLU networks that score each choice of each head. The best mean score wins.

    categorical  one network, whose scores are logits
    utilities    one or more members, whose scores are action values
    """

    head: ChoiceHead
    heads: Heads
    layers: tuple[tuple[Float[np.ndarray, "members in out"], Float[np.ndarray, "members out"]], ...]
    # The gain and bias of each hidden layer's layer norm, if any.
    norms: tuple[tuple[Float[np.ndarray, "members out"], Float[np.ndarray, "members out"]], ...]

    @property
    def members(self) -> int:
        return len(self.layers[0][0])

    def act(self, inputs: Float[np.ndarray, "*batch inputs"]) -> Int[np.ndarray, "*batch heads"]:
        return self.heads.best(self.scores(inputs), np)

    def sample(
        self,
        inputs: Float[np.ndarray, "*batch inputs"],
        rng: np.random.Generator,
        epsilon: float = SAMPLE_EPSILON,
    ) -> Int[np.ndarray, "*batch heads"]:
        """A draw from the logits; or for utilities, the best action of one random member.

        With probability `epsilon`, utilities give way to a uniform draw for all heads.
        """
        if self.head == "categorical":
            logits = self.scores(inputs)
            return self.heads.best(logits + rng.gumbel(size=logits.shape), np)
        rows = inputs.reshape(-1, inputs.shape[-1])
        choices = rng.integers(self.heads.sizes, size=(len(rows), len(self.heads)))
        guides = rng.integers(self.members, size=len(rows))
        guides[rng.random(len(rows)) < epsilon] = -1
        for member in set(guides.tolist()) - {-1}:
            # Every row goes through, so that a row's rounding never depends on the others' draws.
            best = self.heads.best(self._forward(rows, member), np)
            choices = np.where((guides == member)[:, None], best, choices)
        return choices.reshape(*inputs.shape[:-1], len(self.heads))

    def scores(self, inputs: Float[np.ndarray, "*batch inputs"]) -> Float[np.ndarray, "*batch out"]:
        """The members' mean."""
        return np.divide(sum(self._forward(inputs, k) for k in range(self.members)), self.members)

    def _forward(
        self, x: Float[np.ndarray, "*batch inputs"], member: int
    ) -> Float[np.ndarray, "*batch out"]:
        for index, (weight, bias) in enumerate(self.layers[:-1]):
            x = x @ weight[member] + bias[member]
            if self.norms:
                gain, shift = self.norms[index]
                x = x - x.sum(axis=-1, keepdims=True) / x.shape[-1]
                variance = (x * x).sum(axis=-1, keepdims=True) / x.shape[-1]
                x = x / np.sqrt(variance + LAYER_NORM_EPSILON) * gain[member] + shift[member]
            x = np.maximum(x, 0)
        weight, bias = self.layers[-1]
        return without_nan(x @ weight[member] + bias[member])

    def to_arrays(self) -> dict[str, np.ndarray]:
        return layer_arrays(self.layers) | layer_arrays(self.norms, _NORM)

    @classmethod
    def from_arrays(
        cls, head: ChoiceHead, heads: Heads, arrays: Mapping[str, np.ndarray]
    ) -> DiscreteActor:
        return cls(head, heads, layers_from(arrays), layers_from(arrays, _NORM))
