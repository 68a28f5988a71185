"""Running a controller through the ensemble's members, on NumPy."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offbeat.base.ops import sigmoid
from offbeat.base.shapes import Float, Int
from offbeat.dynamics.ensemble import MEMBERS, Ensemble, on_circles, reward_errors, reward_inputs
from offbeat.dynamics.formula import RewardFormula
from offbeat.dynamics.trajectories import Trajectories, sample, shifted

# From observations (runs, columns) to actions (runs, action), in the plant's units, step by step.
Act = Callable[[np.ndarray], np.ndarray]
# It takes over at these logged rows, one for each run.
Controller = Callable[[np.ndarray], Act]

TRAINING, HELD_OUT, ALL = (
    np.arange(MEMBERS),
    np.arange(MEMBERS, 2 * MEMBERS),
    np.arange(2 * MEMBERS),
)
FARTHEST = 5  # ranges beyond the logged one, where a runaway is stopped so that it stays finite
LOAD = 0.7  # the spread of a lasting offset on an action, in its logged standard deviations


@dataclass(frozen=True, eq=False)
class Scenario:
    """What a simulation starts from, and all that no controller can change in it."""

    starts: Int[np.ndarray, "runs"]  # logged rows
    rows: Float[np.ndarray, "steps_and_one runs columns"]  # only the exogenous columns are read
    # Added to each prediction of the standardised readings.
    disturbances: Float[np.ndarray, "steps #members runs readings"] | None = None
    load: Float[np.ndarray, "runs action"] | float = 0.0  # added to what the plant gets

    @classmethod
    def logged(cls, logs: Trajectories, starts: Int[np.ndarray, "runs"], steps: int) -> Scenario:
        """Past the end of a trajectory, its last row is held."""
        return cls(starts, logs.table[ahead(logs, starts, steps)])

    @classmethod
    def held(cls, logs: Trajectories, starts: Int[np.ndarray, "runs"], steps: int) -> Scenario:
        return cls(starts, np.tile(logs.table[starts], (steps + 1, 1, 1)))


def ahead(
    logs: Trajectories, starts: Int[np.ndarray, "runs"], steps: int
) -> Int[np.ndarray, "steps_and_one runs"]:
    return np.minimum(starts + np.arange(steps + 1)[:, None], logs.last[starts])


@dataclass(frozen=True, eq=False)
class Simulation:
    """Rows in the plant's units. The first is the logged one before the start."""

    table: Float[np.ndarray, "steps_and_two members runs columns"]
    # From the next member's prediction, as a multiple of the noise.
    disagreement: Float[np.ndarray, "steps members runs"]

    @property
    def rows(self) -> Float[np.ndarray, "steps members runs columns"]:
        return self.table[1:-1]

    @property
    def around(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows before, at and after each step."""
        return self.table[:-2], self.table[1:-1], self.table[2:]


@dataclass(frozen=True, eq=False)
class ModelSimulator:
    """Some members of an ensemble, and the logs that their runs start from."""

    ensemble: Ensemble
    logs: Trajectories
    members: Int[np.ndarray, "members"]

    def run(self, controller: Controller, scenario: Scenario, compare: bool = False) -> Simulation:
        """Only with `compare` is the members' disagreement measured."""
        logs, structure, scaler = self.logs, self.ensemble.structure, self.ensemble.scaler
        readings, size, starts = list(structure.readings), logs.observation_size, scenario.starts
        own, others = (self.ensemble.dynamics.members(np.roll(self.members, n)) for n in (0, 1))
        low, high = self.ensemble.region(FARTHEST)[:, readings]
        table = np.concatenate(
            [logs.table[np.maximum(starts - 1, logs.first[starts])][None], scenario.rows]
        )
        table = np.repeat(table[:, None], len(self.members), axis=1)
        window = np.tile(
            logs.windows(starts, structure.lags).astype("f"), (len(self.members), 1, 1)
        )
        act = controller(np.tile(starts, len(self.members)))
        disagreement = np.zeros(table[2:].shape[:3])
        for step, (now, after) in enumerate(itertools.pairwise(table[1:])):
            actions = act(now[..., :size].reshape(-1, size))
            now[..., size:] = after[..., size:] = actions.reshape(now[..., size:].shape)
            row = scaler(now)
            row[..., size:] += scenario.load / scaler.scale[size:]
            if step:
                window = shifted(window, row.astype("f"), np)
            else:
                window[..., : logs.width] = row
            change = own(window)
            if compare:
                gaps = np.abs(change - others(window)) / self.ensemble.noise
                disagreement[step] = gaps.max(axis=-1)
            if scenario.disturbances is not None:
                change = change + scenario.disturbances[step]
            following = np.clip(row[..., readings] + change, low, high)
            after[..., readings] = following * scaler.scale[readings] + scaler.mean[readings]
            after[:] = on_circles(after, structure, np)
        return Simulation(table, disagreement)

    def replay(self, starts: Int[np.ndarray, "runs"], steps: int) -> Scenario:
        """The logged exogenous columns, and each member's own residuals as its disturbances.

        Under the logged actions, every member then gives back the log.
        """
        rows = ahead(self.logs, starts, steps)
        residuals = [self.residuals(now) * self.logs.known[now, None] for now in rows[:-1]]
        return Scenario(starts, self.logs.table[rows], np.array(residuals))

    def residuals(
        self, rows: Int[np.ndarray, "rows"]
    ) -> Float[np.ndarray, "members rows readings"]:
        """The one-step errors on these logged rows."""
        structure, own = self.ensemble.structure, self.ensemble.dynamics.members(self.members)
        windows = self.logs.windows(rows, structure.lags).astype("f")
        return self.logs.changes(rows)[:, structure.readings] - own(windows)

    def as_logged(self, scenario: Scenario) -> Simulation:
        """What really happened, in the form of a simulation."""
        logs, starts = self.logs, scenario.starts
        before = logs.table[np.maximum(starts - 1, logs.first[starts])]
        table = np.repeat(
            np.concatenate([before[None], scenario.rows])[:, None], len(self.members), axis=1
        )
        return Simulation(table, np.zeros(table[2:].shape[:3]))

    def logged_disagreement(self) -> float:
        """What a simulation's `disagreement` stays under in 99% of the logged steps."""
        lags = self.ensemble.structure.lags
        windows = self.logs.windows(
            sample(self.logs.known, 5000, (lags + 1) * self.logs.width), lags
        )
        changes = self.ensemble.dynamics.members(self.members)(windows)
        gaps = np.abs(changes - np.roll(changes, 1, axis=0)) / self.ensemble.noise
        return float(np.quantile(gaps.max(axis=-1), 0.99))

    def rewards(self, run: Simulation) -> Float[np.ndarray, "steps members runs"]:
        """A learned one stays in the logged range. A formula with no value gives the worst."""
        if not self._formula:
            logged = self.logs.rewards[self.logs.known | self.logs.terminated]
            return np.clip(self._learned(run, "reward"), logged.min(), logged.max())
        flat = (part.reshape(-1, self.logs.width) for part in run.around)
        rewards = self._formula([*flat]).reshape(run.disagreement.shape)
        return np.where(np.isfinite(rewards), rewards, self.logs.rewards.min())

    def survival(self, run: Simulation) -> Float[np.ndarray, "steps members runs"]:
        """The probability that the episode has not terminated before each step."""
        alive = np.ones(run.disagreement.shape)
        if self.ensemble.termination:
            alive[1:] = np.cumprod(1 - self.termination(run), axis=0)[:-1]
        return alive

    def termination(self, run: Simulation) -> Float[np.ndarray, "steps members runs"]:
        """The probability that each step ends the episode, if the model has learned one."""
        return sigmoid(self._learned(run, "termination"))

    @cached_property
    def _formula(self) -> RewardFormula | None:
        return RewardFormula.of(self.logs)

    def _learned(self, run: Simulation, name: str) -> Float[np.ndarray, "steps members runs"]:
        network = getattr(self.ensemble, name).members(self.members // MEMBERS)
        errors, scaler = reward_errors(self.ensemble.structure), self.ensemble.scaler
        steps = zip(*run.around, strict=True)
        return np.array(
            [network(reward_inputs(map(scaler, rows), errors, np))[..., 0] for rows in steps]
        )


def logged_actions(logs: Trajectories) -> Controller:
    """The actions that were logged, whatever the readings do."""

    def start(starts: np.ndarray) -> Act:
        rows = starts - 1

        def act(_: np.ndarray) -> np.ndarray:
            np.minimum(rows + 1, logs.last[starts], out=rows)
            return logs.table[rows, logs.observation_size :]

        return act

    return start
