"""Values of actions with many heads, when Q is the mean of one utility for each head.

The best joint action is then each head's own best, so nothing here lists joint actions.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Real

from offbeat.nn.discrete import chosen_sum
from offbeat.spaces.actions import Heads


def q_value(
    heads: Heads, utilities: Float[Array, "batch width"], actions: Real[Array, "batch heads"]
) -> Float[Array, "batch"]:
    return chosen_sum(heads, utilities, actions) / len(heads)


def best_value(heads: Heads, utilities: Float[Array, "*batch width"]) -> Float[Array, "*batch"]:
    return heads.reduce(jnp.max, utilities, jnp).mean(axis=-1)


def double_q_values(
    heads: Heads, online: Float[Array, "batch width"], target: Float[Array, "batch width"]
) -> Float[Array, "batch"]:
    """The target network's value of the online network's best action."""
    return q_value(heads, target, heads.best(online, jnp))


def soft_value(
    heads: Heads, utilities: Float[Array, "batch width"], temperature: float = 1.0
) -> Float[Array, "batch"]:
    """The mean over heads of a soft maximum. Less Q of the logged action, it is CQL's penalty."""
    return temperature * heads.reduce(jax.nn.logsumexp, utilities / temperature, jnp).mean(axis=-1)
