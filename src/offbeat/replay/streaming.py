"""A dataset that is too large for the device, sent to it one shuffled shard at a time."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from offbeat.replay.buffer import Sampling, TransitionBuffer
from offbeat.replay.offline import OfflineBuffer
from offbeat.replay.transition import Transition

# Even a short run goes through all the shards about this many times.
_FEWEST_PASSES = 4


class Shard(TransitionBuffer):
    """Whole transitions, since the steps that follow them may be in another shard."""

    transitions: Transition

    @property
    def size(self) -> int:
        return len(self.transitions.rewards)

    def gather(self, slots: Int[Array, "batch"], discount: float, n_step: int = 1) -> Transition:
        """The discount and the steps were applied when the shard was made."""
        return jax.tree.map(lambda column: column[slots], self.transitions)


def size_of(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


class ShardStream:
    """An update's shard depends on its number and the seed alone, so that runs resume."""

    def __init__(
        self,
        buffer: OfflineBuffer,
        device: Any,
        room: float,
        sampling: Sampling,
        updates: int,
        seed: int,
    ) -> None:
        """`buffer` is in the computer's own memory, and has `room` bytes of the device."""
        self._buffer, self._device, self._sampling, self._seed = buffer, device, sampling, seed
        one = jax.eval_shape(lambda: buffer.gather(jnp.zeros(1, int), sampling.discount))
        # The old shard is still in use while the new one arrives.
        self.shards = -(-buffer.size // max(1, int(room / 2 / size_of(one))))
        self._rows = -(-buffer.size // self.shards)
        once = self._rows // sampling.batch_size
        self._updates = max(1, min(once, updates // (_FEWEST_PASSES * self.shards)))
        self._turn, self._order = -1, np.zeros(0, np.int32)

    def end_of_turn(self, update: int) -> int:
        """The first update after this one that needs another shard."""
        return (update // self._updates + 1) * self._updates

    def shard(self, update: int) -> Shard:
        turn, buffer = update // self._updates, self._buffer
        if turn // self.shards != self._turn // self.shards:
            rng = np.random.default_rng([self._seed, turn // self.shards, 2])
            self._order = rng.permutation(buffer.size).astype(np.int32)
        if turn != self._turn:
            places = turn % self.shards * self._rows + np.arange(self._rows)
            slots = jax.device_put(self._order.take(places, mode="wrap"), buffer.rows.device)
            transitions = _gather(buffer, slots, self._sampling)
            self._turn, self._shard = turn, Shard(jax.device_put(transitions, self._device))
        return self._shard


@functools.partial(jax.jit, static_argnums=2)
def _gather(buffer: OfflineBuffer, slots: Int[Array, "rows"], sampling: Sampling) -> Transition:
    return buffer.gather(slots, sampling.discount, sampling.n_step)
