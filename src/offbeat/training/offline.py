"""The offline loop: blocks of updates, with metrics, evaluations and checkpoints between them."""

import dataclasses
import logging
import math
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import jax

from offbeat.base.errors import DivergedError, Interrupted
from offbeat.core.algorithm import ValueAlgorithm
from offbeat.core.block import compile_block, first_carry
from offbeat.core.cache import enable_compilation_cache, healing_cache
from offbeat.core.state import to_arrays, with_arrays
from offbeat.envs.make import make_env
from offbeat.evaluation.rollout import EnvironmentFailure, roll_out
from offbeat.policy.policy import POLICY_FILE
from offbeat.runs import folder
from offbeat.runs.checkpoints import Checkpoint, Ledger, save_best, save_latest
from offbeat.runs.folder import Run
from offbeat.training import watch
from offbeat.training.job import Job
from offbeat.training.progress import Reporter

logger = logging.getLogger(__name__)

# Long enough to hide the cost of a call, and short enough to answer Ctrl-C promptly.
BLOCK_SECONDS = 0.25
# Every evaluation starts from the same episodes, far from the seeds that people test with.
EVALUATION_SEED = 1_000_000


class OfflineLoop:
    def __init__(self, job: Job, run: Run, checkpoint: Checkpoint | None) -> None:
        """Compile, and restore the checkpoint if there is one."""
        self.job, self.run, self.settings = job, run, job.config.run
        algorithm, seed = job.config.algorithm, self.settings.seed
        self.ledger = checkpoint.ledger if checkpoint else Ledger(warnings=list(job.warnings))
        self.saved: Path | None = None

        started = time.perf_counter()
        enable_compilation_cache()
        with healing_cache():
            carry = first_carry(algorithm, job.spec, job.replay, seed)
            if checkpoint:
                self.carry = with_arrays(carry, checkpoint.arrays)
            else:
                self.carry = dataclasses.replace(carry, state=with_arrays(carry.state, job.weights))
            if self.ledger.step < self.settings.steps:
                self.block = compile_block(algorithm, self.carry, job.replay, seed)
        self.ledger.compile_seconds += time.perf_counter() - started

    def finish(self, stop: threading.Event, progress: bool) -> None:
        """Train to the last step, and write the policy and the summary."""
        ledger, settings = self.ledger, self.settings
        folder.rewind_metrics(self.run, ledger.logged_step)
        self.save()
        with ExitStack() as stack:
            env = None
            if self.job.env is not None and settings.eval_episodes:
                env = make_env(self.job.env, settings.max_episode_steps)
                stack.enter_context(closing(env))
            name = self.job.config.algorithm.name
            reporter = stack.enter_context(Reporter(name, ledger.step, settings.steps, progress))
            every = [
                settings.log_every,
                settings.checkpoint_every,
                settings.eval_every if env else 0,
            ]
            length, advanced = 1, False
            while True:
                step, last = ledger.step, ledger.step == settings.steps
                evaluating = env if last or _falls_on(step, settings.eval_every) else None
                row = {}
                if step > ledger.logged_step and (
                    last or evaluating or _falls_on(step, settings.log_every)
                ):
                    row = self.log(evaluating)
                reporter.update(step, row.get("return_mean"))
                if (
                    last
                    or stop.is_set()
                    or (advanced and _falls_on(step, settings.checkpoint_every))
                ):
                    self.save()
                if last:
                    break
                if stop.is_set():
                    raise Interrupted(f"Stopped at step {step:,}. {self.resume_hint}")
                milestones = [(step // n + 1) * n for n in every if n]
                length = self.advance(min(step + length, settings.steps, *milestones), length)
                advanced = True
        self.job.policy(self.carry.state).save(self.run.path / POLICY_FILE)
        folder.write_summary(self.run.path, self.summary())

    def advance(self, stop: int, length: int) -> int:
        """Update until step `stop`, and return a good length for the next block."""
        started = time.perf_counter()
        self.carry, finite = self.block(self.carry, stop)
        seconds = time.perf_counter() - started
        if not finite:
            spoiled = [k for k, v in self.carry.totals.row().items() if not math.isfinite(v)]
            losses = [name for name in spoiled if name.endswith("loss")]
            raise DivergedError(
                f"training diverged at step {int(self.carry.state.step):,}: "
                f"{', '.join(losses or spoiled) or 'a weight'} became NaN or infinite. "
                f"The last good checkpoint is {self.saved}. "
                f"Try {self.job.config.algorithm.steadying_advice}."
            )
        rate = (stop - self.ledger.step) / seconds
        self.ledger.step = stop
        self.ledger.train_seconds += seconds
        return max(1, min(int(rate * BLOCK_SECONDS), 8 * length))

    def log(self, env: gym.Env | None) -> dict[str, Any]:
        """Write a row of metrics, with an evaluation in `env` if one is given."""
        ledger = self.ledger
        scores = self.evaluate(env) if env else {}
        self.carry, metrics = self.carry.take_metrics()
        row = {"step": ledger.step, **metrics, **scores}
        folder.append_metrics(self.run.path, row)
        ledger.logged_step = ledger.step
        self.check_values(row)
        if scores and (ledger.best_return is None or row["return_mean"] > ledger.best_return):
            ledger.best_step, ledger.best_return = ledger.step, row["return_mean"]
            save_best(self.run.path, self.checkpoint())
        return row

    def evaluate(self, env: gym.Env) -> dict[str, Any]:
        policy = self.job.policy(self.carry.state)
        try:
            result = roll_out(policy, env, self.settings.eval_episodes, EVALUATION_SEED)
        except EnvironmentFailure as error:
            self.save()
            raise EnvironmentFailure(
                f"evaluating after {self.ledger.step:,} updates, {error}. A checkpoint is saved. "
                f"Mend the environment. {self.resume_hint}"
            ) from error.__cause__
        scores = {"return_mean": result.return_mean, "return_std": result.return_std}
        if result.normalized_score is not None:
            scores["normalized_score"] = result.normalized_score
        return scores

    def check_values(self, row: dict[str, Any]) -> None:
        algorithm, warnings = self.job.config.algorithm, self.ledger.warnings
        if not isinstance(algorithm, ValueAlgorithm) or self.job.value_range is None:
            return
        warning = watch.value_warning(algorithm, row, self.job.value_range)
        if warning and not any(earlier.startswith(watch.PREFIX) for earlier in warnings):
            warnings.append(warning)
            logger.warning(warning)

    def checkpoint(self) -> Checkpoint:
        job = self.job
        return Checkpoint(
            policy=job.policy(self.carry.state),
            units=job.units,
            arrays=to_arrays(self.carry),
            ledger=self.ledger,
            config=job.config.to_dict(),
            data_fingerprint=job.data_facts["sha256"],
        )

    def save(self) -> None:
        self.saved = save_latest(self.run.path, self.checkpoint())

    @property
    def resume_hint(self) -> str:
        return f"Go on with: offbeat resume {self.run.path}"

    def summary(self) -> dict[str, Any]:
        ledger = self.ledger
        final = self.run.metrics[-1]
        return {
            "algorithm": self.job.config.algorithm.name,
            "steps": ledger.step,
            "device": jax.devices()[0].device_kind,
            "compile_seconds": ledger.compile_seconds,
            "train_seconds": ledger.train_seconds,
            "updates_per_second": ledger.step / ledger.train_seconds if ledger.step else 0.0,
            "logged_return_mean": self.job.data_facts["return_mean"],
            **{key: final.get(key) for key in ("return_mean", "return_std", "normalized_score")},
            "best_step": ledger.best_step,
            "best_return_mean": ledger.best_return,
            "warnings": ledger.warnings,
        }


def _falls_on(step: int, every: int) -> bool:
    return step > 0 and every > 0 and step % every == 0
