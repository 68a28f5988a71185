"""AIRL's discriminator: a reward g and a shaping h, scored against the policy's density."""

from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Scalar

from offbeat.nn.mlp import MLP
from offbeat.policy.reward import RewardInputs

Slopes = Float[Array, "batch size"]


class DiscriminatorInputs(eqx.Module):
    """What the discriminator sees. With absorbing states, each state ends in an indicator."""

    states: Float[Array, "batch inputs"]
    actions: Float[Array, "batch action"]
    next_states: Float[Array, "batch inputs"]
    discounts: Float[Array, "batch"]
    log_densities: Float[Array, "batch"]  # log π(a|s), which carries no gradient

    def absorbed(self, discount: float) -> Self:
        """With the indicator added, and each termination leading to the absorbing state."""
        ended, state = self.discounts == 0, _absorbing_state(self.states.shape[1] + 1)
        states, next_states = (
            jnp.pad(x, ((0, 0), (0, 1))) for x in (self.states, self.next_states)
        )
        next_states = jnp.where(ended[:, None], state[None], next_states)
        discounts = jnp.full_like(self.discounts, discount)
        return type(self)(states, self.actions, next_states, discounts, self.log_densities)

    def loop(self) -> Self:
        """A batch of one: the absorbing state's step to itself, in which nothing is chosen."""
        state = _absorbing_state(self.states.shape[1])[None]
        action = jnp.zeros_like(self.actions[:1])
        return type(self)(state, action, state, self.discounts[:1], jnp.zeros(1))

    def with_loops(self, key: PRNGKeyArray) -> Self:
        """As if the data held one such step after each termination."""
        share = self.next_states[:, -1].mean()
        return self.where(
            jax.random.bernoulli(key, share / (1 + share), self.discounts.shape), self.loop()
        )

    def where(self, rows: Bool[Array, "batch"], other: Self) -> Self:
        return jax.tree.map(lambda x, y: jnp.where(_by_row(rows, x), y, x), self, other)

    def mixed(self, other: Self, shares: Float[Array, "batch"]) -> Self:
        """A point on the line between each pair of rows. One share serves all parts of a row."""
        return jax.tree.map(lambda x, y: x + _by_row(shares, x) * (y - x), self, other)


class RewardMask(eqx.Module):
    """Which of its inputs the reward depends on. The others are held at 0, which is their mean."""

    allowed: tuple[bool, ...] = eqx.field(static=True)
    slopes: Float[Array, "size"]  # a running mean of their size, for the first inputs

    def tracking(self, slopes: Slopes) -> "RewardMask":
        return RewardMask(self.allowed, 0.99 * self.slopes + 0.01 * _sizes(slopes))

    def kept(self, pruning: float) -> Float[Array, "inputs"]:
        """1 for each allowed input, unless its slope is under that share of the steepest."""
        kept = jnp.array(self.allowed, jnp.float32)
        steep = self.slopes >= pruning * self.slopes.max()
        return kept.at[: len(steep)].multiply(steep) if pruning else kept


class Discriminator(eqx.Module):
    """f = g + γ·h(s') - h(s), and D = sigmoid(f - log π)."""

    reward: MLP
    shaping: MLP | None
    next_shaping: MLP | None  # for s', if that has a network of its own
    inputs: RewardInputs = eqx.field(static=True)
    kept: Float[Array, "inputs"] | None = None  # 1 for the inputs that g sees, and else 0

    def g(self, x: DiscriminatorInputs) -> Float[Array, "batch"]:
        rest = {"state": [], "state-action": [x.actions], "state-next-state": [x.next_states]}
        inputs = jnp.concatenate([x.states, *rest[self.inputs]], axis=1)
        return self.reward(inputs if self.kept is None else inputs * self.kept[None])[:, 0]

    def f(self, x: DiscriminatorInputs) -> Float[Array, "batch"]:
        if self.shaping is None:
            return self.g(x)
        after = (self.next_shaping or self.shaping)(x.next_states)[:, 0]
        return self.g(x) + x.discounts * after - self.shaping(x.states)[:, 0]

    def logits(self, x: DiscriminatorInputs) -> Float[Array, "batch"]:
        return self.f(x) - x.log_densities

    def losses(
        self,
        expert: DiscriminatorInputs,
        replay: DiscriminatorInputs,
        replay_labels: Float[Array, "#batch"] | float = 0.0,
    ) -> dict[str, Scalar]:
        """The logistic loss and the accuracy on each side. The expert's labels are 1."""
        both = jax.tree.map(lambda *parts: jnp.concatenate(parts), expert, replay)
        for_expert, for_replay = jnp.split(self.logits(both), [len(expert.states)])
        return {
            "expert_loss": jax.nn.softplus(-for_expert).mean(),
            "replay_loss": (jax.nn.softplus(for_replay) - replay_labels * for_replay).mean(),
            "expert_accuracy": (for_expert > 0).mean(),
            "replay_accuracy": (for_replay < 0).mean(),
        }

    def slopes(self, x: DiscriminatorInputs, size: int) -> tuple[Slopes, Slopes | None]:
        """Of g, and of any h that learns with it, along the first `size` inputs of s."""

        def of(score: Callable[[DiscriminatorInputs], Array]) -> Slopes:
            def total(states: Float[Array, "batch inputs"]) -> Scalar:
                return score(eqx.tree_at(lambda x: x.states, x, states)).sum()

            return jax.grad(total)(x.states)[:, :size]

        # The reward would have to copy a shaping that is trained elsewhere, to cancel its slope.
        shaping = None if self.next_shaping else self.shaping
        return of(self.g), of(lambda x: shaping(x.states)) if shaping else None


def gradient_penalty(slopes: Slopes, norm: float) -> Scalar:
    """The mean squared distance of each row's length from `norm`."""
    return jnp.square(jnp.sqrt(jnp.square(slopes).sum(axis=1) + 1e-12) - norm).mean()


def group_lasso(slopes: Slopes) -> Scalar:
    """The sum of each input's root-mean-square slope. For a linear function it is the L1 norm."""
    return _sizes(slopes).sum()


def _sizes(slopes: Slopes) -> Float[Array, "size"]:
    return jnp.sqrt(jnp.square(slopes).mean(axis=0) + 1e-12)


def _absorbing_state(size: int) -> Float[Array, "size"]:
    return jnp.zeros(size).at[-1].set(1)


def _by_row(values: Array, like: Array) -> Array:
    return values.reshape(-1, *[1] * (like.ndim - 1))
