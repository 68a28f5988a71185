"""Logs that are too large for the device, sent to it one shuffled part at a time."""

import dataclasses
import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from offbeat.replay.buffer import Batch, OfflineBuffer

# Even a short run goes through all the parts about this many times.
_FEWEST_PASSES = 4


class Part(eqx.Module):
    """Whole transitions, since the steps that follow them may be in another part."""

    transitions: Batch

    @property
    def size(self) -> int:
        return len(self.transitions.rewards)

    def gather(
        self,
        slots: Int[Array, "batch"],
        discount: float,
        n_step: int = 1,
        weights: Float[Array, "batch"] | None = None,
    ) -> Batch:
        """As a Replay's. The discount and the steps were applied when the part was made."""
        return jax.tree.map(lambda column: column[slots], self.transitions)


def size_of(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


@dataclasses.dataclass(eq=False)
class Stream:
    """Which part an update draws from depends on its number and the seed alone, so runs resume."""

    replay: OfflineBuffer  # in the computer's own memory
    device: Any
    room: float  # in bytes
    discount: float
    n_step: int
    batch_size: int
    planned: int  # updates
    seed: int

    def __post_init__(self) -> None:
        one = jax.eval_shape(lambda: self.replay.gather(jnp.zeros(1, int), self.discount))
        # The old part is still in use while the new one arrives.
        self.parts = -(-self.replay.size // max(1, int(self.room / 2 / size_of(one))))
        self._rows = -(-self.replay.size // self.parts)
        once = self._rows // self.batch_size
        self._updates = max(1, min(once, self.planned // (_FEWEST_PASSES * self.parts)))
        self._turn, self._order = -1, np.zeros(0, np.int32)

    def end_of_turn(self, update: int) -> int:
        """The first update after this one that needs another part."""
        return (update // self._updates + 1) * self._updates

    def part(self, update: int) -> Part:
        turn = update // self._updates
        if turn // self.parts != self._turn // self.parts:
            rng = np.random.default_rng([self.seed, turn // self.parts, 2])
            self._order = rng.permutation(self.replay.size).astype(np.int32)
        if turn != self._turn:
            places = turn % self.parts * self._rows + np.arange(self._rows)
            slots = jax.device_put(self._order.take(places, mode="wrap"), self.replay.rows.device)
            transitions = _gather(self.replay, slots, self.discount, self.n_step)
            self._turn, self._part = turn, Part(jax.device_put(transitions, self.device))
        return self._part


@functools.partial(jax.jit, static_argnums=(2, 3))
def _gather(
    replay: OfflineBuffer, slots: Int[Array, "rows"], discount: float, n_step: int
) -> Batch:
    return replay.gather(slots, discount, n_step)
