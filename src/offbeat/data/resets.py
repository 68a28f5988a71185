"""Telling a reset from an ordinary step by the observations alone."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from offbeat.base.chunks import chunks, mean_and_std
from offbeat.base.errors import count
from offbeat.data.episodes import UNKNOWN, Episodes
from offbeat.spaces.kinds import column_choices

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

# Differences count as rounding below the first share of a column's spread, and never above the
# second. Between the two, it depends on how coarsely the file was rounded.
ROUNDING = 2e-4, 2e-2
_SAMPLE_ROWS = 10_000


def find_jumps(
    observations: Float[np.ndarray, "steps columns"],
    next_observations: Float[np.ndarray, "steps columns"],
) -> Bool[np.ndarray, "steps"]:
    """Steps whose logged next observation is not the next row's observation."""
    logged, following = next_observations[:-1], observations[1:]
    jumps = np.zeros(len(observations), bool)
    if len(logged):
        spread = _spread(observations)
        # Most rows follow on, so the usual difference is the file's rounding error.
        usual = np.median(np.abs(logged[:_SAMPLE_ROWS] - following[:_SAMPLE_ROWS]), axis=0)
        tolerance = np.clip(20 * usual, ROUNDING[0] * spread, ROUNDING[1] * spread)
        for rows in chunks(*logged.shape):
            jumps[rows] = _differ(logged[rows], following[rows], tolerance)
    return jumps


def drop_reset_observations(data: Episodes, marked: Bool[np.ndarray, "steps"]) -> Episodes:
    """Forget last observations that were really logged after the reset, at the `marked` ends.

    Vector environments reset by themselves, so many logs hold another episode's first observation
    there, or zeros. A logger that does so does it everywhere, also where it cannot be seen. So
    if half of the ends that can be checked show it, none is trusted.
    """
    ends = data.last_rows()
    known = marked[ends] & (data.successors[ends] != UNKNOWN)
    # Loose transitions are often stored as one-step episodes, and do lead into one another.
    longer = data.episode_lengths > 1
    rows = ends[known & longer]
    if not len(rows):
        return data
    finals = data.extra_observations[data.successors[rows] - data.num_steps]
    firsts = {row.tobytes() for row in data.observations[data.first_rows()[longer]]}
    suspect = np.array([row.tobytes() in firsts for row in finals])
    has_next = rows + 1 < data.num_steps
    suspect[has_next] |= ~_differ(
        finals[has_next],
        data.observations[rows[has_next] + 1],
        ROUNDING[0] * _spread(data.observations),
    )
    zeros = ~finals.any(axis=1)
    if zeros.any() and data.observations.any(axis=1).all():
        suspect |= zeros
    habit = suspect.any() and 2 * suspect.sum() >= has_next.sum()
    # Among a few discrete states, an episode may well end where another one starts.
    by_chance = all(column_choices(data.observation_space))
    dropped = ends[known] if habit else rows[:0] if by_chance else rows[suspect]

    successors = data.successors.copy()
    successors[dropped] = UNKNOWN
    data = dataclasses.replace(data, successors=successors)
    # A terminal step needs no next observation.
    lost = int((~data.terminal_rows()[dropped]).sum())
    note = (
        f"The next observation at the end of {count(lost, 'truncated episode')} seems to have "
        "been logged after the reset. Those last steps are not learned from."
    )
    return data.with_note(note) if lost else data


def _spread(observations: Float[np.ndarray, "steps columns"]) -> Float[np.ndarray, "columns"]:
    std = mean_and_std(observations)[1]
    return np.where(std > 0, std, 0.01)


def _differ(
    first: Float[np.ndarray, "rows columns"],
    second: Float[np.ndarray, "rows columns"],
    tolerance: Float[np.ndarray, "columns"],
) -> Bool[np.ndarray, "rows"]:
    # One of the two may also have been through float32.
    last_places = 2 * np.finfo(np.float32).eps * np.abs(second)
    return (np.abs(first - second) > tolerance + last_places).any(axis=1)
