"""Trainable networks for discrete actions."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Real

from offbeat.nn.mlp import MLP, NetworkFactory
from offbeat.policy.actors import SAMPLE_EPSILON, DiscreteActor
from offbeat.spaces.actions import Heads


def chosen_sum(
    heads: Heads, values: Float[Array, "batch width"], actions: Real[Array, "batch heads"]
) -> Float[Array, "batch"]:
    """The sum over heads of the chosen values. A select, because a gather's gradient is slow."""
    return jnp.where(heads.one_hot(actions, jnp), values, 0.0).sum(axis=-1)


def cross_entropy(
    heads: Heads, logits: Float[Array, "batch width"], actions: Real[Array, "batch heads"]
) -> Float[Array, "batch"]:
    totals = heads.reduce(jax.nn.logsumexp, logits, jnp).sum(axis=-1)
    return totals - chosen_sum(heads, logits, actions)


def draw_choices(
    heads: Heads, logits: Float[Array, "batch width"], key: PRNGKeyArray
) -> Float[Array, "batch heads"]:
    return heads.best(logits + jax.random.gumbel(key, logits.shape), jnp).astype(jnp.float32)


def on_cpu() -> bool:
    """Whether the program being traced is for a CPU, which a machine with a GPU may also choose."""
    device = jax.config.values["jax_default_device"] or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def over_members(function: Callable[..., Any], *stacked: Any) -> Any:
    """Map over the leading axis. On a CPU, one member at a time stays in cache and is faster."""
    if not on_cpu():
        return jax.vmap(function)(*stacked)
    return jax.lax.map(lambda arguments: function(*arguments), stacked)


class CategoricalActor(eqx.Module):
    """An independent categorical distribution for each head."""

    net: MLP
    heads: Heads = eqx.field(static=True)

    def cloning_cost(
        self,
        observations: Float[Array, "batch inputs"],
        actions: Real[Array, "batch heads"],
        dropout: float = 0.0,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "batch"]:
        """Each joint action's negative log-likelihood."""
        return cross_entropy(self.heads, self.net(observations, dropout, key), actions)

    def draw(
        self, observations: Float[Array, "batch inputs"], key: PRNGKeyArray
    ) -> Float[Array, "batch heads"]:
        return draw_choices(self.heads, self.net(observations), key)

    def export(self) -> DiscreteActor:
        layers = tuple((weight[None], bias[None]) for weight, bias in self.net.to_numpy())
        return DiscreteActor("categorical", self.heads, layers, ())


class FactoredQEnsemble(eqx.Module):
    """Independent networks that value each choice of each head. Q is the mean over heads."""

    nets: MLP  # each array has a leading axis of members
    heads: Heads = eqx.field(static=True)

    @classmethod
    def init(
        cls,
        key: PRNGKeyArray,
        inputs: int,
        hidden: Sequence[int],
        heads: Heads,
        layer_norm: bool,
        members: int,
        mlp: NetworkFactory = MLP.init,
    ) -> "FactoredQEnsemble":
        sizes = (inputs, *hidden, heads.width)
        keys = jax.random.split(key, members)
        return cls(jax.vmap(lambda key: mlp(key, sizes, layer_norm))(keys), heads)

    @property
    def members(self) -> int:
        return len(self.nets.layers[0].bias)

    def __call__(
        self, observations: Float[Array, "batch inputs"]
    ) -> Float[Array, "members batch width"]:
        return over_members(lambda net: net(observations), self.nets)

    def draw(
        self,
        observations: Float[Array, "batch inputs"],
        key: PRNGKeyArray,
        epsilon: Any = SAMPLE_EPSILON,
    ) -> Float[Array, "batch heads"]:
        rows, sizes = np.arange(len(observations)), np.array([self.members, *self.heads.sizes])
        draws = jax.random.uniform(key, (len(rows), 1 + len(sizes)))
        indices = jnp.minimum(jnp.floor(draws[:, 1:] * sizes[None]), sizes[None] - 1)
        guided = self(observations)[indices[:, 0].astype(jnp.int32), rows]
        return jnp.where(draws[:, :1] < epsilon, indices[:, 1:], self.heads.best(guided, jnp))

    def export(self) -> DiscreteActor:
        norms = tuple((np.array(x.gain), np.array(x.bias)) for x in self.nets.norms)
        return DiscreteActor("utilities", self.heads, self.nets.to_numpy(), norms)
