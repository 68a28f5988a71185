"""Choosing the fit that stands for the present controller in a simulation."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from offbeat.base.shapes import Bool, Float
from offbeat.dynamics.controller import (
    FittedController,
    automatic_rows,
    controller_lags,
    controller_regressors,
    fit_linear_controller,
    pid_regressors,
)
from offbeat.dynamics.fitting import fit_ensemble
from offbeat.dynamics.simulation import ModelSimulator, Scenario, Simulation

# A fit is faithful if its actions in replay miss the logged ones by less than this share of how
# far those lie from their mean. Past the second share, a network is tried too.
_FAITHFUL, _CLOSE = 0.6, 0.01
_ALIKE = 1.02  # times the best fit's misfit
# A network fits some of the dither too, and then jitters. It must miss by clearly less to lead.
_NETWORK_HANDICAP = 1.1
_STEPS, _HIDDEN = 1500, (32, 32)


@dataclass(frozen=True, eq=False)
class Fit:
    controller: FittedController
    replay: Simulation
    misfit: float  # of its actions in that replay, as a share of the logged ones' mean deviation


@dataclass(frozen=True, eq=False)
class PresentController:
    """The logs themselves are a low bar, since dither and manual spells make them worse."""

    fits: list[Fit]  # the best first, and then any that the logs cannot tell from it
    faithful: bool  # the best fit, and not the logs, stands for the present controller


def fit_present_controller(
    simulator: ModelSimulator,
    scenario: Scenario,
    chosen: Bool[np.ndarray, "rows"],
    counted: Bool[np.ndarray, "steps runs"],
    nonlinear: bool = True,
) -> PresentController:
    """Of several fits to the `chosen` rows, those whose replay is most like the log."""
    logs, structure = simulator.logs, simulator.ensemble.structure
    lags, logged = controller_lags(logs), logs.scaler(scenario.rows[:-1])[..., logs.actions]
    usual = np.abs(logged[counted] - logged[counted].mean(axis=0)).mean() + 1e-12

    def tried(controller: FittedController) -> Fit:
        replay = simulator.run(controller, scenario)
        gaps = np.abs(logs.scaler(replay.rows)[..., logs.actions] - logged[:, None])
        return Fit(controller, replay, float(gaps.mean(axis=1)[counted].mean() / usual))

    matrix = controller_regressors(logs, structure, lags)
    linear = fit_linear_controller(logs, structure, matrix, chosen)
    fits = [tried(linear)]
    if structure.set_points:
        pid = fit_linear_controller(logs, structure, pid_regressors(structure, lags), chosen)
        fits.append(tried(pid))
        nearer = min(fits, key=lambda fit: fit.misfit).controller
        fits.append(tried(dataclasses.replace(nearer, clamped_integral=True)))
    discrete = logs.discrete[logs.actions]
    if nonlinear and not discrete.all() and min(fit.misfit for fit in fits) > _CLOSE:
        rows = automatic_rows(logs, lags, chosen, linear=False)
        everything = np.ones((1, len(rows)))
        network = fit_ensemble(
            logs.windows(rows, lags),
            matrix,
            -logs.changes(rows, -1)[:, logs.actions],
            everything,
            everything < 0,
            _HIDDEN,
            min(_STEPS, len(rows) // 3),
            np.random.default_rng(0),
            "robust",
        )
        # The switches keep their rule.
        rule = linear.network.skip * discrete, linear.network.layers[0][1] * discrete
        network = network.members(0).scaled(~discrete, *rule)
        fits.append(tried(dataclasses.replace(linear, network=network)))
    best, *others = sorted(
        fits,
        key=lambda fit: fit.misfit * _NETWORK_HANDICAP ** (len(fit.controller.network.layers) > 1),
    )

    def reward(run: Simulation) -> float:
        return float(simulator.rewards(run).mean(axis=1)[counted].mean())

    # Much dither or many manual spells hide a loop's controller in the actions, but it shows in
    # the reward: it tracks at least as well as the logs do.
    no_worse = reward(best.replay) >= reward(simulator.as_logged(scenario))
    tracks = no_worse and bool(structure.set_points)
    alike = [fit for fit in others if fit.misfit <= _ALIKE * best.misfit]
    return PresentController([best, *alike], best.misfit < _FAITHFUL or tracks)


def travel(
    simulator: ModelSimulator, run: Simulation
) -> Float[np.ndarray, "steps members runs action"]:
    """Each step's move, as a share of the range."""
    logs = simulator.logs
    ranges = np.ptp(logs.data.action_space.ends, axis=0)
    moves = np.diff(run.table[:-1, ..., logs.observation_size :], axis=0)
    return np.abs(moves) / np.where(ranges > 0, ranges, 1)
