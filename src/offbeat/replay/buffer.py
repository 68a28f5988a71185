"""Transitions on the device, and the batches gathered from them."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from offbeat.spaces.transforms import one_hot_columns


class Batch(eqx.Module):
    """Transitions in network units. Each spans k <= n steps of one episode.

    Continuous actions lie in [-1, 1]. A discrete one holds the index of each head's choice.
    """

    observations: Float[Array, "batch inputs"]
    actions: Float[Array, "batch action"]
    rewards: Float[Array, "batch"]  # the discounted sum over the k steps
    next_observations: Float[Array, "batch inputs"]
    discounts: Float[Array, "batch"]  # γ^k, or 0 after a termination
    weights: Float[Array, "batch"]  # importance weights; 1 without priorities
    next_actions: Float[Array, "batch action"]  # the action logged at `next_observations`...
    has_next_action: Bool[Array, "batch"]  # ...where there is one
    returns: Float[Array, "batch"] | None = None  # the logged discounted return from here
    logged: Bool[Array, "batch"] | None = None  # in a simulator: the rows that are from logs


def sum_rewards(
    first: Int[Array, "batch"],
    rewards: Float[Array, "steps"],
    follow: Callable[[Array], tuple[Int[Array, "batch"], Bool[Array, "batch"]]],
    discount: float,
    n_step: int,
) -> tuple[Int[Array, "batch"], Float[Array, "batch"], Float[Array, "batch"]]:
    """Walk k <= n steps from each row: the last row, the discounted sum of rewards, and γ^k.

    `follow` gives each row's successor, and whether it has one.
    """
    last, total = first, rewards[first]
    factor = jnp.full_like(total, discount)
    for _ in range(n_step - 1):
        following, goes_on = follow(last)
        last = jnp.where(goes_on, following, last)
        total = jnp.where(goes_on, total + factor * rewards[last], total)
        factor = jnp.where(goes_on, factor * discount, factor)
    return last, total, factor


class OfflineBuffer(eqx.Module):
    """Steps in network units, in episode order."""

    observations: Float[Array, "steps_and_extra columns"]
    actions: Float[Array, "steps action"]
    rewards: Float[Array, "steps"]
    successors: Int[Array, "steps"]  # the row of `observations` that follows each step
    terminated: Bool[Array, "steps"]
    chained: Bool[Array, "steps"]  # the next row is a usable transition that follows this one
    rows: Int[Array, "sampled"]  # the steps that may be drawn
    returns: Float[Array, "steps"] | None
    widths: tuple[int, ...] = eqx.field(static=True)  # one-hot vectors are made batch by batch

    @property
    def size(self) -> int:
        return len(self.rows)

    def gather(
        self,
        slots: Int[Array, "batch"],
        discount: float,
        n_step: int = 1,
        weights: Float[Array, "batch"] | None = None,
    ) -> Batch:
        """The n-step transitions that start at `rows[slots]`."""
        first = self.rows[slots]
        last, rewards, factor = sum_rewards(
            first, self.rewards, lambda rows: (rows + 1, self.chained[rows]), discount, n_step
        )
        successors = self.successors[last]
        has_next_action = (successors == last + 1) & (successors < len(self.actions))
        return Batch(
            observations=one_hot_columns(self.observations[first], self.widths, jnp),
            actions=self.actions[first],
            rewards=rewards,
            next_observations=one_hot_columns(self.observations[successors], self.widths, jnp),
            discounts=jnp.where(self.terminated[last], 0.0, factor),
            weights=jnp.ones_like(rewards) if weights is None else weights,
            next_actions=self.actions[jnp.where(has_next_action, successors, last)],
            has_next_action=has_next_action,
            returns=None if self.returns is None else self.returns[first],
        )
