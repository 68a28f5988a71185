"""The weights that dpc starts from: the present controller, and its network's features."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Float

from offbeat.algorithms.dpc import Basis, Outputs
from offbeat.dynamics.controller import (
    controller_lags,
    controller_regressors,
    fit_linear_controller,
    is_level,
)
from offbeat.dynamics.diagnosis import Diagnosis
from offbeat.dynamics.formula import RewardFormula
from offbeat.dynamics.regression import spread
from offbeat.dynamics.switching import temperature
from offbeat.dynamics.trajectories import Trajectories, sample
from offbeat.learner.state import to_arrays
from offbeat.spaces.kinds import column_choices
from offbeat.spaces.transforms import Scalers

T = TypeVar("T")

_LEAST_MOVE = 0.01  # of the actions' range
_SWITCH_MOVE = 3  # temperatures


def first_weights(
    diagnosis: Diagnosis, scalers: Scalers, limited: bool = False
) -> dict[str, np.ndarray]:
    """The basis, with a fit of the present controller, named as in the state.

    A policy that is `limited` by `--keep` may have to stay away from its set point.
    """
    logs, structure = diagnosis.logs, diagnosis.structure
    assert scalers.history is not None
    history, actions, scaler = scalers.history.steps, logs.actions, logs.scaler
    training = ~diagnosis.segments.held_out_rows(logs)
    lags = min(history, controller_lags(logs))
    # A switch may depend on levels, such as that of a valve which has run out of range.
    tracks = not (limited or logs.choices) and _only_tracks(diagnosis)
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

    to_policy, offset = stacking(logs, scalers)
    back = (to_policy / np.square(to_policy).sum(axis=0)).T  # a stacked observation to a window
    radius = np.ptp(scalers.action.space.ends, axis=0) / 2
    unit = scaler.scale[actions] / np.where(radius > 0, radius, np.inf)
    present = back @ change * unit
    present_bias = bias * unit - offset @ present
    present[2 * logs.observation_size + np.arange(len(actions)), np.arange(len(actions))] += 1
    features = back @ matrix / scale
    moves = logs.changes(sample(logs.known, 20_000))[:, actions].std(axis=0) * unit
    for action, choices in logs.choices.items():
        moves[action] = _SWITCH_MOVE * temperature(choices) * unit[action]

    def padded(array: np.ndarray) -> np.ndarray:
        """With as many features as the stacked observation has entries."""
        zeros = np.zeros((*array.shape[:-1], len(offset)))
        return np.concatenate([array, zeros], axis=-1)[..., : len(offset)]

    basis = on_device(
        Basis,
        _from_inputs(scalers),
        *map(padded, (features, -offset @ features - center / scale, levels)),
        float(tracks),
        np.maximum(moves, 2 * _LEAST_MOVE) * logs.varies[actions],
        present,
        present_bias,
    )
    outputs = {"outputs": _outputs(scalers)} if scalers.action.spec.heads else {}
    return to_arrays({"networks": {"basis": basis, **outputs}})


def _outputs(scalers: Scalers) -> Outputs:
    """Of the choices c, the nearest to a value v has the highest score c v - c² / 2."""
    space, heads = scalers.action.space, scalers.action.spec.heads
    choices, pick = column_choices(space), np.eye(space.size)
    weights = [pick[action] for action, own in enumerate(choices) if not own]
    biases = [0.0] * len(weights)
    for action, own in enumerate(choices):
        for value in np.interp(own, space.ends[:, action], [-1, 1]):
            weights.append(value * pick[action])
            biases.append(-(value**2) / 2)
    return on_device(Outputs, np.transpose(weights), np.array(biases), heads=heads)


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


def stacking(
    logs: Trajectories, scalers: Scalers
) -> tuple[Float[np.ndarray, "window stacked"], Float[np.ndarray, "stacked"]]:
    """The policy's stacked observation is a window without its newest action, in other units."""
    assert scalers.history is not None
    own, steps = scalers.observation, scalers.history.steps + 1
    kept = np.delete(np.arange(steps * logs.width), logs.actions)
    mean, scale = (np.tile(part, steps)[kept] for part in (logs.scaler.mean, logs.scaler.scale))
    return np.eye(steps * logs.width)[:, kept] * scale / own.scale, (mean - own.mean) / own.scale


def _from_inputs(scalers: Scalers) -> Float[np.ndarray, "inputs stacked"]:
    """It turns each one-hot vector back into its column's standardised value."""
    own, rows = scalers.observation, []
    for column, choices in enumerate(column_choices(own.space)):
        values = (np.array(choices) - own.mean[column]) / own.scale[column] if choices else [1.0]
        rows += [value * (np.arange(len(own.mean)) == column) for value in values]
    return np.array(rows)


def on_device(kind: Callable[..., T], *arrays: Any, **static: Any) -> T:
    """A pytree of NumPy's values, in 32 bits."""

    def narrow(array: Any) -> np.ndarray:
        return np.asarray(array, np.int32 if np.asarray(array).dtype.kind == "i" else np.float32)

    return kind(*jax.device_put(jax.tree.map(narrow, arrays)), **static)
