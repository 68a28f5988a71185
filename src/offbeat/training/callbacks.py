"""What happens between blocks of updates: evaluations, metrics, checkpoints and progress."""

import sys
from collections.abc import Callable
from typing import Any

from offbeat.base.progress import ProgressBar
from offbeat.envs.simulator import EnvironmentFailure
from offbeat.learner.device import choose, describe
from offbeat.runs import folder
from offbeat.runs.checkpoints import Checkpoint, save_best, save_latest
from offbeat.runs.loggers import logging_to
from offbeat.training import diagnostics
from offbeat.training.regimes.base import Regime
from offbeat.training.run_state import RunState

Row = dict[str, Any]


class Callback:
    """The trainer calls the methods in this order, and each on all callbacks before the next."""

    every = 0  # blocks end on the multiples of this step, unless it is 0

    def __init__(self, state: RunState) -> None:
        self.state, self.settings = state, state.job.config.run

    def on_start(self) -> None:
        """Before the first block. What it opens goes into `state.resources`."""

    def measure(self) -> Row | None:
        """Its entries, if it wants a row of metrics at this step."""

    def on_row(self, row: Row) -> None:
        """A row of metrics is complete."""

    def on_step(self) -> None:
        """Before the first block, and after each."""

    def is_due(self) -> bool:
        step = self.state.progress.step
        periodic = step > 0 and self.every > 0 and step % self.every == 0
        return periodic or step == self.state.job.schedule.steps


class EvaluationCallback(Callback):
    def __init__(self, state: RunState, regime: Regime) -> None:
        super().__init__(state)
        self._regime, self.every = regime, self.settings.eval_every

    def on_start(self) -> None:
        self._env = self._regime.open_evaluation(self.state)

    def measure(self) -> Row | None:
        job, step = self.state.job, self.state.progress.step
        # Fine-tuning scores the policy that it starts from, to show what it has added.
        begins = job.schedule.online and step == job.schedule.offline_steps
        if not (self.is_due() or (begins and (step > 0 or job.spec.warm))):
            return None
        try:
            result, others = self._regime.evaluate(self.state, self._env)
        except EnvironmentFailure as error:
            what = f"evaluating after {step:,} {self._regime.unit}, {error}"
            raise EnvironmentFailure(what) from error.__cause__
        scores = {"return_mean": result.return_mean, "return_std": result.return_std}
        if result.normalized_score is not None:
            scores["normalized_score"] = result.normalized_score
        return scores | others


class LoggerCallback(Callback):
    """Writes metrics.jsonl and its copies, and warns of Q-values that cannot be true."""

    def on_start(self) -> None:
        state, self.every = self.state, self.settings.log_every
        copies = logging_to(state.job.config.loggers, state.run, state.context.on_metrics)
        self._publish = state.resources.enter_context(copies)

    def measure(self) -> Row | None:
        return {} if self.is_due() else None

    def on_row(self, row: Row) -> None:
        folder.append_metrics(self.state.run.path, row)
        self._publish(row)
        job = self.state.job
        self.state.warn(diagnostics.value_warning(job.algorithm, row, job.value_range))


class CheckpointCallback(Callback):
    """`snapshot(resumable)` gives a checkpoint, with or without what only resuming needs."""

    def __init__(self, state: RunState, snapshot: Callable[[bool], Checkpoint]) -> None:
        super().__init__(state)
        self._snapshot, self.every = snapshot, self.settings.checkpoint_every

    def on_start(self) -> None:
        self.save()

    def on_row(self, row: Row) -> None:
        progress, score = self.state.progress, row.get("return_mean")
        if score is not None and (progress.best_return is None or score >= progress.best_return):
            progress.best_step, progress.best_return = progress.step, score
            save_best(self.state.run.path, self._snapshot(False))

    def on_step(self) -> None:
        step, last = self.state.progress.step, self.state.job.schedule.steps
        if step == last or (self.is_due() and step > self._step) or self.state.stop.is_set():
            self.save()

    def save(self) -> None:
        state, self._step = self.state, self.state.progress.step
        state.saved = save_latest(state.run.path, self._snapshot(True))
        if state.context.on_checkpoint:
            state.context.on_checkpoint()


class ProgressCallback(Callback):
    def __init__(self, state: RunState, unit: str) -> None:
        super().__init__(state)
        self._unit, self._score = unit, None

    def on_start(self) -> None:
        state, name = self.state, self.state.job.algorithm.name
        if shown := state.context.progress:
            device = describe(choose(self.settings.device))
            print(f"{name}: on {device}", file=sys.stderr, flush=True)
        bar = ProgressBar(name, self._unit, state.progress.step, state.job.schedule.steps, shown)
        self._bar = state.resources.enter_context(bar)

    def on_row(self, row: Row) -> None:
        self._score = row.get("return_mean")

    def on_step(self) -> None:
        self._bar.update(self.state.progress.step, self._score, self.state.job.in_model)
        self._score = None
