"""Plants with a switch and a continuous actuator, whose best control is known."""

import functools

import gymnasium as gym
import numpy as np
import polars as pl

import offbeat

FAN, VALVE = gym.spaces.Discrete(3, start=1), gym.spaces.Box(10, 30, (1,), np.float32)


class Dryer(gym.Env):
    """The fan is best at 1 for a load below zero and else at 3, and the valve at 20 + 5 × load."""

    observation_space = gym.spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, keyed=True):
        spaces = gym.spaces.Dict(valve=VALVE, fan=FAN), gym.spaces.Tuple([VALVE, FAN])
        self.action_space = spaces[not keyed]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.load = self.np_random.uniform(-1, 1, 1)
        return self.load, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        valve, fan = (action["valve"], action["fan"]) if isinstance(action, dict) else action
        reward = -abs(valve[0] - 20 - 5 * self.load[0]) / 5 - (fan != 1 + 2 * (self.load[0] > 0))
        self.load = self.np_random.uniform(-1, 1, 1)
        return self.load, float(reward), False, False, {}


gym.register("Dryer-v0", Dryer, max_episode_steps=10)
DRYER = "mixed_plants:Dryer-v0"


def dryer_frame(best=False, rows=600):
    rng = np.random.default_rng(0)
    load = rng.uniform(-1, 1, rows)
    right = 1 + 2 * (load > 0), 20 + 5 * load
    fan, valve = right if best else (rng.integers(1, 4, rows), rng.uniform(10, 30, rows))
    reward = -np.abs(valve - right[1]) / 5 - (fan != right[0])
    columns = {"load": load, "fan": fan, "valve": valve, "reward": reward}
    return pl.DataFrame(columns | {"episode": np.arange(rows) // 10})


class Thermostat:
    """The chiller is on above a band and off below it. The steam follows a slow PI."""

    BAND = 1.5

    def __init__(self):
        self.on, self.integral = 0, 50.0

    def __call__(self, rows):
        error = rows[:, 0] - rows[:, 1]
        self.on = np.where(np.abs(error) > self.BAND, error > 0, self.on)
        self.integral = np.clip(self.integral - error / 8, 0, 100)
        return np.c_[self.on, np.clip(self.integral - 4 * error, 0, 100)]


def run_cooler(controller, episodes=24, steps=200, seed=0, manual=0.0):
    """Rows of T, SP, chiller and steam: (episodes, steps, 4)."""
    rng, rows = np.random.default_rng(seed), []
    level, target, coil = np.full(episodes, 21.0), np.full(episodes, 21.0), np.zeros(episodes)
    for _ in range(steps):
        chances, draws = rng.random((3, episodes)), rng.normal(size=(2, episodes))
        target = np.where(chances[0] < 0.02, np.round(17 + 8 * chances[1]), target)
        seen = np.c_[level + 0.05 * draws[0], target]
        on, steam = np.array(controller(seen), float).T
        steam = np.clip(steam + 20 * draws[1] * (chances[2] < manual), 0, 100)
        rows.append(np.c_[seen, on, steam])
        level += (21 - 16 * (coil - 0.5) + 0.14 * (steam - 50) - level) / 15
        coil += (on - coil) / 2
    return np.stack(rows, axis=1)


COOLER = {"observations": ("T", "SP"), "actions": ("chiller", "steam"), "action_bounds": (0, 100)}
COOLER["reward"] = "-abs(next(T) - SP)"


@functools.cache
def cooler_data(labels=False):
    rows = run_cooler(Thermostat(), manual=0.02).reshape(-1, 4).round(3)
    frame = pl.DataFrame(rows, schema=["T", "SP", "chiller", "steam"])
    chiller = pl.Series(["idle", "running"]).gather(rows[:, 2].astype(int))
    frame = frame.with_columns(episode=np.arange(len(rows)) // 200)
    return offbeat.load_dataset(frame.with_columns(chiller=chiller) if labels else frame, **COOLER)


@functools.cache
def cooler_model(labels=False):
    return offbeat.fit_model(cooler_data(labels), steps=0)
