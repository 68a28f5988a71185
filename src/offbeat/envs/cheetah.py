"""The two families of running tasks of Finn et al. (2017), on Gymnasium's half-cheetah."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from gymnasium.envs.mujoco.half_cheetah_v5 import HalfCheetahEnv
from gymnasium.utils import EzPickle

CONTROL_COST = 0.05
TOP_SPEED = 3.0


class _Cheetah(HalfCheetahEnv, ABC):
    def __init__(self, **kwargs: Any) -> None:
        usual: dict[str, Any] = {"ctrl_cost_weight": CONTROL_COST}
        super().__init__(**usual | kwargs)
        EzPickle.__init__(self, **kwargs)
        self.task = 1.0

    def set_task(self, task: float) -> None:
        self.task = float(task)

    @abstractmethod
    def forward_reward(self, speed: float) -> float:
        """The reward for this speed, before the cost of control."""

    def step(self, action: Any) -> Any:
        observation, _, terminated, truncated, info = super().step(action)
        info["reward_forward"] = self.forward_reward(float(info["x_velocity"]))
        reward = info["reward_forward"] + float(info["reward_ctrl"])
        return observation, reward, terminated, truncated, info


class HalfCheetahVel(_Cheetah):
    """A task is the speed to run at."""

    def draw_tasks(self, count: int, rng: np.random.Generator, held_out: bool) -> list[float]:
        return rng.uniform(0, TOP_SPEED, count).tolist()

    def forward_reward(self, speed: float) -> float:
        return -abs(speed - self.task)


class HalfCheetahDir(_Cheetah):
    """A task is the direction to run in. There are only two, so none can be held out."""

    def draw_tasks(self, count: int, rng: np.random.Generator, held_out: bool) -> list[float]:
        return [1.0, -1.0]

    def forward_reward(self, speed: float) -> float:
        return self.task * speed
