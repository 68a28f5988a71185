"""The present controller, fitted to its logged actions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from offbeat.base.shapes import Bool, Float, Int
from offbeat.dynamics.regression import regressors, robust_least_squares
from offbeat.dynamics.structure import SAMPLE, Structure, longest_history
from offbeat.dynamics.switching import fit_switching
from offbeat.dynamics.trajectories import Trajectories, sample, shifted
from offbeat.policy.residual import ResidualMLP
from offbeat.spaces.action_transforms import action_transform

if TYPE_CHECKING:
    from offbeat.dynamics.simulation import Act

LAGS = 10
# Rows that are held or saturated are left out of the fit while this share of all remains.
_ENOUGH = 0.3


@dataclass(frozen=True, eq=False)
class FittedController:
    """It gives the change of the action, from the observations and the earlier actions."""

    logs: Trajectories
    structure: Structure
    lags: int
    network: ResidualMLP  # from a window, whose newest action it ignores
    # At a bound, it keeps its proportional part, as a PI with a clamped integral does. Otherwise it
    # goes on from the bound, as one in velocity form does.
    clamped_integral: bool = False

    def __call__(self, starts: Int[np.ndarray, "runs"]) -> Act:
        logs, scaler, size = self.logs, self.logs.scaler, self.logs.observation_size
        transform, errors = (
            action_transform(logs.data.action_space),
            self.structure.errors(self.lags),
        )
        gains = self.network.skip[[column for column, _ in self.structure.set_points]]
        low, high = (logs.data.action_space.ends - scaler.mean[size:]) / scaler.scale[size:]
        window = logs.windows(np.maximum(starts - 1, logs.first[starts]), self.lags)
        # At the very start of a trajectory it has no past, so its first action is the logged one.
        fresh = (starts == logs.first[starts])[:, None]

        def act(observations: np.ndarray) -> np.ndarray:
            nonlocal window, fresh
            last = window[:, size : logs.width]
            row = np.hstack([(observations - scaler.mean[:size]) / scaler.scale[:size], last])
            window = shifted(window, row, np)
            wanted = last + np.where(fresh, 0, self.network(window))
            kept = window @ errors @ gains * self.clamped_integral
            wanted = np.clip(wanted, low + np.minimum(kept, 0), high + np.maximum(kept, 0))
            action = transform.nearest(wanted * scaler.scale[size:] + scaler.mean[size:])
            taken = (action - scaler.mean[size:]) / scaler.scale[size:]
            window[:, size : logs.width] = np.where(logs.discrete[size:], taken, wanted)
            fresh = np.zeros_like(fresh)
            return action

        return act


def controller_regressors(
    logs: Trajectories, structure: Structure, lags: int
) -> Float[np.ndarray, "window regressors"]:
    """The errors, and then the observations and the earlier actions, with their differences."""
    observations = [c for c in range(logs.observation_size) if logs.varies[c]]
    seen = regressors(logs.width, lags, observations)
    # A tracked reading's level is its set point less its error.
    tracked = [observations.index(r) for _, r in structure.set_points if r in observations]
    earlier = regressors(logs.width, lags, logs.actions, 1)
    return np.hstack([structure.errors(lags), np.delete(seen, tracked, axis=1), earlier])


def pid_regressors(structure: Structure, lags: int) -> Float[np.ndarray, "window regressors"]:
    """The errors, and the last two differences of each set point and of its reading.

    They are few, so dither blurs their coefficients little.
    """
    columns = sorted({column for pair in structure.set_points for column in pair})
    differences = regressors(structure.width, lags, columns)[:, len(columns) : 3 * len(columns)]
    return np.hstack([structure.errors(lags), differences])


def is_level(
    structure: Structure, matrix: Float[np.ndarray, "window regressors"]
) -> Bool[np.ndarray, "regressors"]:
    """The regressors that stay when every row is the same and every error is zero."""
    resting = np.eye(structure.width)
    for set_point, reading in structure.set_points:
        resting[set_point, reading], resting[reading, reading] = 1, 0
    return (np.tile(resting, len(matrix) // structure.width) @ matrix).any(axis=0)


def controller_lags(logs: Trajectories) -> int:
    return max(1, longest_history(logs, logs.width, LAGS))


def automatic_rows(
    logs: Trajectories, lags: int, chosen: Bool[np.ndarray, "rows"], linear: bool
) -> Int[np.ndarray, "sample"]:
    """A sample of the chosen rows, without manual spells or, for a `linear` fit, saturation."""
    dials = logs.actions[(logs.varies & ~logs.discrete)[logs.actions]]
    actions = logs.table[:, dials]
    bound = (actions == logs.ends[:, None, dials]).any(axis=(0, 2))
    held = np.append(False, (np.diff(actions, axis=0) == 0).all(axis=1)) & ~bound & logs.known
    usable = chosen & logs.with_history(lags)
    usable, least = usable if usable.any() else logs.known, _ENOUGH * usable.sum()
    for odd in [held, bound] if linear else [held]:
        # The steps that follow are odd too, until the spell has left the window.
        kept = usable & (np.convolve(odd, np.ones(lags + 1))[: len(odd)] == 0)
        usable = kept if kept.sum() > least else usable
    return sample(usable, SAMPLE, (lags + 1) * logs.width)


def fit_linear_controller(
    logs: Trajectories,
    structure: Structure,
    matrix: Float[np.ndarray, "window regressors"],
    chosen: Bool[np.ndarray, "rows"],
) -> FittedController:
    lags = len(matrix) // logs.width - 1
    rows = automatic_rows(logs, lags, chosen, linear=True)
    moves = -logs.changes(rows, -1)[:, logs.actions]
    coefficients, intercept, _ = robust_least_squares(logs.windows(rows, lags) @ matrix, moves)
    if logs.choices:  # a switch is always at a bound, and mostly held
        rows = sample(
            chosen & logs.known & (logs.first < np.arange(len(chosen))), SAMPLE, len(matrix)
        )
        windows = logs.windows(rows, lags)
    for action, choices in logs.choices.items():
        taken, last = windows[:, logs.actions[action] + np.array([0, logs.width])].T
        coefficients[:, action], intercept[action] = fit_switching(
            windows @ matrix, last, taken, choices
        )
    skip = matrix @ coefficients
    return FittedController(logs, structure, lags, ResidualMLP(skip, ((0 * skip, intercept),)))
