"""The deployable policy: it checks raw observations, and runs `step` on NumPy."""

import dataclasses
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from offbeat.base import store
from offbeat.base.errors import InputError
from offbeat.base.files import as_path
from offbeat.base.ops import NUMPY
from offbeat.base.shapes import Real
from offbeat.policy.guard import FAMILIAR, UNFAMILIAR, UNREADABLE
from offbeat.policy.inputs import inputs_are_familiar, inputs_are_readable, observations_of
from offbeat.policy.io import pack
from offbeat.policy.names import Names, is_named
from offbeat.policy.params import PolicyParams
from offbeat.policy.step import Arrays, step
from offbeat.spaces.kinds import Box, Discrete, Group, Space, column_names, unflatten

NO_OOD_DETECTOR = (
    "this policy holds no record of the observations that it learned from. Add one: "
    "offbeat train ALGORITHM --init-from RUN --data DATA --steps 0 --out NEW"
)


class Policy:
    """A trained controller. Get one from `load_policy` or `run.policy`."""

    _last: np.ndarray | None = None  # the last action, flat

    def __init__(self, params: PolicyParams) -> None:
        self._params = params
        self.observation_names = params.input_names
        self.action_names = params.action_names
        self.provenance = dict(params.provenance)
        self.labels = dict(params.labels)  # for each column of words, those that it may hold
        self._names = Names(self.observation_names, self.action_names, self.labels)

    @property
    def observation_space(self) -> Space:
        return self._params.input_space

    @property
    def period(self) -> float | None:
        """The time between the steps that it learned from, if known. Call it that often."""
        return self._params.period

    @property
    def max_move(self) -> tuple[float, ...] | None:
        """How far each action may move from the last one applied, if that is limited."""
        return self._params.rate_limit.moves if self._params.rate_limit else None

    @property
    def action_space(self) -> Box | Discrete:
        return self._params.action.space

    def __call__(self, observation: Any) -> Real[np.ndarray, "*batch *action"]:
        """The action for one observation, or for each of a batch. Always inside the bounds.

        A policy that learned from a table also takes a mapping or a frame with its columns.
        """
        return self._act(observation, None)

    def sample(
        self, observation: Any, rng: np.random.Generator | int
    ) -> Real[np.ndarray, "*batch *action"]:
        """An exploratory action inside the bounds, drawn with a NumPy generator or a seed."""
        return self._act(observation, np.random.default_rng(rng))

    def is_familiar(self, observation: Any) -> Any:
        """False for an out-of-distribution observation: a bool, or one for each of a batch.

        NaN and a value that it has never seen are unfamiliar, where acting on them is an error.
        """
        if self._params.ood is None:
            raise InputError(NO_OOD_DETECTOR)
        with np.errstate(over="ignore", invalid="ignore"):
            familiar = inputs_are_familiar(NUMPY, self._params, self._flat(observation, False))[
                ..., 0
            ]
        return familiar if familiar.ndim else bool(familiar)

    def step(self, observation: Any) -> tuple[Real[np.ndarray, "*action"], int]:
        """The action for one observation, and a status: 0, 1 if it is unfamiliar, or 2.

        Status 2 is for an observation that cannot be read, such as one with NaN. The action is
        then the last one again, and the policy's state stays as it was.
        """
        params, inputs = self._params, self._flat(observation, strict=False)
        if inputs.ndim > 1:
            raise InputError("step takes one observation. For a batch, call the policy itself.")
        with np.errstate(all="ignore"):
            readable = inputs_are_readable(NUMPY, params, inputs)[0]
        if not readable:
            held = params.action.nearest(last_applied(self))
            return self._shaped(held.astype(params.action.dtype)), UNREADABLE
        unfamiliar = params.ood is not None and not self.is_familiar(observation)
        return self(observation), UNFAMILIAR if unfamiliar else FAMILIAR

    def applied(self, action: Any) -> None:
        """Say what the plant really got at the last step, if that was not the policy's action.

        Before the first step, it says what the plant has had so far, as from another controller.
        """
        actions = finite_rows(self.action_space, self._names.action_codes(action), "action")
        self._last = self._params.as_applied(actions)

    def reset(self) -> None:
        """Call it at the start of each episode. Most policies keep only their last action."""
        self._last = None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy to one file."""
        store.write(as_path(path, "the policy file"), pack(params_of(self)))

    def _act(self, observation: Any, rng: np.random.Generator | None) -> Any:
        try:
            action = self._step(observation, rng)["action"]
        except FloatingPointError:
            raise InputError(
                "the observation is so large that the network overflows. Check it."
            ) from None
        self._last = action.copy()  # the caller may change its own
        return self._shaped(action)

    def _shaped(self, action: Real[np.ndarray, "*batch size"]) -> Any:
        if structure := self._params.action.space.structure:
            return unflatten(structure, action, typed=True)
        if len(shape := self._params.action.space.shape) != 1:
            action = action.reshape(action.shape[:-1] + shape)
            # A lone choice becomes a scalar, which can be a dict's key as Gymnasium's own are.
            action = action[()] if self._params.action.spec.heads else action
        return self._names.labelled(action, not shape) if self.labels else action

    def _step(self, observation: Any, rng: np.random.Generator | None) -> Arrays:
        """A policy with a state or further inputs hands them to `step` here."""
        return step(NUMPY, self._params, {}, {"observation": self._rows(observation)}, rng)[0]

    def _rows(self, observation: Any) -> Real[np.ndarray, "*batch columns"]:
        rows = self._flat(observation, strict=True)
        if b"\0" in np.isfinite(rows).tobytes():  # the quickest test of one row
            _check_finite(rows, self.observation_space, "observation", self.observation_names)
        if (params := self._params).formulas:
            rows = observations_of(NUMPY, params, rows)
            _check_finite(rows, params.own_observation.space, "", params.observation_names)
        return rows

    def _flat(self, observation: Any, strict: bool) -> Real[np.ndarray, "*batch columns"]:
        names = self.observation_names
        if names and is_named(observation) and self._takes_names:
            return self._names.rows(observation, strict)
        if names and len(names) == 1 and names[0] in self.labels:
            return self._names.rows({names[0]: observation}, strict)
        return self._params.input_space.flatten(observation, "observation")

    @cached_property
    def _takes_names(self) -> bool:
        """False for a dict of arrays whose columns were named apart from its keys."""
        space = self.observation_space
        if not isinstance(space, Group):
            return True
        own = tuple(name[1:] for name in column_names(space, ""))
        return own == self.observation_names

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: observations {self.observation_space}, "
            f"actions {self.action_space}>"
        )


def params_of(policy: Policy) -> PolicyParams:
    """With the public attributes as they are now, since a program may have set them."""
    # Formulas know their inputs by name.
    names = ["action_names", "labels", "provenance"]
    names += [] if policy._params.formulas else ["observation_names"]
    return dataclasses.replace(policy._params, **{name: getattr(policy, name) for name in names})


def last_applied(policy: Policy) -> Real[np.ndarray, "action"]:
    """The flat action that one plant had last, as far as the policy knows."""
    last = policy._last
    return policy._params.first_action if last is None or last.ndim > 1 else last


def finite_rows(
    space: Space, value: Any, name: str = "observation"
) -> Real[np.ndarray, "*batch columns"]:
    rows = space.flatten(value, name)
    _check_finite(rows, space, name, None)
    return rows


def _check_finite(
    rows: Real[np.ndarray, "*batch columns"], space: Space, name: str, names: Sequence[str] | None
) -> None:
    if not (finite := np.isfinite(rows)).all():
        where = tuple(np.argwhere(~finite)[0])
        column = (names or column_names(space, name))[where[-1]]
        raise InputError(f"{column} is {rows[where]}. Give finite numbers.")
