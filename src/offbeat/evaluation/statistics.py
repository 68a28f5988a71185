"""Statistics over seeds and problems, after Agarwal et al., 2021 (arXiv 2108.13264).

Scores come as one array of runs for each problem, with any leading axes of bootstrap resamples.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from offbeat.base.shapes import Float

Scores = Sequence[np.ndarray]
Interval = tuple[float, float]
MIN_RUNS = 3  # on each problem, for an interval
_RESAMPLES = 4000


def interquartile_mean(scores: Scores) -> Float[np.ndarray, "*resamples"]:
    """The mean of all runs, without the lowest and the highest quarter (rounded down)."""
    ordered = np.sort(np.concatenate(scores, axis=-1), axis=-1)
    cut = ordered.shape[-1] // 4
    return ordered[..., cut : ordered.shape[-1] - cut].mean(axis=-1)


def probability_of_improvement(ours: Scores, theirs: Scores) -> Float[np.ndarray, "*resamples"]:
    """That one of our runs beats one of theirs on a random problem. A tie counts half."""
    wins = [
        np.sign(one[..., :, None] - other[..., None, :]).mean(axis=(-2, -1))
        for one, other in zip(ours, theirs, strict=True)
    ]
    return (np.mean(wins, axis=0) + 1) / 2


def bootstrap_ci(statistic: Callable[..., np.ndarray], *samples: Scores) -> Interval | None:
    """A 95% confidence interval by the stratified bootstrap; None if there are too few runs.

    Plain percentiles are too narrow for a handful of seeds, so they are widened as Student's t
    would be: Hesterberg's expanded percentile interval.
    """
    from scipy.special import ndtr, stdtrit  # slow to import, and most reports have one run

    sizes = [len(runs) for scores in samples for runs in scores]
    if min(sizes) < MIN_RUNS:
        return None
    rng, values = np.random.default_rng(0), []
    batch = max(1, min(_RESAMPLES, (1 << 22) // max(sizes) ** 2))
    for _ in range(_RESAMPLES // batch):
        drawn = ([rng.choice(runs, (batch, len(runs))) for runs in scores] for scores in samples)
        values.append(statistic(*drawn))
    freedom = sum(sizes) - len(sizes)
    tail = ndtr(math.sqrt(sum(sizes) / freedom) * stdtrit(freedom, 0.025))
    low, high = np.quantile(np.concatenate(values), [tail, 1 - tail])
    return float(low), float(high)


def improvement_ci(ours: Scores, theirs: Scores) -> Interval | None:
    """The bootstrap interval, stretched to hold Newcombe's score interval.

    Where each of a few runs beats all of the other's, every resample does too, and alone they
    would claim certainty.
    """
    if not (resampled := bootstrap_ci(probability_of_improvement, ours, theirs)):
        return None
    p = np.linspace(0, 1, 1001)
    variance = sum(
        p * (1 - p) * (1 + ((m + n) / 2 - 1) * ((1 - p) / (2 - p) + p / (1 + p))) / (m * n)
        for m, n in zip(map(len, ours), map(len, theirs), strict=True)
    )
    misses = np.abs(p - probability_of_improvement(ours, theirs))
    ends = [*resampled, *p[misses <= 1.96 * np.sqrt(variance) / len(ours)]]
    return float(min(ends)), float(max(ends))
