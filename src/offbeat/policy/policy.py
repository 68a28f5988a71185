"""The deployable policy: raw observations in, the plant's units out."""

from __future__ import annotations

import os
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from offbeat.base import store
from offbeat.base.errors import InputError
from offbeat.base.files import as_path
from offbeat.policy.actor import Actor, Head
from offbeat.policy.chooser import ChoiceHead, Chooser
from offbeat.spaces.kinds import Box, Discrete, Group, Space, column_names, from_json
from offbeat.spaces.transforms import (
    ActionTransform,
    ChoiceTransform,
    ObservationTransform,
    action_transform,
)

if TYPE_CHECKING:
    from jaxtyping import Float, Real

POLICY_FILE = "policy.safetensors"


class Policy:
    """A trained controller. Get one from `load_policy` or `run.policy`."""

    def __init__(
        self,
        actor: Actor | Chooser,
        observation_transform: ObservationTransform,
        action_transform: ActionTransform | ChoiceTransform,
        observation_names: tuple[str, ...] | None = None,
        action_names: tuple[str, ...] | None = None,
        provenance: Mapping[str, Any] | None = None,
    ) -> None:
        self._actor = actor
        self._observation_transform = observation_transform
        self._action_transform = action_transform
        self.observation_names = observation_names
        self.action_names = action_names
        self.provenance = dict(provenance or {})

    @property
    def observation_space(self) -> Space:
        return self._observation_transform.space

    @property
    def action_space(self) -> Box | Discrete:
        return self._action_transform.space

    def __call__(self, observation: Any) -> Real[np.ndarray, "*batch *action"]:
        """The action for one observation, or for each of a batch. Always inside the bounds."""
        return self._decide(self._actor.act, observation)

    def sample(
        self, observation: Any, rng: np.random.Generator | int
    ) -> Real[np.ndarray, "*batch *action"]:
        """An exploratory action inside the bounds, drawn with a NumPy generator or a seed."""
        generator = np.random.default_rng(rng)
        return self._decide(lambda inputs: self._actor.sample(inputs, generator), observation)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy to one file."""
        store.write(as_path(path, "the policy file"), pack(self))

    def _inputs(self, observation: Any) -> Float[np.ndarray, "*batch inputs"]:
        rows = finite_rows(self.observation_space, observation, names=self.observation_names)
        return self._observation_transform(rows)

    def _decide(
        self, act: Callable[[np.ndarray], np.ndarray], observation: Any
    ) -> Real[np.ndarray, "*batch *action"]:
        try:
            return self._action_transform.to_plant(act(self._inputs(observation)))
        except FloatingPointError:
            raise InputError(
                "the observation is so large that the network overflows. Check it."
            ) from None

    def __repr__(self) -> str:
        return f"<Policy: observations {self.observation_space}, actions {self.action_space}>"


def finite_rows(
    space: Space, value: Any, name: str = "observation", names: Sequence[str] | None = None
) -> Real[np.ndarray, "*batch columns"]:
    rows = space.flatten(value, name)
    finite = np.isfinite(rows)
    if not finite.all():
        where = tuple(np.argwhere(~finite)[0])
        column = (names or column_names(space, name))[where[-1]]
        raise InputError(f"{column} is {rows[where]}. Give finite numbers.")
    return rows


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Open a policy file, a checkpoint, or a run folder's final policy."""
    file = as_path(path, "the policy")
    if file.is_dir():
        folder, file = file, file / POLICY_FILE
        if not file.exists():
            unfinished = (folder / "checkpoints").is_dir()
            mend = f"Finish the run with: offbeat resume {folder}" if unfinished else ""
            raise InputError(f"{folder} has no {POLICY_FILE}. {mend or 'Give a run folder.'}")
    elif not file.exists():
        raise InputError(f"{file}: no such file or folder. Give a policy file or a run folder.")
    return unpack(store.read(file, "policy", "checkpoint"))


def pack(policy: Policy) -> store.Stored:
    """The policy as arrays and JSON. A checkpoint holds the same entries beside its own."""
    info, arrays = pack_transforms(policy._observation_transform, policy._action_transform)
    info |= {
        "head": policy._actor.head,
        "observation_names": policy.observation_names,
        "action_names": policy.action_names,
        "provenance": policy.provenance,
    }
    return store.Stored("policy", info, arrays | store.nest("actor", policy._actor.to_arrays()))


def unpack(stored: store.Stored) -> Policy:
    info = stored.info
    head, arrays = info["head"], store.under("actor", stored.arrays)
    if head not in (*typing.get_args(Head), *typing.get_args(ChoiceHead)):
        raise InputError(f"this offbeat cannot run a {head!r} policy. Upgrade offbeat.")
    observation, action = unpack_transforms(stored)
    observation_names, action_names = info["observation_names"], info["action_names"]
    return Policy(
        Chooser.from_arrays(head, action.heads, arrays)
        if action.heads
        else Actor.from_arrays(head, arrays),
        observation,
        action,
        observation_names and tuple(observation_names),
        action_names and tuple(action_names),
        info["provenance"],
    )


def pack_transforms(
    observation: ObservationTransform, action: ActionTransform | ChoiceTransform
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    info = {
        "observation_space": observation.space.to_json(),
        "action_space": action.space.to_json(),
    }
    return info, {"observation/mean": observation.mean, "observation/scale": observation.scale}


def unpack_transforms(
    stored: store.Stored,
) -> tuple[ObservationTransform, ActionTransform | ChoiceTransform]:
    action_space = from_json(stored.info["action_space"])
    assert not isinstance(action_space, Group)
    observation = ObservationTransform(
        from_json(stored.info["observation_space"]),
        stored.arrays["observation/mean"],
        stored.arrays["observation/scale"],
    )
    return observation, action_transform(action_space)
