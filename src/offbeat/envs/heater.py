"""A heater whose thermometer answers late."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np

from offbeat.base.shapes import Float

AMBIENT, GAIN = 20.0, 0.6  # °C, and °C for each % of power in the long run
DEAD_STEPS = 3
# The share of the way to its input's temperature that each part goes in a step.
ELEMENT_RATE, SENSOR_RATE = 0.15, 0.3
NOISE, SET_POINT_STEPS = 0.05, 50


class Heater(gym.Env):
    """It shows [temperature, set point] in °C, and takes the power in %.

    Power reaches the element three steps late, and the sensor lags behind the element. A step
    costs how far the next reading lies from the set point.
    """

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = gym.spaces.Box(0, 100, (1,), np.float64)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Float[np.ndarray, "2"], dict[str, Any]]:
        super().reset(seed=seed)
        self._element = self._sensor = self.np_random.uniform(AMBIENT, AMBIENT + 10)
        self._delayed, self._steps = deque([0.0] * DEAD_STEPS), 0
        return self._observe(), {}

    def step(
        self, action: Float[np.ndarray, "1"]
    ) -> tuple[Float[np.ndarray, "2"], float, bool, bool, dict[str, Any]]:
        self._delayed.append(float(np.clip(action[0], 0, 100)))
        target = AMBIENT + GAIN * self._delayed.popleft()
        self._element += ELEMENT_RATE * (target - self._element)
        self._sensor += SENSOR_RATE * (self._element - self._sensor)
        self._steps += 1
        set_point, observation = self._set_point, self._observe()
        return observation, -abs(observation[0] - set_point), False, False, {}

    def _observe(self) -> Float[np.ndarray, "2"]:
        if self._steps % SET_POINT_STEPS == 0:
            self._set_point: float = float(self.np_random.integers(35, 66))
        return np.array([round(self._sensor + self.np_random.normal(0, NOISE), 2), self._set_point])
