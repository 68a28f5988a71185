"""Meta-RL whose policy chooses among fixed skills, which it finds first unless given some."""

import dataclasses
from typing import cast

from offbeat.algorithms.kant import Kant
from offbeat.base import store
from offbeat.base.errors import InputError, Interrupted, about
from offbeat.envs.info import EnvInfo
from offbeat.envs.simulator import EnvironmentFailure
from offbeat.learner.algorithm import Algorithm
from offbeat.policy.io import pack
from offbeat.policy.load import load_policy
from offbeat.policy.params import PolicyParams
from offbeat.policy.policy import params_of
from offbeat.runs import folder
from offbeat.runs.checkpoints import Checkpoint
from offbeat.runs.config import Config, RunSettings, SkillSettings
from offbeat.runs.folder import CONFIG_FILE, SKILLS, Run
from offbeat.spaces.kinds import Box, Space, knows_values, same_layout, within
from offbeat.training.context import SetupInputs
from offbeat.training.launch import resume_run, start_run
from offbeat.training.problem import Problem
from offbeat.training.regimes.base import Loop, require_same
from offbeat.training.regimes.meta import TaskFamilyRegime
from offbeat.training.run_state import RunState
from offbeat.training.warm_start import saved_checkpoint


class HierarchicalRegime(TaskFamilyRegime):
    settings = SkillSettings

    def __init__(self, config: Config, inputs: SetupInputs) -> None:
        super().__init__(config, inputs)
        self._settings = cast(SkillSettings, config.regime)
        self.skills = inputs.checkpoint.policy.skills if inputs.checkpoint else self._given(config)
        self.skill_env, place = self._settings.skill_env, inputs.out / SKILLS
        in_the_way = place.exists() and not folder.has_own_skills(inputs.out)
        if in_the_way and not (self.skills or inputs.resuming):
            raise InputError(
                f"{place} is in the way of the skills that this run would find. Give it with "
                "--skills, or give another --out."
            )

    def _given(self, config: Config) -> PolicyParams | None:
        """The skills of `--skills` or of `--init-from`."""
        skills = None
        if source := self._settings.skills:
            with about("--skills"):
                params = params_of(load_policy(source))
                if not (skills := params.skills or params).num_skills:
                    name = params.provenance.get("algorithm")
                    raise InputError(
                        f"{source} is a {name} policy with no skills. Give a diayn run."
                    )
        saved = saved_checkpoint(config.run.init_from) if config.run.init_from else None
        if not (saved and (own := saved.policy.skills)):
            return skills
        if skills and len({store.checksum({}, pack(one).arrays) for one in (skills, own)}) > 1:
            raise InputError("--init-from learned to pick among other skills. Leave --skills out.")
        return own

    def check(self, config: Config, problem: Problem) -> tuple[Algorithm, Problem]:
        """The skills, or the place where they will be found, must fit the family."""
        algorithm, skills = cast(Kant, super().check(config, problem)[0]), self.skills
        given = bool(self._settings.skills or config.run.init_from)
        if self.skill_env:
            if given and not algorithm.skill_reasoning:
                raise InputError(
                    "--skill-env does nothing without --skill-reasoning. Leave it out."
                )
            with about("--skill-env"):
                other = Problem.of_env(EnvInfo.probe(self.skill_env), config.data)
                _check_fit(other.observation_space, other.action_space, problem)
        if not skills:
            return dataclasses.replace(algorithm, num_skills=algorithm.skills), problem
        if given and self._settings.skill_steps is not None:
            raise InputError(
                "--skill-steps does nothing, since the skills are given. Leave it out."
            )
        with about("the skills"):
            _check_fit(skills.own_observation.space, skills.action.space, problem)
        if algorithm.num_skills not in (None, skills.num_skills):
            raise InputError(
                f"there are {skills.num_skills} skills, not {algorithm.num_skills}. "
                "Leave --num-skills out."
            )
        return dataclasses.replace(algorithm, num_skills=skills.num_skills), problem

    def check_saved(self, algorithm: Algorithm, checkpoint: Checkpoint) -> None:
        if checkpoint.policy.num_skills:
            require_same(algorithm, checkpoint, "Give it with --skills.")
        super().check_saved(algorithm, checkpoint)

    def loop(self, state: RunState, checkpoint: Checkpoint | None) -> Loop:
        self.skills = self.skills or self._discover(state)
        return super().loop(state, checkpoint)

    def _discover(self, state: RunState) -> PolicyParams:
        """Start or finish the DIAYN run inside this run's folder."""
        config, run, hint = state.job.config, state.job.config.run, state.resume_hint
        place, env = state.run.path / SKILLS, self.skill_env or self.inputs.given_env
        context = dataclasses.replace(state.context, on_metrics=None, resume_hint=hint)
        settings = RunSettings(
            env=self.skill_env or run.env,
            env_kwargs=None if self.skill_env else run.env_kwargs,
            steps=self._settings.skill_steps,
            seed=run.seed,
            device=run.device,
            max_episode_steps=run.max_episode_steps,
            eval_episodes=0 if run.eval_episodes == 0 else None,
        )
        algorithm = cast(Kant, config.algorithm)._discovery(state.job.spec)
        discovery = Config(algorithm, settings, config.data)
        try:
            if (place / CONFIG_FILE).exists():
                return params_of(resume_run(Run(place), env, run.device, context).policy)
            return params_of(start_run(discovery, place, env=env, context=context).policy)
        except Interrupted:
            raise Interrupted(f"Stopped while finding skills. {hint}") from None
        except EnvironmentFailure as error:
            raise EnvironmentFailure(f"finding skills, {error}") from error.__cause__


def _check_fit(observations: Space, actions: Space, problem: Problem) -> None:
    ours = problem.observation_space
    same = same_layout(observations, ours) and knows_values(observations, ours)
    inside = isinstance(actions, Box) and within(actions, problem.action_space)
    for what, fits, theirs, own in (
        ("observations", same, observations, ours),
        ("actions", inside, actions, problem.action_space),
    ):
        if not fits:
            raise InputError(
                f"the {what} are {theirs}, and those of {problem.owner} are {own}. "
                "Find skills in an environment with the same spaces."
            )
