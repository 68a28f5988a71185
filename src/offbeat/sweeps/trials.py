"""One run of many: what is asked, how it is carried out, and what comes of it."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import current_thread
from typing import Literal, NamedTuple

from offbeat.base.errors import DivergedError, InputError, Interrupted
from offbeat.data.episodes import Episodes
from offbeat.envs.make import EnvSource
from offbeat.runs import folder
from offbeat.runs.config import Config, RunSettings
from offbeat.runs.folder import CONFIG_FILE, Run
from offbeat.sweeps.assessment import Assessment, is_assessed
from offbeat.training.context import RunContext
from offbeat.training.launch import resume_run, start_run
from offbeat.training.setup import set_up

# Seconds to wait for a run's lock. The workers of a driver that was killed save, and then go.
PATIENCE = 30


@dataclass(frozen=True)
class Order:
    name: str  # its folder, inside the sweep's
    config: Config
    # What a program gave in place of the config's paths and id.
    dataset: Episodes | None = None
    env: EnvSource | None = None
    assessment: Assessment | None = None  # what follows the training

    def is_done(self, out: Path) -> bool:
        place = out / self.name
        finished = (place / CONFIG_FILE).exists() and Run(place).finished
        return finished and (not self.assessment or is_assessed(place))


@dataclass(frozen=True)
class Outcome:
    status: Literal["finished", "failed", "diverged", "unfinished"]
    reason: str = ""
    warnings: list[str] = field(default_factory=list)


class Event(NamedTuple):
    """A run has reached a step, or has ended."""

    name: str
    step: int = 0
    outcome: Outcome | None = None


def carry_out(order: Order, place: Path, host: RunContext, logs: Episodes | None = None) -> Outcome:
    """Start or resume the run. `logs` are those that its config names, if they are read already."""
    with _warnings() as warnings:
        try:
            with folder.locked(place, PATIENCE):
                begun = (place / CONFIG_FILE).exists()
            if begun:
                run = _go_on(order, Run(place), host, logs)
            else:
                run = start_run(order.config, place, order.dataset or logs, order.env, context=host)
            if order.assessment:
                order.assessment.write(run)
        except Interrupted:
            return Outcome("unfinished", "It was stopped.", warnings)
        except DivergedError as error:
            return Outcome("diverged", str(error), warnings)
        except (InputError, OSError) as error:
            return Outcome("failed", str(error), warnings)
        except Exception as error:  # the other runs must go on, whatever this one met
            frame = traceback.extract_tb(error.__traceback__)[-1]
            reason = f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"
            return Outcome("failed", reason, warnings)
    return Outcome("finished", "", warnings)


def _go_on(order: Order, run: Run, host: RunContext, logs: Episodes | None) -> Run:
    settings, paths = order.config.run, RunSettings(data=run.config.get("data")).data or ()
    if logs is None and not all((run.path / path).exists() for path in paths):  # they have moved
        logs = set_up(order.config, run.path, order.dataset, order.env, host.progress).data
    return resume_run(run, order.env, settings.device, host, logs, settings.checkpoint_every)


@contextmanager
def _warnings() -> Iterator[list[str]]:
    """Keeps this thread's warnings for the driver, which shows each only once."""
    kept: list[str] = []
    thread = current_thread()

    def keep(record: logging.LogRecord) -> bool:
        if current_thread() is thread:
            kept.append(record.getMessage())
        return current_thread() is not thread

    names = [name for name in logging.root.manager.loggerDict if name.startswith("offbeat.")]
    for name in names:
        logging.getLogger(name).addFilter(keep)
    try:
        yield kept
    finally:
        for name in names:
            logging.getLogger(name).removeFilter(keep)
