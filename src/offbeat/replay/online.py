"""The replay buffer: an environment's newest steps, in a ring on the device."""

import dataclasses
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from offbeat.nn.ops import JAX
from offbeat.replay.buffer import Sampling, TransitionBuffer, sum_rewards
from offbeat.replay.priorities import Priorities
from offbeat.replay.transition import Transition
from offbeat.spaces.transforms import one_hot_columns

UNIFORM_SHARE = 0.125  # of a batch that favours recent steps, so that old ones are not forgotten


class ReplayBuffer(TransitionBuffer):
    """Step number t lies in slot t % capacity, and its environment's next step is t + num_envs.

    Each of `steps` is a single step, whose discount is 1, or 0 after a termination. Its extra
    `follows` says whether it carries on from its environment's step before.
    """

    steps: Transition
    added: Int[Array, ""]
    num_envs: int = eqx.field(static=True)
    widths: tuple[int, ...] = eqx.field(static=True)  # as in ObservationTransform

    @classmethod
    def empty(
        cls, capacity: int, example: Transition, widths: tuple[int, ...], num_envs: int = 1
    ) -> "ReplayBuffer":
        """For steps with the shapes, types and extras of `example`, which has no batch axis."""
        steps = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), example)
        return cls(steps, jnp.array(np.int32(0)), num_envs, widths)

    @property
    def capacity(self) -> int:
        return len(self.steps.rewards)

    @property
    def size(self) -> Int[Array, ""]:
        return jnp.minimum(self.added, self.capacity)

    def add(
        self, new: Transition, count: Int[Array, ""]
    ) -> tuple["ReplayBuffer", Int[Array, "rows"]]:
        """Store the first `count` rows. Also returns their slots.

        The rest is padding, so that one program serves any count.
        """
        assert len(new.rewards) <= self.capacity
        rows = jnp.minimum(jnp.arange(len(new.rewards)), jnp.maximum(count - 1, 0))
        slots = (self.added + rows) % self.capacity
        places = jnp.where(count > 0, slots, self.capacity)
        steps = jax.tree.map(
            lambda old, x: old.at[places].set(x[rows], mode="drop"), self.steps, new
        )
        return dataclasses.replace(self, steps=steps, added=self.added + count), slots

    def draw(self, key: PRNGKeyArray, sampling: Sampling) -> Int[Array, "batch"]:
        """With a half-life, ages follow a truncated geometric distribution."""
        if not sampling.half_life:
            return super().draw(key, sampling)
        draws = jax.random.uniform(key, (sampling.batch_size,))
        rate = math.log(2) / max(sampling.half_life, 1e-12)  # which float32 can hold
        recent = -jnp.log1p(draws * math.expm1(-rate)) / rate
        shares = jnp.where(np.arange(len(draws)) < UNIFORM_SHARE * len(draws), draws, recent)
        ages = (shares * self.size.astype(jnp.float32)).astype(jnp.int32)
        return (self.added - 1 - jnp.minimum(ages, self.size - 1)) % self.capacity

    def gather(self, slots: Int[Array, "batch"], discount: float, n_step: int = 1) -> Transition:
        steps = self.steps
        last, rewards, factor = sum_rewards(slots, steps.rewards, self._follow, discount, n_step)
        following, has_next_action = self._follow(last)
        first = jax.tree.map(lambda x: x[slots], steps)
        return dataclasses.replace(
            first,
            observations=one_hot_columns(first.observations, self.widths, JAX),
            rewards=rewards,
            next_observations=one_hot_columns(steps.next_observations[last], self.widths, JAX),
            discounts=factor * steps.discounts[last],
            extras=first.extras
            | {
                "next_actions": steps.actions[jnp.where(has_next_action, following, last)],
                "has_next_action": has_next_action,
            },
        )

    def init_priorities(self) -> Priorities:
        return Priorities.empty(self.capacity)

    def _follow(
        self, slots: Int[Array, "batch"]
    ) -> tuple[Int[Array, "batch"], Bool[Array, "batch"]]:
        following = (slots + self.num_envs) % self.capacity
        # Past the newest step lie the oldest ones, or nothing.
        newer = (self.added - 1 - slots) % self.capacity
        return following, (newer >= self.num_envs) & self.steps.extras["follows"][following]
