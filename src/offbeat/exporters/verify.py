"""Running an exported function beside NumPy on random inputs, before its file is kept."""

from collections.abc import Callable
from typing import Any

import numpy as np

from offbeat.base.formulas import columns_of
from offbeat.base.ops import NUMPY, NumpyOps
from offbeat.exporters.signatures import Signature
from offbeat.policy.inputs import observations_of
from offbeat.policy.ood import OODDetector
from offbeat.policy.params import PolicyParams
from offbeat.policy.reward import RewardParams
from offbeat.policy.step import Arrays, observe
from offbeat.spaces.kinds import Box, Discrete, column_choices
from offbeat.spaces.transforms import ObservationTransform

TOLERANCE = 1e-5  # of the action's range, or of another output's size
ROWS, _TRIES = 512, 20
_TIE = 1e-4  # choices whose scores are this close may fall either way


def largest_error(
    signature: Signature, params: PolicyParams | RewardParams, run: Callable[[Arrays], Arrays]
) -> float:
    """Over batches of two sizes. One step of float32 is no error, since no export can do better."""
    drawn = random_inputs(params, np.random.default_rng(0))
    inputs = {name: drawn[name].astype(port.dtype) for name, port in signature.inputs.items()}
    exact = {name: x.astype(float) if x.dtype.kind == "f" else x for name, x in inputs.items()}
    wanted = signature.run(ops := _TieFinder(), exact)
    untied, errors = np.flatnonzero(~ops.tied | ops.tied.all()), [0.0]
    for rows in untied, untied[:1]:
        shapes = {name: (len(rows), *port.shape) for name, port in signature.inputs.items()}
        for name, found in run({n: x[rows].reshape(shapes[n]) for n, x in inputs.items()}).items():
            right = wanted[name][rows].astype(float)
            gap = np.abs(found.reshape(right.shape) - right)
            gap -= np.abs(np.spacing(right.astype(np.float32))) * (found.dtype.kind == "f")
            if name == "familiar":  # a row at the very edge may fall either way
                errors.append(float(gap.sum() > 2))
            else:
                errors.append(np.max(gap / _size(name, wanted[name], params), initial=0))
    return float(np.max(errors))


class _TieFinder(NumpyOps):
    """It notes the rows in which rounding could change a choice."""

    def __init__(self) -> None:
        super().__init__()
        self.tied, self.argmax = np.zeros(ROWS, bool), self._argmax

    def _argmax(self, x: np.ndarray, axis: int) -> np.ndarray:
        size = np.abs(x).reshape(ROWS, -1).max(axis=1).reshape(ROWS, 1, 1) + 1e-3
        close = x.max(axis=axis, keepdims=True) - x < _TIE * size
        self.tied |= (close.sum(axis=axis) > 1).any(axis=1)
        return x.argmax(axis=axis)

    def argmin(self, x: Any, tolerance: float) -> Any:
        excess = x - x.min(axis=-1, keepdims=True)
        self.tied |= (np.abs(excess - tolerance) < tolerance / 2).any(axis=-1)
        return NUMPY.argmin(x, tolerance)


def _size(name: str, values: np.ndarray, params: PolicyParams | RewardParams) -> Any:
    """What an output's error is a share of."""
    ranges = np.ptp(params.action.space.ends, axis=0)
    ranges = np.where(ranges > 0, ranges, 1)
    if name == "action":
        return ranges
    if name == "next_history":
        return np.resize(np.r_[params.own_observation.scale, ranges], values.shape[-1])
    # A belief's precisions are exponentials of the network's outputs, and magnify its rounding.
    return max(float(np.abs(values).max()), 1.0) * (10 if name == "next_belief" else 1)


