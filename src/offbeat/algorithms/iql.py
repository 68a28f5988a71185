"""Implicit Q-learning (Kostrikov, Nair and Levine, 2021; arXiv 2110.06169)."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from offbeat.algorithms.bc import Cloning
from offbeat.base.settings import setting
from offbeat.learner.algorithm import Spec, ValueAlgorithm, q_metrics, squared_td_errors
from offbeat.learner.metrics import Metrics
from offbeat.learner.state import State
from offbeat.nn.critics import lowest_q, make_critics, q_values
from offbeat.replay.transition import Transition

LARGEST_WEIGHT = 100.0


def expectile_costs(errors: Float[Array, "batch"], expectile: float) -> Float[Array, "batch"]:
    """Squared errors, weighted `expectile` above zero and 1 - `expectile` below."""
    return jnp.where(errors < 0, 1 - expectile, expectile) * jnp.square(errors)


def advantage_weights(advantages: Float[Array, "batch"], beta: float) -> Float[Array, "batch"]:
    # Capped before the exponential, which would overflow.
    exponents = beta * jax.lax.stop_gradient(advantages)
    return jnp.exp(jnp.minimum(exponents, math.log(LARGEST_WEIGHT)))


@dataclass(frozen=True, kw_only=True)
class IQL(Cloning, ValueAlgorithm):
    """Implicit Q-learning: clone the logged actions that did better than usual."""

    name = "iql"
    _steadying_advice = "--layer-norm, a lower --expectile, or lower --critic-lr and --value-lr"

    expectile: float = setting(
        0.7,
        "The expectile τ of the value function. At 0.5 it is the behaviour policy's value, and "
        "near 1 that of the best logged actions.",
        above=0,
        below=1,
    )
    beta: float = setting(
        3.0,
        "The inverse temperature of advantage-weighted regression. Higher prefers good actions "
        "more strongly, and 0 is behaviour cloning.",
        at_least=0,
    )
    value_lr: float = setting(1e-3, "The value network's learning rate.", above=0)

    def init(self, key: PRNGKeyArray, spec: Spec) -> State:
        actor_key, critics_key, value_key = jax.random.split(key, 3)
        inputs, hidden = spec.observation_size, self.widths(spec)
        networks = {
            "actor": self.init_actor(actor_key, spec),
            "critics": make_critics(
                spec.mlp, critics_key, inputs, spec.actions, hidden, self.layer_norm
            ),
            "value": spec.mlp(value_key, (inputs, *hidden, 1), self.layer_norm),
        }
        return State.init(networks, spec.steps, targets=["critics"])

    def update(self, state: State, batch: Transition, key: PRNGKeyArray) -> tuple[State, Metrics]:
        # Computed outside the loss, so they carry no gradient.
        target_q = lowest_q(state.targets["critics"], batch.observations, batch.actions)
        next_values = state.networks["value"](batch.next_observations)[:, 0]
        targets = batch.rewards + batch.discounts * next_values

        # Each loss reaches one network only, so one backward pass serves all three.
        def loss(networks: dict[str, Any]) -> tuple[Scalar, Metrics]:
            advantages = target_q - networks["value"](batch.observations)[:, 0]
            value_loss = (batch.weights * expectile_costs(advantages, self.expectile)).mean()

            q = q_values(networks["critics"], batch.observations, batch.actions)
            q_loss = squared_td_errors(q, targets, batch).mean()

            costs = networks["actor"].cloning_cost(
                batch.observations, batch.actions, self.actor_dropout, key
            )
            actor_loss = (batch.weights * advantage_weights(advantages, self.beta) * costs).mean()

            losses = {"value_loss": value_loss, "q_loss": q_loss, "actor_loss": actor_loss}
            return value_loss + q_loss + actor_loss, losses | q_metrics(q, targets)

        gradients, metrics = jax.grad(loss, has_aux=True)(state.networks)
        state = state.descend("value", gradients["value"], self.value_lr)
        state = state.descend("critics", gradients["critics"], self.critic_lr)
        state = self.step_actor(state, gradients["actor"])
        return state.follow("critics", self.tau), metrics
