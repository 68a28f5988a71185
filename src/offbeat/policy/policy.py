"""The deployable policy: raw observations in, the plant's units out."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from offbeat.base import store
from offbeat.base.errors import InputError
from offbeat.base.files import as_path
from offbeat.policy.actor import Actor
from offbeat.policy.chooser import DiscreteActor
from offbeat.policy.names import Names, is_named
from offbeat.policy.ood import OODDetector
from offbeat.policy.residual import IncrementalActor
from offbeat.spaces.kinds import Box, Discrete, Group, Space, column_names, from_json
from offbeat.spaces.transforms import (
    ActionTransform,
    DiscreteActionTransform,
    ObservationTransform,
    action_transform,
)

if TYPE_CHECKING:
    from jaxtyping import Float, Real

POLICY_FILE = "policy.safetensors"
NO_RECORD = (
    "this policy holds no record of the observations that it learned from. Add one: "
    "offbeat train ALGORITHM --init-from RUN --data DATA --steps 0 --out NEW"
)


class Policy:
    """A trained controller. Get one from `load_policy` or `run.policy`."""

    def __init__(
        self,
        actor: Actor | DiscreteActor | IncrementalActor,
        observation_transform: ObservationTransform,
        action_transform: ActionTransform | DiscreteActionTransform,
        observation_names: tuple[str, ...] | None = None,
        action_names: tuple[str, ...] | None = None,
        provenance: Mapping[str, Any] | None = None,
        labels: Mapping[str, tuple[str, ...]] | None = None,
    ) -> None:
        self._actor = actor
        self._observation_transform = observation_transform
        self._action_transform = action_transform
        self.observation_names = observation_names
        self.action_names = action_names
        self.provenance = dict(provenance or {})
        self.labels = dict(labels or {})  # for each column of words, those that it may hold
        self._names = Names(observation_names, action_names, self.labels)
        self._familiarity: OODDetector | None = None

    @property
    def observation_space(self) -> Space:
        return self._plain.space

    @property
    def action_space(self) -> Box | Discrete:
        return self._action_transform.space

    def __call__(self, observation: Any) -> Real[np.ndarray, "*batch *action"]:
        """The action for one observation, or for each of a batch. Always inside the bounds.

        A policy that learned from a table also takes a mapping or a frame with its columns.
        """
        return self._decide(self._actor.act, observation)

    def sample(
        self, observation: Any, rng: np.random.Generator | int
    ) -> Real[np.ndarray, "*batch *action"]:
        """An exploratory action inside the bounds, drawn with a NumPy generator or a seed."""
        generator = np.random.default_rng(rng)
        return self._decide(lambda inputs: self._actor.sample(inputs, generator), observation)

    def is_familiar(self, observation: Any) -> Any:
        """Whether the observation is like those that it learned from: a bool, or one for each.

        NaN and a value that it has never seen are unfamiliar, where acting on them is an error.
        """
        if self._familiarity is None:
            raise InputError(NO_RECORD)
        rows = self._flat(observation, strict=False)
        known = self._plain.knows(rows)
        with np.errstate(over="ignore"):
            inputs = self._plain(np.where(known[..., None], rows, self._plain.any_row))
        familiar = known & self._familiarity(inputs)
        return familiar if familiar.ndim else bool(familiar)

    def reset(self) -> None:
        """Call it at the start of each episode. Most policies keep nothing between steps."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy to one file."""
        store.write(as_path(path, "the policy file"), self._pack())

    def _pack(self) -> store.Stored:
        """The policy as arrays and JSON. A checkpoint holds the same entries beside its own."""
        info, arrays = pack_transforms(self._observation_transform, self._action_transform)
        info |= {
            "head": self._actor.head,
            "observation_names": self.observation_names,
            "action_names": self.action_names,
            "provenance": self.provenance,
        } | ({"labels": self.labels} if self.labels else {})
        arrays |= store.nest("actor", self._actor.to_arrays())
        if self._familiarity:
            arrays |= store.nest("familiar", self._familiarity.to_arrays())
        return store.Stored("policy", info, arrays)

    @cached_property
    def _plain(self) -> ObservationTransform:
        """The transform of the plant's own observation, without a skill or a history."""
        return self._observation_transform

    def _inputs(self, observation: Any) -> Float[np.ndarray, "*batch inputs"]:
        return self._observation_transform(self._rows(observation))

    def _rows(self, observation: Any) -> Real[np.ndarray, "*batch columns"]:
        rows = self._flat(observation, strict=True)
        _check_finite(rows, self.observation_space, "observation", self.observation_names)
        return rows

    def _flat(self, observation: Any, strict: bool) -> Real[np.ndarray, "*batch columns"]:
        names = self.observation_names
        if names and is_named(observation) and self._takes_names:
            return self._names.rows(observation, strict)
        if names and len(names) == 1 and names[0] in self.labels:
            return self._names.rows({names[0]: observation}, strict)
        return self.observation_space.flatten(observation, "observation")

    @cached_property
    def _takes_names(self) -> bool:
        """False for a dict of arrays whose columns were named apart from its keys."""
        space = self.observation_space
        if not isinstance(space, Group):
            return True
        own = tuple(name[1:] for name in column_names(space, ""))
        return own == self.observation_names

    def _act_on(
        self, act: Callable[[np.ndarray], np.ndarray], observation: Any
    ) -> Real[np.ndarray, "*batch *action"]:
        return self._action_transform.to_env(act(self._inputs(observation)))

    def _decide(
        self, act: Callable[[np.ndarray], np.ndarray], observation: Any
    ) -> Real[np.ndarray, "*batch *action"]:
        try:
            action = self._act_on(act, observation)
        except FloatingPointError:
            raise InputError(
                "the observation is so large that the network overflows. Check it."
            ) from None
        return self._names.labelled(action, not self.action_space.shape) if self.labels else action

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: observations {self.observation_space}, "
            f"actions {self.action_space}>"
        )


def finite_rows(
    space: Space, value: Any, name: str = "observation", names: Sequence[str] | None = None
) -> Real[np.ndarray, "*batch columns"]:
    rows = space.flatten(value, name)
    _check_finite(rows, space, name, names)
    return rows


def _check_finite(
    rows: Real[np.ndarray, "*batch columns"], space: Space, name: str, names: Sequence[str] | None
) -> None:
    finite = np.isfinite(rows)
    if np.count_nonzero(finite) < finite.size:  # quicker than all() on one row
        where = tuple(np.argwhere(~finite)[0])
        column = (names or column_names(space, name))[where[-1]]
        raise InputError(f"{column} is {rows[where]}. Give finite numbers.")


def pack_transforms(
    observation: ObservationTransform, action: ActionTransform | DiscreteActionTransform
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    info = {
        "observation_space": observation.space.to_json(),
        "action_space": action.space.to_json(),
    }
    return info, {"observation/mean": observation.mean, "observation/scale": observation.scale}


def unpack_transforms(
    stored: store.Stored,
) -> tuple[ObservationTransform, ActionTransform | DiscreteActionTransform]:
    action_space = from_json(stored.info["action_space"])
    assert not isinstance(action_space, Group)
    observation = ObservationTransform(
        from_json(stored.info["observation_space"]),
        stored.arrays["observation/mean"],
        stored.arrays["observation/scale"],
    )
    return observation, action_transform(action_space)
