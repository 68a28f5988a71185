"""Learning in a simulator: rounds of steps taken on NumPy, each followed by a block of updates."""

import dataclasses
import logging
import time
from contextlib import ExitStack
from typing import Any, cast

import numpy as np
from jaxtyping import Float, Real

from offbeat.base import store
from offbeat.envs.pool import EnvPool
from offbeat.envs.simulator import EnvironmentFailure, Simulator
from offbeat.envs.wrappers import WithHistory
from offbeat.learner.algorithm import ValueAlgorithm
from offbeat.learner.compiled import BLOCK_SECONDS
from offbeat.policy.ood import OODDetector
from offbeat.policy.reward import Reward, of_rows
from offbeat.replay.priorities import Priorities
from offbeat.replay.ring import ReplayBuffer
from offbeat.replay.sampling import MixedBuffer
from offbeat.runs.checkpoints import Checkpoint, OnlineState
from offbeat.runs.folder import Run
from offbeat.training import lessons, watch
from offbeat.training.experience import Experience, Step
from offbeat.training.host import RunContext
from offbeat.training.job import Job
from offbeat.training.labels import NO_ENDING
from offbeat.training.offline import OfflineLoop
from offbeat.training.samples import seen_inputs
from offbeat.training.units import fit_to_warmup

logger = logging.getLogger(__name__)


