"""CQL for discrete actions: double DQN and the penalty. It needs no actor, and draws nothing."""

from jax.lax import stop_gradient
from jaxtyping import Array, Float

from offbeat.algorithms import factored
from offbeat.nn.discrete import FactoredQEnsemble
from offbeat.replay.transition import Transition


def critic_terms(
    critics: FactoredQEnsemble, target: FactoredQEnsemble, batch: Transition, temperature: float
) -> tuple[Float[Array, "1 batch"], Float[Array, "batch"], Float[Array, "1"]]:
    """Q of the batch's actions, its TD targets, and its gap below the soft maximum."""
    heads, after = critics.heads, batch.next_observations
    next_values = factored.double_q_values(
        heads, stop_gradient(critics)(after)[0], target(after)[0]
    )
    utilities = critics(batch.observations)[0]
    q = factored.q_value(heads, utilities, batch.actions)
    gap = (factored.soft_value(heads, utilities, temperature) - q).mean()
    return q[None], batch.rewards + batch.discounts * next_values, gap[None]
