"""A learned reward as a Gymnasium wrapper, for any library's agents."""

import copy
import os
from typing import Any

import gymnasium as gym
import numpy as np

from offbeat.base.errors import InputError
from offbeat.envs.info import EnvInfo
from offbeat.policy.reward import JUDGED_STEPS, Reward, check_fit, judged, load_reward, warn_once


class LearnedRewardWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Pays a learned reward. The environment's own is in `info["true_reward"]`.

    A terminating step also pays for the absorbing state that follows it for ever, discounted by
    `discount`. Give your agent's; by default it is the one that the reward was learned with.
    """

    def __init__(
        self, env: gym.Env, reward: Reward | str | os.PathLike[str], discount: float | None = None
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, reward=reward, discount=discount)
        super().__init__(env)
        self._reward = reward if isinstance(reward, Reward) else load_reward(reward)
        info = EnvInfo.of(env)
        check_fit(self._reward, info.observation_space, info.action_space, info.name)
        self._ending, after_end = 0.0, self._reward.absorbing_reward
        if after_end is not None:
            discount = self._reward.discount if discount is None else discount
            if not 0 <= discount < 1:
                raise InputError(f"discount must be at least 0 and below 1, not {discount!r}.")
            self._ending = after_end * discount / (1 - discount)
        self._observation: Any = None
        self._far: list[bool] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._observation = copy.deepcopy(observation)  # some environments reuse one array
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, true_reward, terminated, truncated, info = self.env.step(action)
        reward, far = judged(self._reward, self._observation, action, observation, terminated)
        self._far.append(bool(far))
        if terminated or truncated or len(self._far) == JUDGED_STEPS:
            warn_once(self._reward, np.array(self._far))
            self._far = []
        self._observation = copy.deepcopy(observation)
        paid = float(reward) + self._ending * bool(terminated)
        info = {**info, "true_reward": true_reward}
        return observation, paid, terminated, truncated, info
