"""A categorical critic, trained by cross-entropy against a smoothed target.

This is HL-Gauss (Farebrother et al., 2024; arXiv 2403.03950), on a support that grows to hold the
TD targets, so that no range of values has to be given.
"""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from offbeat.nn.mlp import MLP

SIGMA = 0.75  # of a target's Gaussian, in the spacing of the atoms
MARGIN = 3  # the atoms beyond each extreme, without which a Gaussian there would be cut short
GROWTH = 0.01  # of the way in each update, slowly enough for the network to follow


class CategoricalCritic(eqx.Module):
    """Q is the mean of a distribution over evenly spaced atoms, whose logits `net` gives."""

    net: MLP
    ends: Float[Array, "2"]  # of the support
    extremes: Float[Array, "2"]  # of all targets so far, and zero

    @classmethod
    def of(cls, net: MLP) -> "CategoricalCritic":
        return cls(net, jnp.array([-1e-9, 1e-9]), jnp.zeros(2))

    @property
    def size(self) -> int:
        return len(self.net.layers[-1].bias)

    def __call__(self, inputs: Float[Array, "batch inputs"]) -> Float[Array, "batch 1"]:
        return self.mean(self.net(inputs))[:, None]

    def mean(self, logits: Float[Array, "batch atoms"]) -> Float[Array, "batch"]:
        low, high = jax.lax.stop_gradient(self.ends)
        return low + (high - low) * (jax.nn.softmax(logits) @ jnp.linspace(0, 1, self.size))

    def labels(self, targets: Float[Array, "batch"]) -> Float[Array, "batch atoms"]:
        """Distributions whose means are the targets."""
        low, high = jax.lax.stop_gradient(self.ends)
        places = jnp.clip((targets - low) / (high - low), 0, 1) * (self.size - 1)
        gaps = (jnp.arange(self.size, dtype=jnp.float32)[None] - places[:, None]) / SIGMA
        # The floor keeps subnormal numbers, which are slow, out of the gradient.
        weights = jnp.exp(jnp.maximum(-0.5 * jnp.square(gaps), -30))
        return weights / weights.sum(axis=1, keepdims=True)

    def widened(self, targets: Float[Array, "batch"]) -> "CategoricalCritic":
        """With its support a step nearer to holding these and all earlier targets."""
        low = jnp.minimum(self.extremes[0], targets.min())
        high = jnp.maximum(self.extremes[1], targets.max())
        margin = MARGIN * (high - low) / (self.size - 1 - 2 * MARGIN)
        wanted = jnp.minimum(self.ends[0], low - margin), jnp.maximum(self.ends[1], high + margin)
        ends = self.ends + GROWTH * (jnp.stack(wanted) - self.ends)
        return dataclasses.replace(self, ends=ends, extremes=jnp.stack([low, high]))
