"""All that a policy file holds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from offbeat.policy.actors import ContinuousActor, DiscreteActor
from offbeat.policy.encoder import Encoder
from offbeat.policy.ood import OODDetector
from offbeat.policy.residual import IncrementalActor
from offbeat.spaces.history import History
from offbeat.spaces.transforms import ActionTransform, ObservationTransform, first_part

Actor = ContinuousActor | DiscreteActor | IncrementalActor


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

    @cached_property
    def own_observation(self) -> ObservationTransform:
        """The transform of the environment's own observation."""
        return first_part(self.observation) if self.history or self.num_skills else self.observation
