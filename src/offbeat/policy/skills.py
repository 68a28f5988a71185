"""A policy with several skills."""

from __future__ import annotations

import dataclasses
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from offbeat.base import store
from offbeat.base.errors import InputError
from offbeat.policy.actor import Actor, Layers
from offbeat.policy.policy import Policy, finite_rows
from offbeat.spaces.transforms import ObservationTransform, first_part

if TYPE_CHECKING:
    from jaxtyping import Float, Real


class SkillPolicy(Policy):
    """DIAYN's policy. It takes a skill, from 0 to `num_skills` - 1, beside each observation."""

    @property
    def num_skills(self) -> int:
        return self._observation_transform.widths[-1]

    def __call__(self, observation: Any, skill: Any = None) -> Real[np.ndarray, "*batch *action"]:
        """The action of a skill. A batch takes one skill for all, or one for each observation."""
        return super().__call__((observation, skill))

    def sample(
        self, observation: Any, rng: np.random.Generator | int, skill: Any = None
    ) -> Real[np.ndarray, "*batch *action"]:
        return super().sample((observation, skill), rng)

    def with_skill(self, skill: int) -> Policy:
        """An ordinary policy that always follows one skill."""
        inputs, actor = self._plain.size, cast(Actor, self._actor)
        row = inputs + int(self._checked(skill, ()))

        def fixed(layers: Layers) -> Layers:
            # A one-hot input adds one row of the first weights to the bias.
            return tuple((w[:inputs], b + w[row]) for w, b in layers[:1]) + layers[1:]

        policy = Policy(
            dataclasses.replace(actor, layers=fixed(actor.layers), gate=fixed(actor.gate)),
            self._plain,
            self._action_transform,
            self.observation_names,
            self.action_names,
            self.provenance | {"skill": row - inputs},
        )
        policy._familiarity = self._familiarity
        return policy

    @cached_property
    def _plain(self) -> ObservationTransform:
        return first_part(self._observation_transform)

    def _inputs(self, observation: Any) -> Float[np.ndarray, "*batch inputs"]:
        observation, skill = observation
        rows = finite_rows(self.observation_space, observation, names=self.observation_names)
        return self._with_one_hot(rows, self._checked(skill, rows.shape[:-1]))

    def _with_one_hot(
        self, rows: Real[np.ndarray, "*batch columns"], skills: Any
    ) -> Float[np.ndarray, "*batch inputs"]:
        inputs = np.zeros((*rows.shape[:-1], self._observation_transform.size), np.float32)
        inputs[..., : -self.num_skills] = self._plain(rows)
        inputs[..., -self.num_skills :] = np.equal.outer(skills, np.arange(self.num_skills))
        return inputs

    def _act(
        self, rows: Real[np.ndarray, "*batch columns"], skills: Any
    ) -> Real[np.ndarray, "*batch *action"]:
        """The actions for flat rows and skills that are known to be sound."""
        return self._action_transform.to_env(self._actor.act(self._with_one_hot(rows, skills)))

    def _checked(self, skill: Any, batch: tuple[int, ...]) -> np.ndarray:
        skills, last = np.asarray(skill), self.num_skills - 1
        if skill is None:
            raise InputError(f"this policy has skills. Name one with skill=, from 0 to {last}.")
        if skills.dtype.kind not in "iu" or ((skills < 0) | (skills > last)).any():
            raise InputError(
                f"the skill must be a whole number from 0 to {last}, not {skill!r:.60}."
            )
        if skills.shape not in ((), batch):
            raise InputError(
                f"the skills have shape {skills.shape}. Give one, or one for each observation."
            )
        return skills

    def _pack(self) -> store.Stored:
        stored = super()._pack()
        return dataclasses.replace(stored, info=stored.info | {"num_skills": self.num_skills})
