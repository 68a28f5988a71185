"""A linear map plus a small tanh network: the form of a plant model, and of dpc's actor."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from offbeat.base.ops import NUMPY, Ops
from offbeat.base.shapes import Float
from offbeat.policy.actors import DETERMINISTIC_NOISE, mixed_action
from offbeat.policy.mlp import layer_arrays, layers_from, mlp
from offbeat.spaces.actions import Heads

INCREMENTAL = "incremental", "incremental-mixed"  # the actor's kind, without heads and with them


class ResidualMLP(NamedTuple):
    """Far from its data the tanh units saturate, so it extrapolates as its linear part does.

    Its arrays are NumPy's or JAX's. An ensemble has a first axis of members in each of them and in
    its inputs.
    """

    skip: Any  # (*members, in, out)
    layers: tuple[tuple[Any, Any], ...]  # each a weight (*members, in, out) and a bias

    def __call__(self, inputs: Any, ops: Ops = NUMPY) -> Any:
        return mlp(ops, self.layers, inputs, activation=ops.tanh) + inputs @ self.skip

    def after(self, weight: Any, bias: Any) -> ResidualMLP:
        """The same network, with `inputs @ weight + bias` folded into its first layers."""

        def moved(own: Any, matrix: Any) -> Any:
            return own + (bias.reshape((1,) * (matrix.ndim - 2) + (-1, 1)) * matrix).sum(axis=-2)

        (first, shift), *rest = self.layers
        *hidden, (last, offset) = (weight @ first, moved(shift, first)), *rest
        return ResidualMLP(weight @ self.skip, (*hidden, (last, moved(offset, self.skip))))

    def scaled(self, scale: Any, skip: Any = 0.0, bias: Any = 0.0) -> ResidualMLP:
        """The network whose output is `scale` times this one's, plus `inputs @ skip + bias`."""
        *hidden, (last, offset) = self.layers
        across = scale[..., None, :]
        return ResidualMLP(
            self.skip * across + skip, (*hidden, (last * across, offset * scale + bias))
        )

    def before(self, weight: Any, bias: Any) -> ResidualMLP:
        """The network whose output is this one's `@ weight + bias`."""
        *hidden, (last, offset) = self.layers
        return ResidualMLP(self.skip @ weight, (*hidden, (last @ weight, offset @ weight + bias)))

    def astype(self, dtype: Any) -> ResidualMLP:
        layers = tuple((np.asarray(w, dtype), np.asarray(b, dtype)) for w, b in self.layers)
        return ResidualMLP(np.asarray(self.skip, dtype), layers)

    def members(self, chosen: Any) -> ResidualMLP:
        return ResidualMLP(self.skip[chosen], tuple((w[chosen], b[chosen]) for w, b in self.layers))

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"skip": self.skip} | layer_arrays(self.layers)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> ResidualMLP:
        return cls(arrays["skip"], layers_from(arrays))


@dataclass(frozen=True, eq=False)
class IncrementalActor:
    """A controller in velocity form: its action is the last one plus a change, within the bounds.

    The last action is among its inputs, and passes through the network's linear part. With `heads`,
    the last outputs score the choices of discrete actions.
    """

    network: ResidualMLP
    heads: Heads | None = None

    @property
    def kind(self) -> str:
        return INCREMENTAL[bool(self.heads)]

    def act(self, inputs: Any, ops: Ops = NUMPY) -> Any:
        outputs = ops.checked(self.network(inputs, ops))
        if self.heads:
            return mixed_action(outputs, self.heads, lambda x: ops.clip(x, -1, 1), ops)
        return ops.clip(outputs, -1, 1)

    def sample(
        self, inputs: Float[np.ndarray, "*batch inputs"], rng: np.random.Generator
    ) -> Float[np.ndarray, "*batch action"]:
        actions = self.act(inputs)
        continuous = np.arange(actions.shape[-1]) < actions.shape[-1] - len(self.heads or ())
        return rng.normal(actions, DETERMINISTIC_NOISE * continuous)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self.network.to_arrays()
