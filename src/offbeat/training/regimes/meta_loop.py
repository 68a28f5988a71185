"""Epochs of meta-training: whole episodes on some tasks, followed by blocks of updates."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from jaxtyping import Float

from offbeat.algorithms.meta import MetaAlgorithm
from offbeat.base.errors import InputError, Interrupted, count
from offbeat.envs.family import Family
from offbeat.envs.simulator import LONGEST_EPISODE, EnvironmentFailure, episode_seed
from offbeat.envs.wrappers import on_training_tasks
from offbeat.learner.compiled import BLOCK_SECONDS
from offbeat.policy.adaptive import AdaptivePolicy, begin_episode
from offbeat.policy.encoder import Belief
from offbeat.policy.params import Adaptation, PolicyParams
from offbeat.policy.skills import SkillPolicy
from offbeat.replay.buffer import Buffer
from offbeat.runs.checkpoints import Checkpoint, OnlineState
from offbeat.training import diagnostics
from offbeat.training.regimes.base import Loop
from offbeat.training.regimes.meta_buffers import TaskBuffers, Trajectory
from offbeat.training.regimes.meta_epochs import Phase, Position, phases, reasons
from offbeat.training.run_state import RunState
from offbeat.training.samples import seen_inputs
from offbeat.training.scalers import SHORTEST_WARMUP, fit_to_warmup


class MetaLoop(Loop):
    """Episodes are played whole, so the run's step trails the environment by up to an episode.

    The step before a phase of updates counts only once they are done.
    """

    def __init__(
        self,
        state: RunState,
        checkpoint: Checkpoint | None,
        tasks: Sequence[Any],
        latest_policy: Callable[[RunState], PolicyParams],
        skill_env: str | None,
    ) -> None:
        job, self.algorithm = state.job, cast(MetaAlgorithm, state.job.algorithm)
        self.state, self.tasks, self.skill_env = state, tasks, skill_env
        self.latest_policy, self.steps = latest_policy, job.schedule.steps
        sizes = job.spec, len(tasks), job.config.online.replay_size
        self.stores = TaskBuffers(self.algorithm, *sizes, foreign_skills=bool(skill_env))
        self.position, self.ended = Position(), cast(list[list[float]], [])
        # The policy from before skill reasoning, until adaptation has undone that phase's pull.
        self.adapted: PolicyParams | None = None
        if checkpoint and checkpoint.online:
            info = checkpoint.online.info
            self.stores.restore(info["waiting"], checkpoint.online.arrays)
            self.position, self.ended = Position(**info["position"]), info["ended"]
            self.adapted = checkpoint.policy if info["reasoned"] else None
        self.phases = self.plan_epoch()
        self.lengths = {kind: state.context.learner.block_length() for kind in ("adapt", "reason")}
        self.uploaded: Buffer | None = None
        self.exploring: PolicyParams | None = None

    def buffers(self) -> list[Buffer]:
        skills = [self.stores.skill_buffer()] if reasons(self.algorithm) else []
        return [self.stores.task_buffer(), *skills]

    def compile(self) -> None:
        buffers = self.buffers() if self.state.progress.step < self.steps else []
        self.blocks = dict(zip(self.lengths, map(self.state.compile_block, buffers), strict=False))

    def open(self) -> None:
        state, self.skill_simulator = self.state, None
        self.simulator = state.open_for_learning()
        self.family = Family(self.simulator.env)
        if self.skill_env and reasons(self.algorithm):
            self.skill_simulator = state.open_simulator(
                lambda env: on_training_tasks(env, state.seed), self.skill_env
            )

    def seen(self) -> list[Float[np.ndarray, "sample inputs"]]:
        rows, size = self.stores.buffers["rl"].filled(), self.state.job.spec.observation_size
        return [seen_inputs(rows, (0,) * size)] if len(rows) else []

    def behaviour_policy(self) -> PolicyParams:
        self.exploring = self.exploring or self.latest_policy(self.state)
        return self.exploring

    def plan_epoch(self) -> list[Phase]:
        return phases(self.algorithm, self.position.epoch, len(self.tasks), self.state.seed)

    def advance(self, stop: int) -> None:
        deadline, progress = time.perf_counter() + BLOCK_SECONDS, self.state.progress
        while progress.step < stop and time.perf_counter() < deadline:
            phase = self.phases[self.position.chore]
            spent = self.position.steps == self.steps
            due = phase.kind == "adapt" or (phase.learns and not spent)
            if progress.step < (settled := self.position.steps - due):
                progress.step = min(stop, settled)
            elif phase.learns:
                self.learn(phase)
            else:
                try:
                    self.collect(phase)
                except Interrupted:  # resuming plays the episode again
                    return

    def count_toward(self, phase: Phase, amount: int) -> None:
        position = self.position
        position.done += amount
        spent = position.steps == self.steps and not phase.learns
        if position.done < phase.amount and not spent:
            return
        position.done, position.paths, position.belief = 0, 0, None
        # However early in its epoch the last step falls, the run ends by adapting.
        position.chore = len(self.phases) - 1 if spent else position.chore + 1
        if position.chore == len(self.phases):
            position.epoch, position.chore = position.epoch + 1, 0
            position.epoch_start = position.steps
            self.phases = self.plan_epoch()
        self.uploaded = None

    def learn(self, phase: Phase) -> None:
        if self.uploaded is None:
            if self.state.unfitted:
                self.fit_scalers()
            upload = self.stores.task_buffer if phase.kind == "adapt" else self.stores.skill_buffer
            self.uploaded = upload(self.position.epoch_start / self.steps)
        if phase.kind == "reason":
            self.adapted = self.adapted or self.latest_policy(self.state)
        state, first = self.state, self.state.updates
        with self.lengths[phase.kind].block(phase.amount - self.position.done) as updates:
            state.carry = self.blocks[phase.kind](state.carry, self.uploaded, first + updates)
            if state.updates < first + updates:
                raise state.divergence()
        self.exploring = None
        if phase.kind == "adapt":
            self.adapted = None
        self.count_toward(phase, updates)

    def fit_scalers(self) -> None:
        # Skill paths may come from another environment, whose rewards are not the tasks'.
        episodes = [one.episode for one in self.stores.waiting if one.kind != "skill"]
        observations = np.concatenate([episode.observations for episode in episodes])
        rewards = np.concatenate([episode.rewards for episode in episodes])
        terminates, scalers = any(episode.terminated for episode in episodes), self.state.scalers
        if len(rewards) >= SHORTEST_WARMUP:
            statistics = observations, rewards, terminates
            scalers = fit_to_warmup(self.algorithm, scalers, self.state.unfitted, *statistics)
        else:
            self.state.warn(
                f"The initial {count(len(rewards), 'step')} are too few to measure any spread, so "
                f"nothing is standardised. Raise --num-initial-steps to get {SHORTEST_WARMUP}."
            )
        self.state.scalers, self.state.unfitted = scalers, ()
        self.exploring = None
        self.stores.flush(self.behaviour_policy(), scalers)

    def collect(self, phase: Phase) -> None:
        """Play one episode of the phase."""
        position, scalers = self.position, self.state.scalers
        params = self.behaviour_policy()
        policy = AdaptivePolicy(params)
        seed = episode_seed(self.state.seed, position.episodes)
        rng, skills = np.random.default_rng([seed, 1]), []
        simulator = (phase.kind == "skill" and self.skill_simulator) or self.simulator
        act = self.behaviour(phase, policy, rng)

        def step(observation: Any) -> np.ndarray:
            if self.state.stop.is_set():
                raise Interrupted
            action = act(observation)
            skills.append(policy.skill or 0)
            return action

        try:
            task = rng.integers(len(self.tasks)) if phase.kind == "skill" else phase.owner
            self.family.select(self.tasks[int(task)])
            left = self.steps - position.steps
            episode = simulator.play(step, seed, min(left, LONGEST_EPISODE))
        except EnvironmentFailure as error:
            position.episodes += 1  # the episode is given up, or resuming would fail the same way
            raise EnvironmentFailure(
                f"the environment failed at step {position.steps + simulator.steps:,}: {error}"
            ) from error.__cause__
        except InputError:  # the policy's own, when its output is NaN
            raise self.state.divergence() from None

        if phase.kind == "prior" and not position.paths:
            self.stores.buffers["contexts"].clear(phase.owner)
        self.stores.waiting.append(Trajectory(episode, np.array(skills), phase.kind, phase.owner))
        if not self.state.unfitted:
            self.stores.flush(params, scalers)
            if self.algorithm.normalize_observations:
                drift = diagnostics.drift_warning(scalers.observation, episode.observations)
                self.state.warn(drift)
        if phase.kind != "skill" and simulator.ended:
            self.ended.append([float(episode.rewards.sum()), len(skills)])
        position.paths, position.episodes = position.paths + 1, position.episodes + 1
        position.steps += len(skills)
        self.count_toward(phase, len(skills))

    def behaviour(
        self, phase: Phase, policy: AdaptivePolicy, rng: np.random.Generator
    ) -> Callable[[Any], np.ndarray]:
        """A function from an observation to the action to take, for one episode."""
        position, params = self.position, self.behaviour_policy()
        encoder = cast(Adaptation, params.adaptation).encoder
        if phase.kind == "skill" or (phase.kind == "initial" and not self.state.job.spec.warm):
            if not params.skills:
                size, to_env = self.state.job.spec.action_size, self.state.scalers.action.to_env
                return lambda _: to_env(rng.uniform(-1, 1, size))
            # One skill for the whole episode, since a new one at each step would go nowhere.
            skills = SkillPolicy(params.skills)
            skill = phase.owner if phase.kind == "skill" else int(rng.integers(skills.num_skills))
            policy.skill = skill
            return lambda observation: skills(observation, skill)
        if position.paths % self.algorithm.update_post_train == 0:
            memory = np.zeros(encoder.memory_size)
            if phase.kind in ("posterior", "extra"):
                try:
                    memory = encoder.read_all(memory, self.stores.context(phase.owner, rng))
                except FloatingPointError:
                    raise self.state.divergence() from None
            position.belief = np.array(encoder.belief(memory)).tolist()
        belief = Belief(*np.array(position.belief))
        begin_episode(policy, belief.draw(rng.standard_normal(encoder.latent_size)))
        return lambda observation: policy.sample(observation, rng)

    def with_metrics(self, metrics: dict[str, float]) -> dict[str, float]:
        counted = {"updates": self.state.updates, "epoch": self.position.epoch}
        means = np.mean(self.ended, axis=0).tolist() if self.ended else []
        self.ended = []
        episodes = dict(zip(("episode_return", "episode_length"), means, strict=False))
        return counted | metrics | episodes

    def online_state(self) -> OnlineState:
        waiting, arrays = self.stores.state()
        info = {
            "position": dataclasses.asdict(self.position),
            "ended": self.ended,
            "reasoned": self.adapted is not None,
            "waiting": waiting,
        }
        return OnlineState(info, arrays)
