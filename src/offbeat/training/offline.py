"""Learning from logs alone: blocks of updates, each as long as a user will wait."""

from functools import cached_property

import numpy as np
from jaxtyping import Float

from offbeat.policy.ood import OODDetector
from offbeat.replay.sampling import Source
from offbeat.training.feed import Feed
from offbeat.training.loop import Loop
from offbeat.training.samples import logged_observations, seen_inputs


class OfflineLoop(Loop):
    @cached_property
    def feed(self) -> Feed:
        return Feed(self.job.config, self.job.replay, self.job.plan.updates, self.host.engine)

    def logs(self) -> Source:
        """What the updates on logs alone draw from."""
        assert self.feed.logs is not None
        return self.feed.logs

    def source(self) -> Source:
        return self.logs()

    def compile(self) -> None:
        self.pace = self.host.engine.pace()
        if self.ledger.step < self.job.plan.offline_steps:
            self.offline_block = self.compile_block(self.logs())

    def advance(self, stop: int) -> None:
        first = self.ledger.step
        with self.pace.block(min(stop, self.job.plan.offline_steps) - first) as updates:
            self.carry = self.feed.run(self.offline_block, self.carry, self.logs, first + updates)
            self.ledger.step = int(self.carry.state.step)

    def familiarity(self) -> OODDetector | None:
        return self._logged_familiarity

    @cached_property
    def logged_inputs(self) -> list[Float[np.ndarray, "sample inputs"]]:
        """A sample of the logs' observations, if there are logs."""
        if self.job.replay is None:
            return []
        return [seen_inputs(logged_observations(self.job.replay), self.policy()._plain.widths)]

    @cached_property
    def _logged_familiarity(self) -> OODDetector:
        return OODDetector.fit(*self.logged_inputs)
