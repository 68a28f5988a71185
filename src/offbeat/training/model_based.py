"""What a policy that learns in a plant model needs: rollouts to draw, and weights to start from."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from offbeat.base.chunks import chunks
from offbeat.algorithms.dpc import DPC, Basis
from offbeat.base.errors import InputError, about
from offbeat.core.state import to_arrays
from offbeat.dynamics.controller import (
    controller_lags,
    controller_regressors,
    fit_linear_controller,
    is_level,
)
from offbeat.dynamics.diagnosis import Diagnosis
from offbeat.dynamics.formula import RewardFormula
from offbeat.dynamics.model import PlantModel
from offbeat.dynamics.present import fit_present_controller, travel
from offbeat.dynamics.regression import spread
from offbeat.dynamics.responses import response_time
from offbeat.dynamics.rollouts import Plant, RolloutSampler
from offbeat.dynamics.simulation import FARTHEST, TRAINING
from offbeat.dynamics.trajectories import Trajectories, sample
from offbeat.runs.config import Config
from offbeat.spaces.kinds import column_choices
from offbeat.spaces.transforms import ActionTransform, Units
from offbeat.training.task import Task
from offbeat.training.units import with_history

T = TypeVar("T")

SHORTEST_HISTORY = 5
_SHORTEST_HORIZON, _LONGEST_HORIZON, _RESPONSE_TIMES = 40, 150, 3
_READING_MARGIN, _ACTION_MARGIN = 0.03, 0.1  # of the logged range, that cost nothing
_LEAST_MOVE = 0.01  # of the actions' range
_MOST_INPUTS = 2000
_RESIDUALS, _REPLAYED = 8192, 12_000


def diagnose(config: Config, task: Task, model: PlantModel | None) -> Diagnosis:
    data = task.data
    assert data is not None
    task.actions_for(config.algorithm)
    if data.rewards is None:
        raise InputError(
            f"{config.algorithm.name} needs rewards, and the data has none. Add them; for a table, "
            "with --reward FORMULA."
        )
    if model is None:
        return Diagnosis.of(data, config.model.exogenous)
    with about("--model"):
        return model._on(data)._diagnosis


def with_memory(units: Units, diagnosis: Diagnosis) -> Units:
    """Unless it has a history, the policy looks as far back as the model does.

    It must know what is still on its way. After a reset, it starts from the logs' mean action.
    """
    logs, steps = diagnosis.logs, max(diagnosis.structure.lags, SHORTEST_HISTORY)
    units = units if units.history else with_history(units, steps)
    assert units.history is not None
    if units.observation.size > _MOST_INPUTS:
        raise InputError(
            f"with a history of {units.history.steps} steps, the policy would have "
            f"{units.observation.size:,} inputs, over dpc's limit of {_MOST_INPUTS:,}. Give a "
            "lower --history, or fewer --observations."
        )
    rest = tuple(units.action.nearest(logs.table[:, logs.actions].mean(axis=0)).tolist())
    return dataclasses.replace(units, history=dataclasses.replace(units.history, rest=rest))


def rollout_sampler(algorithm: DPC, model: PlantModel, units: Units) -> RolloutSampler:
    """It holds the training members and segments alone. The others are kept for the verdict."""
    ensemble, logs, segments = model._ensemble, model._diagnosis.logs, model._diagnosis.segments
    assert units.history is not None
    structure, actions, scaler = ensemble.structure, logs.actions, ensemble.scaler
    simulator, training = model._simulator(TRAINING), ~segments.held_out_rows(logs)
    starts, counted = segments.to_replay(logs, ~segments.held_out, _REPLAYED)
    scenario = simulator.replay(starts, len(counted))
    present = fit_present_controller(simulator, scenario, training, counted, nonlinear=False)
    # Dither adds to the logs' own travel, and a poor fit could add anything.
    runs = [simulator.as_logged(scenario), *[present.fits[0].replay] * present.faithful]
    moved = min(travel(simulator, run).mean(axis=1)[counted].mean() for run in runs)

    limits, region = ensemble.region(FARTHEST), ensemble.region(_READING_MARGIN)
    region[:, actions] = ensemble.region(_ACTION_MARGIN)[:, actions]
    region[:, structure.exogenous] = limits[:, structure.exogenous] = [[-1e9], [1e9]]
    limits[:, actions] = (units.action.space.ends - scaler.mean[actions]) / scaler.scale[actions]
    rewards, formula = logs.rewards[logs.known], RewardFormula.of(logs)
    lag = response_time(model._responses)
    horizon = algorithm.horizon or min(
        max(_RESPONSE_TIMES * lag, _SHORTEST_HORIZON), _LONGEST_HORIZON
    )
    plant = _on_device(
        Plant,
        ensemble.dynamics.members(TRAINING),
        None if formula else ensemble.reward and ensemble.reward.members(0),
        ensemble.termination and ensemble.termination.members(0),
        ensemble.noise,
        scaler.mean,
        scaler.scale,
        region,
        limits,
        rewards.min(),
        np.abs(rewards - rewards.mean()).mean() or np.abs(rewards).max() or 1.0,
        max(moved, 1e-6),
        *_to_policy(logs, units),
        min(max(lag - 1, 0), horizon // 2),
        structure=structure,
        formula=formula,
    )
    width = (structure.lags + 1) * logs.width
    usable = training & logs.with_history(structure.lags)
    residuals = simulator.residuals(
        sample(usable if usable.any() else logs.known, _RESIDUALS, width)
    )
    early, corrections = (
        np.flatnonzero(logs.known & ~logs.with_history(structure.lags)),
        np.zeros((len(logs.table), len(structure.readings))),
    )
    for part in chunks(len(early), width):
        corrections[early[part]] = simulator.residuals(early[part]).mean(axis=0)
    return _on_device(
        RolloutSampler,
        plant,
        scaler(logs.table),
        logs.first,
        logs.last,
        *_starts(logs, training & logs.known, horizon),
        residuals.mean(axis=0),
        corrections,
        (np.array(units.history.rest) - scaler.mean[actions]) / scaler.scale[actions],
        history=units.history.steps,
        horizon=horizon,
        runs=-(-algorithm.batch_size // len(TRAINING)),
    )


def _starts(
    logs: Trajectories, usable: Bool[np.ndarray, "rows"], horizon: int
) -> tuple[Int[np.ndarray, "starts"], Int[np.ndarray, "starts"]]:
    """The rows that rollouts start from, and how many steps of each count as the plant's usual.

    A trajectory's first steps lie in few rollouts, though a start-up may be most of the travel.
    So its first row is there again with each shorter length, and every step counts equally often.
    """
    rows = np.flatnonzero(usable)
    firsts = rows[rows == logs.first[rows]]
    starts = np.concatenate([rows, np.repeat(firsts, horizon - 1)])
    lengths = np.concatenate(
        [np.full(len(rows), horizon), np.tile(np.arange(1, horizon), len(firsts))]
    )
    return starts, np.minimum(lengths, logs.last[starts] - starts)


def first_weights(diagnosis: Diagnosis, units: Units) -> dict[str, np.ndarray]:
    """The basis, with a fit of the present controller, named as in the state."""
    logs, structure = diagnosis.logs, diagnosis.structure
    assert units.history is not None and isinstance(units.action, ActionTransform)
    history, actions, scaler = units.history.steps, logs.actions, logs.scaler
    training = ~diagnosis.segments.held_out_rows(logs)
    lags, tracks = min(history, controller_lags(logs)), _only_tracks(diagnosis)
    matrix = controller_regressors(logs, structure, lags)
    # A controller that moves at rest would leave an offset.
    matrix = matrix[:, ~(is_level(structure, matrix) & tracks)]
    fitted = fit_linear_controller(logs, structure, matrix, training).network
    change = np.pad(fitted.skip, ((0, (history - lags) * logs.width), (0, 0)))
    bias = fitted.layers[0][1] * (not tracks)

    matrix = controller_regressors(logs, structure, history)
    values = logs.windows(sample(training, 20_000, len(matrix)), history) @ matrix
    levels = is_level(structure, matrix)
    center, scale = np.where(levels, values.mean(axis=0), 0), spread(values)

    to_policy, offset = _to_policy(logs, units)
    back = (to_policy / np.square(to_policy).sum(axis=0)).T  # a stacked observation to a window
    radius = np.where(units.action.radius > 0, units.action.radius, np.inf)
    unit = scaler.scale[actions] / radius
    present = back @ change * unit
    present_bias = bias * unit - offset @ present
    present[2 * logs.observation_size + np.arange(len(actions)), np.arange(len(actions))] += 1
    features = back @ matrix / scale
    moves = logs.changes(sample(logs.known, 20_000))[:, actions].std(axis=0) * unit

    def padded(array: np.ndarray) -> np.ndarray:
        """With as many features as the stacked observation has entries."""
        return np.concatenate([array, np.zeros((*array.shape[:-1], len(offset)))], axis=-1)[
            ..., : len(offset)
        ]

    basis = _on_device(
        Basis,
        _from_inputs(units),
        *map(padded, (features, -offset @ features - center / scale, levels)),
        float(tracks),
        np.maximum(moves, 2 * _LEAST_MOVE) * logs.varies[actions],
        present,
        present_bias,
    )
    return to_arrays({"networks": {"basis": basis}})


def _only_tracks(diagnosis: Diagnosis) -> bool:
    """Whether the reward is a formula of the errors and the moves alone, and best at zero error."""
    logs, pairs = diagnosis.logs, diagnosis.structure.set_points
    formula = RewardFormula.of(logs)
    paired = {column for pair in pairs for column in pair}
    shifts = [*map(list, pairs), *([c] for c in range(logs.width) if c not in paired)]
    if not (formula and pairs) or any(formula.depends_on(logs, columns) for columns in shifts):
        return False
    rows = logs.table[sample(logs.known, 2000)]
    on_target = rows.copy()
    for set_point, reading in pairs:
        on_target[:, reading] = on_target[:, set_point]
    return bool((formula([on_target] * 3) >= formula([rows] * 3)).all())


def _to_policy(
    logs: Trajectories, units: Units
) -> tuple[Float[np.ndarray, "window stacked"], Float[np.ndarray, "stacked"]]:
    """The policy's stacked observation is a window without its newest action, in other units."""
    assert units.history is not None
    own, steps = units.observation, units.history.steps + 1
    kept = np.delete(np.arange(steps * logs.width), logs.actions)
    mean, scale = (np.tile(part, steps)[kept] for part in (logs.scaler.mean, logs.scaler.scale))
    return np.eye(steps * logs.width)[:, kept] * scale / own.scale, (mean - own.mean) / own.scale


def _from_inputs(units: Units) -> Float[np.ndarray, "inputs stacked"]:
    """It turns each one-hot vector back into its column's standardised value."""
    own, rows = units.observation, []
    for column, choices in enumerate(column_choices(own.space)):
        values = (np.array(choices) - own.mean[column]) / own.scale[column] if choices else [1.0]
        rows += [value * (np.arange(len(own.mean)) == column) for value in values]
    return np.array(rows)


def _on_device(kind: Callable[..., T], *arrays: Any, **static: Any) -> T:
    """A pytree of NumPy's values, in 32 bits."""

    def narrow(array: Any) -> np.ndarray:
        return np.asarray(array, np.int32 if np.asarray(array).dtype.kind == "i" else np.float32)

    return kind(*jax.device_put(jax.tree.map(narrow, arrays)), **static)
