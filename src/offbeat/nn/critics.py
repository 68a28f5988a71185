"""Action-value networks."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from offbeat.nn.mlp import MLP

# A tuple and a Python loop: on a CPU that is faster than vmap over stacked weights.
Critics = tuple[MLP, ...]


def init_critics(
    key: PRNGKeyArray, inputs: int, hidden: Sequence[int], layer_norm: bool, number: int = 2
) -> Critics:
    keys = jax.random.split(key, number)
    return tuple(MLP.init(k, (inputs, *hidden, 1), layer_norm) for k in keys)


def q_value(
    critic: MLP, observations: Float[Array, "batch inputs"], actions: Float[Array, "batch action"]
) -> Float[Array, "batch"]:
    return critic(jnp.concatenate([observations, actions], axis=-1))[:, 0]


def q_values(
    critics: Critics,
    observations: Float[Array, "batch inputs"],
    actions: Float[Array, "batch action"],
) -> Float[Array, "critics batch"]:
    return jnp.stack([q_value(critic, observations, actions) for critic in critics])


def lowest_q(
    critics: Critics,
    observations: Float[Array, "batch inputs"],
    actions: Float[Array, "batch action"],
) -> Float[Array, "batch"]:
    values = (q_value(critic, observations, actions) for critic in critics)
    return functools.reduce(jnp.minimum, values)
