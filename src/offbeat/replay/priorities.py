"""Prioritized sampling (Schaul et al., 2015) with a sum tree on the device."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, Scalar

# A wide tree is shallow, and each level costs one gather whatever its width.
BRANCHES = 16


class Priorities(eqx.Module):
    """A priority for each slot. Drawing and updating take time logarithmic in their number.

    `sums[0]` holds the priorities, padded with zeros. Each later level holds the sums of
    BRANCHES neighbours in the one before, and the last has BRANCHES entries.
    """

    sums: tuple[Float[Array, "_"], ...]
    largest: Scalar | None = None  # so far; kept only where new samples arrive

    @classmethod
    def empty(cls, size: int) -> "Priorities":
        """For slots that are yet to be filled, and are not drawn until then."""
        return dataclasses.replace(cls.uniform(size, 0.0), largest=jnp.array(np.float32(1)))

    @classmethod
    def uniform(cls, size: int, value: float = 1.0) -> "Priorities":
        levels, level = [], np.full(size, value, np.float32)
        while True:
            level = np.pad(level, (0, -len(level) % BRANCHES))
            levels.append(jnp.array(level))
            if len(level) == BRANCHES:
                return cls(tuple(levels))
            level = level.reshape(-1, BRANCHES).sum(axis=1)

    def sample(
        self, key: PRNGKeyArray, count: int, beta: float
    ) -> tuple[Int[Array, "count"], Float[Array, "count"]]:
        """Slots drawn in proportion to their priorities, and their importance weights."""
        # A fresh draw at each level, because one float32 cannot single out one leaf of millions.
        draws = jax.random.uniform(key, (len(self.sums), count, 1))
        nodes = jnp.zeros(count, jnp.int32)
        branches = jnp.arange(BRANCHES)[None]
        for level, draw in zip(reversed(self.sums), draws, strict=True):
            children = level.reshape(-1, BRANCHES)[nodes]
            running = jnp.cumsum(children, axis=1)
            # The last filled child that starts at or before the draw: never an empty one,
            # however the sums round.
            reached = (running - children <= draw * running[:, -1:]) & (children > 0)
            first_filled = jnp.argmax(children > 0, axis=1, keepdims=True)
            nodes = nodes * BRANCHES + jnp.where(reached, branches, first_filled).max(axis=1)
        drawn = self.sums[0][nodes]
        # (N·P)^-β over the batch's largest; N and the total cancel.
        return nodes, (drawn.min() / drawn) ** beta

    def update(self, slots: Int[Array, "count"], values: Float[Array, "count"]) -> "Priorities":
        """Set priorities. A slot that appears twice gets the larger value, on every device."""
        levels = [self.sums[0].at[slots].set(0.0).at[slots].max(values)]
        for level in self.sums[1:]:
            slots = slots // BRANCHES
            # Summed afresh from the children: adding differences would drift in float32.
            totals = levels[-1].reshape(-1, BRANCHES)[slots].sum(axis=1)
            levels.append(level.at[slots].set(totals))
        largest = None if self.largest is None else jnp.maximum(self.largest, values.max())
        return Priorities(tuple(levels), largest)

    def admit(self, slots: Int[Array, "count"]) -> "Priorities":
        """Give new samples the largest priority so far, so that each is soon seen."""
        assert self.largest is not None
        return self.update(slots, jnp.full(slots.shape, self.largest))
