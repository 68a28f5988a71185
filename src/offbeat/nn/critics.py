"""Action-value networks."""

import functools
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from offbeat.nn.categorical import CategoricalCritic
from offbeat.nn.discrete import chosen_sum
from offbeat.nn.mlp import MLP, NetworkFactory
from offbeat.spaces.actions import ActionSpec, Heads


class FactoredCritic(eqx.Module):
    """Q for discrete actions: the mean over heads of the chosen utilities.

    Any continuous actions are inputs, beside the observation.
    """

    net: MLP
    heads: Heads = eqx.field(static=True)


# A tuple and a Python loop: on a CPU that is faster than vmap over stacked weights.
Critic = MLP | FactoredCritic | CategoricalCritic
Critics = tuple[Critic, ...]


def make_critics(
    mlp: NetworkFactory,
    key: PRNGKeyArray,
    inputs: int,
    actions: ActionSpec,
    hidden: Sequence[int],
    layer_norm: bool,
    number: int = 2,
) -> Critics:
    sizes = inputs + actions.continuous, *hidden, actions.heads.width if actions.heads else 1
    nets = (mlp(own, sizes, layer_norm) for own in jax.random.split(key, number))
    return tuple(FactoredCritic(net, actions.heads) if actions.heads else net for net in nets)


def init_critics(
    key: PRNGKeyArray,
    inputs: int,
    actions: int,
    hidden: Sequence[int],
    layer_norm: bool,
    number: int = 2,
) -> Critics:
    """`number` critics of a continuous action with `actions` dimensions."""
    return make_critics(MLP.init, key, inputs, ActionSpec(actions), hidden, layer_norm, number)


def q_value(
    critic: Critic,
    observations: Float[Array, "batch inputs"],
    actions: Float[Array, "batch action"],
) -> Float[Array, "batch"]:
    if isinstance(critic, FactoredCritic):
        if size := actions.shape[-1] - len(critic.heads):
            observations = jnp.concatenate([observations, actions[:, :size]], axis=-1)
        utilities = critic.net(observations)
        return chosen_sum(critic.heads, utilities, actions[:, size:]) / len(critic.heads)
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
