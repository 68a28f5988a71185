"""A policy that infers its task from its own experience."""

from typing import Any

import numpy as np

from offbeat.base.errors import InputError
from offbeat.base.ops import NUMPY
from offbeat.base.shapes import Float
from offbeat.policy.encoder import Belief
from offbeat.policy.params import PolicyParams
from offbeat.policy.policy import Policy, finite_rows
from offbeat.policy.step import Arrays, context, step
from offbeat.spaces.kinds import Box

# The usual number on each task: one to look, one to narrow it down, and one to do well.
META_TEST_EPISODES = 3


class AdaptivePolicy(Policy):
    """Kant's or PEARL's policy. It holds a belief about one task, which `observe` sharpens.

    Each episode acts on one draw from that belief. `skill` is the one that Kant chose last.
    """

    def __init__(self, params: PolicyParams) -> None:
        super().__init__(params)
        assert params.adaptation is not None
        self._encoder, self._skill_hold = params.adaptation.encoder, params.adaptation.skill_hold
        self.reset_belief(0)

    @property
    def belief(self) -> Belief:
        """The `mean` and `variance` of the latent task variable, given all that was observed."""
        return self._encoder.belief(self._memory)

    def reset_belief(self, seed: int | None = None) -> None:
        """Start a new task: forget all experience. A seed makes the draws that follow repeat."""
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._memory = np.zeros(self._encoder.memory_size)
        self.reset()

    def reset(self) -> None:
        """Start a new episode of the same task, on a fresh draw from the belief."""
        self._begin(self.belief.draw(self._rng.standard_normal(self._encoder.latent_size)))

    def observe(
        self, observation: Any, action: Any, reward: Any, next_observation: Any, done: Any
    ) -> None:
        """Add one step of this task, or a batch of steps in order.

        `done` says that the episode ended, by termination or by its time limit. It calls `reset`,
        and only then do the actions change.
        """
        inputs = {
            name: finite_rows(space, value, name).reshape(-1, space.size)
            for name, space, value in (
                ("observation", self.observation_space, observation),
                ("action", self.action_space, action),
                ("reward", Box(()), reward),
                ("next_observation", self.observation_space, next_observation),
            )
        }
        if len({len(rows) for rows in inputs.values()}) > 1:
            found = ", ".join(f"{name} has {len(rows):,}" for name, rows in inputs.items())
            raise InputError(f"the steps differ in number: {found}. Give as many of each.")
        ended = finite_rows(Box(()), done, "done").any()
        observe_rows(self, inputs)
        if ended:
            self.reset()

    def _begin(self, latent: Float[np.ndarray, "latent"]) -> None:
        self._latent, self._steps = latent.astype(np.float32), 0
        self.skill: int | None = None
        self._last = None

    def _step(self, observation: Any, rng: np.random.Generator | None) -> Arrays:
        inputs, skills = {"observation": self._rows(observation)}, self._params.skills
        holds = skills and inputs["observation"].ndim == 1  # a batch is no episode
        if skills and holds and self._steps % self._skill_hold:
            state = {"skill": np.array([self.skill])}
            outputs = step(NUMPY, skills, {}, inputs | state)[0]
        else:
            given = {"latent": self._latent, "skill": -1}
            outputs, state = step(NUMPY, self._params, given, inputs, rng)  # type: ignore[assignment]
        if holds:
            self.skill, self._steps = int(state["skill"][0]), self._steps + 1
        return outputs


def observe_rows(policy: AdaptivePolicy, transitions: Arrays) -> None:
    """`observe` for flat rows that are known to be finite, named as `context` takes them."""
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            rows = context(NUMPY, policy._params, transitions)
            memory = policy._encoder.read_all(policy._memory, rows)
        if not np.isfinite(memory).all():
            raise FloatingPointError
    except FloatingPointError:
        raise InputError(
            "an observation or a reward is so large that the encoder overflows. Check it."
        ) from None
    policy._memory = memory


def begin_episode(policy: AdaptivePolicy, latent: Float[np.ndarray, "latent"]) -> None:
    """`reset`, with a latent variable that the caller has drawn."""
    policy._begin(latent)
