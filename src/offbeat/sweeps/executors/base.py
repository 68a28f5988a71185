"""Who carries orders out, and how much of the machines each run gets."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from offbeat.base.errors import InputError
from offbeat.base.settings import Settings, setting

if TYPE_CHECKING:
    from offbeat.sweeps.checking import Checker
    from offbeat.sweeps.trials import Event, Order

TICK = 0.2  # seconds between looks at the workers


@dataclass(frozen=True, kw_only=True)
class CrewSettings(Settings):
    ray: str | None = setting(
        None, "Run on the Ray cluster at HOST:PORT, ray://HOST:PORT or auto. local starts one."
    )
    workers: int | None = setting(
        None, "Runs at once on this machine. By default as many as fit.", at_least=1, at_most=4096
    )
    cpus_per_run: int = setting(1, "Cores for each run.", at_least=1)
    gpus_per_run: float | None = setting(
        None,
        "The share of a GPU for each run, such as 0.25. By default a whole one on a machine that "
        "has any, and on Ray only with --device gpu.",
        at_least=0,
        at_most=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ray is not None and self.workers:
            raise InputError("--workers does nothing with --ray, which schedules. Leave it out.")


class Crew(ABC):
    place: str  # words for where its runs go

    @abstractmethod
    def run(
        self, orders: Sequence[Order], out: Path, checker: Checker, stop: threading.Event
    ) -> Iterator[Event | None]:
        """News of the runs, or None after a tick without any. After `stop`, they save and end."""

    def close(self) -> None:  # noqa: B027 (not every crew leaves something behind)
        """End every worker."""


def limits(cpus: int, gpus: float) -> dict[str, str]:
    """The environment that keeps a run to its share. It must be set before JAX starts."""
    threads = ("PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")
    values = dict.fromkeys(threads, str(cpus))
    if gpus:  # JAX would reserve three quarters of the card
        values["XLA_PYTHON_CLIENT_MEM_FRACTION"] = f"{0.8 * gpus:.4f}"
    return values
