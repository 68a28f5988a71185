"""A policy that remembers its last few steps."""

from typing import Any

import numpy as np

from offbeat.base.errors import InputError
from offbeat.base.ops import NUMPY
from offbeat.policy.policy import Policy
from offbeat.policy.step import Arrays, step


class HistoryPolicy(Policy):
    """A policy trained with `--history`. Call it once for each step, and `reset` between episodes.

    A batch is several plants side by side, each with a history of its own.
    """

    _history: np.ndarray | None = None

    def reset(self) -> None:
        """Forget the steps so far."""
        self._history = self._last = None

    def applied(self, action: Any) -> None:
        last = self._last
        super().applied(action)
        if self._history is None or self._last is None:
            return
        if self._last.shape[:-1] != self._history.shape[:-1]:
            self._last = last
            raise InputError("give one action for each observation of the last call.")
        history, start = self._history.copy(), self._params.own_observation.space.size
        history[..., start : start + self._last.shape[-1]] = self._last
        self._history = history

    def _step(self, observation: Any, rng: np.random.Generator | None) -> Arrays:
        if hasattr(observation, "columns"):
            raise InputError(
                "a frame's rows would be taken for plants side by side, not for steps in time. "
                "Give one row in each call, or a mapping of arrays for several plants."
            )
        rows, history = self._rows(observation), self._history
        if history is None:
            assert self._params.history is not None
            if (last := self._last) is not None and last.shape[:-1] != rows.shape[:-1]:
                raise InputError("applied() was given another number of actions. Call reset().")
            history = self._params.history.at_rest(rows, NUMPY, last)
        elif rows.shape[:-1] != history.shape[:-1]:
            raise InputError(
                "the policy keeps a history for each observation of a batch, and this batch has "
                "another size than the last. Call reset() first."
            )
        outputs, state = step(NUMPY, self._params, {"history": history}, {"observation": rows}, rng)
        self._history = state["history"]
        return outputs
