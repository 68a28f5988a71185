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
        """The allowed action that is nearest to `action`. It is the same in every runtime."""
        last = ops.clip(last.astype(np.float32), *self.space.ends.astype(np.float32))
        if self._reach:
            owners, edges, columns, lowest, highest = self._reach
            index = ops.cast((last[..., owners] > edges).astype(np.float32) @ columns, np.int64)
            action = ops.clip(action, ops.take(lowest, index), ops.take(highest, index))
        if isinstance(self.space, Discrete):
            return action
        return ops.clip(action, last - self._safe_moves, last + self._safe_moves)

    def allows(self, moves: Real[np.ndarray, "*batch action"]) -> Bool[np.ndarray, "*batch action"]:
        """Logged actions have been rounded, so a hair more passes."""
        return np.abs(moves) <= np.array(self.moves) + self._slack + self._spacing

    @cached_property
    def _slack(self) -> Float[np.ndarray, "action"]:
        return _ROUNDING * np.ptp(self.space.ends, axis=0)

    @cached_property
    def _spacing(self) -> Float[np.ndarray, "action"]:
        """The largest gap between two float32 values within each action's bounds."""
        return np.spacing(np.abs(self.space.ends).max(axis=0).astype(np.float32)).astype(float)

    @cached_property
    def _safe_moves(self) -> Float[np.ndarray, "action"]:
        """So much less that no rounding can carry a move past its limit."""
        ranges, moves = np.ptp(self.space.ends, axis=0), np.array(self.moves)
        free = np.array(list(map(bool, column_choices(self.space)))) | (moves >= ranges)
        moves = np.where(free, 2 * ranges + 2 * self._spacing, moves - self._spacing)
        return np.nextafter(moves.astype(np.float32), np.float32(0))

    @cached_property
    def _reach(self) -> tuple[np.ndarray, ...]:
        """Tables of the lowest and highest choice that can follow each choice, if any is limited.

        Counting the `edges` below the last action gives its place in them.
        """
        choices, transform = column_choices(self.space), action_transform(self.space)
        if not any(
            own and own[-1] - own[0] > m for own, m in zip(choices, self.moves, strict=True)
        ):
            return ()
        owners, edges, ends = [], [], []
        for column, (own, bounds) in enumerate(zip(choices, self.space.ends.T, strict=True)):
            values, reach = np.array(own), self.moves[column] + self._slack[column]
            first = np.searchsorted(values, values - reach)
            last = np.searchsorted(values, values + reach, side="right") - 1
            ends += [*zip(values[first], values[last], strict=True)] or [bounds]
            edges += [-np.inf, *(values[1:] + values[:-1]) / 2]
            owners += [column] * (len(own) or 1)
        # Each column's first edge is always passed, and counts as the start of its entries.
        places = np.array(owners)
        weights = np.where(np.isinf(edges), np.arange(len(places)), 1)
        columns = weights[:, None] * (places[:, None] == np.arange(len(choices)))
        tables = np.array(ends).T.astype(transform.dtype)
        return places, np.array(edges, np.float32), columns.astype(np.float32), *tables
