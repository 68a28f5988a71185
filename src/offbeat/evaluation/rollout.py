"""Measuring a policy by running it in a simulator."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from offbeat.base.errors import InputError
from offbeat.base.settings import Settings, setting
from offbeat.envs.d4rl import reference_scores, task_of
from offbeat.envs.make import ENV_KWARGS_HELP, EnvSource, opened, with_kwargs
from offbeat.envs.simulator import LONGEST_EPISODE, EnvironmentFailure, Episode, Simulator
from offbeat.policy.policy import Policy, load_policy

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class RolloutSettings(Settings):
    episodes: int = setting(10, "Episodes to run.", at_least=1)
    seed: int = setting(0, "Episode i is reset with this seed plus i.", at_least=0, below=2**32)
    max_episode_steps: int | None = setting(None, "The simulator's time limit.", at_least=1)
    env_kwargs: dict[str, Any] | None = setting(None, ENV_KWARGS_HELP)


@dataclass(frozen=True)
class Evaluation:
    """Undiscounted returns in a simulator."""

    returns: list[float]
    return_mean: float
    return_std: float
    normalized_score: float | None  # D4RL's: 0 is a random policy and 100 an expert


def evaluate(
    policy: Policy | str | os.PathLike[str],
    *,
    env: EnvSource,
    episodes: int = RolloutSettings.episodes,
    seed: int = RolloutSettings.seed,
    max_episode_steps: int | None = None,
    env_kwargs: dict[str, Any] | None = None,
) -> Evaluation:
    """Run a policy (or a policy file, or a run folder's) in a Gymnasium environment.

    Episode i is reset with seed `seed + i`.
    """
    settings = RolloutSettings(
        episodes=episodes, seed=seed, max_episode_steps=max_episode_steps, env_kwargs=env_kwargs
    )
    if not isinstance(policy, Policy):
        policy = load_policy(policy)
    env = with_kwargs(env, settings.env_kwargs)
    with opened(env, settings.max_episode_steps) as made:
        simulator = Simulator(made)
        simulator.info.check_policy(policy.observation_space, policy.action_space, "the policy")
        return roll_out(policy, simulator, settings.episodes, settings.seed)


def roll_out(
    policy: Policy,
    simulator: Simulator,
    episodes: int,
    seed: int,
    watch: Callable[[Episode], None] | None = None,
) -> Evaluation:
    returns = []
    for index in range(episodes):
        episode = _play(policy, simulator, seed + index)
        returns.append(sum(episode.rewards.tolist()))
        if watch:
            watch(episode)
    mean = float(np.mean(returns))
    scores = _reference_scores(policy.provenance, simulator.info.id)
    normalized = 100 * (mean - scores[0]) / (scores[1] - scores[0]) if scores else None
    return Evaluation(returns, mean, float(np.std(returns)), normalized)


def _play(policy: Policy, simulator: Simulator, seed: int) -> Episode:
    try:
        episode = simulator.play(policy, seed)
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
    if scores and (not data_env or not env_id or task_of(data_env) == task_of(env_id)):
        return scores[0], scores[1]
    return reference_scores(env_id)
