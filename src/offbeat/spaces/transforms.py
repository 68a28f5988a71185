"""Scalers: from an environment's units to a network's, and back."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from offbeat.base.chunks import constant_columns, mean_and_std
from offbeat.base.errors import InputError, listing
from offbeat.base.ops import NUMPY, Ops
from offbeat.base.shapes import Bool, Float, Int, Real
from offbeat.spaces.action_transforms import ActionTransform
from offbeat.spaces.history import History
from offbeat.spaces.kinds import (
    Group,
    Space,
    column_choices,
    column_names,
)
from offbeat.spaces.rate_limit import RateLimit


@dataclass(frozen=True, eq=False)
class ObservationTransform:
    """Standardises continuous columns, and turns discrete ones into one-hot vectors."""

    space: Space
    mean: Float[np.ndarray, "columns"]
    scale: Float[np.ndarray, "columns"]

    @classmethod
    def identity(cls, space: Space) -> Self:
        return cls(space, np.zeros(space.size), np.ones(space.size))

    @classmethod
    def fit(
        cls,
        space: Space,
        rows: Real[np.ndarray, "rows columns"],
        epsilon: float = 0.0,
        ignore_offsets: bool = False,
    ) -> Self:
        mean, std = mean_and_std(rows)
        if epsilon > 0:  # exactly as CORL does, whose weights assume it
            return cls(space, mean, std + epsilon)
        # A column that never moved may move once deployed. Its own size keeps that input small.
        size = 1.0 if ignore_offsets else np.maximum(np.abs(mean), 1.0)
        return cls(space, mean, np.where(constant_columns(rows), size, std))

    @cached_property
    def widths(self) -> tuple[int, ...]:
        """The length of each column's one-hot vector; 0 for a continuous column."""
        return tuple(map(len, column_choices(self.space)))

    @property
    def size(self) -> int:
        """The number of network inputs."""
        return sum(width or 1 for width in self.widths)

    @property
    def usual_row(self) -> Float[np.ndarray, "columns"]:
        """The means, and each discrete column's first value."""
        pairs = zip(column_choices(self.space), self.mean, strict=True)
        return np.array([choices[0] if choices else mean for choices, mean in pairs], float)

    @cached_property
    def _discrete_columns(self) -> list[tuple[int, np.ndarray]]:
        return [(i, np.array(c)) for i, c in enumerate(column_choices(self.space)) if c]

    @cached_property
    def _choices(self) -> list[tuple[slice, np.ndarray]]:
        return [(columns, np.array(c)) for columns, c in _runs(column_choices(self.space))]

    @cached_property
    def is_one_hot(self) -> Bool[np.ndarray, "inputs"]:
        return np.array(self.widths)[input_columns(self.widths)] > 0

    def standardize(
        self, rows: Real[np.ndarray, "*batch columns"]
    ) -> Float[np.ndarray, "*batch columns"]:
        """Network units, with each discrete column still packed as an index."""
        result = NUMPY.standardize(rows, self.mean, self.scale)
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

    def encode(self, rows: Any, ops: Ops) -> Any:
        """A network's inputs. A discrete value that is unknown gives a vector of zeros."""
        if not self._discrete_columns:
            return ops.standardize(rows, self.mean, self.scale)
        parts = [
            ops.one_hot(rows[..., columns], choices)
            if len(choices)
            else ops.standardize(rows[..., columns], self.mean[columns], self.scale[columns])
            for columns, choices in self._choices
        ]
        return ops.concatenate(parts, axis=-1)

    def __call__(self, rows: Any, ops: Ops = NUMPY) -> Any:
        """`encode`, but on NumPy an unknown value is an error."""
        if not self._discrete_columns:  # a call less for each action
            return ops.standardize(rows, self.mean, self.scale)
        inputs = self.encode(rows, ops)
        if isinstance(inputs, np.ndarray):
            marked = np.count_nonzero(inputs[..., self.is_one_hot])
            if marked < rows[..., 0].size * len(self._discrete_columns):
                self.standardize(rows)  # which names the value
        return inputs


def first_part(transform: ObservationTransform) -> ObservationTransform:
    """The transform of the plant's own observation, without a skill or a history after it."""
    assert isinstance(transform.space, Group)
    space = transform.space.parts[0][1]
    return ObservationTransform(space, transform.mean[: space.size], transform.scale[: space.size])


def input_columns(widths: tuple[int, ...]) -> Int[np.ndarray, "inputs"]:
    """The column that each of a network's inputs comes from."""
    return np.repeat(np.arange(len(widths)), np.maximum(widths, 1))


def one_hot_columns(packed: Any, widths: tuple[int, ...], ops: Ops) -> Any:
    """Expand what `standardize` gave, (*batch, columns), to (*batch, inputs)."""
    parts = [
        ops.one_hot(packed[..., columns], np.arange(width, dtype=np.float32))
        if width
        else packed[..., columns]
        for columns, width in _runs(widths)
    ]
    return ops.concatenate(parts, axis=-1)


def _runs(values: Iterable[Any]) -> Iterator[tuple[slice, Any]]:
    """Each stretch of equal values, and that value."""
    start = 0
    for value, run in itertools.groupby(values):
        yield slice(start, start := start + len(list(run))), value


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
        center, scale, offset, at_end = self.terms(discount)
        result = (rewards - center) * scale + offset
        result[terminated] += at_end
        return result.astype(np.float32)

    def terms(self, discount: float) -> tuple[float, float, float, float]:
        """The centre, the scale and the offset, and what a termination adds."""
        center, at_end = self.center if discount < 1 else 0.0, 0.0
        if center or self.after_end:
            # The rewards after a termination must be centred too, or ending would pay.
            at_end = (self.after_end - center) * self.scale * discount / (1 - discount)
        return center, self.scale, self.offset, at_end


@dataclass(frozen=True)
class Scalers:
    """All the transforms of one run."""

    observation: ObservationTransform
    action: ActionTransform
    reward: RewardTransform
    # With either of these, `observation` is that of rows which end in the history or the skill.
    history: History | None = None
    num_skills: int = 0
    rate_limit: RateLimit | None = None  # it needs a history, which has the last action

    @cached_property
    def own_observation(self) -> ObservationTransform:
        """The transform of the environment's own observation."""
        return first_part(self.observation) if self.history or self.num_skills else self.observation
