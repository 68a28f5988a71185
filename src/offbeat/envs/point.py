"""A point that must find a goal that it cannot see (Rakelly et al., 2019)."""

from typing import Any

import gymnasium as gym
import numpy as np

from offbeat.base.shapes import Float

SPEED = 0.1
SPARSE_RADIUS = 0.2


class PointGoal(gym.Env):
    """It starts at the origin and sees its position. A task is a goal on the unit circle.

    Each step costs the distance to the goal. If `sparse`, the goal lies on the upper half of the
    circle, and only steps that end near it are paid.
    """

    def __init__(self, sparse: bool = False) -> None:
        self._sparse, self.goal = sparse, np.array([0.0, 1.0])
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.action_space = gym.spaces.Box(-SPEED, SPEED, (2,), np.float32)

    def draw_tasks(
        self, count: int, rng: np.random.Generator, held_out: bool
    ) -> list[Float[np.ndarray, "2"]]:
        angles = rng.uniform(0, np.pi if self._sparse else 2 * np.pi, count)
        return list(np.stack([np.cos(angles), np.sin(angles)], axis=1))

    def set_task(self, task: Float[np.ndarray, "2"]) -> None:
        self.goal = np.array(task, float)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Float[np.ndarray, "2"], dict[str, Any]]:
        super().reset(seed=seed)
        self.position = np.zeros(2)
        return self.position.astype(np.float32), {}

    def step(
        self, action: Float[np.ndarray, "2"]
    ) -> tuple[Float[np.ndarray, "2"], float, bool, bool, dict[str, Any]]:
        self.position = self.position + np.minimum(np.maximum(action, -SPEED), SPEED)
        distance = float(np.hypot(*(self.position - self.goal)))
        reward = -distance
        if self._sparse:
            reward = 1 - distance if distance <= SPARSE_RADIUS else 0.0
        return self.position.astype(np.float32), reward, False, False, {}