class OnlineLoop(OfflineLoop):
    """Step t belongs to environment t % num_envs. Any updates on logs alone come first."""

    unit = "steps"

    def __init__(self, job: Job, run: Run, checkpoint: Checkpoint | None, host: RunContext) -> None:
        self.algorithm, self.plan = cast(ValueAlgorithm, job.config.algorithm), job.plan
        self.restored = checkpoint.online if checkpoint else None
        ring = ReplayBuffer.empty(
            self.plan.capacity,
            job.units.observation.widths,
            job.spec.action_size,
            job.config.online.num_envs,
            self.algorithm.needs_returns,
        )
        self.experience = Experience(ring, self.plan.round)
        if self.restored:
            self.experience.restore(store.under("experience", self.restored.arrays))
            job = dataclasses.replace(job, unfitted=tuple(self.restored.info["unfitted"]))
        super().__init__(job, run, checkpoint, host)

    def logs(self) -> MixedBuffer:
        return MixedBuffer(self.experience.ring, self.feed.logs, self.algorithm.batch_size)

    def source(self) -> MixedBuffer:
        return MixedBuffer(self.experience.ring, self.feed.logs, self.plan.from_logs)

    def compile(self) -> None:
        super().compile()
        if self.ledger.step < self.plan.steps:
            self.block = self.compile_block(self.source())
            self.experience.compile(self.priorities.get("ring"))

    @property
    def priorities(self) -> dict[str, Priorities]:
        return cast(dict[str, Priorities], self.carry.priorities or {})

    def open(self, stack: ExitStack) -> None:
        simulators = [self.open_player(stack) for _ in range(self.job.config.online.num_envs)]
        self.fleet = EnvPool(simulators, self.settings.seed)
        if self.restored:
            arrays = store.under("fleet", self.restored.arrays)
            if self.fleet.restore(self.restored.info["fleet"], arrays):
                logger.warning(
                    "The simulator did not repeat an unfinished episode from its seed and actions, "
                    "so a new episode begins. The steps already taken are kept."
                )
            self.restored = None

    def open_player(self, stack: ExitStack) -> Simulator:
        history = self.job.units.history
        return self.open_simulator(stack, lambda env: WithHistory(env, history) if history else env)

    def advance(self, stop: int) -> None:
        ledger, plan = self.ledger, self.plan
        if ledger.step < plan.offline_steps:
            return super().advance(stop)
        deadline = time.perf_counter() + BLOCK_SECONDS
        actor, choices = self.algorithm.policy(self.carry.state), None
        while ledger.step < stop:
            done = ledger.step - plan.offline_steps
            try:
                if choices is None or done % len(self.fleet) == 0 or done == plan.warmup:
                    choices = self.choose(actor, done)
                self.take_step(done % len(self.fleet), choices[done % len(self.fleet)])
            except EnvironmentFailure as error:
                raise self.failure(
                    f"the environment failed at step {done + 1:,}: {error}"
                ) from error.__cause__
            except FloatingPointError:
                raise self.divergence() from None
            ledger.step += 1
            if plan.ends_round(done + 1):
                self.learn(plan.updates_by(done + 1))
                actor, choices = self.algorithm.policy(self.carry.state), None
            if time.perf_counter() > deadline:
                break

    def choose(self, actor: Any, done: int) -> Real[np.ndarray, "envs action"]:
        """An action in network units for every environment.

        The draws depend on the turn alone, so asking again in mid-turn changes nothing.
        """
        fleet, spec = self.fleet, self.job.spec
        rng = np.random.default_rng([self.settings.seed, done // len(fleet)])
        if done < self.plan.warmup and not (spec.warm or self.plan.offline_steps):
            shape = len(fleet), spec.action_size
            return (
                rng.integers(spec.heads.sizes, size=shape)
                if spec.heads
                else rng.uniform(-1, 1, shape)
            )
        rows = np.array([fleet.episode(index).observation for index in range(len(fleet))])
        choices = self.algorithm.explore(actor, self.job.units.observation(rows), done, rng)
        return choices if spec.heads else np.clip(choices, -1, 1)

    def take_step(self, index: int, choice: Real[np.ndarray, "action"]) -> None:
        episode = self.fleet.episode(index)
        observation, follows = episode.observation, episode.length > 0
        outcome = self.fleet.step(index, self.job.units.action.to_env(choice))
        self.experience.waiting.append(
            Step(
                observation,
                choice,
                outcome.reward,
                outcome.observation,
                outcome.terminated,
                follows,
            )
        )

    def learn(self, updates: int) -> None:
        """Put the waiting steps into the replay, and update until `updates` are done."""
        steps, priorities = self.experience.columns(), self.priorities
        if self.job.given_reward:
            steps = steps._replace(rewards=self.label(steps, self.job.given_reward))
        if self.job.unfitted:
            self.fit_units(steps)
        units, discount = self.job.units, self.algorithm.discount
        if self.algorithm.normalize_observations:
            self.warn_once(watch.DRIFT, watch.drift_warning(units.observation, steps.observations))
        fresh = self.experience.flush(steps, units, discount, priorities.get("ring"))
        if fresh:
            self.carry = dataclasses.replace(self.carry, priorities=priorities | {"ring": fresh})
        self.carry = self.feed.run(self.block, self.carry, self.source, updates)
        if int(self.carry.state.step) < updates:
            raise self.divergence()

    def label(self, steps: Step, reward: Reward) -> Float[np.ndarray, "steps"]:
        if steps.terminated.any() and reward.absorbing_reward is None:
            self.warn_once(NO_ENDING, NO_ENDING)
        actions = self.job.units.action.to_env(steps.actions).reshape(steps.actions.shape)
        own = slice(reward.observation_space.size)  # without any history
        rows, following = steps.observations[:, own], steps.next_observations[:, own]
        return of_rows(reward, rows, actions, following, steps.terminated)

    def fit_units(self, steps: Step) -> None:
        job, observations = self.job, steps.observations
        data = job.demos.data if job.demos else None
        if job.demos and data:
            shown = data.observations[job.demos.rows]
            # As many rows of each, so that neither side outweighs the other.
            spread = np.linspace(0, len(shown) - 1, len(observations)).round().astype(int)
            observations = np.concatenate([observations, shown[spread]])
        statistics = observations, steps.rewards, bool(steps.terminated.any())
        units, replay = (
            fit_to_warmup(self.algorithm, job.units, job.unfitted, *statistics),
            job.replay,
        )
        if data:
            drawn = lessons.drawn_steps(self.algorithm, data, self.settings.seed)
            replay, _ = lessons.fill(self.algorithm, data, units, drawn)
        self.job = dataclasses.replace(job, units=units, replay=replay, unfitted=())
        for stale in "feed", "logged_inputs":
            vars(self).pop(stale, None)

    def familiarity(self) -> OODDetector | None:
        ring, inputs = self.experience.ring, self.logged_inputs
        if len(played := np.asarray(ring.steps.observations)[: int(ring.added)]):
            inputs = [*inputs, seen_inputs(played, self.policy()._plain.widths)]
        return OODDetector.fit(np.concatenate(inputs)) if inputs else None

    def take_metrics(self) -> dict[str, float]:
        counted = {"updates": int(self.carry.state.step)}
        return counted | super().take_metrics() | self.fleet.take_metrics()

    def checkpoint(self) -> Checkpoint:
        info, arrays = self.fleet.state()
        state = OnlineState(
            {"fleet": info, "unfitted": self.job.unfitted},
            store.nest("fleet", arrays) | store.nest("experience", self.experience.to_arrays()),
        )
        return dataclasses.replace(self.weights(), online=state)
