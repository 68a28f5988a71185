"""Batches that are partly from a dataset, and partly from the replay buffer."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from offbeat.replay.buffer import Buffer, Sampling, TransitionBuffer
from offbeat.replay.priorities import Priorities
from offbeat.replay.transition import Transition

# The keys of the two buffers' priorities, as checkpoints store them.
OFFLINE, ONLINE = "logs", "ring"


class MixedBuffer(Buffer):
    """The first `offline_rows` of each batch come from `offline`, and the rest from `online`."""

    online: TransitionBuffer
    offline: TransitionBuffer | None
    offline_rows: int = eqx.field(static=True)

    def sample(self, key: PRNGKeyArray, sampling: Sampling, priorities: Any = None) -> Transition:
        parts = [
            self._buffers[name].sample(
                jax.random.fold_in(key, rows.start),
                dataclasses.replace(sampling, batch_size=rows.stop - rows.start),
                priorities and priorities[name],
            )
            for name, rows in self._rows(sampling.batch_size).items()
        ]
        # An extra that one buffer lacks is zero in its rows.
        extras = {name: x for part in parts for name, x in part.extras.items()}
        for part in parts:
            for name, x in extras.items():
                part.extras.setdefault(name, jnp.zeros((len(part.rewards), *x.shape[1:]), x.dtype))
        batch = jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *parts)
        batch.extras["logged"] = jnp.arange(sampling.batch_size) < self.offline_rows
        return batch

    def init_priorities(self) -> dict[str, Priorities]:
        return {name: buffer.init_priorities() for name, buffer in self._buffers.items()}

    def update_priorities(
        self, priorities: Any, slots: Int[Array, "batch"], values: Float[Array, "batch"]
    ) -> dict[str, Priorities]:
        return priorities | {
            name: priorities[name].update(slots[rows], values[rows])
            for name, rows in self._rows(len(slots)).items()
        }

    @property
    def _buffers(self) -> dict[str, TransitionBuffer]:
        return {ONLINE: self.online} | ({OFFLINE: self.offline} if self.offline else {})

    def _rows(self, batch_size: int) -> dict[str, slice]:
        parts = {OFFLINE: slice(0, self.offline_rows), ONLINE: slice(self.offline_rows, batch_size)}
        return {name: rows for name, rows in parts.items() if rows.stop > rows.start}
