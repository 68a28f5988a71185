"""What a meta-training run needs beside its simulator: its tasks, and for Kant its skills."""

import dataclasses
from dataclasses import dataclass
from typing import Any, cast

from offbeat.algorithms.diayn import DIAYN
from offbeat.algorithms.kant import Kant
from offbeat.algorithms.meta import MetaAlgorithm
from offbeat.base import store
from offbeat.base.errors import InputError, about
from offbeat.envs.family import Family, fingerprints
from offbeat.envs.info import EnvInfo
from offbeat.envs.make import EnvSource, opened
from offbeat.policy.adaptive import AdaptivePolicy
from offbeat.policy.io import load_policy
from offbeat.policy.skills import SkillPolicy
from offbeat.runs.config import Config, RunSettings
from offbeat.spaces.kinds import Box, knows_values, same_layout, within
from offbeat.training.task import Task
from offbeat.training.warm_start import saved_checkpoint


@dataclass(frozen=True)
class Tasks:
    training: list[Any]
    validation: list[Any]  # held out, for the run's own evaluations
    marks: list[str]  # the training tasks' fingerprints

    @classmethod
    def draw(cls, algorithm: MetaAlgorithm, env: EnvSource, seed: int) -> "Tasks":
        with opened(env) as made:
            family = Family(made)
            training = family.draw(algorithm.num_train_tasks, "training", seed)
            # The same for every seed, so that runs can be compared.
            validation = family.draw(algorithm.num_test_tasks, "validation", 0)
        return cls(training, validation, fingerprints(training))


def given_skills(config: Config) -> SkillPolicy | None:
    """The skills of `--skills` or of `--init-from`. Without either, Kant finds its own."""
    skills, source = None, config.skills.skills
    if source:
        with about("--skills"):
            policy = load_policy(source)
            found = policy._skills if isinstance(policy, AdaptivePolicy) else policy
            if not isinstance(found, SkillPolicy):
                name = policy.provenance.get("algorithm")
                raise InputError(f"{source} is a {name} policy with no skills. Give a diayn run.")
        skills = found
    saved = config.run.init_from and config.algorithm.picks_skills
    checkpoint = saved_checkpoint(str(config.run.init_from)) if saved else None
    if checkpoint and isinstance(checkpoint.policy, AdaptivePolicy) and checkpoint.policy._skills:
        own = checkpoint.policy._skills
        if skills and _checksum(skills) != _checksum(own):
            raise InputError("--init-from learned to pick among other skills. Leave --skills out.")
        return own
    return skills


def _checksum(skills: SkillPolicy) -> str:
    return store.checksum({}, skills._pack().arrays)


def with_skills(config: Config, task: Task, skills: SkillPolicy | None) -> Config:
    """Check that Kant's skills, or the place where it will find them, fit the family."""
    algorithm, settings = cast(Kant, config.algorithm), config.skills
    given = bool(settings.skills or config.run.init_from)
    if settings.skill_env:
        if given and not algorithm.skill_reasoning:
            raise InputError("--skill-env does nothing without --skill-reasoning. Leave it out.")
        with about("--skill-env"):
            info = EnvInfo.probe(settings.skill_env)
            _check_fit(info.observation_space, Task.of_env(info, config.data).action_space, task)
    if not skills:
        return dataclasses.replace(
            config, algorithm=dataclasses.replace(algorithm, num_skills=algorithm.skills)
        )
    if given and settings.skill_steps is not None:
        raise InputError("--skill-steps does nothing, since the skills are given. Leave it out.")
    with about("the skills"):
        _check_fit(skills.observation_space, skills.action_space, task)
    if algorithm.num_skills not in (None, skills.num_skills):
        raise InputError(
            f"there are {skills.num_skills} skills, not {algorithm.num_skills}. "
            "Leave --num-skills out."
        )
    return dataclasses.replace(
        config, algorithm=dataclasses.replace(algorithm, num_skills=skills.num_skills)
    )


def _check_fit(observations: Any, actions: Any, task: Task) -> None:
    ours = task.observation_space
    same = same_layout(observations, ours) and knows_values(observations, ours)
    inside = isinstance(actions, Box) and within(actions, task.action_space)
    for what, fits, theirs, own in (
        ("observations", same, observations, ours),
        ("actions", inside, actions, task.action_space),
    ):
        if not fits:
            raise InputError(
                f"the {what} are {theirs}, and those of {task.owner} are {own}. "
                "Find skills in an environment with the same spaces."
            )


def discovery_config(config: Config) -> Config:
    """The DIAYN run that comes before a Kant run with no skills."""
    run, settings = config.run, config.skills
    discovery = RunSettings(
        env=settings.skill_env or run.env,
        env_kwargs=None if settings.skill_env else run.env_kwargs,
        steps=settings.skill_steps,
        seed=run.seed,
        device=run.device,
        max_episode_steps=run.max_episode_steps,
        eval_episodes=0 if run.eval_episodes == 0 else None,
    )
    return Config(DIAYN(num_skills=cast(Kant, config.algorithm).skills), discovery, config.data)
