"""Drawing batches from logs, from a simulator's steps, or from both."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from offbeat.replay.buffer import Batch, OfflineBuffer
from offbeat.replay.priorities import Priorities
from offbeat.replay.ring import ReplayBuffer
from offbeat.replay.streaming import Part


class MixedBuffer(eqx.Module):
    """Each batch takes `from_logs` rows from the logs, and the rest from the ring."""

    ring: ReplayBuffer
    logs: OfflineBuffer | Part | None
    from_logs: int = eqx.field(static=True)


class SelfSampling(Protocol):
    """A source that draws batches of its own kind, and has no priorities."""

    def draw(self, key: PRNGKeyArray) -> Any: ...


Source = OfflineBuffer | Part | MixedBuffer | SelfSampling
# A mixture has priorities for each of its parts, under "ring" and "logs".
SourcePriorities = Priorities | dict[str, Priorities] | None


def first_priorities(source: Source) -> SourcePriorities:
    if isinstance(source, OfflineBuffer):
        return Priorities.uniform(source.size)
    assert isinstance(source, MixedBuffer)
    logs = {} if source.logs is None else {"logs": Priorities.uniform(source.logs.size)}
    return logs | {"ring": Priorities.empty(source.ring.capacity)}


@dataclass(frozen=True)
class Sampler:
    batch_size: int
    discount: float = 0.0
    n_step: int = 1
    priority_beta: float = 0.0

    def draw(
        self, source: Source, priorities: Any, key: PRNGKeyArray
    ) -> tuple[Any, Int[Array, "batch"]]:
        """A batch, and the slot that each of its rows came from."""
        if not isinstance(source, OfflineBuffer | Part | MixedBuffer):
            return source.draw(key), jnp.zeros(0, int)
        if isinstance(source, OfflineBuffer | Part):
            return self._draw(source, priorities, key, self.batch_size)
        parts = [
            self._draw(
                getattr(source, name),
                priorities and priorities[name],
                jax.random.fold_in(key, rows.start),
                rows.stop - rows.start,
            )
            for name, rows in self._parts(source).items()
        ]
        batch, slots = jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *parts)
        return replace(batch, logged=jnp.arange(self.batch_size) < source.from_logs), slots

    def prioritize(
        self,
        source: Source,
        priorities: Any,
        slots: Int[Array, "batch"],
        values: Float[Array, "batch"],
    ) -> SourcePriorities:
        """Set the priorities of the rows that `draw` gave."""
        if isinstance(source, OfflineBuffer):
            return priorities.update(slots, values)
        assert isinstance(source, MixedBuffer)
        return priorities | {
            name: priorities[name].update(slots[rows], values[rows])
            for name, rows in self._parts(source).items()
        }

    def _parts(self, source: MixedBuffer) -> dict[str, slice]:
        parts = {
            "logs": slice(0, source.from_logs),
            "ring": slice(source.from_logs, self.batch_size),
        }
        return {name: rows for name, rows in parts.items() if rows.stop > rows.start}

    def _draw(
        self,
        replay: OfflineBuffer | Part | ReplayBuffer,
        priorities: Priorities | None,
        key: PRNGKeyArray,
        count: int,
    ) -> tuple[Batch, Int[Array, "count"]]:
        if priorities:
            slots, weights = priorities.sample(key, count, self.priority_beta)
        else:
            slots, weights = jax.random.randint(key, (count,), 0, replay.size), None
        return replay.gather(slots, self.discount, self.n_step, weights), slots
