"""Learning from logs alone: blocks of updates, each as long as a user will wait."""

from collections.abc import Callable

from offbeat.core.block import Carry, compile_block
from offbeat.replay.sampling import Source
from offbeat.training.loop import Loop, Pace


class OfflineLoop(Loop):
    offline_block: Callable[[Carry, Source, int], Carry]

    def logs(self) -> Source:
        """What the updates on logs alone draw from."""
        assert self.job.replay is not None
        return self.job.replay

    def source(self) -> Source:
        return self.logs()

    def compile(self) -> None:
        self.pace = Pace()
        if self.ledger.step < self.job.plan.offline_steps:
            algorithm, seed = self.job.config.algorithm, self.settings.seed
            self.offline_block = compile_block(algorithm, self.carry, self.logs(), seed)

    def advance(self, stop: int) -> None:
        first = self.ledger.step
        with self.pace.block(min(stop, self.job.plan.offline_steps) - first) as updates:
            self.carry = self.offline_block(self.carry, self.logs(), first + updates)
            self.ledger.step = int(self.carry.state.step)
