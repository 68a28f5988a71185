"""Learning on a family of tasks: epochs of whole episodes, each followed by blocks of updates."""

import dataclasses
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, cast

import numpy as np

from offbeat.algorithms.meta import MetaAlgorithm
from offbeat.base.errors import InputError, Interrupted, count
from offbeat.envs.family import Family
from offbeat.envs.simulator import LONGEST_EPISODE, EnvironmentFailure, Simulator, episode_seed
from offbeat.envs.wrappers import on_training_tasks
from offbeat.evaluation.rollout import Evaluation, meta_test
from offbeat.learner.compiled import BLOCK_SECONDS
from offbeat.policy.adaptive import AdaptivePolicy
from offbeat.policy.encoder import Belief
from offbeat.policy.ood import OODDetector
from offbeat.policy.policy import Policy
from offbeat.replay.sampling import Source
from offbeat.runs.checkpoints import Checkpoint, OnlineState
from offbeat.runs.folder import Run
from offbeat.training import watch
from offbeat.training.epochs import Phase, Position, chores, reasons
from offbeat.training.host import RunContext
from offbeat.training.job import Job
from offbeat.training.loop import EVALUATION_SEED, Loop
from offbeat.training.samples import seen_inputs
from offbeat.training.task_buffers import Path, TaskBuffers
from offbeat.training.units import SHORTEST_WARMUP, fit_to_warmup


