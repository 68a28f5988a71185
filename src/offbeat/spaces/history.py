"""A short memory as a part of the observation, for plants that answer late."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from offbeat.base.ops import NUMPY, Ops
from offbeat.base.shapes import Float, Real
from offbeat.spaces.kinds import Box, Discrete, Space, column_choices, group, is_whole


@dataclass(frozen=True)
class History:
    """A row with history is [o(t), o(t-1), a(t-1), ..., o(t-steps), a(t-steps)], in plant units.

    Before an episode began, the plant is taken to have stood at its first observation, under the
    action `rest`.
    """

    steps: int
    rest: tuple[float, ...]

    @classmethod
    def of(cls, steps: int, actions: Box | Discrete) -> Self:
        """At rest, each action is the allowed value that is nearest to zero."""
        pairs = zip(column_choices(actions), np.clip(0, *actions.ends), strict=True)
        return cls(steps, tuple(float(min(own, key=abs, default=free)) for own, free in pairs))

    def space(self, observations: Space, actions: Box | Discrete) -> Space:
        # Only whole numbers are sure to come back from a plant exactly as they were chosen.
        earlier = actions if is_whole(actions) else Box(actions.shape)
        return group([observations, *[observations, earlier] * self.steps])

    def at_rest(self, rows: Any, ops: Ops, actions: Any = None) -> Any:
        """The earlier steps of an episode that starts with `rows`, under `actions` if known."""
        actions = ops.broadcast(np.array(self.rest), rows) if actions is None else actions
        return ops.concatenate([rows, actions] * self.steps, axis=-1)

    def push(self, past: Any, rows: Any, actions: Any, ops: Ops) -> Any:
        """The earlier steps, once `rows` and `actions` are the newest of them."""
        return ops.concatenate([rows, actions, past], axis=-1)[..., : past.shape[-1]]

    def first(
        self, rows: Real[np.ndarray, "*batch columns"]
    ) -> Float[np.ndarray, "*batch stacked"]:
        """An episode's first row with history."""
        return np.concatenate([rows, self.at_rest(rows, NUMPY)], axis=-1)

    def next(
        self,
        stacked: Float[np.ndarray, "*batch stacked"],
        actions: Real[np.ndarray, "*batch action"],
        rows: Real[np.ndarray, "*batch columns"],
    ) -> Float[np.ndarray, "*batch stacked"]:
        """The row after `stacked`, once `actions` have led to `rows`."""
        size = rows.shape[-1]
        past = self.push(stacked[..., size:], stacked[..., :size], actions, NUMPY)
        return np.concatenate([rows, past], axis=-1, dtype=stacked.dtype)
