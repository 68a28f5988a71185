"""A dataset on the device."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from offbeat.nn.ops import JAX
from offbeat.replay.buffer import TransitionBuffer, sum_rewards
from offbeat.replay.transition import Transition
from offbeat.spaces.transforms import one_hot_columns


class OfflineBuffer(TransitionBuffer):
    """Steps in network units, in episode order. A next observation is only an index."""

    observations: Float[Array, "steps_and_extra columns"]
    actions: Float[Array, "steps action"]
    rewards: Float[Array, "steps"]
    successors: Int[Array, "steps"]  # the row of `observations` that follows each step
    terminated: Bool[Array, "steps"]
    chained: Bool[Array, "steps"]  # the next row is a usable transition that follows this one
    rows: Int[Array, "sampled"]  # the steps that may be drawn
    extras: dict[str, Array]  # each with a row for each step
    widths: tuple[int, ...] = eqx.field(static=True)  # one-hot vectors are made batch by batch

    @property
    def size(self) -> int:
        return len(self.rows)

    def gather(self, slots: Int[Array, "batch"], discount: float, n_step: int = 1) -> Transition:
        first = self.rows[slots]
        last, rewards, factor = sum_rewards(
            first, self.rewards, lambda rows: (rows + 1, self.chained[rows]), discount, n_step
        )
        successors = self.successors[last]
        has_next_action = (successors == last + 1) & (successors < len(self.actions))
        return Transition(
            observations=one_hot_columns(self.observations[first], self.widths, JAX),
            actions=self.actions[first],
            rewards=rewards,
            next_observations=one_hot_columns(self.observations[successors], self.widths, JAX),
            discounts=jnp.where(self.terminated[last], 0.0, factor),
            weights=jnp.ones_like(rewards),
            extras={
                "next_actions": self.actions[jnp.where(has_next_action, successors, last)],
                "has_next_action": has_next_action,
            }
            | {name: x[first] for name, x in self.extras.items()},
        )
