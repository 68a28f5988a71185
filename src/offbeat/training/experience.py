"""A simulator's steps on their way to the device, and into and out of checkpoints."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, Real

from offbeat.base.store import nest, under
from offbeat.replay.priorities import Priorities
from offbeat.replay.ring import ReplayBuffer, Steps
from offbeat.spaces.transforms import Scalers


class Step(NamedTuple):
    """The fields of `Steps`, with all but the action still in the plant's units."""

    observations: Float[np.ndarray, "*steps columns"]
    actions: Real[np.ndarray, "*steps action"]
    rewards: Any
    next_observations: Float[np.ndarray, "*steps columns"]
    terminated: Any
    follows: Any


class Experience:
    """Steps wait on the host, in the plant's units, until their round ends.

    So the warm-up can decide the units, and a checkpoint between two rounds changes nothing.
    """

    def __init__(self, ring: ReplayBuffer, round_length: int) -> None:
        self.ring = ring
        self.waiting: list[Step] = []
        self._chunk = min(round_length, ring.capacity)

    def compile(self, priorities: Priorities | None) -> None:
        rows = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((self._chunk, *x.shape[1:]), x.dtype), self.ring.steps
        )
        self._add = _add.lower(self.ring, priorities, rows, np.int32(0)).compile()

    def columns(self) -> Step:
        """The waiting steps as arrays."""
        return Step(*map(np.array, zip(*self.waiting, strict=True)))

    def flush(
        self, raw: Step, units: Scalers, discount: float, priorities: Priorities | None
    ) -> Priorities | None:
        """Move the waiting steps, given as `raw`, into the ring. Returns the priorities anew."""
        count = len(self.waiting)
        steps: tuple[Any, ...] = (
            units.observation.standardize(raw.observations),
            raw.actions.astype(np.float32),
            units.reward(raw.rewards, raw.terminated, discount),
            units.observation.standardize(raw.next_observations),
            raw.terminated,
            raw.follows,
        )
        for start in range(0, count, self._chunk):
            rows = np.minimum(np.arange(start, start + self._chunk), count - 1)
            chunk, real = Steps(*(x[rows] for x in steps)), min(self._chunk, count - start)
            self.ring, priorities = self._add(self.ring, priorities, chunk, np.int32(real))
        self.waiting = []
        return priorities

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Only the slots that are filled."""
        added = np.asarray(self.ring.added)
        stored = {name: np.asarray(x)[: int(added)] for name, x in vars(self.ring.steps).items()}
        waiting = self.columns()._asdict() if self.waiting else {}
        return {"added": added} | nest("ring", stored) | nest("waiting", waiting)

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        def padded(x: np.ndarray) -> Array:
            padding = [(0, self.ring.capacity - len(x))] + [(0, 0)] * (x.ndim - 1)
            return jax.numpy.array(np.pad(x, padding))

        steps = Steps(**{name: padded(x) for name, x in under("ring", arrays).items()})
        added = jax.numpy.array(arrays["added"])
        self.ring = dataclasses.replace(self.ring, steps=steps, added=added)
        if waiting := under("waiting", arrays):
            self.waiting = [Step(*row) for row in zip(*Step(**waiting), strict=True)]


@functools.partial(jax.jit, donate_argnums=(0, 1))
def _add(
    ring: ReplayBuffer, priorities: Priorities | None, steps: Steps, count: Int[Array, ""]
) -> tuple[ReplayBuffer, Priorities | None]:
    ring, slots = ring.add(steps, count)
    return ring, priorities and priorities.admit(slots)
