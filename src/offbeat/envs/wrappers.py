"""Wrappers for training. They draw by the reset's seed, so episodes can be replayed."""

from typing import Any

import gymnasium as gym
import numpy as np

from offbeat.envs.family import Family, is_family
from offbeat.envs.gym_spaces import from_gym, value_of
from offbeat.envs.info import EnvInfo
from offbeat.spaces.history import History
from offbeat.spaces.rate_limit import RateLimit

# Enough that skills cannot fit the quirks of a few tasks.
_TRAINING_TASKS = 101


class WithSkill(gym.ObservationWrapper):
    """The observation is a pair: the environment's own, and the skill that is to act on it.

    A skill lasts for `hold` steps, or else for the episode.
    """

    def __init__(self, env: gym.Env, skills: int, hold: int | None = None) -> None:
        super().__init__(env)
        self._skills, self._hold, self._skill = skills, hold, 0
        self.observation_space = gym.spaces.Tuple(
            [env.observation_space, gym.spaces.Discrete(skills)]
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        assert seed is not None
        self._skill, self._steps = seed % self._skills, 0
        self._rng = np.random.default_rng([seed, 1])
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        self._steps += 1
        if self._hold and self._steps % self._hold == 0:
            self._skill = int(self._rng.integers(self._skills))
        return super().step(action)

    def observation(self, observation: Any) -> tuple[Any, int]:
        return observation, self._skill


class WithHistory(gym.Wrapper):
    """The observation is a flat row with the steps before it.

    A rate limit acts here, as a part of the plant: a learner is judged by what it asked for.
    """

    def __init__(self, env: gym.Env, history: History, rate_limit: RateLimit | None = None) -> None:
        super().__init__(env)
        self._history, self._own = history, EnvInfo.of(env).observation_space
        self._actions, self._rate_limit = from_gym(env.action_space, bounds=False), rate_limit
        shape = history.first(np.zeros(self._own.size)).shape
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, shape, np.float64)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        self._row = self._history.first(self._own.flatten(observation, "the observation"))
        return self._row, info

    def step(self, action: Any) -> Any:
        # A copy, before the environment can change it.
        given = self._actions.flatten(action, "the action").astype(float)
        if self._rate_limit:
            last = self._row[2 * self._own.size :][: len(given)]
            given = self._rate_limit(given, last)
            action = value_of(self.action_space, given)
        observation, *rest = self.env.step(action)
        row = self._own.flatten(observation, "the observation")
        self._row = self._history.next(self._row, given, row)
        return self._row, *rest


class _OnTrainingTasks(gym.Wrapper):
    def __init__(self, env: gym.Env, seed: int) -> None:
        super().__init__(env)
        self._family = Family(env)
        self._tasks = self._family.draw(_TRAINING_TASKS, "training", seed)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        assert seed is not None
        # Not the seed's remainder, which would tie the task to the skill.
        index = gym.utils.seeding.np_random(seed)[0].integers(len(self._tasks))
        self._family.select(self._tasks[index])
        return super().reset(seed=seed, options=options)


def on_training_tasks(env: gym.Env, seed: int) -> gym.Env:
    """A family whose every episode is of some training task; any other environment as it is."""
    return _OnTrainingTasks(env, seed) if is_family(env) else env
