"""How well a model predicts the held-out segments, and whether it can be relied on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from offbeat.base.errors import listing
from offbeat.base.ops import sigmoid
from offbeat.base.shapes import Float, Int
from offbeat.dynamics.ensemble import Ensemble, reward_errors, reward_inputs
from offbeat.dynamics.excitation import FEWEST_TRANSITIONS, Excitation
from offbeat.dynamics.formula import RewardFormula, around
from offbeat.dynamics.segments import Segments
from offbeat.dynamics.simulation import TRAINING, ModelSimulator, Scenario, logged_actions
from offbeat.dynamics.structure import Structure
from offbeat.dynamics.trajectories import Trajectories, sample

HORIZON, SHORT_HORIZON = 40, 10
FEWEST_SEGMENTS, FEWEST_STEPS = 3, 5  # held out, and in each
_STARTS = 300
# A reading is predicted well enough if the model explains this share of its response to moves...
_GOOD = 0.8
# ...or this share over the short horizon, since an unstable plant spoils any long prediction...
_EXACT = 0.99
# ...or this share, where the one-step errors look like noise and not like missed events.
_NOISY, _NOISE_KURTOSIS = 0.3, 8
_DRIFTED = 1.5  # times its own one-step error, on other logs
_GOOD_REWARD, _GOOD_TERMINATION = 0.8, 0.5


@dataclass(frozen=True)
class Validation:
    """Predictions from the logged actions alone. Replay with residuals could validate nothing."""

    horizon: int
    # For each reading, the fit in percent at one step and at the horizon, and the share of its
    # response to the largest moves that is explained.
    fits: dict[str, dict[str, float]]
    problems: list[str]  # why it cannot be relied on


def obstacles(
    logs: Trajectories, structure: Structure, segments: Segments, excitation: Excitation
) -> list[str]:
    """The reasons not to rely on a model that are known before it is fitted."""
    problems = [excitation.problem] if excitation.problem else []
    if switching := [logs.names[c] for c in structure.readings if logs.discrete[c]]:
        problems.append(
            f"The model predicts quantities, and {listing(switching)} takes discrete values. If "
            "the actions do not affect it, name it with --exogenous."
        )
    long = segments.lengths >= FEWEST_STEPS
    if (
        not problems
        and min((long & segments.held_out).sum(), (long & ~segments.held_out).sum())
        < FEWEST_SEGMENTS
    ):
        problems.append(
            "The logs have too few unbroken stretches to test a model on. Log longer runs, with "
            "their rows in order."
        )
    return problems


def validate(ensemble: Ensemble, logs: Trajectories, segments: Segments) -> Validation:
    """The members that were fitted to the training segments predict the held-out ones."""
    structure, readings = ensemble.structure, list(ensemble.structure.readings)
    usable = segments.held_out_rows(logs) & logs.with_history(structure.lags)
    room = logs.last - np.arange(len(logs.table))
    if not usable.any():
        return Validation(0, {}, [])
    horizon = int(min(max(HORIZON, 2 * structure.lags), np.quantile(room[usable], 0.7)))
    usable &= room >= horizon
    # Any steady state is easy to predict. Set-point steps and manual moves are the test.
    rows = sample(usable, 100 * _STARTS)
    sizes = np.abs(logs.changes(rows, -1)[:, logs.actions]).max(axis=1)
    moves = rows[np.argsort(-sizes, kind="stable")[: max(20, min(_STARTS, len(rows) // 50))]]
    errors, logged = _predict(ensemble, logs, moves, horizon)
    change = np.square(logged[1:] - logged[0]).sum(axis=1).cumsum(axis=0)
    explained = 1 - np.square(errors).sum(axis=1).cumsum(axis=0) / (change + 1e-30)

    errors, logged = _predict(ensemble, logs, sample(usable, _STARTS), horizon)
    fits = 100 * (1 - np.sqrt(np.square(errors).mean(axis=1)) / (logged[1:].std(axis=1) + 1e-30))
    rows = sample(usable, 5000, (structure.lags + 1) * logs.width)
    left = ModelSimulator(ensemble, logs, TRAINING).residuals(rows).mean(axis=0)
    kurtosis = (left**4).mean(axis=0) / (np.square(left).mean(axis=0) ** 2 + 1e-60)
    good = (explained[-1] > _GOOD) | (explained[min(SHORT_HORIZON, horizon) - 1] > _EXACT)
    good |= (explained[-1] > _NOISY) & (kurtosis < _NOISE_KURTOSIS)

    # Where a formula is all that counts, the other readings matter only through those in it.
    formula = None if logs.terminated.any() else RewardFormula.of(logs)
    counts = np.array([not formula or formula.reads(column) for column in readings])
    poor = [
        f"{logs.names[column]} ({max(share, 0):.0%})"
        for column, share, bad in zip(readings, explained[-1], counts & ~good, strict=True)
        if bad and logs.varies[column]
    ]
    problem = (
        f"Over {horizon} steps after the largest held-out moves, the model explains too little of "
        f"the response of {listing(poor, 4)}. Log larger or more set-point steps or manual moves, "
        "or add a missing measurement to --observations."
    )
    figures = zip(readings, fits[0], fits[-1], explained[-1], strict=True)
    return Validation(
        horizon,
        {
            logs.names[column]: {
                "one_step_fit": float(one),
                "fit": float(far),
                "moves_explained": float(share),
            }
            for column, one, far, share in figures
            if logs.varies[column]
        },
        [problem] * bool(poor),
    )


def drift_problems(
    ensemble: Ensemble, logs: Trajectories, segments: Segments, excitation: Excitation
) -> list[str]:
    """Where a model does not describe other logs than its own. Replay would hide that."""
    structure = ensemble.structure
    rows = sample(logs.with_history(structure.lags), 20_000, (structure.lags + 1) * logs.width)
    if len(rows) < FEWEST_TRANSITIONS:
        return ["These logs have too few rows to test the model on. Log for longer."]
    errors = np.sqrt(
        np.square(ModelSimulator(ensemble, logs, TRAINING).residuals(rows)).mean((0, 1))
    )
    moved = excitation.enough and validate(ensemble, logs, segments).problems
    problem = (
        "The model does not predict these logs as it does its own, so the plant may have changed. "
        "Fit it again on these, or leave --model out."
    )
    return [problem] if moved or (errors > _DRIFTED * ensemble.noise).any() else []


def outcome_problems(ensemble: Ensemble, logs: Trajectories, segments: Segments) -> list[str]:
    """Where a learned reward or termination does not hold on the held-out segments."""
    rows = sample(
        segments.held_out_rows(logs) & (logs.known | logs.terminated), 20_000, 3 * logs.width
    )
    inputs = reward_inputs(
        map(logs.scaler, around(logs, rows)), reward_errors(ensemble.structure), np
    )
    problems = []

    def explained(predicted: Any, logged: Any) -> float:
        return (
            1 - np.square(predicted[:, 0] - logged).mean() / logged.var() if np.ptp(logged) else 1.0
        )

    if ensemble.reward and len(rows):
        share = explained(ensemble.reward.members(0)(inputs), logs.rewards[rows])
        if share < _GOOD_REWARD:
            problems.append(
                f"The learned reward explains only {max(share, 0):.0%} of the held-out rewards' "
                "variance. Give --reward as a formula of the observations and actions."
            )
    if ensemble.termination and len(rows):
        share = explained(
            sigmoid(ensemble.termination.members(0)(inputs)), logs.terminated[rows].astype(float)
        )
        if share < _GOOD_TERMINATION:
            problems.append(
                "The model cannot tell from the observations when an episode terminates. If the "
                "episodes only ran out of time, give --time-limit or --truncated."
            )
    return problems


def _predict(
    ensemble: Ensemble, logs: Trajectories, starts: Int[np.ndarray, "runs"], steps: int
) -> tuple[
    Float[np.ndarray, "steps runs readings"], Float[np.ndarray, "steps_and_one runs readings"]
]:
    """The errors of the members' mean, and the logged readings."""
    scenario, readings = Scenario.logged(logs, starts, steps), list(ensemble.structure.readings)
    run = ModelSimulator(ensemble, logs, TRAINING).run(logged_actions(logs), scenario)
    return (run.table[2:].mean(axis=1) - scenario.rows[1:])[..., readings], scenario.rows[
        ..., readings
    ]
