"""From the columns that a policy is given to its observations, for every runtime."""

from typing import Any

import numpy as np

from offbeat.base.formulas import compute
from offbeat.base.ops import Ops
from offbeat.policy.params import PolicyParams
from offbeat.policy.step import is_familiar, with_known_categories

_FARTHEST = 1e9  # standard deviations
_LARGEST = float(np.finfo(np.float32).max)


def observations_of(ops: Ops, params: PolicyParams, inputs: Any) -> Any:
    """The columns of `observation_names`, from those of `input_names`."""
    if not params.formulas:
        return inputs
    places = {name: index for index, name in enumerate(params.input_names or ())}

    def column(name: str) -> Any:
        return inputs[..., places[name] : places[name] + 1]

    parts = [
        compute(params.formulas[name], column, ops) if name in params.formulas else column(name)
        for name in params.observation_names or ()
    ]
    return ops.concatenate(parts, axis=-1)


def inputs_are_familiar(ops: Ops, params: PolicyParams, inputs: Any) -> Any:
    """A sentinel never is, even where it lies among the measurements."""
    familiar = is_familiar(ops, params, observations_of(ops, params, inputs))
    return _without_sentinels(ops, params, inputs, familiar)


def inputs_are_readable(ops: Ops, params: PolicyParams, inputs: Any) -> Any:
    """False for NaN, infinity, a sentinel, an unknown category, and a value that could overflow."""
    transform, rows = params.own_observation, observations_of(ops, params, inputs)
    scaled = ops.standardize(rows, transform.mean, transform.scale)
    readable = ((scaled < _FARTHEST) & (scaled > -_FARTHEST)).all(axis=-1, keepdims=True)
    if any(transform.widths):
        readable = with_known_categories(ops, params, transform.encode(rows, ops), readable)
    return _without_sentinels(ops, params, inputs, readable)


def _without_sentinels(ops: Ops, params: PolicyParams, inputs: Any, rows: Any) -> Any:
    for index, name in enumerate(params.input_names or () if params.missing_values else ()):
        if name in params.missing_values:
            # In float32, which the value may have been through.
            sentinels = np.array(params.missing_values[name]).clip(-_LARGEST, _LARGEST)
            column = inputs[..., index : index + 1].astype(np.float32)
            marks = ops.one_hot(column, sentinels.astype(np.float32))
            rows = rows & (marks.sum(axis=-1, keepdims=True) < 0.5)
    return rows
