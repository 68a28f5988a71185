"""Measuring a policy by running it in a simulator."""

import copy
import dataclasses
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from offbeat.base.errors import InputError, about
from offbeat.base.files import output_file
from offbeat.base.settings import Settings, setting
from offbeat.envs.d4rl import domain_of, reference_scores
from offbeat.envs.family import Family, overlap_warning
from offbeat.envs.info import EnvInfo
from offbeat.envs.make import ENV_KWARGS_HELP, EnvSource, opened, with_kwargs
from offbeat.envs.simulator import LONGEST_EPISODE, EnvironmentFailure, Episode, Simulator
from offbeat.evaluation.video import VideoRecorder, with_rendering
from offbeat.policy.adaptive import META_TEST_EPISODES, AdaptivePolicy, observe_rows
from offbeat.policy.load import make_policy, without_formulas
from offbeat.policy.policy import Policy, params_of
from offbeat.policy.skills import SkillPolicy

logger = logging.getLogger(__name__)

IN_MODEL = (
    "This is a score in the plant model, not on the plant, and a policy can learn a model's "
    "errors. For a verdict against the present controller, run offbeat evaluate with --data."
)
USUAL_EPISODES, USUAL_TASKS = 10, 100
_SEEDS_A_TASK = 1000
SKILL_HELP = "The skill of a diayn policy, from 0. By default the episodes take the skills in turn."


@dataclass(frozen=True, kw_only=True)
class RolloutSettings(Settings):
    episodes: int | None = setting(
        None,
        "The number of episodes to run. By default it is 10, or in a meta-test 3 on each task.",
        at_least=1,
    )
    tasks: int | None = setting(
        None,
        "Run the meta-test on this many held-out tasks of a family. Default: 100 for a policy "
        "that adapts.",
        at_least=1,
        at_most=100_000,
    )
    skill: int | None = setting(None, SKILL_HELP, at_least=0)
    seed: int = setting(0, "Episode i is reset with this seed plus i.", at_least=0, below=2**32)
    max_episode_steps: int | None = setting(None, "The environment's time limit.", at_least=1)
    env_kwargs: dict[str, Any] | None = setting(None, ENV_KWARGS_HELP)
    video: str | None = setting(
        None, "A .gif file to record the first episode in, or in a meta-test the first task."
    )


@dataclass(frozen=True)
class Evaluation:
    """Undiscounted returns in a simulator."""

    returns: list[float]
    return_mean: float
    return_std: float
    normalized_score: float | None  # D4RL's: 0 is a random policy and 100 an expert
    # In a meta-test, the mean return of each task's episode 1, 2, 3, ... The rest is then about
    # each task's last episode.
    adaptation: list[float] | None = None
    in_model: bool = False  # the simulator is a plant model, so the returns are not the plant's


def simulate(policy: Policy, env: EnvSource, settings: RolloutSettings) -> Evaluation:
    """Plain rollouts, or a meta-test."""
    env = with_kwargs(env, settings.env_kwargs)
    adapts = bool(settings.tasks) or isinstance(policy, AdaptivePolicy)
    episodes = settings.episodes or (META_TEST_EPISODES if adapts else USUAL_EPISODES)
    video = None if settings.video is None else output_file(settings.video, "--video", ".gif")
    with opened(with_rendering(env) if video else env, settings.max_episode_steps) as made:
        recorder = VideoRecorder(made, episodes if adapts else 1)
        simulator = Simulator(recorder if video else made)
        check_can_act(policy, simulator.info)
        for warning in simulator.info.model.warnings if simulator.info.model else ():
            logger.warning(warning)
        if adapts:
            held_out = Family(made).draw(settings.tasks or USUAL_TASKS, "test", settings.seed)
            for warning in overlap_warning(held_out, set(policy.provenance.get("tasks", ()))):
                logger.warning(warning)
            result = meta_test(policy, simulator, held_out, episodes, settings.seed)
        else:
            result = roll_out(policy, simulator, episodes, settings.seed)
    if video:
        recorder.save(video)
    return result


def check_can_act(policy: Policy, env: EnvInfo) -> None:
    policy = for_env(policy, env)
    env.check_columns(policy.observation_names, policy.action_names, policy.labels, "the policy")
    env.check_policy(policy.observation_space, policy.action_space, "the policy")


