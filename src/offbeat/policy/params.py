"""All that a policy file holds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from offbeat.base.formulas import Formula, columns_of
from offbeat.base.shapes import Real
from offbeat.policy.actors import ContinuousActor, DiscreteActor, MixedActor
from offbeat.policy.encoder import Encoder
from offbeat.policy.ood import OODDetector
from offbeat.policy.residual import IncrementalActor
from offbeat.spaces.action_transforms import ActionTransform
from offbeat.spaces.history import History
from offbeat.spaces.kinds import Box, Discrete, Space, column_choices, group
from offbeat.spaces.rate_limit import RateLimit
from offbeat.spaces.transforms import ObservationTransform, first_part

Actor = ContinuousActor | DiscreteActor | MixedActor | IncrementalActor


@dataclass(frozen=True, eq=False)
class Adaptation:
    """How a meta-learned policy infers its task, and how long it holds a skill."""

    encoder: Encoder
    reward_center: float
    reward_scale: float
    next_observations: bool  # the encoder reads them
    skill_hold: int = 1


@dataclass(frozen=True, eq=False)
class PolicyParams:
    actor: Actor
    observation: ObservationTransform  # of rows that end in any history or skill
    action: ActionTransform
    history: History | None = None
    num_skills: int = 0  # it is told which one to follow
    adaptation: Adaptation | None = None
    skills: PolicyParams | None = None  # the actor chooses among these in place of actions
    ood: OODDetector | None = None
    observation_names: tuple[str, ...] | None = None
    action_names: tuple[str, ...] | None = None
    # For each column of categories, the labels of its codes 0, 1, ...
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    provenance: Mapping[str, Any] = field(default_factory=dict)
    period: float | None = None  # from one step to the next
    formulas: Mapping[str, Formula] = field(default_factory=dict)  # of computed observations
    missing_values: Mapping[str, Sequence[float]] = field(default_factory=dict)  # by input
    rate_limit: RateLimit | None = None  # only with a history

    @cached_property
    def first_action(self) -> Real[np.ndarray, "action"]:
        """What the plant is taken to have had before the policy's first step."""
        rest = (self.history or History.of(0, self.action.space)).rest
        return self.action.nearest(np.array(rest)).astype(float)

    @cached_property
    def applied_ends(self) -> Real[np.ndarray, "2 action"]:
        """An applied action is clipped to these, which a rate limit widens."""
        limit = self.rate_limit
        return limit.last_ends if limit else self.action.nearest(self.action.space.ends)

    def as_applied(
        self, action: Real[np.ndarray, "*batch size"]
    ) -> Real[np.ndarray, "*batch size"]:
        """What it takes the plant to have got, when told of this action."""
        nearest = self.action.nearest(action)
        if not self.rate_limit or isinstance(self.action.space, Discrete):
            return nearest
        discrete = list(map(bool, column_choices(self.action.space)))
        return np.where(discrete, nearest, np.clip(action, *self.applied_ends))

    @cached_property
    def input_names(self) -> tuple[str, ...] | None:
        """The columns that it is given: its observations, or those that they are computed from."""
        if not self.formulas:
            return self.observation_names
        names = dict.fromkeys(
            name
            for own in self.observation_names or ()
            for name in (dict(columns_of(self.formulas[own])) if own in self.formulas else [own])
        )
        # With categories among them they are a dict, whose keys are sorted.
        return tuple(sorted(names) if any(self.own_observation.widths) else names)

    @cached_property
    def input_space(self) -> Space:
        space, names = self.own_observation.space, self.input_names or ()
        if not self.formulas:
            return space
        if not any(self.own_observation.widths):
            return Box((len(names),))
        choices = dict(zip(self.observation_names or (), column_choices(space), strict=True))
        return group({n: Discrete((), (choices[n],)) if choices.get(n) else Box(()) for n in names})

    @cached_property
    def own_observation(self) -> ObservationTransform:
        """The transform of the environment's own observation."""
        return first_part(self.observation) if self.history or self.num_skills else self.observation