class MetaLoop(Loop):
    """Episodes are played whole, so the ledger's step trails the simulator by up to an episode.

    The step before a phase of updates counts only once they are done.
    """

    unit = "steps"

    def __init__(self, job: Job, run: Run, checkpoint: Checkpoint | None, host: RunContext) -> None:
        assert job.tasks is not None
        self.algorithm, self.tasks = cast(MetaAlgorithm, job.config.algorithm), job.tasks
        self.buffers = TaskBuffers(
            self.algorithm,
            job.spec,
            len(self.tasks.training),
            job.config.online.replay_size,
            foreign_skills=bool(job.config.skills.skill_env),
        )
        self.position, self.ended = Position(), cast(list[list[float]], [])
        # The policy from before skill reasoning, until adaptation has undone that phase's pull.
        self.adapted: Policy | None = None
        if checkpoint and checkpoint.online:
            info = checkpoint.online.info
            self.buffers.restore(info["waiting"], checkpoint.online.arrays)
            self.position, self.ended = Position(**info["position"]), info["ended"]
            self.adapted = checkpoint.policy if info["reasoned"] else None
            job = dataclasses.replace(job, unfitted=tuple(info["unfitted"]))
        super().__init__(job, run, checkpoint, host)
        self.chores = self.plan_epoch()
        self.paces = {"adapt": host.engine.pace(), "reason": host.engine.pace()}
        self.uploaded: Source | None = None
        self.actor: AdaptivePolicy | None = None

    def source(self) -> Source:
        return self.buffers.task_replay()

    def other_sources(self) -> list[Source]:
        return [self.buffers.skill_paths()] if reasons(self.algorithm) else []

    def compile(self) -> None:
        sources = [self.source(), *self.other_sources()] * (self.ledger.step < self.job.plan.steps)
        self.blocks = {
            kind: self.compile_block(source)
            for kind, source in zip(("adapt", "reason"), sources, strict=False)
        }

    def open(self, stack: ExitStack) -> None:
        self.simulator = self.open_simulator(stack)
        self.family = Family(self.simulator.env)
        self.skill_simulator = None
        if (skill_env := self.job.config.skills.skill_env) and reasons(self.algorithm):
            self.skill_simulator = self.open_simulator(
                stack, lambda env: on_training_tasks(env, self.settings.seed), skill_env
            )

    def policy(self) -> Policy:
        return self.adapted or super().policy()

    def familiarity(self) -> OODDetector | None:
        rows, size = self.buffers.rings["rl"].filled(), self.job.spec.observation_size
        return OODDetector.fit(seen_inputs(rows, (0,) * size)) if len(rows) else None

    def acting(self) -> AdaptivePolicy:
        self.actor = self.actor or cast(AdaptivePolicy, super().policy())
        return self.actor

    def plan_epoch(self) -> list[Phase]:
        tasks = len(self.tasks.training)
        return chores(self.algorithm, self.position.epoch, tasks, self.settings.seed)

    def advance(self, stop: int) -> None:
        deadline, ledger = time.perf_counter() + BLOCK_SECONDS, self.ledger
        while ledger.step < stop and time.perf_counter() < deadline:
            chore = self.chores[self.position.chore]
            spent = self.position.steps == self.job.plan.steps
            due = chore.kind == "adapt" or (chore.learns and not spent)
            if ledger.step < (settled := self.position.steps - due):
                ledger.step = min(stop, settled)
            elif chore.learns:
                self.learn(chore)
            else:
                try:
                    self.collect(chore)
                except Interrupted:  # resuming plays the episode again
                    return

    def count_toward(self, chore: Phase, amount: int) -> None:
        position = self.position
        position.done += amount
        spent = position.steps == self.job.plan.steps and not chore.learns
        if position.done < chore.amount and not spent:
            return
        position.done, position.paths, position.belief = 0, 0, None
        # However early in its epoch the last step falls, the run ends by adapting.
        position.chore = len(self.chores) - 1 if spent else position.chore + 1
        if position.chore == len(self.chores):
            position.epoch, position.chore = position.epoch + 1, 0
            self.chores = self.plan_epoch()
        self.uploaded = None

    def learn(self, chore: Phase) -> None:
        if self.uploaded is None:
            if self.job.unfitted:
                self.fit_units()
            self.uploaded = self.source() if chore.kind == "adapt" else self.other_sources()[0]
        if chore.kind == "reason":
            self.adapted = self.policy()
        first, pace = int(self.carry.state.step), self.paces[chore.kind]
        with pace.block(chore.amount - self.position.done) as updates:
            self.carry = self.blocks[chore.kind](self.carry, self.uploaded, first + updates)
            if int(self.carry.state.step) < first + updates:
                raise self.divergence()
        self.actor = None
        if chore.kind == "adapt":
            self.adapted = None
        self.count_toward(chore, updates)

    def fit_units(self) -> None:
        # Skill paths may come from another environment, whose rewards are not the tasks'.
        job = self.job
        episodes = [path.episode for path in self.buffers.waiting if path.kind != "skill"]
        observations = np.concatenate([episode.observations for episode in episodes])
        rewards = np.concatenate([episode.rewards for episode in episodes])
        terminates, units = any(episode.terminated for episode in episodes), job.units
        if len(rewards) >= SHORTEST_WARMUP:
            statistics = observations, rewards, terminates
            units = fit_to_warmup(self.algorithm, units, job.unfitted, *statistics)
        else:
            warning = (
                f"The initial {count(len(rewards), 'step')} are too few to measure any spread, so "
                f"nothing is standardised. Raise --num-initial-steps to get {SHORTEST_WARMUP}."
            )
            self.warn_once(warning, warning)
        self.job = dataclasses.replace(job, units=units, unfitted=())
        self.actor = None
        self.buffers.flush(self.acting(), units)

    def collect(self, chore: Phase) -> None:
        """Play one episode of the chore."""
        position, units = self.position, self.job.units
        policy = self.acting()
        seed = episode_seed(self.settings.seed, position.episodes)
        rng, skills = np.random.default_rng([seed, 1]), []
        simulator = (chore.kind == "skill" and self.skill_simulator) or self.simulator
        act = self.behaviour(chore, policy, rng)

        def step(observation: Any) -> np.ndarray:
            if self.stop.is_set():
                raise Interrupted
            action = act(observation)
            skills.append(policy.skill or 0)
            return action

        try:
            task = rng.integers(len(self.tasks.training)) if chore.kind == "skill" else chore.owner
            self.family.select(self.tasks.training[task])
            left = self.job.plan.steps - position.steps
            episode = simulator.play(step, seed, min(left, LONGEST_EPISODE))
        except EnvironmentFailure as error:
            position.episodes += 1  # the episode is given up, or resuming would fail the same way
            raise self.failure(
                f"the environment failed at step {position.steps + simulator.steps:,}: {error}"
            ) from error.__cause__
        except InputError:  # the policy's own, when its output is NaN
            raise self.divergence() from None

        if chore.kind == "prior" and not position.paths:
            self.buffers.rings["contexts"].clear(chore.owner)
        self.buffers.waiting.append(Path(episode, np.array(skills), chore.kind, chore.owner))
        if not self.job.unfitted:
            self.buffers.flush(policy, units)
            if self.algorithm.normalize_observations:
                drift = watch.drift_warning(units.observation, episode.observations)
                self.warn_once(watch.DRIFT, drift)
        if chore.kind != "skill" and simulator.ended:
            self.ended.append([float(episode.rewards.sum()), len(skills)])
        position.paths, position.episodes = position.paths + 1, position.episodes + 1
        position.steps += len(skills)
        self.count_toward(chore, len(skills))

    def behaviour(
        self, chore: Phase, policy: AdaptivePolicy, rng: np.random.Generator
    ) -> Callable[[Any], np.ndarray]:
        """A function from an observation to the action to take, for one episode."""
        position, encoder, skills = self.position, policy._encoder, self.job.skills
        if chore.kind == "skill" or (chore.kind == "initial" and not self.job.spec.warm):
            if not skills:
                size, to_env = self.job.spec.action_size, self.job.units.action.to_env
                return lambda _: to_env(rng.uniform(-1, 1, size))
            # One skill for the whole episode, since a new one at each step would go nowhere.
            skill = chore.owner if chore.kind == "skill" else int(rng.integers(skills.num_skills))
            policy.skill = skill
            return lambda observation: skills(observation, skill)
        if position.paths % self.algorithm.update_post_train == 0:
            memory = encoder.empty()
            if chore.kind in ("posterior", "extra"):
                try:
                    memory = encoder.read(memory, self.buffers.context(chore.owner, rng))
                except FloatingPointError:
                    raise self.divergence() from None
            position.belief = np.array(encoder.belief(memory)).tolist()
        belief = Belief(*np.array(position.belief))
        policy._begin(belief.draw(rng.standard_normal(encoder.code_size)))
        return lambda observation: policy.sample(observation, rng)

    def roll_out(self, env: Simulator) -> tuple[Evaluation, dict[str, float]]:
        tasks, episodes = self.tasks.validation, self.episodes
        result = meta_test(self.policy(), env, tasks, episodes, EVALUATION_SEED)
        means = enumerate(result.adaptation or (), 1)
        return result, {f"return_episode_{number}": mean for number, mean in means}

    def take_metrics(self) -> dict[str, float]:
        counted = {"updates": int(self.carry.state.step), "epoch": self.position.epoch}
        means = np.mean(self.ended, axis=0).tolist() if self.ended else []
        self.ended = []
        episodes = dict(zip(("episode_return", "episode_length"), means, strict=False))
        return counted | super().take_metrics() | episodes

    def checkpoint(self) -> Checkpoint:
        waiting, arrays = self.buffers.state()
        info = {
            "position": dataclasses.asdict(self.position),
            "ended": self.ended,
            "reasoned": self.adapted is not None,
            "waiting": waiting,
            "unfitted": self.job.unfitted,
        }
        return dataclasses.replace(self.weights(), online=OnlineState(info, arrays))

    def summary(self) -> dict[str, Any]:
        final = self.run.metrics[-1]
        means = [value for key, value in final.items() if key.startswith("return_episode_")]
        return super().summary() | {"adaptation": means or None}
