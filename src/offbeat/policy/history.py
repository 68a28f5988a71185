"""A policy that remembers its last few steps."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from offbeat.base import store
from offbeat.base.errors import InputError
from offbeat.policy.policy import Policy, finite_rows
from offbeat.spaces.history import History
from offbeat.spaces.transforms import ObservationTransform, first_part

if TYPE_CHECKING:
    from jaxtyping import Float, Real


class HistoryPolicy(Policy):
    """A policy trained with `--history`. Call it once for each step, and `reset` between episodes.

    A batch is several plants side by side, each with a history of its own.
    """

    def __init__(self, *parts: Any, history: History) -> None:
        super().__init__(*parts)
        self._history = history
        self.reset()

    @cached_property
    def _plain(self) -> ObservationTransform:
        return first_part(self._observation_transform)

    def reset(self) -> None:
        """Forget the steps so far."""
        self._last: tuple[Float[np.ndarray, "*batch stacked"], np.ndarray] | None = None

    def applied(self, action: Any) -> None:
        """Say what the plant really got at the last step, if that was not the policy's action."""
        if self._last is None:
            raise InputError("the policy has given no action since it was reset. Call it first.")
        actions = finite_rows(self.action_space, self._names.action_codes(action), "action")
        if actions.shape != self._last[1].shape:
            raise InputError("give one action for each observation of the last call.")
        self._last = self._last[0], self._action_transform.nearest(actions)

    def _act_on(
        self, act: Callable[[np.ndarray], np.ndarray], observation: Any
    ) -> Real[np.ndarray, "*batch *action"]:
        if hasattr(observation, "columns"):
            raise InputError(
                "a frame's rows would be taken for plants side by side, not for steps in time. "
                "Give one row in each call, or a mapping of arrays for several plants."
            )
        rows = self._rows(observation)
        if self._last is None:
            stacked = self._history.first(rows)
        elif rows.shape[:-1] == self._last[0].shape[:-1]:
            stacked = self._history.next(*self._last, rows)
        else:
            raise InputError(
                "the policy keeps a history for each observation of a batch, and this batch has "
                "another size than the last. Call reset() first."
            )
        action = self._action_transform.to_env(act(self._observation_transform(stacked)))
        self._last = (
            stacked,
            np.array(action, float).reshape(*rows.shape[:-1], self.action_space.size),
        )
        return action

    def _pack(self) -> store.Stored:
        stored = super()._pack()
        return dataclasses.replace(
            stored, info=stored.info | {"history": dataclasses.asdict(self._history)}
        )