def for_env(policy: Policy, env: EnvInfo) -> Policy:
    """A plant model has computed any formulas already."""
    return without_formulas(policy) if env.formulas else policy


def with_skill(policy: Policy, skill: int | None) -> Policy:
    """The policy as `--skill` makes it."""
    if skill is None:
        return policy
    if not isinstance(policy, SkillPolicy):
        raise InputError("--skill does nothing, since the policy takes no skill. Leave it out.")
    with about("--skill"):
        return policy.with_skill(skill)


def for_episode(policy: Policy, number: int) -> Policy:
    """The policy, ready for its episode `number`. `with_own_state` has readied it for number 0."""
    if isinstance(policy, SkillPolicy):
        policy = policy.with_skill(number % policy.num_skills)
    if number:
        policy.reset()
    return policy


def with_own_state(policy: Policy, seed: int, env: EnvInfo) -> Policy:
    """A copy that starts afresh, so that the caller's policy keeps its belief."""
    policy = copy.copy(for_env(policy, env))
    if policy.labels:  # an environment has codes for them
        policy = make_policy(dataclasses.replace(params_of(policy), labels={}))
    if isinstance(policy, AdaptivePolicy):
        policy.reset_belief(seed)
    else:
        policy.reset()
    return policy


def observe_episode(policy: Policy, episode: Episode) -> None:
    if isinstance(policy, AdaptivePolicy):
        observe_rows(policy, transitions_of(episode))


def transitions_of(episode: Episode) -> dict[str, np.ndarray]:
    """As a policy's context takes them."""
    return {
        "observation": episode.observations[:-1],
        "action": episode.actions,
        "reward": episode.rewards[:, None],
        "next_observation": episode.observations[1:],
    }


def roll_out(
    policy: Policy,
    simulator: Simulator,
    episodes: int,
    seed: int,
    watch: Callable[[Episode], None] | None = None,
) -> Evaluation:
    """Episodes in a row. A policy that adapts starts afresh, and learns from each."""
    policy, returns = with_own_state(policy, seed, simulator.info), []
    for index in range(episodes):
        episode = _play(for_episode(policy, index), simulator, seed + index)
        returns.append(sum(episode.rewards.tolist()))
        if watch:
            watch(episode)
    return _summarize(returns, policy, simulator)


def meta_test(
    policy: Policy, simulator: Simulator, tasks: Sequence[Any], episodes: int, seed: int
) -> Evaluation:
    family, returns = Family(simulator.env), []
    for number, task in enumerate(tasks):
        family.select(task)
        # A task's first episodes do not depend on how many follow.
        returns.append(roll_out(policy, simulator, episodes, seed + number * _SEEDS_A_TASK).returns)
    last = _summarize([row[-1] for row in returns], policy, simulator)
    return dataclasses.replace(last, adaptation=np.mean(returns, axis=0).tolist())


def _summarize(returns: list[float], policy: Policy, simulator: Simulator) -> Evaluation:
    mean = float(np.mean(returns))
    scores = _reference_scores(policy.provenance, simulator.info.id)
    normalized = 100 * (mean - scores[0]) / (scores[1] - scores[0]) if scores else None
    return Evaluation(
        returns, mean, float(np.std(returns)), normalized, None, simulator.info.is_model
    )


def _play(policy: Policy, simulator: Simulator, seed: int) -> Episode:
    try:
        episode = simulator.play(policy, seed)
        observe_episode(policy, episode)
    except InputError as error:
        raise EnvironmentFailure(
            f"the environment failed at step {simulator.steps} of the episode with seed {seed}: "
            f"{error}"
        ) from error.__cause__
    if simulator.steps == LONGEST_EPISODE:
        logger.warning(
            f"An episode was stopped after {LONGEST_EPISODE:,} steps. Give --max-episode-steps."
        )
    return episode


def _reference_scores(provenance: dict[str, Any], env_id: str | None) -> tuple[float, float] | None:
    """The dataset's own scores where they are for this task, else D4RL's."""
    data = provenance.get("data", {})
    scores, data_env = data.get("reference_scores"), data.get("env")
    if scores and (not data_env or not env_id or domain_of(data_env) == domain_of(env_id)):
        return scores[0], scores[1]
    return reference_scores(env_id)
