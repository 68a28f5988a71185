"""A policy with several skills."""

import dataclasses
from typing import Any, cast

import numpy as np

from offbeat.base.errors import InputError
from offbeat.base.ops import NUMPY
from offbeat.base.shapes import Real
from offbeat.policy.actors import ContinuousActor
from offbeat.policy.mlp import Layers
from offbeat.policy.policy import Policy, params_of
from offbeat.policy.step import Arrays, step


class SkillPolicy(Policy):
    """DIAYN's policy. It takes a skill, from 0 to `num_skills` - 1, beside each observation."""

    @property
    def num_skills(self) -> int:
        return self._params.num_skills

    def __call__(self, observation: Any, skill: Any = None) -> Real[np.ndarray, "*batch *action"]:
        """The action of a skill. A batch takes one skill for all, or one for each observation."""
        return super().__call__((observation, skill))

    def sample(
        self, observation: Any, rng: np.random.Generator | int, skill: Any = None
    ) -> Real[np.ndarray, "*batch *action"]:
        return super().sample((observation, skill), rng)

    def with_skill(self, skill: int) -> Policy:
        """An ordinary policy that always follows one skill."""
        params, skill = params_of(self), int(self._checked(skill, ()))
        inputs, actor = params.own_observation.size, cast(ContinuousActor, params.actor)

        def fixed(layers: Layers) -> Layers:
            # A one-hot input adds one row of the first weights to the bias.
            return tuple((w[:inputs], b + w[inputs + skill]) for w, b in layers[:1]) + layers[1:]

        actor = dataclasses.replace(actor, layers=fixed(actor.layers), gate=fixed(actor.gate))
        plain = dataclasses.replace(params, observation=params.own_observation, num_skills=0)
        provenance = self.provenance | {"skill": skill}
        return Policy(dataclasses.replace(plain, actor=actor, provenance=provenance))

    def _step(self, observation: Any, rng: np.random.Generator | None) -> Arrays:
        rows = self._rows(observation[0])
        skills = np.broadcast_to(self._checked(observation[1], rows.shape[:-1]), rows.shape[:-1])
        inputs = {"observation": rows, "skill": skills[..., None]}
        return step(NUMPY, self._params, {}, inputs, rng)[0]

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
