"""What an update draws its batch from."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from offbeat.replay.priorities import Priorities
from offbeat.replay.transition import Transition


@dataclass(frozen=True)
class Sampling:
    """What an algorithm asks of its batches."""

    batch_size: int
    discount: float = 0.0
    n_step: int = 1
    with_returns: bool = False
    prioritized: bool = False
    priority_alpha: float = 0.0
    priority_beta: float = 0.0
    priority_epsilon: float = 0.0
    half_life: float = 0.0  # of a step's chance, as a share of the replay buffer; 0 is uniform


class Buffer(eqx.Module):
    """A pytree that gives batches inside the compiled block. Any priorities are kept apart."""

    @abstractmethod
    def sample(self, key: PRNGKeyArray, sampling: Sampling, priorities: Any = None) -> Any:
        """A batch of the kind that its algorithm's `update` takes."""

    def init_priorities(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no priorities")

    def update_priorities(
        self, priorities: Any, slots: Int[Array, "batch"], values: Float[Array, "batch"]
    ) -> Any:
        """Set those of the rows that `sample` gave."""
        return priorities.update(slots, values)


class TransitionBuffer(Buffer):
    """Transitions in numbered slots, drawn uniformly or by their priorities."""

    @property
    @abstractmethod
    def size(self) -> Any:
        """The number of slots that may be drawn."""

    @abstractmethod
    def gather(self, slots: Int[Array, "batch"], discount: float, n_step: int = 1) -> Transition:
        """The n-step transitions that start in these slots."""

    def draw(self, key: PRNGKeyArray, sampling: Sampling) -> Int[Array, "batch"]:
        """The slots of a batch, where there are no priorities."""
        return jax.random.randint(key, (sampling.batch_size,), 0, self.size)

    def sample(
        self, key: PRNGKeyArray, sampling: Sampling, priorities: Priorities | None = None
    ) -> Transition:
        count = sampling.batch_size
        if priorities:
            slots, weights = priorities.sample(key, count, sampling.priority_beta)
        else:
            slots, weights = self.draw(key, sampling), jnp.ones(count)
        batch = self.gather(slots, sampling.discount, sampling.n_step)
        return dataclasses.replace(batch, weights=weights, extras=batch.extras | {"slots": slots})

    def init_priorities(self) -> Priorities:
        return Priorities.uniform(self.size)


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
