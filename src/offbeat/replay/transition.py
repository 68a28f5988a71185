"""The one type of a transition, from an environment or a dataset to an algorithm's loss."""

from dataclasses import dataclass, field
from typing import Any

import jax
from jaxtyping import Array, Float


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Transition:
    """A batch of transitions, each of which spans k <= n steps of one episode.

    An algorithm gets them in network units. Continuous actions lie in [-1, 1], and a discrete one
    holds the index of each head's choice.
    """

    observations: Float[Array, "batch inputs"]
    actions: Float[Array, "batch action"]
    rewards: Float[Array, "batch"]  # the discounted sum over the k steps
    next_observations: Float[Array, "batch inputs"]
    discounts: Float[Array, "batch"]  # γ^k, or 0 after a termination
    weights: Float[Array, "batch"]  # importance weights; 1 without priorities
    # Further arrays with a row for each transition. Buffers carry any that they are given, and add
    #   next_actions, has_next_action  the action taken at `next_observations`, where there is one
    #   returns                        a dataset's discounted return from here, if asked for
    #   logged                         in a mixed batch, the rows that are from the dataset
    #   slots                          where each row lies in its buffer
    extras: dict[str, Any] = field(default_factory=dict)
