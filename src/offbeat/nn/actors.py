"""Trainable actors. Each exports its twin in the NumPy runtime."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from offbeat.nn.distributions import SquashedGaussian, gaussian_log_density
from offbeat.nn.mlp import MLP
from offbeat.policy.actor import LOG_STD_RANGE, Actor


class TanhActor(eqx.Module):
    """The action is tanh of the output. With `log_std`, that is the mean of a plain Gaussian."""

    net: MLP
    log_std: Float[Array, "action"] | None = None

    @classmethod
    def init(
        cls, key: PRNGKeyArray, inputs: int, hidden: Sequence[int], actions: int, gaussian: bool
    ) -> "TanhActor":
        net = MLP.init(key, (inputs, *hidden, actions))
        return cls(net, jnp.zeros(actions) if gaussian else None)

    def __call__(
        self,
        observations: Float[Array, "batch inputs"],
        dropout: float = 0.0,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "batch action"]:
        return jnp.tanh(self.net(observations, dropout, key))

    def cloning_cost(
        self,
        observations: Float[Array, "batch inputs"],
        actions: Float[Array, "batch action"],
        dropout: float = 0.0,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "batch"]:
        """Each action's negative log-likelihood, or its squared error without `log_std`."""
        error = actions - self(observations, dropout, key)
        if self.log_std is None:
            return jnp.square(error).sum(axis=-1)
        log_std = jnp.clip(self.log_std, *LOG_STD_RANGE)[None]
        return -gaussian_log_density(error * jnp.exp(-log_std), log_std)

    def export(self) -> Actor:
        if self.log_std is None:
            return Actor("deterministic", self.net.to_numpy())
        return Actor("gaussian", self.net.to_numpy(), np.array(self.log_std))


class SquashedActor(eqx.Module):
    """SAC's actor: the output is the mean and log standard deviation of a squashed Gaussian."""

    net: MLP

    @classmethod
    def init(
        cls, key: PRNGKeyArray, inputs: int, hidden: Sequence[int], actions: int
    ) -> "SquashedActor":
        return cls(MLP.init(key, (inputs, *hidden, 2 * actions)))

    def __call__(self, observations: Float[Array, "batch inputs"]) -> SquashedGaussian:
        mean, log_std = jnp.split(self.net(observations), 2, axis=-1)
        return SquashedGaussian(mean, jnp.clip(log_std, *LOG_STD_RANGE))

    def export(self) -> Actor:
        return Actor("squashed", self.net.to_numpy())
