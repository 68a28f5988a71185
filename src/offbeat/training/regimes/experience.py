"""An environment's steps on their way to the replay buffer, and into and out of checkpoints."""

import dataclasses
from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Int

from offbeat.base.store import nest, under
from offbeat.learner.programs import Program
from offbeat.replay.online import ReplayBuffer
from offbeat.replay.priorities import Priorities
from offbeat.replay.transition import Transition
from offbeat.spaces.transforms import Scalers
from offbeat.training.job import Job

_FIELDS = "observations", "actions", "rewards", "next_observations"
_ZERO: Any = np.float32(0)
_ONE: Any = np.float32(1)


def one_step(
    observation: Any, action: Any, reward: Any, following: Any, terminated: Any, follows: Any
) -> Transition:
    """All that is kept of a step. Any further extra given here reaches batches and checkpoints."""
    discount, extras = (
        _ZERO if terminated else _ONE,
        {"follows": np.True_ if follows else np.False_},
    )
    return Transition(observation, action, reward, following, discount, _ONE, extras)


class Experience:
    """Steps wait on the host until their round ends, with all but the action in raw units.

    So the warm-up can fit the scalers, and a checkpoint between two rounds changes nothing.
    """

    def __init__(self, job: Job) -> None:
        widths, schedule = job.scalers.observation.widths, job.schedule
        row, action = np.zeros(len(widths), "f"), np.zeros(job.spec.action_size, "f")
        example = one_step(row, action, np.float32(0), row, False, False)
        num_envs = job.config.online.num_envs
        self.buffer = ReplayBuffer.empty(schedule.capacity, example, widths, num_envs)
        self.waiting: list[Transition] = []
        self._chunk = min(schedule.update_every, schedule.capacity)

    def compile(self, priorities: Priorities | None) -> None:
        rows = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((self._chunk, *x.shape[1:]), x.dtype), self.buffer.steps
        )
        self._add = _ADD.lower(self.buffer, priorities, rows, np.int32(0)).compile()

    def stacked(self) -> Any:
        """The waiting steps as one Transition of NumPy arrays."""
        return jax.tree.map(lambda *values: np.array(values), *self.waiting)

    def flush(
        self, raw: Any, scalers: Scalers, discount: float, priorities: Priorities | None
    ) -> Priorities | None:
        """Move the waiting steps, given as `raw`, into the buffer. Returns the priorities anew."""
        count, steps = len(self.waiting), _scaled(raw, scalers, discount)
        for start in range(0, count, self._chunk):
            rows = np.minimum(np.arange(start, start + self._chunk), count - 1)
            chunk = steps if count == self._chunk else jax.tree.map(itemgetter(rows), steps)
            real = np.int32(min(self._chunk, count - start))
            self.buffer, priorities = self._add(self.buffer, priorities, chunk, real)
        self.waiting = []
        return priorities

    def stored(self) -> Any:
        """The slots that are filled, as one Transition of NumPy arrays."""
        return jax.tree.map(lambda x: np.asarray(x)[: int(self.buffer.added)], self.buffer.steps)

    def rescale(self, scalers: Scalers, discount: float) -> None:
        """Scale steps that were put into the buffer in raw units."""
        self._fill(_scaled(self.stored(), scalers, discount), self.buffer.added)

    def to_arrays(self) -> dict[str, np.ndarray]:
        added, filled = np.asarray(self.buffer.added), self.stored()
        waiting = _to_arrays(self.stacked()) if self.waiting else {}
        return {"added": added} | nest("ring", _to_arrays(filled)) | nest("waiting", waiting)

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._fill(_from_arrays(under("ring", arrays)), jax.numpy.array(arrays["added"]))
        if waiting := under("waiting", arrays):
            steps = _from_arrays(waiting)
            self.waiting = [
                jax.tree.map(itemgetter(row), steps) for row in range(len(steps.rewards))
            ]

    def _fill(self, steps: Transition, added: Int[Array, ""]) -> None:
        def padded(x: np.ndarray) -> Array:
            padding = [(0, self.buffer.capacity - len(x))] + [(0, 0)] * (x.ndim - 1)
            return jax.numpy.array(np.pad(x, padding))

        steps = jax.tree.map(padded, steps)
        self.buffer = dataclasses.replace(self.buffer, steps=steps, added=added)


def _scaled(raw: Any, scalers: Scalers, discount: float) -> Transition:
    return dataclasses.replace(
        raw,
        observations=scalers.observation.standardize(raw.observations),
        actions=raw.actions.astype(np.float32),
        rewards=scalers.reward(raw.rewards, raw.discounts == 0, discount),
        next_observations=scalers.observation.standardize(raw.next_observations),
    )


def _to_arrays(steps: Any) -> dict[str, np.ndarray]:
    fields = {name: getattr(steps, name) for name in _FIELDS}
    return fields | {"terminated": steps.discounts == 0} | steps.extras


def _from_arrays(arrays: Mapping[str, Any]) -> Transition:
    extras = dict(arrays)
    observations, actions, rewards, following = (extras.pop(name) for name in _FIELDS)
    discounts = (~extras.pop("terminated")).astype(np.float32)
    weights = np.ones_like(discounts)
    return Transition(observations, actions, rewards, following, discounts, weights, extras)


def _add(
    buffer: ReplayBuffer, priorities: Priorities | None, steps: Transition, count: Int[Array, ""]
) -> tuple[ReplayBuffer, Priorities | None]:
    buffer, slots = buffer.add(steps, count)
    return buffer, priorities and priorities.admit(slots)


_ADD = Program(_add, statics=0, donates=2)
