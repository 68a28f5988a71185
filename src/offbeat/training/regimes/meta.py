"""Meta-RL: learning on a family of tasks, to adapt to new ones."""

import dataclasses
from typing import Any, cast

from offbeat.algorithms.meta import MetaAlgorithm
from offbeat.base.errors import InputError
from offbeat.data.episodes import Episodes
from offbeat.envs.family import Family, fingerprints, overlap_warning
from offbeat.envs.make import EnvSource, opened
from offbeat.envs.simulator import Simulator
from offbeat.evaluation.rollout import Evaluation, meta_test
from offbeat.learner.algorithm import Algorithm, Spec
from offbeat.policy.load import make_policy
from offbeat.policy.params import Adaptation, PolicyParams
from offbeat.runs.checkpoints import Checkpoint
from offbeat.runs.config import Config, OnlineSettings
from offbeat.training.inherit import REWARD_SETTINGS
from offbeat.training.job import Job
from offbeat.training.problem import Problem
from offbeat.training.regimes.base import EVALUATION_SEED, Loop, Regime, require_same
from offbeat.training.regimes.meta_loop import MetaLoop
from offbeat.training.regimes.skills import WITHOUT_DATA, time_limit_warning
from offbeat.training.run_state import RunState
from offbeat.training.schedule import Schedule, steps_of
from offbeat.training.warm_start import Initialization, saved_checkpoint

# The posterior improves between episodes, so a family with long ones needs more steps.
_USUAL_EPISODES, _MOST_USUAL_STEPS = 1500, 300_000


class TaskFamilyRegime(Regime):
    """Any regime that infers a latent task variable. Its policy may choose among `skills`."""

    unused = WITHOUT_DATA | OnlineSettings.fields().keys() - {"replay_size"}
    skills: PolicyParams | None = None
    skill_env: str | None = None  # where their paths are collected, if not on the tasks

    def schedule(self, config: Config, has_data: bool) -> Schedule:
        """The loop's epochs decide when the updates fall."""
        steps, info = steps_of(config), self.inputs.info
        if config.run.steps is None and info:
            limit = info.limit_override or info.time_limit or 0
            steps = min(max(steps, _USUAL_EPISODES * limit), _MOST_USUAL_STEPS)
        return Schedule(0, steps, online=True, settings={"steps": steps})

    def check(self, config: Config, problem: Problem) -> tuple[Algorithm, Problem]:
        algorithm, checkpoint = cast(MetaAlgorithm, config.algorithm), self.inputs.checkpoint
        with opened(cast(EnvSource, self.inputs.env)) as env:
            family = Family(env)
            self._training = family.draw(algorithm.num_train_tasks, "training", config.run.seed)
            # The same for every seed, so that runs can be compared.
            self._validation = family.draw(algorithm.num_test_tasks, "validation", 0)
        self._fingerprints = fingerprints(self._training)
        if checkpoint and self._fingerprints != checkpoint.policy.provenance["tasks"]:
            raise InputError(
                "the family gives other training tasks than when the run began. Have draw_tasks "
                "use only the generator that it is given, or start anew with --init-from "
                f"{self.inputs.out}."
            )
        return algorithm, problem

    def initialize(self, config: Config, problem: Problem, schedule: Schedule) -> Initialization:
        start = super().initialize(config, problem, schedule)
        saved = saved_checkpoint(config.run.init_from) if config.run.init_from else None
        algorithm = cast(MetaAlgorithm, start.algorithm)
        if not saved or all(saved.config[n] == getattr(algorithm, n) for n in REWARD_SETTINGS):
            return start
        # The encoder reads rewards, so their standardisation must stay.
        old = saved.reward_scaler
        scale = old.scale / saved.config["reward_scale"] * algorithm.reward_scale
        reward = dataclasses.replace(old, scale=scale, offset=algorithm.reward_offset)
        scalers = dataclasses.replace(start.scalers, reward=reward)
        return dataclasses.replace(start, scalers=scalers, unfitted=())

    def check_saved(self, algorithm: Algorithm, checkpoint: Checkpoint) -> None:
        require_same(algorithm, checkpoint)

    def replay_bytes(self, config: Config, schedule: Schedule, spec: Spec) -> int:
        """A task has room for twice its share of the run, both on the host and on the device."""
        rows = min(config.online.replay_size, min(2, len(self._training)) * schedule.env_steps)
        actions = cast(MetaAlgorithm, config.algorithm).skills or spec.action_size
        return 2 * rows * 4 * (2 * spec.observation_size + actions + 3)

    def warnings(self, job: Job, data: Episodes | None) -> list[str]:
        warnings = time_limit_warning(job, "task")
        initial = cast(MetaAlgorithm, job.algorithm).num_initial_steps or 0
        if 0 < job.schedule.steps <= len(self._training) * initial:
            warnings.append(
                "The random steps at the start use up the run, so the controller never acts. Raise "
                "--steps, or lower --num-train-tasks or --num-initial-steps."
            )
        if job.config.run.eval_episodes:
            warnings += overlap_warning(self._validation, self._fingerprints)
        return warnings

    def loop(self, state: RunState, checkpoint: Checkpoint | None) -> Loop:
        self._loop = MetaLoop(state, checkpoint, self._training, self._latest, self.skill_env)
        return self._loop

    def policy(self, state: RunState) -> PolicyParams:
        return self._loop.adapted or self._latest(state)

    def _latest(self, state: RunState) -> PolicyParams:
        params, algorithm = super().policy(state), cast(MetaAlgorithm, state.job.algorithm)
        adaptation = Adaptation(
            algorithm.encoder(state.carry.state),
            state.scalers.reward.center,
            state.scalers.reward.scale / algorithm.reward_scale,
            algorithm.use_next_obs_in_context,
            algorithm.steps_per_action,
        )
        provenance = {**params.provenance, "tasks": self._fingerprints}
        return dataclasses.replace(
            params, adaptation=adaptation, skills=self.skills, provenance=provenance
        )

    def evaluate(self, state: RunState, env: Simulator) -> tuple[Evaluation, dict[str, float]]:
        policy = make_policy(self.policy(state))
        result = meta_test(policy, env, self._validation, state.eval_episodes, EVALUATION_SEED)
        means = enumerate(result.adaptation or (), 1)
        return result, {f"return_episode_{number}": mean for number, mean in means}

    def finish(self, state: RunState) -> dict[str, Any]:
        final = state.run.metrics[-1]
        means = [value for key, value in final.items() if key.startswith("return_episode_")]
        return {"adaptation": means or None}


class MetaRegime(TaskFamilyRegime):
    """The policy gives the environment's actions itself."""
