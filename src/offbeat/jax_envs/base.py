"""What a simulator in JAX is."""

from abc import abstractmethod
from typing import Any, NamedTuple

import equinox as eqx
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Real, Scalar


class Step(NamedTuple):
    state: Any
    observation: Float[Array, "columns"]
    reward: Scalar
    terminated: Bool[Array, ""]


class JaxEnv(eqx.Module):
    """One environment as pure functions of flat rows, in the plant's units.

    A Gymnasium environment that has this form too sets `in_jax`, and gives it from `to_jax()`.
    Its caller applies the time limit.
    """

    @abstractmethod
    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, "columns"]]:
        """An episode's first state and observation."""

    @abstractmethod
    def step(self, state: Any, action: Real[Array, "action"], key: PRNGKeyArray) -> Step:
        """It begins no new episode."""
