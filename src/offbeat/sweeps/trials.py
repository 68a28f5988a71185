"""A trial is one run of many: its config, checking it, running it, and its result."""

import dataclasses
import json
import logging
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import current_thread
from typing import Literal, NamedTuple

from offbeat.base.errors import DivergedError, InputError, Interrupted, about
from offbeat.data.episodes import Episodes
from offbeat.envs.make import EnvSource
from offbeat.learner.device import on_host
from offbeat.runs import folder
from offbeat.runs.config import Config, RunSettings
from offbeat.runs.folder import CONFIG_FILE, Run, is_complete
from offbeat.sweeps.ope import HeldOutEvaluation, has_estimate
from offbeat.training.context import RunContext
from offbeat.training.launch import resume_run, start_run
from offbeat.training.setup import set_up

# Seconds to wait for a run's lock. The workers of a driver that was killed save, and then exit.
LOCK_TIMEOUT = 30


@dataclass(frozen=True)
class Trial:
    name: str  # its folder, inside the sweep's
    config: Config
    # What a program gave in place of the config's paths and id.
    dataset: Episodes | None = None
    env: EnvSource | None = None
    ope: HeldOutEvaluation | None = None  # what follows the training

    def status(self, out: Path) -> Literal["new", "unfinished", "finished"]:
        if not (out / self.name / CONFIG_FILE).exists():
            return "new"
        done = is_complete(Run(out / self.name)) and (not self.ope or has_estimate(out / self.name))
        return "finished" if done else "unfinished"

    @property
    def logs_key(self) -> str:
        """Equal for trials that read the same logs in the same way."""
        run = self.config.run
        reading = run.env, run.env_kwargs, run.max_episode_steps, self.config.data.to_dict()
        # Fine-tuning may take the logs of the saved run, if the algorithm and the schedule allow.
        return json.dumps([run.data, *reading, run.init_from and self.setting_key], sort_keys=True)

    @property
    def setting_key(self) -> str:
        """Equal for trials that differ only in their seeds."""
        return json.dumps(self.config.with_values(seed=0).to_dict(), sort_keys=True)


class TrialResult(NamedTuple):
    status: Literal["finished", "failed", "diverged", "unfinished"]
    reason: str = ""
    warnings: Sequence[str] = ()


FINISHED = TrialResult("finished")
STOPPED = TrialResult("unfinished", "It was stopped.")


class TrialEvent(NamedTuple):
    """A trial has reached a step, or has ended with a result."""

    name: str
    step: int = 0
    result: TrialResult | None = None


class CheckedTrial(NamedTuple):
    config: Config  # with absolute paths, and whatever --init-from has brought to them
    steps: int
    fingerprint: str  # of the logs
    warnings: list[str]


class TrialChecker:
    """Checks each setting as its runs would, before any starts. It keeps the logs it read last."""

    def __init__(self, trials: Sequence[Trial], out: Path, remote: bool, progress: bool) -> None:
        self._out, self._remote, self._progress = out, remote, progress
        self._last: dict[str, Episodes | None] = {}
        self.checked: dict[str, CheckedTrial] = {}  # by the trial's name
        by_setting: dict[str, CheckedTrial] = {}
        for trial in sorted(trials, key=lambda trial: trial.logs_key):
            run, key = trial.config.run, trial.setting_key
            found = by_setting[key] = by_setting.get(key) or self._check(trial)
            config = found.config.with_values(seed=run.seed, device=run.device)
            self.checked[trial.name] = found._replace(config=config)

    def resolved(self, trial: Trial) -> Trial:
        """The trial for a worker that is handed its `logs`."""
        config = trial.config if trial.dataset else self.checked[trial.name].config
        return dataclasses.replace(trial, config=config)

    def logs(self, trial: Trial) -> Episodes | None:
        if trial.logs_key not in self._last:
            self._check(trial)
        return self._last[trial.logs_key]

    def _check(self, trial: Trial) -> CheckedTrial:
        config = trial.config.with_values(device="auto") if self._remote else trial.config
        logs = trial.dataset or (None if config.run.init_from else self._last.get(trial.logs_key))
        # The driver must leave a GPU's memory to the workers.
        with on_host(), about(trial.name.removesuffix(f"/seed-{config.run.seed}")):
            checked = set_up(config, self._out / trial.name, logs, trial.env, self._progress)
        self._last, job = {trial.logs_key: checked.data}, checked.job
        fingerprint = job.data_facts.get("sha256", "")
        return CheckedTrial(checked.config, job.schedule.steps, fingerprint, checked.warnings)


def run_trial(
    trial: Trial, path: Path, context: RunContext, logs: Episodes | None = None
) -> TrialResult:
    """Start or resume the run. `logs` are those that its config names, if they are read already."""
    with _captured_warnings() as warnings:
        try:
            with folder.locked(path, LOCK_TIMEOUT):
                begun = (path / CONFIG_FILE).exists()
            if begun:
                run = _resume(trial, Run(path), context, logs)
            else:
                run = start_run(
                    trial.config, path, trial.dataset or logs, trial.env, context=context
                )
            if trial.ope:
                trial.ope.write(run)
        except Interrupted:
            return STOPPED._replace(warnings=warnings)
        except DivergedError as error:
            return TrialResult("diverged", str(error), warnings)
        except (InputError, OSError) as error:
            return TrialResult("failed", str(error), warnings)
        except Exception as error:  # the other trials must go on, whatever this one met
            frame = traceback.extract_tb(error.__traceback__)[-1]
            reason = f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"
            return TrialResult("failed", reason, warnings)
    return FINISHED._replace(warnings=warnings)


def _resume(trial: Trial, run: Run, context: RunContext, logs: Episodes | None) -> Run:
    settings, paths = trial.config.run, RunSettings(data=run.config.get("data")).data or ()
    if logs is None and not all((run.path / path).exists() for path in paths):  # they have moved
        logs = set_up(trial.config, run.path, trial.dataset, trial.env, context.progress).data
    return resume_run(run, trial.env, settings.device, context, logs, settings.checkpoint_every)


@contextmanager
def _captured_warnings() -> Iterator[list[str]]:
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
