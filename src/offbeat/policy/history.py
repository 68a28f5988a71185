"""A policy that remembers its last few steps."""

from typing import Any

import numpy as np

from offbeat.base.errors import InputError
from offbeat.base.ops import NUMPY
from offbeat.policy.policy import Policy, finite_rows
from offbeat.policy.step import Arrays, step


class HistoryPolicy(Policy):
    """A policy trained with `--history`. Call it once for each step, and `reset` between episodes.

    A batch is several plants side by side, each with a history of its own.
    """

    _history: np.ndarray | None = None

    def reset(self) -> None:
        """Forget the steps so far."""
        self._history = None

    def applied(self, action: Any) -> None:
        """Say what the plant really got at the last step, if that was not the policy's action."""
        if self._history is None:
            raise InputError("the policy has given no action since it was reset. Call it first.")
        actions = finite_rows(self.action_space, self._names.action_codes(action), "action")
        if actions.shape[:-1] != self._history.shape[:-1]:
            raise InputError("give one action for each observation of the last call.")
        history, start = self._history.copy(), self._params.own_observation.space.size
        history[..., start : start + actions.shape[-1]] = self._params.action.nearest(actions)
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
            history = self._params.history.at_rest(rows, NUMPY)
        elif rows.shape[:-1] != history.shape[:-1]:
            raise InputError(
                "the policy keeps a history for each observation of a batch, and this batch has "
                "another size than the last. Call reset() first."
            )
        outputs, state = step(NUMPY, self._params, {"history": history}, {"observation": rows}, rng)
        self._history = state["history"]
        return outputs
