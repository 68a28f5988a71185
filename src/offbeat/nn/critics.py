"""Action-value networks."""

import functools
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from offbeat.nn.discrete import chosen_sum
from offbeat.nn.mlp import MLP
from offbeat.spaces.heads import Heads


class FactoredCritic(eqx.Module):
    """Q for discrete actions: the mean over heads of the chosen utilities."""

    net: MLP
    heads: Heads = eqx.field(static=True)


# A tuple and a Python loop: on a CPU that is faster than vmap over stacked weights.
Critic = MLP | FactoredCritic
Critics = tuple[Critic, ...]


def init_critics(
    key: PRNGKeyArray,
    inputs: int,
    actions: int | Heads,
    hidden: Sequence[int],
    layer_norm: bool,
    number: int = 2,
) -> Critics:
    """`actions` is the size of a continuous action, or the heads of a discrete one."""
    keys = jax.random.split(key, number)
    if isinstance(actions, Heads):
        sizes = (inputs, *hidden, actions.width)
        return tuple(FactoredCritic(MLP.init(k, sizes, layer_norm), actions) for k in keys)
    return tuple(MLP.init(k, (inputs + actions, *hidden, 1), layer_norm) for k in keys)


def q_value(
    critic: Critic,
    observations: Float[Array, "batch inputs"],
    actions: Float[Array, "batch action"],
) -> Float[Array, "batch"]:
    if isinstance(critic, FactoredCritic):
        return chosen_sum(critic.heads, critic.net(observations), actions) / len(critic.heads)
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
