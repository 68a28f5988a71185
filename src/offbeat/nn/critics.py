"""Action-value networks."""

import functools
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from offbeat.nn.discrete import chosen_sum
from offbeat.nn.mlp import MLP, NetworkFactory
from offbeat.spaces.actions import ActionSpec, Heads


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
    actions: int | ActionSpec,
    hidden: Sequence[int],
    layer_norm: bool,
    number: int = 2,
    mlp: NetworkFactory = MLP.init,
) -> Critics:
    """A number of `actions` is the size of a continuous action."""
    spec = actions if isinstance(actions, ActionSpec) else ActionSpec(actions)
    sizes = inputs + spec.continuous, *hidden, spec.heads.width if spec.heads else 1
    nets = (mlp(own, sizes, layer_norm) for own in jax.random.split(key, number))
    return tuple(FactoredCritic(net, spec.heads) if spec.heads else net for net in nets)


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
