"""SAC's entropy temperature α, learned as its logarithm."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar


class Temperature(eqx.Module):
    log_alpha: Scalar

    @classmethod
    def init(cls, alpha: float) -> "Temperature":
        return cls(jnp.array(math.log(alpha), jnp.float32))

    @property
    def alpha(self) -> Scalar:
        """α as a constant, for use in other losses."""
        return jnp.exp(jax.lax.stop_gradient(self.log_alpha))

    def loss(self, log_densities: Float[Array, "batch"], target_entropy: float) -> Scalar:
        """Raises α while the policy's entropy is under the target, and lowers it otherwise."""
        return -self.log_alpha * jax.lax.stop_gradient(log_densities.mean() + target_entropy)
