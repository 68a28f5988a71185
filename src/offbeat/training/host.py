"""What a run's surroundings give it, beyond its config. None of it changes what is learned."""

from collections.abc import Callable
from dataclasses import dataclass

from offbeat.core.block import Engine
from offbeat.runs.loggers import Callback

_ALONE = Engine()


@dataclass(frozen=True)
class Host:
    progress: bool = True
    callback: Callback | None = None
    on_checkpoint: Callable[[], None] | None = None
    engine: Engine = _ALONE
