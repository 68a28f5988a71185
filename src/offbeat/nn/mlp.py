"""The trainable multilayer perceptron. It takes whole batches, so a layer is one matrix product."""

import itertools
import math
from collections.abc import Sequence
from typing import Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from offbeat.base.errors import InputError
from offbeat.base.ops import NUMPY
from offbeat.nn.ops import JAX
from offbeat.policy.mlp import Layers, mlp


class Linear(eqx.Module):
    weight: Float[Array, "in out"]
    bias: Float[Array, "out"]


class LayerNorm(eqx.Module):
    gain: Float[Array, "width"]
    bias: Float[Array, "width"]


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
        indices = itertools.count()

        def dropped(x: Float[Array, "batch width"]) -> Float[Array, "batch width"]:
            assert key is not None, "dropout needs a key"
            own = jax.random.fold_in(key, next(indices))
            kept = jax.random.bernoulli(own, 1 - dropout, x.shape)
            return jnp.where(kept, JAX.relu(x) / (1 - dropout), 0.0)

        layers = [(layer.weight, layer.bias) for layer in self.layers]
        norms = [(norm.gain, norm.bias) for norm in self.norms]
        return mlp(JAX, layers, x, norms, dropped if dropout else None)

    def to_numpy(self) -> Layers:
        """Copies of the weights and biases, without those of any layer norm."""
        return tuple((np.array(layer.weight), np.array(layer.bias)) for layer in self.layers)


def check_export(network: MLP) -> None:
    """Refuse a subclass whose plain layers, which are all that a policy stores, act otherwise."""
    layers = network.to_numpy()
    x = np.random.default_rng(0).standard_normal((16, len(layers[0][0])), np.float32)
    trained = np.asarray(network(jnp.asarray(x)))
    # Weights that have diverged are the trainer's to report. A GPU's products are coarse.
    if np.isfinite(trained).all() and not np.allclose(
        mlp(NUMPY, layers, x), trained, atol=0.01 * np.abs(trained).max()
    ):
        raise InputError(
            f"{type(network).__name__}.to_numpy() gives layers that compute something else than "
            "the network does, so the saved policy would too. Have it give the same function as "
            "linear layers with ReLU between them."
        )


class NetworkFactory(Protocol):
    """Makes each network of an algorithm, from the widths of its input, layers and output."""

    def __call__(
        self, key: PRNGKeyArray, sizes: Sequence[int], layer_norm: bool = False
    ) -> MLP: ...
