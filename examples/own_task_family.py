"""From a task family of your own to a policy that adapts.

Each oven of a batch of ovens has a thermometer with its own unknown offset. The controller sees
only the reading and the quality of what comes out, and must find out where to hold the reading.
"""

import argparse

import gymnasium as gym
import numpy as np

import offbeat

IDEAL = 180.0  # °C


class Oven(gym.Env):
    observation_space = gym.spaces.Box(0, 400, (1,))  # the reading
    action_space = gym.spaces.Box(0, 100, (1,))  # the heater's power, in %
    offset = 0.0

    # These two methods make it a family of tasks.
    def draw_tasks(self, count: int, rng: np.random.Generator, held_out: bool) -> list[float]:
        return rng.uniform(-30, 30, count).tolist()

    def set_task(self, task: float) -> None:
        self.offset = task

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.reading = self.np_random.uniform(160, 200)
        return np.array([self.reading], np.float32), {}

    def step(self, action: np.ndarray) -> tuple:
        self.reading += 0.1 * (20 + 3.2 * action[0] - self.reading)
        error = self.reading - self.offset - IDEAL
        return np.array([self.reading], np.float32), -abs(error), False, False, {}


def make_oven() -> gym.Env:
    return gym.wrappers.TimeLimit(Oven(), 20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40_000)
    parser.add_argument("--out", default="runs/ovens")
    options = parser.parse_args()

    run = offbeat.train(offbeat.PEARL(), env=make_oven, steps=options.steps, out=options.out)
    print("held-out ovens:", np.round(offbeat.evaluate(run, env=make_oven).adaptation))

    # Deployed, on an oven whose thermometer reads 22 °C too high. This part needs only NumPy.
    policy, oven = offbeat.load_policy(options.out), make_oven()
    oven.unwrapped.set_task(22.0)
    policy.reset_belief()
    for episode in 1, 2, 3:
        reading, _ = oven.reset(seed=episode)
        done = False
        while not done:
            power = policy(reading)
            following, reward, terminated, truncated, _ = oven.step(power)
            done = terminated or truncated
            policy.observe(reading, power, reward, following, done)
            reading = following
        print(f"episode {episode} ends {-reward:.1f} °C from the ideal")


if __name__ == "__main__":
    main()
