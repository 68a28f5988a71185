"""Mediocre Pendulum logs for the demo, from a scripted controller that keeps losing its grip."""

import math
from typing import Any

import numpy as np

from offbeat.envs.make import opened

ENV = "Pendulum-v1"
_TORQUE = 2.0


def scripted_torque(observation: np.ndarray) -> float:
    """Pump energy until the pendulum nears the top, and then hold it there."""
    cos, sin, speed = map(float, observation)
    if cos > 0.85:
        return -10 * math.atan2(sin, cos) - 2 * speed
    missing_energy = 15 * (1 - cos) - speed**2 / 2
    return math.copysign(_TORQUE, speed * missing_energy)


def pendulum_logs(episodes: int) -> dict[str, Any]:
    """Arrays for `Dataset.from_arrays`. More than half of the torques are random."""
    rng = np.random.default_rng(0)
    rows = []
    with opened(ENV) as env:
        for _ in range(episodes):
            observation, _ = env.reset(seed=int(rng.integers(2**31)))
            over, distracted = False, False
            while not over:
                if rng.random() < 0.1:
                    distracted = rng.random() < 0.6
                wanted = np.clip(scripted_torque(observation), -_TORQUE, _TORQUE)
                torque = rng.uniform(-_TORQUE, _TORQUE) if distracted else rng.normal(wanted, 0.5)
                action = np.clip([torque], -_TORQUE, _TORQUE).astype(np.float32)
                following, reward, _, over, _ = env.step(action)
                rows.append((observation, action, reward, following, over))
                observation = following
    names = "observations", "actions", "rewards", "next_observations", "timeouts"
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
