"""Actions from an environment's units to a network's, and back."""

from typing import Any

import numpy as np

from offbeat.base.errors import InputError
from offbeat.base.ops import NUMPY, Ops
from offbeat.base.shapes import Float, Real
from offbeat.spaces.actions import ActionSpec, Heads
from offbeat.spaces.kinds import MOST_CHOICES, Box, Discrete, Mixed, action_space, column_choices


class ContinuousActionTransform:
    """Maps each dimension of a bounded box to [-1, 1] and back."""

    dtype = np.dtype(np.float32)

    def __init__(self, space: Box) -> None:
        self.space, self.spec = space, ActionSpec(space.size)
        low, high = np.array(space.low, float), np.array(space.high, float)
        self.center, self.radius = (high + low) / 2, (high - low) / 2
        # float32(0.1) is above 0.1, so round each bound inward.
        low32, high32 = low.astype(np.float32), high.astype(np.float32)
        self._low = np.where(low32 < low, np.nextafter(low32, np.float32(np.inf)), low32)
        self._high = np.where(high32 > high, np.nextafter(high32, np.float32(-np.inf)), high32)

    def to_network(self, raw: Any, ops: Ops = NUMPY) -> Any:
        radius = np.where(self.radius > 0, self.radius, np.inf)
        return ops.clip(ops.standardize(raw, self.center, radius), -1, 1)

    def to_env(self, unit: Any, ops: Ops = NUMPY) -> Any:
        return ops.clip(ops.unstandardize(unit, self.center, self.radius), self._low, self._high)

    def nearest(self, raw: Real[np.ndarray, "*batch size"]) -> Float[np.ndarray, "*batch size"]:
        """The nearest actions that a policy could give."""
        return np.clip(raw, self._low, self._high)


class DiscreteActionTransform:
    """Maps each discrete entry's value to its index among that entry's choices, and back."""

    def __init__(self, space: Discrete) -> None:
        self.space = space
        self._heads = Heads(tuple(map(len, space.choices)))
        self.spec = ActionSpec(heads=self._heads)
        values = np.array([value for choices in space.choices for value in choices])
        narrow = values.dtype.kind == "f" and (values.astype(np.float32) == values).all()
        self._values = values.astype(np.float32) if narrow else values
        self.dtype = self._values.dtype

    def to_network(self, raw: Any, ops: Ops = NUMPY) -> Float[np.ndarray, "*batch size"]:
        """The index of the nearest choice, on NumPy alone."""
        indices = np.empty(raw.shape, np.float32)
        for head, choices in enumerate(map(np.array, self.space.choices)):
            indices[..., head] = np.searchsorted((choices[1:] + choices[:-1]) / 2, raw[..., head])
        return indices

    def to_env(self, indices: Any, ops: Ops = NUMPY) -> Any:
        return ops.take(self._values, ops.cast(indices, np.int64) + self._heads.starts)

    def nearest(self, raw: Real[np.ndarray, "*batch size"]) -> Real[np.ndarray, "*batch size"]:
        return self.to_env(self.to_network(raw))


class MixedActionTransform:
    """A network's row has the continuous entries first. The plant's keeps its own order."""

    def __init__(self, space: Mixed) -> None:
        self.space, has_choices = space, np.array(list(map(bool, space.choices)))
        self._free, self._chosen = np.flatnonzero(~has_choices), np.flatnonzero(has_choices)
        self._order = np.argsort(np.r_[self._free, self._chosen])
        low, high = map(tuple, space.ends[:, self._free])
        self._continuous = ContinuousActionTransform(Box(self._free.shape, low, high))
        choices = tuple(tuple(map(float, own)) for own in space.choices if own)
        self._discrete = DiscreteActionTransform(Discrete(self._chosen.shape, choices))
        self.spec = ActionSpec(len(self._free), self._discrete.spec.heads)
        self.dtype = self._discrete.dtype  # float32, unless that would round a choice

    def to_network(self, raw: Any, ops: Ops = NUMPY) -> Float[np.ndarray, "*batch size"]:
        """On NumPy alone."""
        free, chosen = raw[..., self._free], raw[..., self._chosen]
        parts = self._continuous.to_network(free), self._discrete.to_network(chosen)
        return np.concatenate(parts, axis=-1)

    def to_env(self, unit: Any, ops: Ops = NUMPY) -> Any:
        free, chosen = unit[..., : self.spec.continuous], unit[..., self.spec.continuous :]
        parts = self._continuous.to_env(free, ops), self._discrete.to_env(chosen, ops)
        return ops.concatenate([ops.cast(x, self.dtype) for x in parts], axis=-1)[..., self._order]

    def nearest(self, raw: Real[np.ndarray, "*batch size"]) -> Float[np.ndarray, "*batch size"]:
        free, chosen = raw[..., self._free], raw[..., self._chosen]
        parts = self._continuous.nearest(free), self._discrete.nearest(chosen)
        return np.concatenate(parts, axis=-1)[..., self._order]


# All take and give flat rows.
ActionTransform = ContinuousActionTransform | DiscreteActionTransform | MixedActionTransform


def action_transform(space: Box | Discrete) -> ActionTransform:
    if isinstance(space, Mixed):
        return MixedActionTransform(space)
    if isinstance(space, Box):
        return ContinuousActionTransform(space)
    return DiscreteActionTransform(space)


def binned(space: Box, bins: int) -> Box | Discrete:
    """Evenly spaced values in each continuous dimension, both bounds included."""
    if bins * space.size > MOST_CHOICES:
        raise InputError(
            f"--bins {bins} makes {bins * space.size:,} choices, over the limit of "
            f"{MOST_CHOICES:,}. Give fewer."
        )
    grid = np.linspace(-1, 1, bins)[:, None] * np.ones(space.size)
    values = ContinuousActionTransform(space).to_env(grid)
    pairs = zip(column_choices(space), values.T, strict=True)
    return action_space([own or tuple(np.unique(x).tolist()) for own, x in pairs], like=space)
