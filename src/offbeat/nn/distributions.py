"""Distributions over actions in [-1, 1]."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

# atanh is infinite on the bounds, where saturated controllers put many of their actions.
_LARGEST_ACTION = 1 - 1e-6


def gaussian_log_density(
    standardized: Float[Array, "*batch action"], log_std: Float[Array, "*#batch action"]
) -> Float[Array, "*batch"]:
    """log N(x; μ, σ), given (x - μ)/σ."""
    return (-0.5 * jnp.square(standardized) - log_std - 0.5 * math.log(2 * math.pi)).sum(axis=-1)


def log_tanh_slope(x: Float[Array, "*batch action"]) -> Float[Array, "*batch"]:
    """Σ log(1 - tanh² x), in a form that stays finite for large x."""
    return (2 * (math.log(2) - x - jax.nn.softplus(-2 * x))).sum(axis=-1)


class SquashedGaussian(eqx.Module):
    """The distribution of tanh x, for x ~ N(mean, exp(log_std))."""

    mean: Float[Array, "batch action"]
    log_std: Float[Array, "batch action"]

    def sample(
        self, noise: Float[Array, "batch *draws action"]
    ) -> tuple[Float[Array, "batch *draws action"], Float[Array, "batch *draws"]]:
        """The actions that standard normal `noise` gives, and their log densities."""
        draw_axes = tuple(range(1, noise.ndim - 1))
        mean, log_std = (jnp.expand_dims(x, draw_axes) for x in (self.mean, self.log_std))
        x = mean + jnp.exp(log_std) * noise
        return jnp.tanh(x), gaussian_log_density(noise, log_std) - log_tanh_slope(x)

    def draw(self, key: PRNGKeyArray) -> Float[Array, "batch action"]:
        return self.sample(jax.random.normal(key, self.mean.shape))[0]

    def log_density(self, actions: Float[Array, "batch action"]) -> Float[Array, "batch"]:
        x = jnp.arctanh(jnp.clip(actions, -_LARGEST_ACTION, _LARGEST_ACTION))
        standardized = (x - self.mean) * jnp.exp(-self.log_std)
        return gaussian_log_density(standardized, self.log_std) - log_tanh_slope(x)
