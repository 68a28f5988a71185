"""The plant model as a Gymnasium environment, and as a family of tasks."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from offbeat.base.errors import InputError
from offbeat.base.files import PathLike
from offbeat.base.shapes import Float, Int
from offbeat.dynamics.ensemble import MEMBERS, on_circles
from offbeat.dynamics.formula import RewardFormula
from offbeat.dynamics.model import FittedModel, read_model
from offbeat.dynamics.responses import response_time
from offbeat.dynamics.settings import MODEL_FILE
from offbeat.dynamics.simulation import ALL, FARTHEST, HELD_OUT, LOAD, TRAINING, Simulation
from offbeat.dynamics.trajectories import Trajectories, shifted
from offbeat.envs.gym_spaces import from_gym, to_gym, value_of
from offbeat.envs.info import ModelInfo
from offbeat.envs.make import MODEL_ID
from offbeat.policy.names import Names
from offbeat.spaces import kinds
from offbeat.spaces.action_transforms import action_transform

USUAL_STEPS = 200
# The model is left once a reading lies this share of its logged range beyond it, or the members
# differ by this many times the most that they do on the logs, as a mean over about so many steps.
_BEYOND, _DISAGREEING, _SMOOTHING = 0.5, 10, 20
_USUAL_DISCOUNT = 0.99
_RESOLUTION = 1e-3  # of a column's spread


class Task(NamedTuple):
    member: int
    load: tuple[float, ...]  # a lasting offset on each action, in its standard deviations


class ModelEnv(gym.Env):
    """Episodes start at logged rows, and replay the exogenous columns and the model's residuals.

    It keeps to the training members and segments, so that the others can judge what learned here.
    """

    discount: float | None = None  # the agent's, if it is known

    def __init__(
        self, model: FittedModel | PathLike, steps: int | None = None, held_out: bool = False
    ) -> None:
        given = {"model": model, "steps": steps, "held_out": held_out}
        self.spec = dataclasses.replace(gym.spec(MODEL_ID), kwargs=given)
        self._model = model = model if isinstance(model, FittedModel) else _read(Path(model))
        self._logs, self._held_out = model.diagnosis.logs, held_out
        if steps is not None and not (isinstance(steps, int) and steps > 0):
            raise InputError(f"steps must be a whole number above 0, not {steps!r}.")
        logs, data = self._logs, self._logs.data
        if switching := [c for c in model.ensemble.structure.readings if logs.discrete[c]]:
            raise InputError(
                f"the model cannot simulate {logs.names[switching[0]]}, which takes discrete "
                "values. Fit it again with that column under --exogenous, or without it."
            )
        lengths = (logs.last - logs.first)[logs.known]
        self._length = steps or int(min(USUAL_STEPS, np.median(lengths)))
        self._starts = _starts(model, held_out, self._length)
        self._transform, self._time = action_transform(data.action_space), self._length
        self._task: Task | None = None
        self._worst = 0.0 if data.rewards is None else float(logs.rewards[logs.known].min())
        self._usual_disagreement = max(model.simulator(TRAINING).logged_disagreement(), 1.0)
        self._simulators = [model.simulator(np.array([member])) for member in ALL]
        self._readings = list(model.ensemble.structure.readings)
        self._known, self._farthest = (
            model.ensemble.region(margin)[:, self._readings] for margin in (_BEYOND, FARTHEST)
        )
        self.observation_space = to_gym(_observation_space(model), np.float64)
        self.action_space = to_gym(_action_space(data.action_space), np.float32)
        self._actions = kinds.as_actions(from_gym(self.action_space, bounds=False))
        self._names = Names(None, data.action_names, data.labels)
        self._discrete = logs.discrete[logs.actions]
        reading = {key: model.provenance.get(key, ()) for key in ("files", "options")}
        unreliable = [
            f"The plant model cannot be relied on. {p}" for p in model.validation.problems
        ]
        self.model_info = ModelInfo(
            data,
            {key: value for key, value in reading.items() if value},
            data.history or model.ensemble.structure.lags,
            response_time(model.responses),
            self._length,
            unreliable,
        )

    @property
    def in_jax(self) -> bool:
        """Only if float32 can tell a column's values apart."""
        logs, ensemble = self._logs, self._model.ensemble
        gaps = np.spacing(np.abs(logs.ends).max(axis=0).astype(np.float32))
        return bool((gaps < _RESOLUTION * ensemble.scaler.scale)[logs.varies].all())

    def to_jax(self) -> Any:
        import jax  # which stepping it on NumPy does not need

        from offbeat.dynamics.jax_env import JaxModelEnv, Log

        logs, ensemble, half = self._logs, self._model.ensemble, int(self._held_out)
        formula, rewards = RewardFormula.of(logs), np.zeros(1)
        if logs.data.rewards is not None:
            rewards = logs.rewards if formula else logs.rewards[logs.known | logs.terminated]
        log: Any = logs.table, ensemble.scaler(logs.table), logs.first, logs.last, logs.known
        arrays = {
            "log": Log(*log),
            "starts": self._starts,
            "dynamics": ensemble.dynamics.members(HELD_OUT if half else TRAINING),
            "reward": ensemble.reward and ensemble.reward.members(half),
            "termination": ensemble.termination and ensemble.termination.members(half),
            "mean": ensemble.scaler.mean,
            "scale": ensemble.scaler.scale,
            "bounds": logs.data.action_space.ends.astype(float),
            "known": self._known,
            "farthest": self._farthest,
            "too_far_apart": _DISAGREEING * self._usual_disagreement * ensemble.noise,
            "reward_range": np.array([rewards.min(), rewards.max()]),
            "worst": np.float32(self._worst),
            "steps_to_pay": np.array([self._steps_to_pay(t + 1) for t in range(self._length)]),
        }
        fixed = {"smoothing": _SMOOTHING, "structure": ensemble.structure, "formula": formula}
        return JaxModelEnv(**jax.device_put(arrays), **fixed)  # type: ignore[arg-type]

    def draw_tasks(self, count: int, rng: np.random.Generator, held_out: bool) -> Sequence[Task]:
        logs, members = self._logs, HELD_OUT if held_out else TRAINING
        loaded = (logs.varies & ~logs.discrete)[logs.actions]
        loads = np.sqrt(3) * LOAD * rng.uniform(-1, 1, (count, len(loaded))) * loaded
        return [Task(int(rng.choice(members)), tuple(load)) for load in loads.tolist()]

    def set_task(self, task: Any) -> None:
        self._task = task

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        logs, ensemble, rng = self._logs, self._model.ensemble, self.np_random
        drawn = int(rng.choice(HELD_OUT if self._held_out else TRAINING))
        member, load = self._task or (drawn, 0.0)
        self._simulator = self._simulators[member]
        neighbour = member - member % MEMBERS + (member + 1) % MEMBERS
        self._pair = ensemble.dynamics.members(np.array([member, neighbour]))

        start = int(rng.choice(self._starts))
        rows = start + np.arange(self._length + 1)
        self._logged = logs.table[np.minimum(rows, logs.last[start])]
        # Past the end of the trajectory its last row is held, and the noise is any other row's.
        others = rng.choice(self._starts, self._length)
        logged = (rows[:-1] < logs.last[start]) & logs.known[
            np.minimum(rows[:-1], logs.last[start])
        ]
        self._noise = self._simulator.residuals(np.where(logged, rows[:-1], others))[0]

        before = np.array(max(start - 1, logs.first[start]))
        self._before, self._row = logs.table[before], self._logged[0].copy()
        self._window = logs.windows(before, ensemble.structure.lags).astype(np.float32)
        self._load = np.zeros(logs.width)
        self._load[logs.actions] = load
        self._time, self._disagreement, self._lowest = 0, 0.0, self._worst
        return self._observation(), {"member": member, "row": int(logs.steps[start])}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._time >= self._length:
            raise gym.error.ResetNeeded("the episode is over, or has not begun. Call reset().")
        action = self._flat(action)
        ensemble, readings, now = self._model.ensemble, self._readings, self._row
        scaler, actions = ensemble.scaler, slice(self._logs.observation_size, None)
        after = self._logged[self._time + 1].copy()
        now[actions] = after[actions] = self._transform.nearest(action)
        row = scaler(now) + self._load
        self._window = shifted(self._window, row.astype(np.float32), np)
        change, other = self._pair(self._window[None])[:, 0]
        following = np.clip(row[readings] + change + self._noise[self._time], *self._farthest)
        after[readings] = following * scaler.scale[readings] + scaler.mean[readings]
        after = on_circles(after, ensemble.structure, np)

        reward, terminated = self._outcome(np.array([self._before, now, after]))
        gap = float(np.abs((change - other) / ensemble.noise).max()) / self._usual_disagreement
        self._disagreement += (gap - self._disagreement) / _SMOOTHING
        self._before, self._row, self._time = now, after, self._time + 1
        self._lowest, (low, high) = min(self._lowest, reward), self._known
        left = self._disagreement > _DISAGREEING or ((following < low) | (following > high)).any()
        if left := bool(left) and not terminated:
            # Ending must never pay, so it costs what the worst steps would have.
            reward += min(self._lowest, 0) * self._steps_to_pay(self._time)
        truncated = self._time == self._length
        return self._observation(), reward, terminated or left, truncated, {"left_model": left}

    def _flat(self, action: Any) -> Float[np.ndarray, "action"]:
        """From a value of its space, or from the row that a policy of its table gives."""
        space = self._transform.space
        if isinstance(action, str) or getattr(action, "dtype", None) == np.dtype(object):
            action = self._names.action_codes(action)
        own = space if isinstance(action, np.ndarray) else self._actions
        row = own.flatten(action, "the action")
        if row.ndim > 1 or not np.isfinite(row).all():
            raise InputError(f"the action is {row}. Give one, of finite numbers.")
        if (self._discrete & (np.clip(row, *space.ends) != row)).any():
            raise InputError(f"the action is {row}, which is not in {self.action_space}.")
        return row

    def _steps_to_pay(self, time: int) -> float:
        """For an agent whose discount is unknown, the rest of the episode or more."""
        if self.discount is not None and self.discount < 1:
            return self.discount / (1 - self.discount)
        return max(self._length - time, 1 / (1 - _USUAL_DISCOUNT))

    def _outcome(self, rows: Float[np.ndarray, "3 columns"]) -> tuple[float, bool]:
        """The reward and the termination of the step between the last two rows."""
        run, simulator = Simulation(rows[:, None, None], np.zeros((1, 1, 1))), self._simulator
        reward = 0.0 if self._logs.data.rewards is None else simulator.rewards(run).item()
        if self._model.ensemble.termination is None:
            return reward, False
        return reward, self.np_random.random() < simulator.termination(run).item()

    def _observation(self) -> Any:
        return value_of(self.observation_space, self._row[: self._logs.observation_size])


