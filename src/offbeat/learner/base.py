"""How a run's compiled programs are made."""

from offbeat.learner.algorithm import Algorithm
from offbeat.learner.compiled import Block, BlockLength, Carry, compile_block
from offbeat.learner.rounds import OnlineCarry, OnlineInputs, Plan, Rounds, compile_rounds
from offbeat.replay.buffer import Buffer
from offbeat.replay.offline import OfflineBuffer


class Learner:
    """This one serves a single run; see `learner.vmap`."""

    def compile(self, algorithm: Algorithm, carry: Carry, buffer: Buffer, seed: int) -> Block:
        return compile_block(algorithm, carry, buffer, seed)

    def compile_rounds(
        self, algorithm: Algorithm, online: OnlineCarry, inputs: OnlineInputs, plan: Plan
    ) -> Rounds:
        return compile_rounds(algorithm, online, inputs, plan)

    def ready(self) -> None:
        """Finish compiling."""

    def block_length(self) -> BlockLength:
        return BlockLength()

    def shared(self, buffer: OfflineBuffer) -> OfflineBuffer:
        """The buffer to use for this one: another run's, if they are equal."""
        return buffer
