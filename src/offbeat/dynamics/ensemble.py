"""The plant model's networks, and one step of them. Each function takes NumPy or jax.numpy."""

from collections.abc import Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from offbeat.base.shapes import Float
from offbeat.dynamics.regression import regressors
from offbeat.dynamics.structure import Structure
from offbeat.dynamics.trajectories import Scaler
from offbeat.policy.residual import ResidualMLP

MEMBERS = 6  # for the training segments, and as many again for the held-out ones
_FINE_ERROR = 0.02  # of a reading's spread


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The first half of each network's members were fitted to the training segments alone.

    The second half were fitted to the held-out segments alone.
    """

    structure: Structure
    scaler: Scaler
    ends: Float[np.ndarray, "2 columns"]  # the range of the logs that it was fitted to
    dynamics: ResidualMLP  # from a window to the change of each standardised reading
    noise: Float[np.ndarray, "readings"]  # the spread of its errors, in the same units
    # These have one member in each half, and take `reward_inputs`.
    reward: ResidualMLP | None = None  # for logs with rewards and no formula
    termination: ResidualMLP | None = None  # a logit, for logs in which episodes terminate

    def region(self, margin: float) -> Float[np.ndarray, "2 columns"]:
        """The logged range, standardised, and widened by this share of it on each side."""
        ends = self.scaler(self.ends)
        return ends + margin * np.ptp(ends, axis=0) * np.array([[-1], [1]])


def on_circles(observations: Any, structure: Structure, xp: ModuleType) -> Any:
    """Observations in the plant's units, with each cosine and sine back on the unit circle.

    No log shows what happens off it, so small errors would add up without limit.
    """
    for pair in structure.angles:
        own = np.isin(np.arange(observations.shape[-1]), pair)
        own = own.reshape((1,) * (observations.ndim - 1) + (-1,))
        radius = xp.sqrt(xp.square(observations * own).sum(axis=-1, keepdims=True) + 1e-12)
        observations = xp.where(own, observations / radius, observations)
    return observations


def reward_inputs(steps: Iterable[Any], errors: Any, xp: ModuleType) -> Any:
    """What a learned reward sees of the standardised rows before, at and after each step.

    `errors` is `reward_errors`. A reward for tracking has a sharp peak at zero error, which a
    network follows far better if it is given the errors' sizes.
    """
    rows = xp.concatenate([*steps][::-1], axis=-1)
    sizes = xp.abs(rows @ errors)
    return xp.concatenate([rows, sizes, xp.log1p(sizes / _FINE_ERROR)], axis=-1)


def reward_errors(structure: Structure) -> Float[np.ndarray, "three_rows errors"]:
    """Each set point less its reading: after the step, before it, and across it."""
    width, after = structure.width, structure.errors(2)
    now = np.roll(after, width, axis=0)
    return np.hstack([after, now, np.minimum(after, 0) + np.maximum(now, 0)])


def reward_regressors(
    structure: Structure, observations: int
) -> Float[np.ndarray, "inputs regressors"]:
    """Of `reward_inputs`, all but the next action, which a simulated step does not have yet."""
    width, sizes = structure.width, 6 * len(structure.set_points)
    actions = regressors(width, 2, range(observations, width), 1)
    rows = np.hstack([regressors(width, 2, range(observations))[:, : 2 * observations], actions])
    matrix = np.zeros((len(rows) + sizes, rows.shape[1] + sizes))
    matrix[: len(rows), : rows.shape[1]], matrix[len(rows) :, rows.shape[1] :] = rows, np.eye(sizes)
    return matrix
