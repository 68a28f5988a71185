"""A limit on how far each action may move from one step to the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from offbeat.base.errors import InputError, count
from offbeat.base.ops import NUMPY, Ops
from offbeat.base.shapes import Bool, Float, Real
from offbeat.spaces.action_transforms import action_transform
from offbeat.spaces.kinds import Box, Discrete, column_choices

_ROUNDING = 1e-6  # of a range: choices such as 0.1 and 0.4 are 0.3 apart


@dataclass(frozen=True)
class RateLimit:
    space: Box | Discrete
    moves: tuple[float, ...]  # the largest of each action, in its own units

    @classmethod
    def of(cls, space: Box | Discrete, given: Sequence[float], names: Sequence[str]) -> Self:
        """From `--max-move`. Beside continuous actions, discrete ones may be left out."""
        choices, moves = column_choices(space), np.ptp(space.ends, axis=0)
        free = [column for column, own in enumerate(choices) if not own]
        columns = free if free and len(given) != space.size else list(range(space.size))
        if len(given) not in (1, len(columns)):
            raise InputError(
                f"--max-move has {len(given)} values, but an action has "
                f"{count(space.size, 'dimension')}. Give one value, or one for each."
            )
        moves[columns] = given
        limit = cls(space, tuple(moves.tolist()))
        gaps = np.array([np.diff(own).max(initial=0) for own in choices])
        least = np.where(gaps > 0, gaps - limit._slack, 4 * limit._spacing)
        for column in np.flatnonzero((moves < least) & (np.ptp(space.ends, axis=0) > 0)).tolist():
            raise InputError(
                f"--max-move {moves[column]:g} cannot be met by {names[column]}, which moves in "
                f"steps of {gaps[column] or least[column]:.3g}. Give at least that."
            )
        return limit

    def __call__(self, action: Any, last: Any, ops: Ops = NUMPY) -> Any:
        """The allowed action that is nearest to `action`. It is the same in every runtime.

        From a last action that is too far outside the bounds, it is the nearer bound.
        """
        if self._reach:
            action = self._reach(action, last, ops)
        if isinstance(self.space, Discrete):
            return action
        last = ops.clip(last.astype(np.float32), *self.last_ends.astype(np.float32))
        action = ops.clip(action, last - self._safe_moves, last + self._safe_moves)
        return ops.clip(action, *self._bounds)

    @cached_property
    def last_ends(self) -> Float[np.ndarray, "2 action"]:
        """The bounds, widened to all the last actions from which a move can reach them."""
        return self._bounds + np.array([[-1], [1]]) * self._binding * self.moves

    def allows(self, moves: Real[np.ndarray, "*batch action"]) -> Bool[np.ndarray, "*batch action"]:
        """Logged actions have been rounded, so a hair more passes."""
        return np.abs(moves) <= np.array(self.moves) + self._slack + self._spacing

    @cached_property
    def _slack(self) -> Float[np.ndarray, "action"]:
        return _ROUNDING * np.ptp(self.space.ends, axis=0)

    @cached_property
    def _spacing(self) -> Float[np.ndarray, "action"]:
        """The largest gap between two float32 values that a move can start or end at."""
        return np.spacing(np.abs(self.last_ends).max(axis=0).astype(np.float32)).astype(float)

    @cached_property
    def _bounds(self) -> Real[np.ndarray, "2 action"]:
        transform = action_transform(self.space)
        return transform.nearest(self.space.ends).astype(transform.dtype)

    @cached_property
    def _binding(self) -> Bool[np.ndarray, "action"]:
        """The continuous actions that it limits."""
        discrete = np.array(list(map(bool, column_choices(self.space))))
        return ~discrete & (self.moves < np.ptp(self.space.ends, axis=0))

    @cached_property
    def _safe_moves(self) -> Float[np.ndarray, "action"]:
        """So much less that no rounding can carry a move past its limit."""
        free = 2 * np.ptp(self.space.ends, axis=0) + 2 * self._spacing
        moves = np.where(self._binding, self.moves - self._spacing, free)
        return np.nextafter(moves.astype(np.float32), np.float32(0))

    @cached_property
    def _reach(self) -> "Reach | None":
        pairs = zip(column_choices(self.space), self.moves, strict=True)
        limited = any(own and own[-1] - own[0] > move for own, move in pairs)
        return Reach(self.space, self.moves + self._slack) if limited else None


class Reach:
    """Keeps each discrete action to the choices within `moves` of the last one's nearest.

    It keeps each continuous action within its `ends`, which by default are its bounds.
    """

    def __init__(
        self, space: Box | Discrete, moves: Float[np.ndarray, "action"], ends: Any = None
    ) -> None:
        transform, owners, edges, reached = action_transform(space), [], [], []
        ends = transform.nearest(space.ends) if ends is None else ends
        for column, own in enumerate(map(np.array, column_choices(space))):
            first = np.searchsorted(own, own - moves[column])
            last = np.searchsorted(own, own + moves[column], side="right") - 1
            reached += [*zip(own[first], own[last], strict=True)] or [ends[:, column]]
            edges += [-np.inf, *(own[1:] + own[:-1]) / 2]
            owners += [column] * (len(own) or 1)
        # Counting the edges below an action gives its place in the tables. Each column's first
        # edge is always passed, and counts as the start of its entries.
        self._owners, self._edges = np.array(owners), np.array(edges, np.float32)
        weights = np.where(np.isinf(edges), np.arange(len(owners)), 1)
        columns = weights[:, None] * (self._owners[:, None] == np.arange(space.size))
        self._columns = columns.astype(np.float32)
        self._tables = np.array(reached).T.astype(transform.dtype)

    def __call__(self, action: Any, last: Any, ops: Ops) -> Any:
        passed = last.astype(np.float32)[..., self._owners] > self._edges
        index = ops.cast(passed.astype(np.float32) @ self._columns, np.int64)
        return ops.clip(action, *(ops.take(table, index) for table in self._tables))
