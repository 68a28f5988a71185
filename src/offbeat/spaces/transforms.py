"""The one place where raw units become network units, and back."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from offbeat.base.chunks import mean_and_std
from offbeat.base.errors import InputError, listing
from offbeat.spaces.heads import Heads
from offbeat.spaces.history import History
from offbeat.spaces.kinds import (
    MOST_CHOICES,
    Box,
    Discrete,
    Group,
    Space,
    column_choices,
    column_names,
    discrete,
    group,
)

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int, Real


@dataclass(frozen=True, eq=False)
class ObservationTransform:
    """Standardises continuous columns, and turns discrete ones into one-hot vectors."""

    space: Space
    mean: Float[np.ndarray, "columns"]
    scale: Float[np.ndarray, "columns"]

    @classmethod
    def identity(cls, space: Space) -> ObservationTransform:
        return cls(space, np.zeros(space.size), np.ones(space.size))

    @classmethod
    def fit(
        cls,
        space: Space,
        rows: Real[np.ndarray, "rows columns"],
        epsilon: float = 0.0,
        ignore_offsets: bool = False,
    ) -> ObservationTransform:
        mean, std = mean_and_std(rows)
        if epsilon > 0:
            return cls(space, mean, std + epsilon)
        # A column that never moved may move once deployed. Its own size keeps that input small.
        constant = (std <= np.finfo(rows.dtype).eps * np.abs(mean)) | (np.ptp(rows, axis=0) == 0)
        size = 1.0 if ignore_offsets else np.maximum(np.abs(mean), 1.0)
        return cls(space, mean, np.where(constant, size, std))

    @cached_property
    def widths(self) -> tuple[int, ...]:
        """The length of each column's one-hot vector; 0 for a continuous column."""
        return tuple(map(len, column_choices(self.space)))

    @property
    def size(self) -> int:
        """The number of network inputs."""
        return sum(width or 1 for width in self.widths)

    @cached_property
    def _discrete_columns(self) -> list[tuple[int, np.ndarray]]:
        return [(i, np.array(c)) for i, c in enumerate(column_choices(self.space)) if c]

    @cached_property
    def any_row(self) -> Float[np.ndarray, "columns"]:
        """One that it takes."""
        firsts = [choices[0] if choices else 0 for choices in column_choices(self.space)]
        return np.where(self.widths, firsts, self.mean)

    def knows(self, rows: Real[np.ndarray, "*batch columns"]) -> Bool[np.ndarray, "*batch"]:
        """Which rows are finite, with one of its choices in each discrete column."""
        known = np.asarray(np.isfinite(rows).all(axis=-1))
        for column, choices in self._discrete_columns:
            known &= np.isin(rows[..., column], choices)
        return known

    def standardize(
        self, rows: Real[np.ndarray, "*batch columns"]
    ) -> Float[np.ndarray, "*batch columns"]:
        """Network units, with each discrete column still packed as an index."""
        # Subtracting in float64 keeps small changes on top of a large offset.
        result = ((rows - self.mean) / self.scale).astype(np.float32)
        for column, choices in self._discrete_columns:
            values = rows[..., column]
            index = np.minimum(np.searchsorted(choices, values), len(choices) - 1)
            unknown = np.extract(choices[index] != values, values)
            if unknown.size:
                raise InputError(
                    f"{column_names(self.space, 'observation')[column]} is {unknown[0]:g}, "
                    f"but must be one of {listing(choices)}."
                )
            result[..., column] = index
        return result

    def __call__(
        self, rows: Real[np.ndarray, "*batch columns"]
    ) -> Float[np.ndarray, "*batch inputs"]:
        packed = self.standardize(rows)
        return one_hot_columns(packed, self.widths, np) if self._discrete_columns else packed


def with_skill(transform: ObservationTransform, skills: int) -> ObservationTransform:
    """The transform of pairs of an observation and a skill."""
    space = group([transform.space, discrete(skills)])
    return ObservationTransform(space, np.append(transform.mean, 0), np.append(transform.scale, 1))


def first_part(transform: ObservationTransform) -> ObservationTransform:
    """The transform of the plant's own observation, without a skill or a history after it."""
    assert isinstance(transform.space, Group)
    space = transform.space.parts[0][1]
    return ObservationTransform(space, transform.mean[: space.size], transform.scale[: space.size])


def one_hot_columns(packed: Any, widths: tuple[int, ...], xp: ModuleType) -> Any:
    """Expand (*batch, columns) to (*batch, inputs), with `xp` as NumPy or jax.numpy."""
    parts, start = [], 0
    for width, run in itertools.groupby(widths):
        stop = start + len(list(run))
        part = packed[..., start:stop]
        if width:
            hot = part[..., None] == xp.arange(width, dtype=packed.dtype).reshape(
                (1,) * part.ndim + (width,)
            )
            part = hot.astype(packed.dtype).reshape(*part.shape[:-1], (stop - start) * width)
        parts.append(part)
        start = stop
    return xp.concatenate(parts, axis=-1)


