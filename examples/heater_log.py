"""Write a log as a plant's historian would: python heater_log.py heater.csv

The plant is offbeat/Heater-v0 under a PI controller, which an operator now and then overrides.
The file has a title, a row of units, semicolons, decimal commas, a few lost readings, and no
rewards or episodes: only the gaps in its times show where the plant was switched off.
"""

import argparse
import datetime
from pathlib import Path

import gymnasium as gym
import numpy as np

import offbeat.envs  # noqa: F401 (it registers the heater)


class PI:
    """It is tuned cautiously, since the heat arrives late."""

    GAIN, INTEGRAL_STEPS = 1.6, 12

    def __init__(self) -> None:
        self.integral = 0.0

    def __call__(self, temperature: float, set_point: float) -> float:
        proportional = self.GAIN * (set_point - temperature)
        self.integral = float(np.clip(self.integral + proportional / self.INTEGRAL_STEPS, 0, 100))
        return float(np.clip(self.integral + proportional, 0, 100))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--shifts", type=int, default=100)
    options = parser.parse_args()

    env, rng = gym.make("offbeat/Heater-v0"), np.random.default_rng(0)
    lines = ["Oven 2 trend export", "Timestamp;Temperature;Set Point;Heater Power", ";°C;°C;%"]
    for shift in range(options.shifts):
        time = datetime.datetime(2026, 3, 2, 6) + datetime.timedelta(hours=8 * shift)
        (temperature, set_point), _ = env.reset(seed=int(rng.integers(2**31)))
        controller, manual, power, over = PI(), 0, 0.0, False
        while not over:
            manual = max(manual - 1, 0)
            if not manual and rng.random() < 0.003:
                manual, power = rng.integers(5, 15), np.clip(power + rng.normal(0, 10), 0, 100)
            power = round(float(power if manual else controller(temperature, set_point)), 1)
            reading = "Bad" if rng.random() < 0.001 else f"{temperature:.2f}"
            cells = f"{reading};{set_point:.1f};{power:.1f}".replace(".", ",")
            lines.append(f"{time:%d.%m.%Y %H:%M:%S};{cells}")
            (temperature, set_point), _, _, over, _ = env.step(np.array([power]))
            time += datetime.timedelta(seconds=10)
    options.out.write_text("\n".join(lines) + "\n", encoding="cp1252", newline="\r\n")


if __name__ == "__main__":
    main()
