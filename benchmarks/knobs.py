"""Simulators with as many observations as walker-walk, and three settings a knob, at no cost."""

import gymnasium as gym
import numpy as np


class Knobs(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (24,), np.float64)

    def __init__(self, knobs):
        self.action_space = gym.spaces.MultiDiscrete([3] * knobs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.normal(size=24), {}

    def step(self, action):
        return self.np_random.normal(size=24), action.mean(), False, False, {}


for knobs in 6, 38:
    gym.register(f"Knobs{knobs}-v0", Knobs, max_episode_steps=1000, kwargs={"knobs": knobs})
