"""The evenly spaced times that tags are resampled at."""

from typing import NamedTuple

import numpy as np

JITTER = 0.05  # of the period


class Grid(NamedTuple):
    """Stretches of evenly spaced times."""

    starts: np.ndarray
    steps: np.ndarray  # as floats, since there may be too many to count


def find_grid(times: list[np.ndarray], period: float, silence: float) -> Grid:
    """A stretch for each time in which no `silence` fell on all the tags."""
    # Each tag's own stretches are few, and merge into those of all.
    breaks = [np.flatnonzero(np.diff(own) > silence) for own in times]
    begun = np.concatenate([t[np.append(0, b + 1)] for t, b in zip(times, breaks, strict=True)])
    ended = np.concatenate([t[np.append(b, -1)] for t, b in zip(times, breaks, strict=True)])
    order = np.argsort(begun)
    begun, ended = begun[order], np.maximum.accumulate(ended[order])
    cuts = np.flatnonzero(begun[1:] - ended[:-1] > silence)
    first, last = begun[np.append(0, cuts + 1)], ended[np.append(cuts, -1)]
    with np.errstate(all="ignore"):
        phase, jitter = _phases(times, first, period)
        # The quotient may be far too large for a fixed tolerance.
        near = np.maximum(1e-9 * period, 4 * np.spacing(np.abs(last)))
        round_start = np.ceil((first - near) / period) * period
        starts = np.where(np.isnan(phase), round_start, first + phase)
        steps = np.floor((last + np.nan_to_num(jitter) + near - starts) / period) + 1
    return Grid(starts, np.where(np.isfinite(steps), np.maximum(steps, 0), np.inf))


def _phases(
    times: list[np.ndarray], firsts: np.ndarray, period: float
) -> tuple[np.ndarray, np.ndarray]:
    """Where each tag keeps to its own moment of the period, a step comes after the last of them.

    A grid of round times would cut through a clock's jitter, and take some rows twice. This
    gives that moment for each stretch, or else NaN, and the jitter.
    """
    phase, jitter = np.zeros(len(firsts)), np.zeros(len(firsts))
    for own in times:
        starts = np.searchsorted(own, firsts)
        lengths = np.diff(starts, append=len(own))
        offsets = (own - np.repeat(firsts, lengths)) / period + JITTER
        offsets = (offsets - np.floor(offsets) - JITTER) * period
        has, starts = lengths > 0, starts[lengths > 0]
        late, early = np.maximum.reduceat(offsets, starts), np.minimum.reduceat(offsets, starts)
        # A lone row shows no habit, unless it falls in with the others.
        keeps = (late - early <= JITTER * period) & ((lengths[has] > 2) | (late <= JITTER * period))
        phase[has] = np.maximum(phase[has], np.where(keeps, late, np.nan))
        jitter[has] = np.maximum(jitter[has], late - early)
        if np.isnan(phase).all():
            break
    return phase, np.where(np.isnan(phase), 0, jitter)


def grid_times(grid: Grid, period: float) -> tuple[np.ndarray, np.ndarray]:
    """With the mask of each stretch's last."""
    steps = grid.steps.astype(np.intp)
    numbers = np.arange(steps.sum()) - np.repeat(np.cumsum(steps) - steps, steps)
    return np.repeat(grid.starts, steps) + period * numbers, numbers == np.repeat(steps - 1, steps)
