"""What an executor is, and how much of the machines each trial gets."""

import os
import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from offbeat.base.errors import InputError
from offbeat.base.settings import Settings, setting
from offbeat.sweeps.trials import Trial, TrialChecker, TrialEvent

POLL_SECONDS = 0.2
# jaxlib reads either name, and refuses both together.
_GPU_SHARE, _OLD_GPU_SHARE = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"
Events = Iterator[TrialEvent | None]  # None after a poll that found none
EventQueue = queue.SimpleQueue[TrialEvent | None]


@dataclass(frozen=True, kw_only=True)
class ExecutorSettings(Settings):
    ray: str | None = setting(
        None, "The Ray cluster to run on: HOST:PORT, ray://HOST:PORT, auto, or local to start one."
    )
    workers: int | None = setting(
        None, "The most trials to run at once. By default, all that fit.", at_least=1, at_most=4096
    )
    cpus_per_run: int = setting(1, "The number of cores for each trial.", at_least=1)
    gpus_per_run: float | None = setting(
        None,
        "The fraction of a GPU for each trial, such as 0.25. By default a trial gets a whole GPU "
        "if this machine has one. On Ray it gets one only with --device gpu.",
        at_least=0,
        at_most=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ray is not None and self.workers:
            raise InputError("--workers does nothing with --ray, which schedules. Leave it out.")


class Executor(ABC):
    description: str  # where its trials run

    @abstractmethod
    def run(
        self, trials: Sequence[Trial], out: Path, checker: TrialChecker, stop: threading.Event
    ) -> Events:
        """Run the trials. Once `stop` is set, they write a checkpoint and end."""

    def close(self) -> None:  # noqa: B027 (not every executor leaves something behind)
        """End every worker."""


def poll(events: EventQueue, threads: int) -> Events:
    """The events of some threads, each of which puts None when it ends."""
    while threads:
        try:
            event = events.get(timeout=POLL_SECONDS)
            threads -= event is None
        except queue.Empty:
            event = None
        yield event


def limits(cpus: int, gpus: float) -> dict[str, str]:
    """The environment variables that keep a trial to its share. Set them before JAX starts."""
    threads = ("PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")
    values = dict.fromkeys(threads, str(cpus))
    if gpus:  # JAX would reserve three quarters of the card
        values[_GPU_SHARE] = f"{0.8 * gpus:.4f}"
    return values


def unless_chosen(values: Mapping[str, str]) -> dict[str, str]:
    """The variables, without a share of the GPU's memory if this process has one already."""
    chosen = os.environ.get(_GPU_SHARE) or os.environ.get(_OLD_GPU_SHARE)
    return {name: value for name, value in values.items() if not (chosen and name == _GPU_SHARE)}
