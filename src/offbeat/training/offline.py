"""Learning from logs alone: blocks of updates, each as long as a user will wait."""

import time
from collections.abc import Callable

from offbeat.core.block import Carry, compile_block
from offbeat.replay.sampling import Source
from offbeat.training.loop import BLOCK_SECONDS, Loop


class OfflineLoop(Loop):
    block_length = 1
    offline_block: Callable[[Carry, Source, int], Carry]

    def logs(self) -> Source:
        """What the updates on logs alone draw from."""
        assert self.job.replay is not None
        return self.job.replay

    def source(self) -> Source:
        return self.logs()

    def compile(self) -> None:
        if self.ledger.step < self.job.plan.offline_steps:
            algorithm, seed = self.job.config.algorithm, self.settings.seed
            self.offline_block = compile_block(algorithm, self.carry, self.logs(), seed)

    def advance(self, stop: int) -> None:
        started, first = time.perf_counter(), self.ledger.step
        stop = min(stop, first + self.block_length, self.job.plan.offline_steps)
        self.carry = self.offline_block(self.carry, self.logs(), stop)
        self.ledger.step = int(self.carry.state.step)
        rate = (stop - first) / (time.perf_counter() - started)
        self.block_length = max(1, min(int(rate * BLOCK_SECONDS), 8 * self.block_length))
