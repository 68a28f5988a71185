"""The multilayer perceptron. It takes whole batches, so a layer is one matrix product."""

import itertools
import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from offbeat.policy.chooser import LAYER_NORM_EPSILON


class Linear(eqx.Module):
    weight: Float[Array, "in out"]
    bias: Float[Array, "out"]

    def __call__(self, x: Float[Array, "batch in"]) -> Float[Array, "batch out"]:
        return x @ self.weight + self.bias[None]


class LayerNorm(eqx.Module):
    gain: Float[Array, "width"]
    bias: Float[Array, "width"]

    def __call__(self, x: Float[Array, "batch width"]) -> Float[Array, "batch width"]:
        centered = x - x.mean(axis=-1, keepdims=True)
        variance = jnp.square(centered).mean(axis=-1, keepdims=True)
        return (
            centered * jax.lax.rsqrt(variance + LAYER_NORM_EPSILON) * self.gain[None]
            + self.bias[None]
        )


class MLP(eqx.Module):
    """Each hidden layer is linear, then layer norm if any, ReLU, and dropout if any."""

    layers: tuple[Linear, ...]
    norms: tuple[LayerNorm, ...] = ()

    @classmethod
    def init(cls, key: PRNGKeyArray, sizes: Sequence[int], layer_norm: bool = False) -> "MLP":
        """Uniform within 1/sqrt(inputs): PyTorch's default, which published settings assume."""
        shapes = [(inputs + 1, outputs) for inputs, outputs in itertools.pairwise(sizes)]
        ends = list(itertools.accumulate(map(math.prod, shapes)))
        # One draw for all layers, because each draw is slow to compile.
        draws = jnp.split(jax.random.uniform(key, (ends[-1],), minval=-1, maxval=1), ends[:-1])
        blocks = (d.reshape(s) / math.sqrt(s[0] - 1) for d, s in zip(draws, shapes, strict=True))
        layers = tuple(Linear(block[:-1], block[-1]) for block in blocks)
        norms = tuple(LayerNorm(jnp.ones(width), jnp.zeros(width)) for width in sizes[1:-1])
        return cls(layers, norms if layer_norm else ())

    def __call__(
        self, x: Float[Array, "batch in"], dropout: float = 0.0, key: PRNGKeyArray | None = None
    ) -> Float[Array, "batch out"]:
        for index, layer in enumerate(self.layers[:-1]):
            x = layer(x)
            if self.norms:
                x = self.norms[index](x)
            x = jax.nn.relu(x)
            if dropout:
                assert key is not None, "dropout needs a key"
                kept = jax.random.bernoulli(jax.random.fold_in(key, index), 1 - dropout, x.shape)
                x = jnp.where(kept, x / (1 - dropout), 0.0)
        return self.layers[-1](x)

    def to_numpy(self) -> tuple[tuple[np.ndarray, np.ndarray], ...]:
        """Copies of the weights and biases, for a network without layer norm."""
        assert not self.norms
        return tuple((np.array(layer.weight), np.array(layer.bias)) for layer in self.layers)
