"""Logs for evaluating a policy: its own next actions, and several resamplings of the episodes."""

import dataclasses

import equinox as eqx
import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from offbeat.replay.buffer import Batch, OfflineBuffer


class ResampledBatch(eqx.Module):
    steps: Batch  # whose next actions are the policy's
    counts: Float[Array, "batch resamplings"]  # how often each one drew the row's episode
    bounds: Float[Array, "2"]  # the least and the most that any policy could collect


class Resampled(eqx.Module):
    replay: OfflineBuffer
    next_actions: Float[Array, "steps action"]
    groups: Int[Array, "steps"]  # each step's row of `counts`
    counts: Float[Array, "groups resamplings"]
    bounds: Float[Array, "2"]
    batch_size: int = eqx.field(static=True)
    discount: float = eqx.field(static=True)

    def draw(self, key: PRNGKeyArray) -> ResampledBatch:
        slots = jax.random.randint(key, (self.batch_size,), 0, self.replay.size)
        rows, steps = self.replay.rows[slots], self.replay.gather(slots, self.discount)
        steps = dataclasses.replace(steps, next_actions=self.next_actions[rows])
        return ResampledBatch(steps, self.counts[self.groups[rows]], self.bounds)