def random_inputs(params: PolicyParams | RewardParams, rng: np.random.Generator) -> Arrays:
    """Every input that a signature of `params` may have, as (ROWS, columns)."""
    ood = params.ood if isinstance(params, PolicyParams) else None

    def transition() -> dict[str, np.ndarray]:
        return {
            "observation": _observations(params.own_observation, ood, rng),
            "action": _actions(params.action.space, rng),
            "next_observation": _observations(params.own_observation, ood, rng),
            "reward": center + rng.standard_normal((ROWS, 1)) / scale,
        }

    adaptation = params.adaptation if isinstance(params, PolicyParams) else None
    center, scale = (adaptation.reward_center, adaptation.reward_scale) if adaptation else (0, 1)
    inputs, ends = transition(), rng.random((ROWS, 1)) < 0.3
    if isinstance(params, RewardParams):
        return inputs | {"terminated": ends}
    if params.history:
        # Half of the histories hardly move. Wild ones pin an incremental actor at its bounds.
        rows, calm = inputs["observation"], rng.random((ROWS, 1)) < 0.5
        drift = 0.02 * params.own_observation.scale * (np.array(params.own_observation.widths) == 0)
        steps = [
            np.where(calm, near, wild)
            for _ in range(params.history.steps)
            for near, wild in (
                (rows + drift * rng.standard_normal(rows.shape), rng.permutation(rows)),
                (inputs["action"], _actions(params.action.space, rng)),
            )
        ]
        inputs |= {"history": np.hstack(steps), "reset": ends}
    inputs["last_action"] = inputs["action"]
    if params.formulas:
        inputs["observation"] = _formula_inputs(params, inputs["observation"], rng)
    if adaptation:  # beliefs after 0, 1 and 2 transitions
        belief = np.zeros((ROWS, adaptation.encoder.memory_size))
        for _ in range(2):
            after = observe(NUMPY, params, {"belief": belief}, transition())["belief"]
            belief = np.where(rng.random((ROWS, 1)) < 0.6, after, belief)
        noise = rng.standard_normal((ROWS, adaptation.encoder.latent_size))
        inputs |= {"belief": belief, "noise": noise}
    if skills := (params.skills or params).num_skills:
        inputs["skill"] = rng.integers(-8 if params.skills else 0, skills, (ROWS, 1))
    return inputs


def _formula_inputs(
    params: PolicyParams, observations: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Rows from the logged ranges, of which those with the most usual results are kept."""
    own = dict(zip(params.observation_names or (), observations.T, strict=True))
    ranges = {n: ends for formula in params.formulas.values() for n, ends in columns_of(formula)}
    rows = np.column_stack(
        [
            np.tile(own[name], _TRIES)
            if name in own
            else rng.uniform(ranges[name][0], ranges[name][1], _TRIES * ROWS)
            for name in params.input_names or ()
        ]
    )
    transform, computed = params.own_observation, observations_of(NUMPY, params, rows)
    distances = np.abs((computed - transform.mean) / transform.scale).max(axis=1)
    return rows[np.argsort(np.maximum(distances, 3), kind="stable")[:ROWS]]


def _observations(
    transform: ObservationTransform, ood: OODDetector | None, rng: np.random.Generator
) -> np.ndarray:
    """Rows around those that were learned from."""
    inputs = rng.standard_normal((ROWS, transform.size))
    if ood:
        near = ood.anchors[rng.integers(len(ood.anchors), size=ROWS)] + 0.2 * inputs
        inputs = ood.low + near * ood.scale
    firsts = np.cumsum([0, *np.maximum(transform.widths, 1)[:-1]], dtype=int)
    rows = transform.mean + transform.scale * inputs[:, firsts]
    for column, choices in enumerate(column_choices(transform.space)):
        if choices:
            rows[:, column] = rng.choice(choices, ROWS)
    return rows


def _actions(space: Box | Discrete, rng: np.random.Generator) -> np.ndarray:
    low, high = space.ends
    actions = rng.uniform(low, high, (ROWS, space.size))
    for column, choices in enumerate(column_choices(space)):
        if choices:
            actions[:, column] = rng.choice(choices, ROWS)
    return actions.astype(np.float32)
