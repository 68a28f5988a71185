"""An environment as offbeat drives it: flat observations out, and every fault caught."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from offbeat.base.errors import InputError, listing
from offbeat.base.shapes import Float, Real
from offbeat.envs.gym_spaces import parts_of, value_of
from offbeat.envs.info import EnvInfo
from offbeat.spaces.kinds import Space, as_floats, column_choices, column_names

# An environment without a time limit could keep a good policy going for ever.
LONGEST_EPISODE = 100_000
# Training and collecting reset with seeds from here up, clear of those that evaluations use.
_FIRST_SEED = 2**24
# Networks work in float32, and losses square their inputs.
LARGEST = 1e19


class EnvironmentFailure(InputError):
    """An environment raised an error, or returned values that its spaces do not allow."""


class StepResult(NamedTuple):
    observation: Float[np.ndarray, "columns"]
    reward: float
    terminated: bool
    truncated: bool


@dataclass(frozen=True)
class Episode:
    """Flat rows, as in a Dataset. An episode that did not terminate was truncated."""

    observations: Float[np.ndarray, "steps_plus_one columns"]
    actions: Real[np.ndarray, "steps action"]
    rewards: Float[np.ndarray, "steps"]
    terminated: bool
    seed: int


def episode_seed(*path: int) -> int:
    """The seed of one episode of a run. Unlike `seed + i`, runs 0 and 1 then share no episode."""
    return int(np.random.default_rng([*path, len(path)]).integers(_FIRST_SEED, 2**31))


class Simulator:
    """Its errors say only what went wrong. The caller knows when, and adds that."""

    def __init__(self, env: gym.Env) -> None:
        self.env, self.info = env, EnvInfo.of(env)
        self._action_space = env.action_space  # which each wrapper would ask the next for
        self.observation: Any = None  # the latest, as the environment gave it
        self.steps, self.ended = 0, False  # of the latest `play`
        choices = column_choices(self.info.observation_space)
        self._choices = {column: values for column, values in enumerate(choices) if values}

    def reset(self, seed: int) -> Float[np.ndarray, "columns"]:
        try:
            self.observation, _ = self.env.reset(seed=seed)
            return self._row()
        except (Exception, SystemExit) as error:
            raise as_failure(error) from error

    def step(self, action: Real[np.ndarray, "*action"]) -> StepResult:
        action = value_of(self._action_space, np.asarray(action).ravel())
        try:
            self.observation, reward, terminated, truncated, _ = self.env.step(action)
            reward = float(reward if isinstance(reward, float) else np.asarray(reward).item())
            if not abs(reward) < LARGEST:
                raise InputError(unusable(reward, np.zeros(0), self.info.observation_space))
            return StepResult(self._row(), reward, bool(terminated), bool(truncated))
        except (Exception, SystemExit) as error:
            raise as_failure(error) from error

    def play(self, act: Callable[[Any], Any], seed: int, most: int = LONGEST_EPISODE) -> Episode:
        """One episode of at most `most` steps. After a failure, `steps` tells where that was."""
        self.steps, actions, rewards = 0, [], []
        observations = [self.reset(seed)]
        while self.steps < most:
            self.steps += 1
            action = self._flat_action(act(self.observation))
            result = self.step(action)
            observations.append(result.observation)
            actions.append(action)
            rewards.append(result.reward)
            self.ended = result.terminated or result.truncated
            if self.ended:
                break
        arrays = np.array(observations), np.array(actions), np.array(rewards)
        return Episode(*arrays, result.terminated, seed)

    def _flat_action(self, action: Any) -> Real[np.ndarray, "action"]:
        """A copy, rounded as the environment will get it."""
        space, structure = self.env.action_space, self.info.action_space.structure
        if structure and isinstance(action, dict | tuple):
            action = structure.flatten(action, "the action")
        row = np.ravel(action)
        return row.copy() if parts_of(space) else np.ravel(value_of(space, row))

    def _row(self) -> Float[np.ndarray, "columns"]:
        space = self.info.observation_space
        # Copied, because some environments reuse one array.
        row = as_floats(space.flatten(self.observation, "the observation")).copy()
        if row.ndim != 1:
            raise InputError(f"the observation has more axes than its space, {space}")
        if b"\0" in (np.abs(row) < LARGEST).tobytes():  # the quickest test of one row
            raise InputError(unusable(0.0, row, space))
        for column, values in self._choices.items():
            if row[column] % 1 or not values[0] <= row[column] <= values[-1]:
                raise InputError(unusable(0.0, row, space))
        return row


def unusable(reward: float, row: Float[np.ndarray, "columns"], space: Space) -> str:
    """Names the first of these values that is NaN or too large, or else not one of its choices."""
    values, names = np.r_[reward, row], ["the reward", *column_names(space, "observation")]
    if (np.abs(values) < LARGEST).all():
        for name, value, choices in zip(names[1:], row, column_choices(space), strict=True):
            if choices and value not in choices:
                return f"{name} is {value:g}, not one of {listing(choices)}"
    value = values[first := int(np.argmin(np.abs(values) < LARGEST))]
    beyond = f", over the limit of {LARGEST:g}" * math.isfinite(value)
    return f"{names[first]} is {value:g}{beyond}"


def as_failure(error: BaseException) -> EnvironmentFailure:
    if isinstance(error, SystemExit):
        return EnvironmentFailure(f"it called sys.exit({error.code!r})")
    own = isinstance(error, InputError)
    return EnvironmentFailure(
        (str(error) if own else f"{type(error).__name__}: {error}").rstrip(".")
    )
