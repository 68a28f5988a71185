"""Fitting a run's transforms to its data."""

import numpy as np

from offbeat.base.errors import InputError
from offbeat.core.algorithm import Algorithm, ValueAlgorithm
from offbeat.data.dataset import Dataset
from offbeat.spaces.kinds import Box
from offbeat.spaces.transforms import ActionTransform, ObservationTransform, RewardTransform, Units

# Where episodes terminate, a steady reward is a reason to survive and cannot be subtracted.
# Rewards are then scaled so that their mean stays within this size, and values within reach.
LARGEST_MEAN_REWARD = 4.0


def fit_units(algorithm: Algorithm, data: Dataset) -> Units:
    assert isinstance(data.action_space, Box)
    space = data.observation_space
    if algorithm.normalize_observations:
        observation = ObservationTransform.fit(
            space, data.observations, algorithm.observation_epsilon
        )
    else:
        observation = ObservationTransform.identity(space)
    return Units(observation, ActionTransform(data.action_space), fit_reward(algorithm, data))


def fit_reward(algorithm: Algorithm, data: Dataset) -> RewardTransform:
    if not isinstance(algorithm, ValueAlgorithm):
        return RewardTransform()
    assert data.rewards is not None
    center, factor = 0.0, 1.0
    if algorithm.reward_normalization == "std":
        mean = float(data.rewards.mean(dtype=np.float64))
        spread = float(data.rewards.std(dtype=np.float64))
        if data.episode_terminated.any() or spread <= 1e-7 * abs(mean):
            spread = max(spread, abs(mean) / LARGEST_MEAN_REWARD)
        else:
            center = mean
        factor = 1 / (spread or 1.0)
    elif algorithm.reward_normalization == "return-range":
        span = float(np.ptp(data.episode_returns))
        if span == 0:
            raise InputError(
                "--reward-normalization return-range needs episodes with different returns, "
                "and these are all equal. Use --reward-normalization std."
            )
        factor = (data.time_limit or int(data.episode_lengths.max())) / span
    return RewardTransform(center, factor * algorithm.reward_scale, algorithm.reward_offset)