class ActionTransform:
    """Maps each dimension of a bounded box to [-1, 1] and back."""

    heads = None

    def __init__(self, space: Box) -> None:
        self.space = space
        low, high = np.array(space.low, float), np.array(space.high, float)
        self.center, self.radius = (high + low) / 2, (high - low) / 2
        # float32(0.1) is above 0.1, so round each bound inward.
        low32, high32 = low.astype(np.float32), high.astype(np.float32)
        self._low = np.where(low32 < low, np.nextafter(low32, np.float32(np.inf)), low32)
        self._high = np.where(high32 > high, np.nextafter(high32, np.float32(-np.inf)), high32)

    def to_network(self, raw: Real[np.ndarray, "*batch size"]) -> Float[np.ndarray, "*batch size"]:
        unit = (raw - self.center) / np.where(self.radius > 0, self.radius, np.inf)
        return np.clip(unit, -1, 1).astype(np.float32)

    def to_env(self, unit: Float[np.ndarray, "*batch size"]) -> Float[np.ndarray, "*batch *shape"]:
        raw = (self.center + self.radius * unit).astype(np.float32)
        inside = np.minimum(np.maximum(raw, self._low), self._high)
        return inside.reshape(unit.shape[:-1] + self.space.shape)

    def nearest(self, raw: Real[np.ndarray, "*batch size"]) -> Float[np.ndarray, "*batch size"]:
        """The nearest actions that a policy could give."""
        return np.clip(raw, self._low, self._high)


class DiscreteActionTransform:
    """Maps each discrete entry's value to its index among that entry's choices, and back."""

    def __init__(self, space: Discrete) -> None:
        self.space = space
        self.heads = Heads(tuple(map(len, space.choices)))
        values = np.array([value for choices in space.choices for value in choices])
        narrow = values.dtype.kind == "f" and (values.astype(np.float32) == values).all()
        self._values = values.astype(np.float32) if narrow else values

    def to_network(self, raw: Real[np.ndarray, "*batch size"]) -> Float[np.ndarray, "*batch size"]:
        """The index of the nearest choice."""
        indices = np.empty(raw.shape, np.float32)
        for head, choices in enumerate(map(np.array, self.space.choices)):
            indices[..., head] = np.searchsorted((choices[1:] + choices[:-1]) / 2, raw[..., head])
        return indices

    def to_env(self, indices: Int[np.ndarray, "*batch size"]) -> Real[np.ndarray, "*batch *shape"]:
        values = self._values[self.heads.starts + indices]
        # A lone choice becomes a scalar, which can be a dict's key as Gymnasium's own are.
        return values.reshape(indices.shape[:-1] + self.space.shape)[()]

    def nearest(self, raw: Real[np.ndarray, "*batch size"]) -> Real[np.ndarray, "*batch size"]:
        return self._values[self.heads.starts + self.to_network(raw).astype(int)]


def action_transform(space: Box | Discrete) -> ActionTransform | DiscreteActionTransform:
    return ActionTransform(space) if isinstance(space, Box) else DiscreteActionTransform(space)


def binned(space: Box, bins: int) -> Discrete:
    """Evenly spaced values in each dimension, both bounds included."""
    if bins * space.size > MOST_CHOICES:
        raise InputError(
            f"--bins {bins} makes {bins * space.size:,} choices, over the limit of "
            f"{MOST_CHOICES:,}. Give fewer."
        )
    grid = np.linspace(-1, 1, bins)[:, None] * np.ones(space.size)
    values = ActionTransform(space).to_env(grid).reshape(bins, -1)
    return Discrete(space.shape, tuple(tuple(np.unique(column).tolist()) for column in values.T))


@dataclass(frozen=True)
class RewardTransform:
    """r -> (r - center) * scale + offset.

    `offset` changes the task where episodes terminate, as its users intend. `center` never does:
    it only moves every value by one constant.
    """

    center: float = 0.0
    scale: float = 1.0
    offset: float = 0.0
    after_end: float = 0.0  # the reward of each step after a termination, where one was learned

    def __call__(
        self, rewards: Float[np.ndarray, "rows"], terminated: np.ndarray, discount: float
    ) -> Float[np.ndarray, "rows"]:
        center = self.center if discount < 1 else 0.0
        result = (rewards - center) * self.scale + self.offset
        if center or self.after_end:
            # The rewards after a termination must be centred too, or ending would pay.
            result[terminated] += (self.after_end - center) * self.scale * discount / (1 - discount)
        return result.astype(np.float32)


@dataclass(frozen=True)
class Scalers:
    """All the transforms of one run."""

    observation: ObservationTransform
    action: ActionTransform | DiscreteActionTransform
    reward: RewardTransform
    history: History | None = None  # if so, `observation` is that of rows with history
