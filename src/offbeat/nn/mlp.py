"""The multilayer perceptron. It takes whole batches, so a layer is one matrix product."""

import itertools
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray


class Linear(eqx.Module):
    weight: Float[Array, "in out"]
    bias: Float[Array, "out"]

    @classmethod
    def init(cls, key: PRNGKeyArray, inputs: int, outputs: int) -> "Linear":
        """Uniform within 1/sqrt(inputs): PyTorch's default, which published settings assume."""
        limit = inputs**-0.5
        values = jax.random.uniform(key, (inputs + 1, outputs), minval=-limit, maxval=limit)
        return cls(values[:-1], values[-1])

    def __call__(self, x: Float[Array, "batch in"]) -> Float[Array, "batch out"]:
        return x @ self.weight + self.bias[None]


class LayerNorm(eqx.Module):
    gain: Float[Array, "width"]
    bias: Float[Array, "width"]

    def __call__(self, x: Float[Array, "batch width"]) -> Float[Array, "batch width"]:
        centered = x - x.mean(axis=-1, keepdims=True)
        variance = jnp.square(centered).mean(axis=-1, keepdims=True)
        return centered * jax.lax.rsqrt(variance + 1e-5) * self.gain[None] + self.bias[None]


class MLP(eqx.Module):
    """Each hidden layer is linear, then layer norm if any, ReLU, and dropout if any."""

    layers: tuple[Linear, ...]
    norms: tuple[LayerNorm, ...] = ()

    @classmethod
    def init(cls, key: PRNGKeyArray, sizes: Sequence[int], layer_norm: bool = False) -> "MLP":
        shapes = list(itertools.pairwise(sizes))
        keys = jax.random.split(key, len(shapes))
        layers = tuple(Linear.init(k, *shape) for k, shape in zip(keys, shapes, strict=True))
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
