"""How far apart a clock's times lie."""

from typing import Literal

import numpy as np

Clock = Literal["numbers", "elapsed", "dates"]
_EVEN, _JITTER = 0.8, 0.25  # a share of the intervals, and of the usual one
_MOST_SAMPLED = 20_000


def sample_intervals(times: np.ndarray) -> np.ndarray:
    """Some of the steps forward, from all over the log."""
    rows = np.arange(0, len(times) - 1, len(times) // _MOST_SAMPLED | 1)
    steps = times[rows + 1] - times[rows]
    return steps[steps > 0]


def usual_interval(times: np.ndarray) -> float | None:
    steps = sample_intervals(times)
    return float(np.quantile(steps, 0.5, method="lower")) if len(steps) else None


def even_interval(times: np.ndarray) -> float | None:
    """The usual interval, if most rows keep to it."""
    steps, usual = sample_intervals(times), usual_interval(times)
    if usual is None or (even := np.abs(steps - usual) <= _JITTER * usual).mean() < _EVEN:
        return None
    # The mean evens a clock's jitter out.
    return float(f"{steps[even].mean():.4g}") if np.ptp(steps[even]) else float(f"{usual:.9g}")


def spelled(time: float, clock: Clock | None) -> str:
    if clock != "dates" or abs(time) > 1e12:
        return f"{time:.10g}"
    return str(np.datetime64(int(time), "s")).replace("T", " ")


def spelled_interval(length: float, clock: Clock | None) -> str:
    return f"{length:g}" + ("" if clock == "numbers" else " s")
