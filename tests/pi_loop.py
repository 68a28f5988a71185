"""A first-order plant with dead time under a PI, whose truth is known, and policies for it."""

import functools
from dataclasses import dataclass

import numpy as np
import polars as pl

import offbeat
from offbeat.policy.history import HistoryPolicy
from offbeat.policy.params import PolicyParams
from offbeat.policy.residual import IncrementalActor, ResidualMLP
from offbeat.spaces.action_transforms import ContinuousActionTransform
from offbeat.spaces.history import History
from offbeat.spaces.kinds import Box
from offbeat.spaces.transforms import ObservationTransform

GAIN, POLE, WEATHER_GAIN = 0.5, 0.8, 0.4  # the time constant is 4.5 steps
KC, TI = 0.6, 6
NAMES = "level", "weather", "target"
REWARD = "-abs(next(level) - target)"
ROLES = {"observations": NAMES, "actions": "valve", "action_bounds": (0, 100), "reward": REWARD}
FLAGS = "--observations", *NAMES, "--actions", "valve", "--action-bounds", 0, 100
FLAGS += "--reward", REWARD


class PI:
    """With a clamped integral, for several plants side by side."""

    def __init__(self, gain=1.0):
        self.gain, self.integral = KC * gain, 50.0

    def __call__(self, rows):
        move = self.gain * (rows[:, 2] - rows[:, 0])
        self.integral = np.clip(self.integral + move / TI, 0, 100)
        return np.clip(self.integral + move, 0, 100)[:, None]


@dataclass(frozen=True)
class Loop:
    episodes: int = 18
    steps: int = 200
    dead_time: int = 2
    noise: float = 0.05
    dither: float = 0.0
    manual: float = 0.0  # the chance of a spell in each step
    steady: bool = False
    load: float = 0.0
    curved: bool = False  # the gain grows with the valve's opening
    seed: int = 0

    def run(self, controller):
        """Rows of level, weather, target and valve: (episodes, steps, 4)."""
        rng, size = np.random.default_rng(self.seed), self.episodes
        level, weather, drift = np.full(size, 45.0), rng.normal(0, 2, size), np.zeros(size)
        target, pipe, rows = np.full(size, 45.0), [np.full(size, 50.0)] * self.dead_time, []
        held, spell = np.zeros(size), np.zeros(size)
        for _ in range(self.steps):
            draws, chances = rng.normal(size=(5, size)), rng.random((3, size))
            if not self.steady:
                target = np.where(chances[0] < 0.025, np.round(35 + 20 * chances[1]), target)
            seen = np.c_[level + self.noise * draws[0], weather, target]
            valve = np.asarray(controller(seen))[:, 0] + self.dither * draws[1]
            begins = (chances[2] < self.manual) & (spell <= 0)
            held, spell = np.where(begins, valve + 15 * draws[4], held), spell - 1
            spell[begins] = 10
            valve = np.clip(np.where(spell > 0, held, valve), 0, 100)
            rows.append(np.c_[seen, valve])
            pipe = [*pipe, valve + self.load]
            flow = pipe.pop(0)
            flow = flow**3 / 2500 if self.curved else flow
            level = POLE * level + (1 - POLE) * (20 + GAIN * flow + WEATHER_GAIN * weather + drift)
            weather = 0.98 * weather + 0.4 * draws[2]
            drift = 0.99 * drift + self.noise * draws[3]
        return np.stack(rows, axis=1)

    def frame(self, gain=1.0):
        rows = self.run(PI(gain)).reshape(-1, 4).round(4)
        columns = dict(zip([*NAMES, "valve"], rows.T, strict=True))
        return pl.DataFrame(columns | {"episode": np.arange(len(rows)) // self.steps})

    @functools.cache  # noqa: B019 (a few small logs, shared by the tests)
    def data(self, **options):
        return offbeat.load_dataset(self.frame(), **ROLES | options)

    def ratios(self, policy):
        """A policy's error and travel on the true plant, as multiples of the PI's."""
        policy.reset()
        return _scores(self.run(policy)) / _scores(self.run(PI()))


def _scores(rows):
    errors = rows[:, 1:, 0] - rows[:, :-1, 2]
    return np.array([np.abs(errors).mean(), np.abs(np.diff(rows[..., 3])).mean()])


TRUTH = Loop(episodes=40, seed=99)


def linear_policy(gain=1.0, leak=0.0, push=0.0):
    """The PI in velocity form. `leak` pulls the valve back to 50, and `push` always opens it."""
    kc, space = KC * gain, Box((1,), (0.0,), (100.0,))
    history = History(1, (50.0,))
    # Its inputs are level, weather and target, the same a step ago, and the last action.
    skip = np.array([-kc - kc / TI, 0, kc + kc / TI, kc, 0, -kc, 1 - leak])[:, None] / 50
    network = ResidualMLP(skip, ((0 * skip, np.array([(push + 50 * leak) / 50 - 1])),))
    return HistoryPolicy(
        PolicyParams(
            IncrementalActor(network),
            ObservationTransform.identity(history.space(Box((3,)), space)),
            ContinuousActionTransform(space),
            history,
            observation_names=NAMES,
            action_names=("valve",),
        )
    )


@functools.cache
def model_of(loop):
    """A linear model, which is the truth here, and needs no compiling."""
    return offbeat.fit_model(loop.data(), steps=0)
