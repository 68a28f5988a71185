"""System identification: from logs to an ensemble."""

import dataclasses

import numpy as np

from offbeat.dynamics.diagnosis import Diagnosis
from offbeat.dynamics.ensemble import (
    MEMBERS,
    Ensemble,
    reward_errors,
    reward_inputs,
    reward_regressors,
)
from offbeat.dynamics.fitting import Loss, fit_ensemble
from offbeat.dynamics.formula import RewardFormula, around
from offbeat.dynamics.model import FittedModel
from offbeat.dynamics.regression import regressors, spread
from offbeat.dynamics.segments import Segments
from offbeat.dynamics.settings import MOST_STEPS, FitSettings
from offbeat.dynamics.structure import Structure
from offbeat.dynamics.trajectories import Trajectories, sample
from offbeat.dynamics.validation import outcome_problems, validate
from offbeat.policy.residual import ResidualMLP

_MOST_ROWS = 60_000
_LEAST_NOISE = 0.05  # of a reading's changes: no model is asked to be more exact
_ROWS_A_STEP = 3


def _steps(settings: FitSettings, logs: Trajectories) -> int:
    usual = min(MOST_STEPS, int(logs.known.sum()) // _ROWS_A_STEP)
    return usual if settings.steps is None else settings.steps


def fit(diagnosis: Diagnosis, settings: FitSettings, whole: bool = True) -> FittedModel:
    """Unless it must be `whole`, a model that cannot be relied on gets no reward or termination."""
    logs, segments = diagnosis.logs, diagnosis.segments
    ensemble = fit_dynamics(logs, diagnosis.structure, segments, settings)
    validation = validate(ensemble, logs, segments)
    problems = diagnosis.obstacles or validation.problems
    if whole or not problems:
        ensemble = with_outcomes(ensemble, logs, segments, settings)
        problems = problems or outcome_problems(ensemble, logs, segments)
    return FittedModel(ensemble, diagnosis, dataclasses.replace(validation, problems=problems))


def fit_dynamics(
    logs: Trajectories, structure: Structure, segments: Segments, settings: FitSettings
) -> Ensemble:
    """The loss is the one-step error, which stays unbiased under feedback.

    An error over several logged actions would not, since later actions answer later noise.
    """
    rng, lags = np.random.default_rng(settings.seed), structure.lags
    rows = sample(logs.with_history(lags), _MOST_ROWS, (lags + 1) * logs.width)
    windows, changes = logs.windows(rows, lags), logs.changes(rows)[:, structure.readings]
    counts, unseen = segments.bootstrap(rows, MEMBERS, rng)
    matrix, steps = regressors(logs.width, lags, structure.inputs), _steps(settings, logs)
    dynamics = fit_ensemble(windows, matrix, changes, counts, unseen, settings.hidden, steps, rng)
    errors = dynamics.members(slice(MEMBERS))(windows[::5]) - changes[::5]
    noise = np.maximum(errors.std(axis=(0, 1)), _LEAST_NOISE * spread(changes))
    return Ensemble(structure, logs.scaler, logs.ends, dynamics, noise)


def with_outcomes(
    ensemble: Ensemble, logs: Trajectories, segments: Segments, settings: FitSettings
) -> Ensemble:
    """The ensemble with a learned reward, where no formula gives it, and a learned termination."""
    rng, structure = np.random.default_rng([settings.seed, 1]), ensemble.structure
    steps = _steps(settings, logs)

    def learned(values: np.ndarray, loss: Loss) -> ResidualMLP:
        rows = sample(logs.known | logs.terminated, _MOST_ROWS, 3 * logs.width)
        inputs = reward_inputs(map(logs.scaler, around(logs, rows)), reward_errors(structure), np)
        matrix = reward_regressors(structure, logs.observation_size)
        parts = segments.bootstrap(rows, 1, rng)
        hidden = tuple(2 * width for width in settings.hidden)
        return fit_ensemble(
            inputs, matrix, values[rows, None], *parts, hidden, 2 * steps, rng, loss
        )

    if logs.data.rewards is not None and not RewardFormula.of(logs):
        ensemble = dataclasses.replace(ensemble, reward=learned(logs.rewards, "squared"))
    if logs.terminated.any():
        ended = logs.terminated.astype(float)
        ensemble = dataclasses.replace(ensemble, termination=learned(ended, "logistic"))
    return ensemble
