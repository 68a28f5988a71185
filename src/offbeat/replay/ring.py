"""The newest steps from a simulator, in a ring on the device."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from offbeat.replay.buffer import Batch, sum_rewards
from offbeat.spaces.transforms import one_hot_columns


class Steps(eqx.Module):
    """Steps in network units, from parallel environments in turn."""

    observations: Float[Array, "steps columns"]
    actions: Float[Array, "steps action"]
    rewards: Float[Array, "steps"]
    next_observations: Float[Array, "steps columns"]  # the true one, also where an episode ends
    terminated: Bool[Array, "steps"]
    follows: Bool[Array, "steps"]  # it carries on from its environment's step before


class ReplayBuffer(eqx.Module):
    """Step number t lies in slot t % capacity, and its environment's next step is t + num_envs."""

    steps: Steps
    added: Int[Array, ""]
    num_envs: int = eqx.field(static=True)
    widths: tuple[int, ...] = eqx.field(static=True)
    with_returns: bool = eqx.field(static=True)

    @classmethod
    def empty(
        cls,
        capacity: int,
        widths: tuple[int, ...],
        action_size: int,
        num_envs: int = 1,
        with_returns: bool = False,
    ) -> "ReplayBuffer":
        """`widths` has an entry for each observation column, as in ObservationTransform."""
        steps = Steps(
            observations=jnp.zeros((capacity, len(widths))),
            actions=jnp.zeros((capacity, action_size)),
            rewards=jnp.zeros(capacity),
            next_observations=jnp.zeros((capacity, len(widths))),
            terminated=jnp.zeros(capacity, bool),
            follows=jnp.zeros(capacity, bool),
        )
        return cls(steps, jnp.array(np.int32(0)), num_envs, widths, with_returns)

    @property
    def capacity(self) -> int:
        return len(self.steps.rewards)

    @property
    def size(self) -> Int[Array, ""]:
        return jnp.minimum(self.added, self.capacity)

    def add(self, new: Steps, count: Int[Array, ""]) -> tuple["ReplayBuffer", Int[Array, "rows"]]:
        """Store the first `count` rows, at least one. Also returns their slots.

        The rest is padding, so that one program serves any count.
        """
        assert len(new.rewards) <= self.capacity
        rows = jnp.minimum(jnp.arange(len(new.rewards)), count - 1)
        slots = (self.added + rows) % self.capacity
        steps = jax.tree.map(lambda old, x: old.at[slots].set(x[rows]), self.steps, new)
        return dataclasses.replace(self, steps=steps, added=self.added + count), slots

    def gather(
        self,
        slots: Int[Array, "batch"],
        discount: float,
        n_step: int = 1,
        weights: Float[Array, "batch"] | None = None,
    ) -> Batch:
        """The n-step transitions that start in these slots."""
        steps = self.steps
        last, rewards, factor = sum_rewards(slots, steps.rewards, self._follow, discount, n_step)
        following, has_next_action = self._follow(last)
        return Batch(
            observations=one_hot_columns(steps.observations[slots], self.widths, jnp),
            actions=steps.actions[slots],
            rewards=rewards,
            next_observations=one_hot_columns(steps.next_observations[last], self.widths, jnp),
            discounts=jnp.where(steps.terminated[last], 0.0, factor),
            weights=jnp.ones_like(rewards) if weights is None else weights,
            next_actions=steps.actions[jnp.where(has_next_action, following, last)],
            has_next_action=has_next_action,
            # Cal-QL's floor. The policy's own steps need none, and most have no return yet.
            returns=jnp.full_like(rewards, -jnp.inf) if self.with_returns else None,
        )

    def _follow(
        self, slots: Int[Array, "batch"]
    ) -> tuple[Int[Array, "batch"], Bool[Array, "batch"]]:
        following = (slots + self.num_envs) % self.capacity
        # Past the newest step lie the oldest ones, or nothing.
        newer = (self.added - 1 - slots) % self.capacity
        return following, (newer >= self.num_envs) & self.steps.follows[following]
