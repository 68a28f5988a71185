"""Small samples of what a run has seen, for its policy's `is_familiar` and for its report."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from offbeat.base.chunks import chunks
from offbeat.base.ops import NUMPY
from offbeat.policy.params import PolicyParams
from offbeat.replay.offline import OfflineBuffer
from offbeat.spaces.kinds import column_choices, column_names
from offbeat.spaces.transforms import one_hot_columns

_MOST_ROWS, _MOST_VALUES = 10_000, 1 << 20
_DOTS, _MOST_DIMENSIONS = 300, 8


def seen_inputs(
    packed: Float[np.ndarray, "rows columns"], widths: tuple[int, ...]
) -> Float[np.ndarray, "sample inputs"]:
    """A sample of the first columns as a network takes them, with the extremes of each."""
    table, size = packed[:, : len(widths)], sum(width or 1 for width in widths)
    parts = [table[_some_rows(len(table), min(_MOST_ROWS, max(100, _MOST_VALUES // size)))]]
    extremes = table[:0]
    for rows in chunks(*table.shape):
        extremes = np.concatenate([extremes, table[rows]])
        extremes = extremes[np.union1d(extremes.argmin(axis=0), extremes.argmax(axis=0))]
    for column in np.flatnonzero(widths):  # however rare a value was, it was seen
        parts.append(table[np.unique(table[:, column], return_index=True)[1][:1000]])
    return one_hot_columns(np.concatenate([*parts, extremes]), widths, NUMPY)


def logged_observations(buffer: OfflineBuffer) -> Float[np.ndarray, "rows columns"]:
    """Without those of the episodes that the algorithm has left out."""
    table = np.asarray(buffer.observations)
    return table if buffer.size > 0.9 * len(buffer.actions) else table[np.asarray(buffer.rows)]


def _some_rows(rows: int, most: int) -> np.ndarray:
    """Up to `most` row numbers. They are random, since an even step could match the episodes'."""
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, most), replace=False))


def action_pairs(policy: PolicyParams, buffer: OfflineBuffer) -> list[dict[str, Any]]:
    """For the first dimensions, logged actions and the policy's own in the same states."""
    rows, transform = np.asarray(buffer.rows)[_some_rows(buffer.size, _DOTS)], policy.action
    inputs = one_hot_columns(np.asarray(buffer.observations)[rows], buffer.widths, NUMPY)
    logged = np.asarray(buffer.actions)[rows].astype(float)
    theirs, ours = (transform.to_env(actions).T for actions in (logged, policy.actor.act(inputs)))
    names = policy.action_names or column_names(transform.space, "action")
    return [
        {
            "name": name,
            "logged": rounded(theirs[dimension]),
            "policy": rounded(ours[dimension]),
            "discrete": bool(column_choices(transform.space)[dimension]),
            "labels": policy.labels.get(name),
        }
        for dimension, name in enumerate(names[:_MOST_DIMENSIONS])
    ]


def reward_pairs(true: Sequence[np.ndarray], learned: Sequence[np.ndarray]) -> dict[str, Any]:
    rows = _some_rows(sum(map(len, true)), _DOTS)
    return {
        "true": rounded(np.concatenate(true)[rows]),
        "learned": rounded(np.concatenate(learned)[rows]),
    }


def rounded(values: np.ndarray) -> list[float]:
    return [float(f"{value:.7g}") for value in values.tolist()]
