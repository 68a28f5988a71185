"""Measuring a policy by running it in a simulator."""

import logging
import math
import os
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from offbeat.base.errors import InputError
from offbeat.base.settings import Settings, setting
from offbeat.envs.d4rl import reference_scores, task_of
from offbeat.envs.info import EnvInfo
from offbeat.envs.make import EnvSource, make_env
from offbeat.policy.policy import Policy, load_policy
from offbeat.spaces.kinds import Box

logger = logging.getLogger(__name__)

# An environment without a time limit could keep a good policy going for ever.
LONGEST_EPISODE = 100_000


@dataclass(frozen=True, kw_only=True)
class RolloutSettings(Settings):
    episodes: int = setting(10, "Episodes to run.", at_least=1)
    seed: int = setting(0, "Episode i is reset with this seed plus i.", at_least=0, below=2**32)
    max_episode_steps: int | None = setting(None, "The simulator's time limit.", at_least=1)


@dataclass(frozen=True)
class Evaluation:
    """Undiscounted returns in a simulator."""

    returns: list[float]
    return_mean: float
    return_std: float
    normalized_score: float | None  # D4RL's: 0 is a random policy and 100 an expert


class EnvironmentFailure(InputError):
    """An environment raised an error, or returned values that are not finite."""


def evaluate(
    policy: Policy | str | os.PathLike[str],
    *,
    env: EnvSource,
    episodes: int = RolloutSettings.episodes,
    seed: int = RolloutSettings.seed,
    max_episode_steps: int | None = None,
) -> Evaluation:
    """Run a policy (or a policy file, or a run folder's) in a Gymnasium environment.

    Episode i is reset with seed `seed + i`.
    """
    settings = RolloutSettings(episodes=episodes, seed=seed, max_episode_steps=max_episode_steps)
    if not isinstance(policy, Policy):
        policy = load_policy(policy)
    with closing(make_env(env, settings.max_episode_steps)) as simulator:
        info = EnvInfo.of(simulator)
        info.check_fit(policy.observation_space, policy.action_space, "the policy")
        if not isinstance(info.action_space, Box):
            raise InputError(
                f"the policy's actions are continuous, and those of {info.name} are discrete. "
                "Check --env."
            )
        return roll_out(policy, simulator, settings.episodes, settings.seed)


def roll_out(policy: Policy, env: gym.Env, episodes: int, seed: int) -> Evaluation:
    returns = [_episode_return(policy, env, seed + index) for index in range(episodes)]
    mean = float(np.mean(returns))
    scores = _reference_scores(policy.provenance, env.spec.id if env.spec else None)
    normalized = 100 * (mean - scores[0]) / (scores[1] - scores[0]) if scores else None
    return Evaluation(returns, mean, float(np.std(returns)), normalized)


def _episode_return(policy: Policy, env: gym.Env, seed: int) -> float:
    total, step = 0.0, 0
    shape, dtype = env.action_space.shape or (), env.action_space.dtype
    try:
        observation, _ = env.reset(seed=seed)
        for step in range(1, LONGEST_EPISODE + 1):  # noqa: B007 (the message below needs it)
            action = policy(observation).reshape(shape)
            if np.issubdtype(dtype, np.integer):
                action = np.rint(action).astype(dtype)
            observation, reward, terminated, truncated, _ = env.step(action)
            total += float(np.asarray(reward).item())
            if not math.isfinite(total):
                raise ValueError(f"the reward is {reward}")
            if terminated or truncated:
                return total
    except Exception as error:
        raise EnvironmentFailure(
            f"the environment failed at step {step} of the episode with seed {seed}: "
            f"{type(error).__name__}: {error}"
        ) from error
    logger.warning(
        f"An episode was stopped after {LONGEST_EPISODE:,} steps. Give --max-episode-steps."
    )
    return total


def _reference_scores(provenance: dict[str, Any], env_id: str | None) -> tuple[float, float] | None:
    """The dataset's own scores where they are for this task, else D4RL's."""
    data = provenance.get("data", {})
    scores, data_env = data.get("reference_scores"), data.get("env")
    if scores and (not data_env or not env_id or task_of(data_env) == task_of(env_id)):
        return scores[0], scores[1]
    return reference_scores(env_id)