def _read(path: Path) -> FittedModel:
    file = path / MODEL_FILE if path.is_dir() else path
    if not file.is_file():
        return read_model(path)  # which says what is wrong
    return _read_once(file, (found := os.stat(file)).st_mtime_ns, found.st_ino)  # noqa: PTH116


@functools.lru_cache(maxsize=1)
def _read_once(file: Path, *version: int) -> FittedModel:
    """A run opens its environment many times."""
    return read_model(file)


def _starts(model: FittedModel, held_out: bool, steps: int) -> Int[np.ndarray, "starts"]:
    """The rows of one part of the segments that a whole episode can follow, and first rows."""
    logs: Trajectories = model.diagnosis.logs
    rows, own = np.arange(len(logs.table)), model.diagnosis.segments.held_out_rows(logs) == held_out
    usable = logs.known & (own | (not (own & logs.known).any()))
    roomy = usable & (logs.last - rows >= steps)
    # A trajectory that terminated is short for a reason, and must not be left out for that.
    roomy |= usable & (rows == logs.first) & logs.terminated[logs.last - 1]
    return np.flatnonzero(roomy if roomy.any() else usable)


def _observation_space(model: FittedModel) -> kinds.Space:
    """With bounds that no step can pass."""
    scaler = model.ensemble.scaler
    ends = iter(scaler.inverse(model.ensemble.region(FARTHEST + 1)).T + np.array([-1, 1]))

    def bounded(space: kinds.Space) -> kinds.Space:
        if isinstance(space, kinds.Group):
            return kinds.Group(tuple((key, bounded(part)) for key, part in space.parts))
        low, high = zip(*(next(ends) for _ in range(space.size)), strict=True)
        return kinds.Box(space.shape, low, high) if isinstance(space, kinds.Box) else space

    return bounded(model.diagnosis.logs.data.observation_space)


def _action_space(space: kinds.Box | kinds.Discrete) -> kinds.Space:
    """A table's mixed actions are a tuple, with a part for each column."""
    if not (isinstance(space, kinds.Mixed) or space.structure):
        return space
    columns = iter(zip(kinds.column_choices(space), space.ends.T, strict=True))

    def bounded(part: kinds.Space) -> kinds.Space:
        if isinstance(part, kinds.Group):
            return kinds.Group(tuple((key, bounded(own)) for key, own in part.parts))
        choices, ends = zip(*(next(columns) for _ in range(part.size)), strict=True)
        return kinds.action_space(choices, np.transpose(ends), like=part)

    return bounded(space.structure or kinds.group([kinds.Box(())] * space.size))
