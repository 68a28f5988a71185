"""Gymnasium's pendulum with other dynamics, and the same reward and spaces."""

from typing import Any

import numpy as np
from gymnasium.envs.classic_control.pendulum import PendulumEnv


class ShiftedPendulum(PendulumEnv):
    """`Pendulum-v1` is gravity 10, mass 1 and a motor that is not reversed."""

    def __init__(
        self,
        gravity: float = 15.0,
        mass: float = 1.0,
        reversed_motor: bool = True,
        render_mode: str | None = None,
    ) -> None:
        if not isinstance(reversed_motor, bool) or not float(mass) > 0:
            raise ValueError("reversed_motor must be true or false, and mass above 0")
        super().__init__(render_mode, float(gravity))
        self.m, self._direction = float(mass), -1 if reversed_motor else 1

    def step(self, u: Any) -> Any:
        return super().step(self._direction * np.asarray(u))
