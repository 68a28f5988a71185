"""Detecting out-of-distribution observations."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from offbeat.base.ops import Ops
from offbeat.base.shapes import Float

_MOST_ANCHORS, _MOST_STORED = 512, 1 << 16
# New observations from the same plant reach a little further than the sample did.
_RADIUS_MARGIN, _RANGE_MARGIN = 1.2, 0.05
_ROUNDING = 1e-3


@dataclass(frozen=True, eq=False)
class OODDetector:
    """A box, and balls around a few hundred anchors that together cover the observations seen.

    It takes the network's inputs, and scales them again, since training may not have.
    """

    low: Float[np.ndarray, "inputs"]
    high: Float[np.ndarray, "inputs"]
    scale: Float[np.ndarray, "inputs"]
    anchors: Float[np.ndarray, "anchors inputs"]  # as (inputs - low) / scale
    radius: Float[np.ndarray, ""]

    @classmethod
    def fit(cls, inputs: Float[np.ndarray, "rows inputs"], slack: float = 0.0) -> Self:
        """Each anchor is the row that lies farthest from those before it.

        `slack` widens the box by that share of its width on each side, and the balls likewise.
        """
        low, high = inputs.min(axis=0), inputs.max(axis=0)
        constant = high - low <= 1e-6 * (1 + abs(low))
        margin = (_RANGE_MARGIN + slack) * (high - low)
        margin = margin + _ROUNDING * np.where(constant, 1 + abs(low), 0)
        low, high = low - margin, high + margin
        # A rare label's spread is tiny, and would make it seem far from everything.
        scale = np.maximum(inputs.std(axis=0), 0.1 * (high - low))
        rows = (inputs - low) / scale
        most = min(_MOST_ANCHORS, max(1, len(rows) // 8), max(16, _MOST_STORED // rows.shape[1]))
        lengths, gaps = np.square(rows).sum(axis=1), np.full(len(rows), np.inf, rows.dtype)
        chosen: list[int] = []
        while len(chosen) < most and gaps.max() > _ROUNDING:
            chosen.append(row := int(gaps.argmax()))
            np.minimum(gaps, lengths - 2 * (rows @ rows[row]) + lengths[row], out=gaps)
        radius = (_RADIUS_MARGIN + 2 * slack) * np.sqrt(
            max(gaps.max(), 0) + _ROUNDING * (1 + lengths.max() / 100)
        )
        return cls(*(np.asarray(x, np.float32) for x in (low, high, scale, rows[chosen], radius)))

    def contains(self, inputs: Any, ops: Ops) -> Any:
        """One column that says whether each row is in distribution."""
        inside = ((inputs >= self.low) & (inputs <= self.high)).all(axis=-1, keepdims=True)
        rows = (ops.where(inside, inputs, self.low) - self.low) / self.scale
        gaps = np.square(self.anchors).sum(axis=1) - 2 * rows @ self.anchors.T
        distance = gaps.min(axis=-1, keepdims=True) + (rows * rows).sum(axis=-1, keepdims=True)
        return inside & (distance <= self.radius**2)
