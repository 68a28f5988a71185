"""A policy's actions for many logged rows at once."""

import numpy as np

from offbeat.base.chunks import chunks
from offbeat.base.errors import InputError
from offbeat.base.ops import NUMPY
from offbeat.base.shapes import Bool, Real
from offbeat.policy.params import PolicyParams
from offbeat.policy.step import is_familiar, step


def actions_at(
    params: PolicyParams, rows: Real[np.ndarray, "rows columns"]
) -> Real[np.ndarray, "rows action"]:
    """Flat actions, with codes for labels. Each row is an observation followed by any history."""
    result = np.empty((len(rows), params.action.space.size))
    size = params.own_observation.space.size
    try:
        for part in chunks(len(rows), max(256, params.observation.size)):
            state, inputs = {"history": rows[part, size:]}, {"observation": rows[part, :size]}
            result[part] = step(NUMPY, params, state, inputs)[0]["action"]
    except FloatingPointError:
        raise InputError(
            "an observation is so large that the policy's network overflows. Check the logs."
        ) from None
    return result


def familiar_at(
    params: PolicyParams, rows: Real[np.ndarray, "rows columns"]
) -> Bool[np.ndarray, "rows"]:
    result = np.empty(len(rows), bool)
    for part in chunks(len(rows), 512 + params.own_observation.size):
        result[part] = is_familiar(NUMPY, params, rows[part])[:, 0]
    return result
