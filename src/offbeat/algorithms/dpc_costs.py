"""What each step of dpc's rollouts costs, and the gradient of that for discrete actions."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar

from offbeat.dynamics.rollouts import COPIES, Played, Rollouts

EXTRAPOLATION = 10.0  # the weight of the penalty for leaving the logged range


def step_costs(
    batch: Rollouts, played: Played, networks: Mapping[str, Any]
) -> tuple[Float[Array, "steps members runs"], dict[str, Array]]:
    """Each step's part of the loss, and what the constraints are judged by."""
    plant, rows, size = batch.plant, played.rows, len(networks["basis"].move)
    rewards, alive = plant.rewards(rows)
    each, ordinary = alive / alive.size, batch.ordinary / jnp.maximum(batch.ordinary.sum(), 1)

    least, most = plant.region[:, None, None, None]
    outside = jnp.abs(rows - jnp.clip(rows, least, most))[1:-1]
    # A load calls for other actions than the logs', so only the readings count there.
    outside = each * outside[..., :-size].sum(-1) + alive * ordinary * outside[..., -size:].sum(-1)

    low, high = plant.limits[:, None, None, None, -size:]
    moves = jnp.abs(jnp.diff(rows[:-1, ..., -size:], axis=0)) / jnp.maximum(high - low, 1e-9)
    moves *= ordinary[..., None]
    discrete = np.array(plant.switches.discrete if plant.switches else [False] * size)[
        None, None, None
    ]
    travel = (moves * ~discrete).mean(axis=-1) / plant.travel

    costs = EXTRAPOLATION * outside + networks["multiplier"] * travel
    costs -= each * rewards / plant.reward_spread
    metrics = {
        "reward_per_step": (each * rewards).sum(),
        "travel": travel.sum(),
        "disagreement": (alive[::4] * jnp.log1p(played.disagreement)).mean(),
    }
    if plant.switches:
        switching = moves * discrete / plant.switches.travel[None, None, None]
        costs += switching @ networks["switch_multipliers"]
        metrics["switching"] = switching.sum(axis=(0, 1, 2))
    if plant.keep:
        excesses = plant.excesses(rows)
        multipliers = jnp.exp(networks["log_limit_multipliers"])
        costs += each * jnp.tensordot(multipliers, jax.nn.relu(excesses), 1)
        # A rollout may start past the limit, and needs time to come back.
        late = slice(len(alive) // 2, None)
        counted = (alive * batch.ordinary)[None, late]
        past = ((excesses[:, late] > 0) * counted).sum(axis=(1, 2, 3))
        metrics["past_margin"] = past / jnp.maximum(counted.sum(), 1)
    return costs, metrics


def score_function(
    costs: Float[Array, "steps members runs"], log_probabilities: Float[Array, "steps members runs"]
) -> Scalar:
    """A choice has no slope, so it is judged by the cost that follows it (REINFORCE).

    The baseline is that of the other rollouts with the same start and disturbances.
    """
    to_go = jnp.cumsum(costs[::-1], axis=0)[::-1].reshape(*costs.shape[:2], -1, COPIES)
    advantages = (to_go - to_go.mean(axis=-1, keepdims=True)) * COPIES / (COPIES - 1)
    return (jax.lax.stop_gradient(advantages).reshape(costs.shape) * log_probabilities).sum()
