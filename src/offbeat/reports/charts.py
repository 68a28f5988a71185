"""Charts as plain geometry. The page's template turns them into SVG, and escapes their text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

WIDTH, HEIGHT = 440, 270
LEFT, RIGHT, TOP, BOTTOM = 62, 424, 12, 226
_MAX_POINTS = 300


@dataclass(frozen=True)
class Series:
    """For bars, `x` has their edges. Series with one `colour` have one entry in the legend."""

    x: Any
    y: Any
    label: str = ""
    kind: Literal["line", "dots", "bars"] = "line"
    colour: int = 0
    band: tuple[Any, Any] | None = None  # a line's low and high
    sizes: Any = None  # the dots' radii


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    start: float  # in pixels
    end: float
    names: dict[float, str]  # its ticks, if they are labels or whole numbers

    def __call__(self, values: Any) -> Any:
        share = (np.asarray(values, float) - self.low) / (self.high - self.low)
        return np.round(self.start + share * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Pixels and texts, at multiples of 1, 2 or 5."""
        if self.names:
            kept = list(self.names.items())[:: -(-len(self.names) // 8)]
            return [(self(v), name if len(name) < 9 else f"{name[:7]}…") for v, name in kept]
        rough = (self.high - self.low) / 5.5
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * n for n in (1, 2, 5, 10) if power * n >= rough)
        values = np.arange(math.ceil(self.low / step), math.floor(self.high / step) + 1) * step
        return [(self(value), _tick(float(value), step)) for value in values]


@dataclass(frozen=True)
class Chart:
    title: str
    series: Sequence[Series]
    x_label: str = ""
    y_label: str = ""
    caption: str = ""
    levels: dict[str, float] = field(default_factory=dict)  # dashed lines across it
    diagonal: bool = False  # both axes have one range, and a line where they are equal
    x_names: dict[float, str] = field(default_factory=dict)
    y_names: dict[float, str] = field(default_factory=dict)

    @cached_property
    def x(self) -> Axis:
        values = [s.x for s in self.series] + [s.y for s in self.series if self.diagonal]
        return Axis(*_range(values, bool(self.x_names)), LEFT, RIGHT, self.x_names)

    @cached_property
    def y(self) -> Axis:
        if self.diagonal:
            return Axis(self.x.low, self.x.high, BOTTOM, TOP, self.y_names)
        values = [part for s in self.series for part in (s.y, *(s.band or ()))]
        low, high = _range([*values, list(self.levels.values())], bool(self.y_names))
        if any(s.kind == "bars" for s in self.series):
            low = 0.0
        return Axis(low, high, BOTTOM, TOP, self.y_names)

    @property
    def legend(self) -> dict[int, str]:
        return {series.colour: series.label for series in self.series if series.label}

    def line(self, series: Series) -> str:
        return _points(self.x(_downsampled(series.x)), self.y(_downsampled(series.y)))

    def band(self, series: Series) -> str:
        x, low, high = (_downsampled(values) for values in (series.x, *(series.band or ())))
        return _points(self.x(np.r_[x, x[::-1]]), self.y(np.r_[low, high[::-1]]))

    def dots(self, series: Series) -> list[tuple[float, float, float]]:
        sizes = np.broadcast_to(2.5 if series.sizes is None else series.sizes, len(series.x))
        return list(zip(self.x(series.x), self.y(series.y), np.round(sizes, 1), strict=True))

    def bars(self, series: Series) -> list[tuple[float, float, float, float]]:
        """Each one's left, top, width and height."""
        edges, tops = self.x(series.x), self.y(series.y)
        widths = np.maximum(np.diff(edges) - 1, 0.5).round(1)
        return list(zip(edges[:-1], tops, widths, (BOTTOM - tops).round(1), strict=True))


def histogram(title: str, values: Any, y_label: str, x_label: str = "") -> Chart:
    values = np.asarray(values, float)
    low, high = _range([values], padding=0)
    counts, edges = np.histogram(values, min(30, max(5, len(values) // 3)), (low, high))
    return Chart(title, [Series(edges, counts, kind="bars")], x_label, y_label)


def _range(parts: Sequence[Any], named: bool = False, padding: float = 0.04) -> tuple[float, float]:
    values = np.concatenate([np.asarray(part, float) for part in parts]).clip(-1e300, 1e300)
    low, high = float(values.min()), float(values.max())
    if high - low <= 1e-9 * abs(high) + 1e-300:
        return low - (abs(low) / 10 or 1), high + (abs(low) / 10 or 1)
    margin = (0.15 if named else padding) * (high - low)
    return low - margin, high + margin


def _downsampled(values: Any) -> np.ndarray:
    """A long curve as the means of its stretches."""
    values = np.asarray(values, float)
    if len(values) <= _MAX_POINTS:
        return values
    return np.array([part.mean() for part in np.array_split(values, _MAX_POINTS)])


def _points(x: np.ndarray, y: np.ndarray) -> str:
    return " ".join(f"{a:g},{b:g}" for a, b in zip(x.tolist(), y.tolist(), strict=True))


def _tick(value: float, step: float) -> str:
    for size, letter in (1e6, "M"), (1e3, "k"):
        if size <= step < 1000 * size and value:
            return f"{value / size:,.0f}{letter}"
    return f"{value + 0.0:,.10g}"
