"""What a run is given beside its config."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from offbeat.envs.info import EnvInfo
from offbeat.envs.make import EnvSource
from offbeat.learner.base import Learner
from offbeat.runs.checkpoints import Checkpoint
from offbeat.runs.loggers import MetricsCallback

_ALONE = Learner()


@dataclass(frozen=True)
class RunContext:
    """The run's surroundings. None of them changes what is learned."""

    progress: bool = True
    on_metrics: MetricsCallback | None = None
    on_checkpoint: Callable[[], None] | None = None
    learner: Learner = _ALONE
    resume_hint: str | None = None  # for a run inside another, that one's


@dataclass(frozen=True)
class SetupInputs:
    """What setting a run up has to go by."""

    out: Path
    given_env: EnvSource | None = None  # an id or a factory
    env: EnvSource | None = None  # the same with --env-kwargs
    info: EnvInfo | None = None
    progress: bool = False
    resuming: bool = False
    checkpoint: Checkpoint | None = None  # the latest, if the run has written any
