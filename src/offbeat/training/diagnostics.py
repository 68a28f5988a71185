"""Noticing Q-values that no policy could earn, and inputs that no network could use."""

import math
from collections.abc import Mapping
from typing import cast

import numpy as np
from jaxtyping import Float

from offbeat.base.errors import TypedWarning
from offbeat.learner.algorithm import Algorithm, ValueAlgorithm
from offbeat.spaces.kinds import column_names
from offbeat.spaces.transforms import ObservationTransform

# Networks overshoot a little, and a few samples more than the mean. As shares of the range:
MEAN_MARGIN = 0.05
EXTREME_MARGIN = 0.5
LARGEST_INPUT = 1000


class ValueRangeWarning(TypedWarning):
    """Q-values have left the range that the rewards allow."""


class DriftWarning(TypedWarning):
    """An observation has left the range that its scaler was fitted to."""


def value_warning(
    algorithm: Algorithm, row: Mapping[str, float], value_range: tuple[float, float] | None
) -> str | None:
    """A warning if this row of metrics shows impossible values."""
    if "mean_q" not in row or not value_range or not math.isfinite(value_range[1]):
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
            return ValueRangeWarning(
                f"Q-values have left their possible range at step {row['step']:,}: {words} is "
                f"{row[name]:.4g}, and the scaled rewards and the discount allow "
                f"{value_range[0]:.4g} to {value_range[1]:.4g}. "
                f"Try {cast(ValueAlgorithm, algorithm)._value_advice(too_high=row[name] > high)}."
            )
    return None


def drift_warning(
    transform: ObservationTransform, rows: Float[np.ndarray, "steps columns"]
) -> str | None:
    """A warning if a column that hardly moved at first now swamps the others."""
    sizes = np.where(transform.widths, 0, np.abs(transform.standardize(rows)).max(axis=0))
    if sizes.max() < LARGEST_INPUT:
        return None
    return DriftWarning(
        "An observation has left the range that it was standardised in: "
        f"{column_names(transform.space, 'observation')[sizes.argmax()]} reaches the "
        f"networks as {sizes.max():,.0f}. If learning suffers, start again with "
        "--observation-epsilon 0.1 or --no-normalize-observations."
    )
