"""A point that must go round a wall to a goal."""

from typing import Any

import gymnasium as gym
import numpy as np

from offbeat.base.shapes import Float

GOAL = np.array([0.0, 0.6])
SPEED = 0.2
# The wall lies along y = 0, from one side of the room to this far past its middle.
WALL_END = 0.3


class PointMaze(gym.Env):
    """The room is [-1, 1]². The point sees its position, and an action is its velocity.

    Each step costs its distance to the goal. It starts anywhere below the wall, so that random
    steps find the gap, and a comparison of rewards is not one of luck in exploring.
    """

    def __init__(self, gap: str = "right") -> None:
        if gap not in ("left", "right"):
            raise ValueError(f"gap must be left or right, not {gap!r}")
        self._side = 1 if gap == "right" else -1
        self.observation_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Float[np.ndarray, "2"], dict[str, Any]]:
        super().reset(seed=seed)
        self.position = self.np_random.uniform([-0.9, -0.9], [0.9, -0.2])
        return self.position.astype(np.float32), {}

    def step(
        self, action: Float[np.ndarray, "2"]
    ) -> tuple[Float[np.ndarray, "2"], float, bool, bool, dict[str, Any]]:
        x, y = self.position
        moved = np.clip(self.position + SPEED * np.clip(action, -1, 1), -1, 1)
        if (y < 0) != (moved[1] < 0):
            crossing = x + (moved[0] - x) * y / (y - moved[1])
            if self._side * crossing < WALL_END:
                moved[1] = y  # it slides along the wall
        self.position = moved
        return moved.astype(np.float32), -float(np.linalg.norm(moved - GOAL)), False, False, {}
