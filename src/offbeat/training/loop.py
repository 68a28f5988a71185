"""What every run does between its blocks of learning: metrics, evaluations and checkpoints."""

import dataclasses
import logging
import math
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from offbeat.base.errors import DivergedError, InputError, Interrupted
from offbeat.base.formatting import quoted
from offbeat.base.progress import ProgressBar
from offbeat.envs.make import opened
from offbeat.envs.simulator import EnvironmentFailure, Episode, Simulator
from offbeat.evaluation.rollout import Evaluation, roll_out
from offbeat.learner.algorithm import ValueAlgorithm
from offbeat.learner.cache import enable_compilation_cache, healing_cache
from offbeat.learner.compiled import Block, init_carry
from offbeat.learner.device import choose, describe
from offbeat.learner.state import to_arrays, with_arrays
from offbeat.policy.ood import OODDetector
from offbeat.policy.policy import POLICY_FILE, Policy
from offbeat.policy.reward import REWARD_FILE, of_rows
from offbeat.replay.sampling import Source
from offbeat.reports.run import run_page
from offbeat.runs import folder
from offbeat.runs.checkpoints import Checkpoint, Progress, save_best, save_latest
from offbeat.runs.folder import Run
from offbeat.runs.loggers import logging_to
from offbeat.training import samples, watch
from offbeat.training.host import RunContext
from offbeat.training.job import Job

logger = logging.getLogger(__name__)

# Every evaluation starts from the same episodes, far from the seeds that people test with.
EVALUATION_SEED = 1_000_000


