"""REValueD (Ireland and Montana, 2024; arXiv 2401.08850): DecQN with an ensemble."""

from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from offbeat.algorithms import factored
from offbeat.algorithms.decqn import DecQN
from offbeat.base.errors import InputError
from offbeat.base.settings import setting
from offbeat.nn.discrete import FactoredQEnsemble, chosen_sum
from offbeat.replay.transition import Transition
from offbeat.spaces.actions import Heads


@dataclass(frozen=True, kw_only=True)
class REValueD(DecQN):
    """REValueD: an ensemble of DecQNs, whose shared target varies less than any one member's."""

    name = "revalued"
    _kin = ()
    _actor_architecture = (*DecQN._actor_architecture, "members")

    members: int = setting(10, "The number of networks in the ensemble.", at_least=1, at_most=1000)
    target: Literal["mean", "redq", "independent"] = setting(
        "mean",
        "Where the TD target takes the next state's value from: the members' mean utilities, the "
        "lower of two random members', or each member's own.",
    )
    regularizer: float = setting(
        0.0,
        "The weight of the regulariser, which holds a head that is far from the TD target near "
        "its target network. Try 0.5.",
        at_least=0,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.target == "redq" and self.members < 2:
            raise InputError("--target redq compares two members. Give --members 2 or more.")

    @property
    def ensemble_size(self) -> int:
        return self.members

    def next_values(
        self,
        online: FactoredQEnsemble,
        target: FactoredQEnsemble,
        observations: Float[Array, "batch inputs"],
        key: PRNGKeyArray,
    ) -> Float[Array, "members batch"]:
        if self.target == "independent":
            return super().next_values(online, target, observations, key)
        if self.target == "mean":
            value = factored.best_value(target.heads, target(observations).mean(axis=0))
        else:
            drawn = jax.random.choice(key, self.members, (2,), replace=False)
            pair = jax.tree.map(lambda weights: weights[drawn], target)
            value = factored.best_value(target.heads, pair(observations)).min(axis=0)
        return jnp.broadcast_to(value, (self.members, len(value)))

    def member_loss(
        self,
        heads: Heads,
        utilities: Float[Array, "batch width"],
        target_utilities: Float[Array, "batch width"],
        targets: Float[Array, "batch"],
        batch: Transition,
    ) -> tuple[Scalar, dict[str, Array]]:
        loss, parts = super().member_loss(heads, utilities, target_utilities, targets, batch)
        if not self.regularizer:
            return loss, parts
        # A head's large error may be the fault of another head's exploration.
        doubts = jax.lax.stop_gradient(1 - jnp.exp(-jnp.abs(targets[:, None] - utilities)))
        costs = doubts * optax.huber_loss(utilities, target_utilities)
        held = self.regularizer * (batch.weights * chosen_sum(heads, costs, batch.actions)).mean()
        return loss + held, parts | {"regularizer_loss": held}
