"""Noticing Q-values that no policy could earn."""

import math
from collections.abc import Mapping

from offbeat.core.algorithm import ValueAlgorithm

PREFIX = "Q-values have left their possible range"
# Networks overshoot a little, and a few samples more than the mean. As shares of the range:
MEAN_MARGIN = 0.05
EXTREME_MARGIN = 0.5


def value_warning(
    algorithm: ValueAlgorithm, row: Mapping[str, float], value_range: tuple[float, float]
) -> str | None:
    """A warning if this row of metrics shows impossible values."""
    if "mean_q" not in row or not math.isfinite(value_range[1]):
        return None
    # Fresh networks give about 0, which need not be a possible value.
    low, high = min(value_range[0], 0.0), max(value_range[1], 0.0)
    width = max(high - low, 1.0)
    for name, words, margin in (
        ("mean_q", "their mean", MEAN_MARGIN),
        ("max_q", "the highest", EXTREME_MARGIN),
        ("min_q", "the lowest", EXTREME_MARGIN),
    ):
        if not low - margin * width <= row[name] <= high + margin * width:
            return (
                f"{PREFIX} at step {row['step']:,}: {words} is {row[name]:.4g}, and the scaled "
                f"rewards and the discount allow {value_range[0]:.4g} to {value_range[1]:.4g}. "
                f"Try {algorithm.value_advice(too_high=row[name] > high)}."
            )
    return None
