"""A policy that works out its task from its own experience."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from offbeat.base import store
from offbeat.base.errors import InputError
from offbeat.policy.actor import Actor
from offbeat.policy.chooser import DiscreteActor
from offbeat.policy.encoder import Belief, Encoder
from offbeat.policy.policy import Policy, finite_rows
from offbeat.policy.skills import SkillPolicy
from offbeat.spaces.kinds import Box
from offbeat.spaces.transforms import ActionTransform, DiscreteActionTransform, ObservationTransform

if TYPE_CHECKING:
    from jaxtyping import Float, Int, Real

HEAD = "adaptive"
# The usual number on each task: one to look, one to narrow it down, and one to do well.
META_TEST_EPISODES = 3

# Of skills that act alike, as at a bound, the first counts, whatever a runtime's rounding.
SAME_GAP = 1e-4


@dataclass(frozen=True)
class Adaptation:
    """How experience becomes the encoder's rows, and how long a chosen skill is held."""

    reward_center: float
    reward_scale: float
    next_observations: bool
    skill_hold: int = 1


class AdaptivePolicy(Policy):
    """Kant's or PEARL's policy. It holds a belief about one task, which `observe` sharpens.

    Each episode acts on one draw from that belief. `skill` is the one that Kant chose last.
    """

    def __init__(
        self,
        controller: Actor | DiscreteActor,
        observation_transform: ObservationTransform,
        action_transform: ActionTransform | DiscreteActionTransform,
        encoder: Encoder,
        adaptation: Adaptation,
        skills: SkillPolicy | None,
        provenance: Mapping[str, Any],
    ) -> None:
        super().__init__(controller, observation_transform, action_transform, provenance=provenance)
        self._encoder, self._adaptation, self._skills = encoder, adaptation, skills
        self.reset_belief(0)

    @property
    def belief(self) -> Belief:
        """The `mean` and `variance` of the task's code, given all that was observed."""
        return self._encoder.belief(self._memory)

    def reset_belief(self, seed: int | None = None) -> None:
        """Start a new task: forget all experience. A seed makes the draws that follow repeat."""
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._memory = self._encoder.empty()
        self.reset()

    def reset(self) -> None:
        """Start a new episode of the same task, on a fresh draw from the belief."""
        self._begin(self.belief.draw(self._rng.standard_normal(self._encoder.code_size)))

    def observe(
        self, observation: Any, action: Any, reward: Any, next_observation: Any, done: Any
    ) -> None:
        """Add one step of this task, or a batch of steps in order.

        `done` says that the episode ended, by termination or by its time limit. It calls `reset`,
        and only then do the actions change.
        """
        parts = {
            name: finite_rows(space, value, name).reshape(-1, space.size)
            for name, space, value in (
                ("observation", self.observation_space, observation),
                ("action", self.action_space, action),
                ("reward", Box(()), reward),
                ("next_observation", self.observation_space, next_observation),
            )
        }
        if len({len(rows) for rows in parts.values()}) > 1:
            found = ", ".join(f"{name} has {len(rows):,}" for name, rows in parts.items())
            raise InputError(f"the steps differ in number: {found}. Give as many of each.")
        ended = finite_rows(Box(()), done, "done").any()
        rows, actions, rewards, following = parts.values()
        self._read(rows, actions, rewards[:, 0], following)
        if ended:
            self.reset()

    def _begin(self, code: Float[np.ndarray, "code"]) -> None:
        self._code, self._held = code.astype(np.float32), 0
        self.skill: int | None = None

    def _read(
        self,
        rows: Real[np.ndarray, "steps columns"],
        actions: Real[np.ndarray, "steps action"],
        rewards: Float[np.ndarray, "steps"],
        following: Real[np.ndarray, "steps columns"],
    ) -> None:
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                skills = self._likeliest_skills(rows, actions)
                context = self._context(rows, actions, rewards, following, skills)
                memory = self._encoder.read(self._memory, context)
            if not np.isfinite(memory.state).all():
                raise FloatingPointError
        except FloatingPointError:
            raise InputError(
                "an observation or a reward is so large that the encoder overflows. Check it."
            ) from None
        self._memory = memory

    def _context(
        self,
        rows: Real[np.ndarray, "steps columns"],
        actions: Real[np.ndarray, "steps action"],
        rewards: Float[np.ndarray, "steps"],
        following: Real[np.ndarray, "steps columns"],
        skills: Int[np.ndarray, "steps"] | None,
    ) -> Float[np.ndarray, "steps width"]:
        """The encoder's rows, for training too: [s, a, r], then any s', then any one-hot skill."""
        parts = [
            self._observation_transform(rows),
            self._action_transform.to_network(actions),
            self._standard(rewards)[:, None],
        ]
        if self._adaptation.next_observations:
            parts.append(self._observation_transform(following))
        if self._skills and skills is not None:
            parts.append(np.equal.outer(skills, np.arange(self._skills.num_skills)))
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def _standard(self, rewards: Float[np.ndarray, "steps"]) -> Float[np.ndarray, "steps"]:
        return (rewards - self._adaptation.reward_center) * self._adaptation.reward_scale

    def _likeliest_skills(
        self, rows: Real[np.ndarray, "steps columns"], actions: Real[np.ndarray, "steps action"]
    ) -> Int[np.ndarray, "steps"] | None:
        """The skill whose action is nearest, so that anyone's experience can be observed."""
        if not self._skills:
            return None
        gaps = self._skill_gaps(rows, actions)
        return np.maximum(gaps, gaps.min(axis=0) + SAME_GAP).argmin(axis=0)

    def _skill_gaps(
        self, rows: Real[np.ndarray, "steps columns"], actions: Real[np.ndarray, "steps action"]
    ) -> Float[np.ndarray, "skills steps"]:
        assert self._skills is not None
        unit = self._action_transform.to_network
        gaps = [
            unit(self._skills._act(rows, skill).reshape(actions.shape)) - unit(actions)
            for skill in range(self._skills.num_skills)
        ]
        return np.square(gaps).sum(axis=-1)

    def _act_on(
        self, act: Callable[[np.ndarray], np.ndarray], observation: Any
    ) -> Real[np.ndarray, "*batch *action"]:
        rows = finite_rows(self.observation_space, observation)

        def control() -> np.ndarray:
            codes = np.broadcast_to(self._code, (*rows.shape[:-1], len(self._code)))
            return act(np.concatenate([self._observation_transform(rows), codes], axis=-1))

        if not self._skills:
            return self._action_transform.to_env(control())
        if rows.ndim > 1:  # a batch is no episode, so nothing is held
            return self._skills._act(rows, control()[..., 0])
        held = self._held % self._adaptation.skill_hold
        skill = self.skill if held else int(control()[0])
        action = self._skills._act(rows, skill)
        self.skill, self._held = skill, self._held + 1
        return action

    def _pack(self) -> store.Stored:
        stored = super()._pack()
        info = stored.info | {
            "head": HEAD,
            "bottleneck": self._encoder.bottleneck,
            "adaptation": dataclasses.asdict(self._adaptation),
        }
        arrays = stored.arrays | store.nest("encoder", self._encoder.to_arrays())
        if self._skills:
            skills = self._skills._pack()
            info["skills"] = skills.info
            arrays |= store.nest("skills", skills.arrays)
        return store.Stored(stored.kind, info, arrays)
