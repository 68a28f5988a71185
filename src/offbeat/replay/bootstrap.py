"""A dataset for evaluating a policy: its own next actions, and bootstrap resamplings."""

import dataclasses
from typing import Any

from jaxtyping import Array, Float, PRNGKeyArray

from offbeat.replay.buffer import Buffer, Sampling
from offbeat.replay.offline import OfflineBuffer
from offbeat.replay.transition import Transition


class BootstrapBuffer(Buffer):
    """Its batches have `bounds` among their extras, and `counts` for each row.

    The extra `group` of `steps` is each step's row of `counts`.
    """

    steps: OfflineBuffer
    counts: Float[Array, "groups resamplings"]  # how often each resampling drew those episodes
    bounds: Float[Array, "2"]  # the least and the most that any policy could collect

    def sample(self, key: PRNGKeyArray, sampling: Sampling, priorities: Any = None) -> Transition:
        batch = self.steps.sample(key, sampling)
        own = {"counts": self.counts[batch.extras["group"]], "bounds": self.bounds}
        return dataclasses.replace(batch, extras=batch.extras | own)
