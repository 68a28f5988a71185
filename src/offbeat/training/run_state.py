"""A run in progress: what its trainer, regime and callbacks share."""

import logging
import math
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from jaxtyping import Float

from offbeat.base.errors import DivergedError, InputError, TypedWarning
from offbeat.base.formatting import quoted
from offbeat.envs.make import opened
from offbeat.envs.simulator import Simulator
from offbeat.learner.compiled import Block, Carry
from offbeat.policy.reward import Reward, RewardParams
from offbeat.replay.buffer import Buffer
from offbeat.runs.checkpoints import Checkpoint, Progress
from offbeat.runs.folder import Run
from offbeat.training.context import RunContext
from offbeat.training.job import Job

logger = logging.getLogger(__name__)


class RunState:
    carry: Carry  # once the trainer has made it

    def __init__(
        self,
        job: Job,
        run: Run,
        context: RunContext,
        stop: threading.Event,
        checkpoint: Checkpoint | None,
    ) -> None:
        self.job, self.run, self.context, self.stop = job, run, context, stop
        self.seed, self.eval_episodes = job.config.run.seed, job.config.run.eval_episodes or 0
        self.progress = checkpoint.progress if checkpoint else Progress()
        self.warned = set(checkpoint.warned if checkpoint else ())  # the types of those warnings
        # The first steps in an environment may fit scalers, and so change the dataset's units.
        self.scalers, self.unfitted, self.dataset = job.scalers, job.unfitted, job.dataset
        if checkpoint and checkpoint.online:
            self.unfitted = tuple(checkpoint.online.info["unfitted"])
        self.first_weights = job.weights
        self.figures: dict[str, Any] = {}  # samples for the report
        self.saved: Path | None = None  # the latest checkpoint
        self.resources = ExitStack()  # closed when training ends
        self._simulators: list[Simulator] = []

    @property
    def env_steps(self) -> int:
        return max(0, self.progress.step - self.job.schedule.offline_steps)

    @property
    def updates(self) -> int:
        return int(self.carry.state.step)

    @property
    def resume_hint(self) -> str:
        if self.context.resume_hint:
            return self.context.resume_hint
        if self.job.schedule.online and not self.job.config.run.env:
            return f"Go on with: offbeat.resume({str(self.run.path)!r}, env=...)"
        return f"Go on with: offbeat resume {quoted(self.run.path)}"

    def compile_block(self, buffer: Buffer) -> Block:
        return self.context.learner.compile(self.job.algorithm, self.carry, buffer, self.seed)

    def open_simulator(
        self, wrap: Callable[[gym.Env], gym.Env] = lambda env: env, other: str | None = None
    ) -> Simulator:
        """An instance of the run's environment, or of `other`."""
        assert self.job.env is not None
        limit = self.job.config.run.max_episode_steps
        env = self.resources.enter_context(opened(other or self.job.env, limit))
        if any(env.unwrapped is one.env.unwrapped for one in self._simulators):
            raise InputError(
                "env returned the same environment twice, and its episodes would get mixed up. "
                "Make a new one in each call; with only one, use num_envs=1 and eval_episodes=0."
            )
        self._simulators.append(Simulator(wrap(env)))
        return self._simulators[-1]

    def open_for_learning(self, wrap: Callable[[gym.Env], gym.Env] = lambda env: env) -> Simulator:
        simulator = self.open_simulator(wrap)
        self.tell_discount(simulator.env)
        return simulator

    def tell_discount(self, env: gym.Env) -> None:
        """A plant model charges for an early end by the discount, and then no more than it must."""
        if self.job.in_model:
            env.unwrapped.discount = self.job.algorithm._sampling.discount  # type: ignore[attr-defined]

    def learned_reward(
        self, seen: Sequence[Float[np.ndarray, "sample inputs"]] = ()
    ) -> Reward | None:
        """With samples of the observations `seen`, it knows which others are familiar."""
        network, scalers = self.job.algorithm._reward(self.carry.state), self.scalers
        if network is None:
            return None
        ood = network.detector(np.concatenate(seen)) if seen else None
        return Reward(RewardParams(network, scalers.observation, scalers.action, ood))

    def warn(self, warning: str | None) -> None:
        """Log it, unless the run has had the same words, or a warning of the same type."""
        kind = type(warning).__name__
        if not warning or warning in self.progress.warnings or kind in self.warned:
            return
        if isinstance(warning, TypedWarning):
            self.warned.add(kind)
        self.progress.warnings.append(str(warning))
        logger.warning(warning)

    def divergence(self) -> DivergedError:
        spoiled = [k for k, v in self.carry.totals.row().items() if not math.isfinite(v)]
        losses = [name for name in spoiled if name.endswith("loss")]
        return DivergedError(
            f"training diverged at step {self.progress.step:,}: "
            f"{', '.join(losses or spoiled) or 'a weight'} became NaN or infinite. "
            f"The last good checkpoint is {self.saved}. "
            f"Try {self.job.algorithm._steadying_advice}."
        )
