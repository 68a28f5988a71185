"""The multilayer perceptron's forward pass, for training and for every runtime."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from offbeat.base.ops import NUMPY, Ops

Layers = tuple[tuple[Any, Any], ...]  # each a weight (in, out) and a bias (out,)


def mlp(
    ops: Ops,
    layers: Sequence[tuple[Any, Any]],
    x: Any,
    norms: Sequence[tuple[Any, Any]] = (),
    activation: Callable[[Any], Any] | None = None,
) -> Any:
    """Each hidden layer is linear, then layer norm if any, then `activation` or else ReLU."""
    for index, (weight, bias) in enumerate(layers[:-1]):
        x = ops.dense(x, weight, bias)
        if norms:
            x = ops.layer_norm(x, *norms[index])
        x = (activation or ops.relu)(x)
    return ops.dense(x, *layers[-1])


def halves(x: Any) -> tuple[Any, Any]:
    size = x.shape[-1] // 2
    return x[..., :size], x[..., size:]


class ResidualMLP(NamedTuple):
    """A linear map plus a small tanh network: the form of a plant model, and of dpc's actor.

    Far from its data the tanh units saturate, so it extrapolates as its linear part does.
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