class Loop(ABC):
    unit = "updates"  # what a step is

    def __init__(self, job: Job, run: Run, checkpoint: Checkpoint | None, host: RunContext) -> None:
        """Compile, and restore the checkpoint if there is one."""
        self.job, self.run, self.settings = job, run, job.config.run
        self.host, self.device = host, choose(self.settings.device)
        self.figures: dict[str, Any] = {}  # what the evaluations leave for the report
        self.ledger = checkpoint.ledger if checkpoint else Progress(warnings=list(job.warnings))
        self.saved: Path | None = None
        self.episodes = self.settings.eval_episodes or 0
        self.simulators: list[Simulator] = []

        started = time.perf_counter()
        enable_compilation_cache()
        with healing_cache():
            algorithm, seed = job.config.algorithm, self.settings.seed
            carry = init_carry(algorithm, job.spec, self.source(), seed, self.other_sources())
            if checkpoint:
                self.carry = with_arrays(carry, checkpoint.arrays)
            else:
                self.carry = dataclasses.replace(carry, state=with_arrays(carry.state, job.weights))
            self.compile()
        host.engine.ready()
        self.ledger.compile_seconds += time.perf_counter() - started

    @abstractmethod
    def source(self) -> Source:
        """What batches are drawn from."""

    def other_sources(self) -> list[Source]:
        """Those of any other kinds of update."""
        return []

    @abstractmethod
    def familiarity(self) -> OODDetector | None:
        """The observations that it has learned from so far, if any."""

    def compile_block(self, source: Source) -> Block:
        algorithm = self.job.config.algorithm
        return self.host.engine.compile(algorithm, self.carry, source, self.settings.seed)

    @abstractmethod
    def compile(self) -> None:
        """Compile the programs that the rest of the run needs."""

    @abstractmethod
    def advance(self, stop: int) -> None:
        """Learn for about BLOCK_SECONDS, and not past step `stop`."""

    def open(self, stack: ExitStack) -> None:  # noqa: B027 (most loops need nothing)
        """Start what learning needs, to be closed by `stack`."""

    def open_judge(self, stack: ExitStack) -> Simulator:
        """The simulator for evaluations."""
        return self.open_simulator(stack)

    def open_simulator(
        self,
        stack: ExitStack,
        wrap: Callable[[gym.Env], gym.Env] = lambda env: env,
        other: str | None = None,
    ) -> Simulator:
        assert self.job.env is not None
        env = stack.enter_context(opened(other or self.job.env, self.settings.max_episode_steps))
        if any(env.unwrapped is other.env.unwrapped for other in self.simulators):
            raise InputError(
                "env returned the same environment twice, and its episodes would get mixed up. "
                "Make a new one in each call; with only one, use num_envs=1 and eval_episodes=0."
            )
        self.simulators.append(Simulator(wrap(env)))
        return self.simulators[-1]

    def finish(self, stop: threading.Event) -> None:
        """Train to the last step, and write the policy, the report and the summary."""
        ledger, settings, steps = self.ledger, self.settings, self.job.plan.steps
        self.stop = stop
        folder.rewind_metrics(self.run, ledger.logged_step)
        with ExitStack() as stack:
            self.open(stack)
            scored = self.job.env is not None and settings.eval_episodes
            env = self.open_judge(stack) if scored else None
            self.save()
            config, progress = self.job.config, self.host.progress
            name = config.algorithm.name
            if progress:
                print(f"{name}: on {describe(self.device)}", file=sys.stderr, flush=True)
            self.publish = stack.enter_context(
                logging_to(config.loggers, self.run, self.host.callback)
            )
            reporter = stack.enter_context(
                ProgressBar(name, self.unit, ledger.step, steps, progress)
            )
            every = settings.log_every, settings.checkpoint_every, settings.eval_every if env else 0
            advanced = False
            while True:
                step, last = ledger.step, ledger.step == steps
                reporter.update(step, self.log_if_due(env).get("return_mean"))
                due = advanced and _falls_on(step, settings.checkpoint_every)
                if last or due or stop.is_set():
                    self.save()
                if last:
                    break
                if stop.is_set():
                    raise Interrupted(
                        f"Stopped at step {step:,}. {resume_hint(self.job, self.run)}"
                    )
                started = time.perf_counter()
                self.advance(min([steps, *((step // n + 1) * n for n in every if n)]))
                if not self.carry.is_finite():
                    raise self.divergence()
                seconds = time.perf_counter() - started
                ledger.train_seconds += seconds
                ledger.online_seconds += seconds if self.env_steps else 0.0
                advanced = ledger.step > step
        self.write_results()

    def write_results(self) -> None:
        job, place, policy = self.job, self.run.path, self.deployable()
        policy.save(place / POLICY_FILE)
        if reward := job.learned_reward(self.carry.state):
            reward.save(place / REWARD_FILE)
        if job.value_range and np.isfinite(job.value_range).all():
            self.figures["value_range"] = job.value_range
        if job.replay is not None:
            self.figures["actions"] = samples.action_pairs(policy, job.replay)
        folder.write_figures(place, self.figures)
        summary = self.summary()
        run_page(self.run, summary).write(place / folder.REPORT_FILE)
        folder.write_summary(place, summary)

    def policy(self) -> Policy:
        return self.job.policy(self.carry.state, self.env_steps)

    def deployable(self) -> Policy:
        """The policy as it is stored, with what `is_familiar` needs."""
        policy = self.policy()
        policy._familiarity = self.familiarity()
        return policy

    @property
    def env_steps(self) -> int:
        return max(0, self.ledger.step - self.job.plan.offline_steps)

    def divergence(self) -> DivergedError:
        spoiled = [k for k, v in self.carry.totals.row().items() if not math.isfinite(v)]
        losses = [name for name in spoiled if name.endswith("loss")]
        return DivergedError(
            f"training diverged at step {self.ledger.step:,}: "
            f"{', '.join(losses or spoiled) or 'a weight'} became NaN or infinite. "
            f"The last good checkpoint is {self.saved}. "
            f"Try {self.job.config.algorithm.steadying_advice}."
        )

    def failure(self, what: str) -> EnvironmentFailure:
        """Write a checkpoint, and word the error of an environment."""
        if not self.carry.is_finite():
            raise self.divergence() from None
        self.save()
        return EnvironmentFailure(
            f"{what}. A checkpoint is saved. Mend the environment. "
            + resume_hint(self.job, self.run)
        )

    def log_if_due(self, env: Simulator | None) -> dict[str, Any]:
        step, plan = self.ledger.step, self.job.plan
        # Fine-tuning scores the policy that it starts from, to show what it has added.
        start = step == plan.offline_steps and plan.online and (step > 0 or self.job.spec.warm)
        scored = start or step == plan.steps or _falls_on(step, self.settings.eval_every)
        due = (scored and env) or step == plan.steps or _falls_on(step, self.settings.log_every)
        return self.log(env if scored else None) if due and step > self.ledger.logged_step else {}

    def take_metrics(self) -> dict[str, float]:
        self.carry, metrics = self.carry.take_metrics()
        return metrics

    def log(self, env: Simulator | None) -> dict[str, Any]:
        """Write a row of metrics, with an evaluation in `env` if one is given."""
        ledger = self.ledger
        scores = self.evaluate(env) if env else {}
        row = {"step": ledger.step, **self.take_metrics(), **scores}
        folder.append_metrics(self.run.path, row)
        self.publish(row)
        ledger.logged_step = ledger.step
        self.check_values(row)
        if scores and (ledger.best_return is None or row["return_mean"] >= ledger.best_return):
            ledger.best_step, ledger.best_return = ledger.step, row["return_mean"]
            save_best(self.run.path, self.weights())
        return row

    def roll_out(self, env: Simulator) -> tuple[Evaluation, dict[str, float]]:
        """An evaluation, and any metrics beside its returns."""
        reward = self.job.given_reward or self.job.learned_reward(self.carry.state)
        learned, true = [], []

        def score(episode: Episode) -> None:
            assert reward is not None
            ended = (
                np.arange(len(episode.rewards)) == len(episode.rewards) - 1
            ) & episode.terminated
            rows = episode.observations
            learned.append(of_rows(reward, rows[:-1], episode.actions, rows[1:], ended))
            true.append(episode.rewards)

        watcher = score if reward else None
        result = roll_out(self.policy(), env, self.episodes, EVALUATION_SEED, watcher)
        if not learned:
            return result, {}
        self.figures["rewards"] = samples.reward_pairs(true, learned)
        return result, {"learned_return_mean": float(np.mean([steps.sum() for steps in learned]))}

    def evaluate(self, env: Simulator) -> dict[str, Any]:
        try:
            result, others = self.roll_out(env)
        except EnvironmentFailure as error:
            what = f"evaluating after {self.ledger.step:,} {self.unit}, {error}"
            raise self.failure(what) from error.__cause__
        scores = {"return_mean": result.return_mean, "return_std": result.return_std}
        if result.normalized_score is not None:
            scores["normalized_score"] = result.normalized_score
        return scores | others

    def check_values(self, row: dict[str, Any]) -> None:
        algorithm = self.job.config.algorithm
        if not isinstance(algorithm, ValueAlgorithm) or self.job.value_range is None:
            return
        self.warn_once(watch.PREFIX, watch.value_warning(algorithm, row, self.job.value_range))

    def warn_once(self, prefix: str, warning: str | None) -> None:
        if warning and not any(earlier.startswith(prefix) for earlier in self.ledger.warnings):
            self.ledger.warnings.append(warning)
            logger.warning(warning)

    def checkpoint(self) -> Checkpoint:
        """All that resuming needs."""
        return self.weights()

    def weights(self) -> Checkpoint:
        """All that another run needs to start from this one."""
        job = self.job
        return Checkpoint(
            policy=self.deployable(),
            units=job.units,
            arrays=to_arrays(self.carry),
            ledger=self.ledger,
            config=job.config.to_dict(),
            reward=job.learned_reward(self.carry.state),
            data_fingerprint=job.data_facts.get("sha256", ""),
        )

    def save(self) -> None:
        self.saved = save_latest(self.run.path, self.checkpoint())
        if self.host.on_checkpoint:
            self.host.on_checkpoint()

    def summary(self) -> dict[str, Any]:
        ledger, updates = self.ledger, int(self.carry.state.step)
        final, seconds = self.run.metrics[-1], ledger.train_seconds or math.inf
        return {
            "algorithm": self.job.config.algorithm.name,
            "steps": ledger.step,
            "updates": updates,
            "env_steps": self.env_steps,
            "device": self.device.device_kind,
            "compile_seconds": ledger.compile_seconds,
            "train_seconds": ledger.train_seconds,
            "updates_per_second": updates / seconds,
            "env_steps_per_second": self.env_steps / (ledger.online_seconds or math.inf),
            "logged_return_mean": self.job.data_facts.get("return_mean"),
            **{key: final.get(key) for key in ("return_mean", "return_std", "normalized_score")},
            "best_step": ledger.best_step,
            "best_return_mean": ledger.best_return,
            "warnings": ledger.warnings,
        }


def resume_hint(job: Job, run: Run) -> str:
    if job.plan.online and not job.config.run.env:
        return f"Go on with: offbeat.resume({str(run.path)!r}, env=...)"
    return f"Go on with: offbeat resume {quoted(run.path)}"


def _falls_on(step: int, every: int) -> bool:
    return step > 0 and every > 0 and step % every == 0
