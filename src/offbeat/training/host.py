"""What a run's surroundings give it, beyond its config. None of it changes what is learned."""

from collections.abc import Callable
from dataclasses import dataclass

from offbeat.learner.compiled import Learner
from offbeat.runs.loggers import Callback

_ALONE = Learner()


@dataclass(frozen=True)
class RunContext:
    progress: bool = True
    callback: Callback | None = None
    on_checkpoint: Callable[[], None] | None = None
    engine: Learner = _ALONE
