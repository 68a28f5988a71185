"""ReBRAC (Tarasov, Kurenkov, Nikulin and Kolesnikov, 2023; arXiv 2305.09836)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from offbeat.base.settings import setting
from offbeat.learner.algorithm import ActorAlgorithm, Spec, ValueAlgorithm
from offbeat.learner.metrics import Metrics, occasionally
from offbeat.learner.state import State
from offbeat.nn.actors import TanhActor, without_spread_outputs
from offbeat.nn.critics import Critics, lowest_q, make_critics
from offbeat.replay.transition import Transition


@dataclass(frozen=True, kw_only=True)
class ReBRAC(ActorAlgorithm, ValueAlgorithm):
    """ReBRAC: TD3, with the actor and the critics' target both held near the logged actions."""

    name = "rebrac"
    _steadying_advice = "a higher --actor-beta, or a lower --critic-lr"

    actor_beta: float = setting(
        0.2,
        "The weight of the actor's behaviour-cloning penalty, which holds it near the logged "
        "action.",
        at_least=0,
    )
    critic_beta: float = setting(
        0.01,
        "The weight of the TD target's penalty for leaving the logged next action.",
        at_least=0,
    )
    policy_noise: float = setting(
        0.2, "The standard deviation of the target policy smoothing noise.", at_least=0
    )
    noise_clip: float = setting(0.5, "That noise is clipped to ± this.", at_least=0)
    policy_delay: int = setting(
        2,
        "The actor and the target networks are updated once in this many updates.",
        at_least=1,
        at_most=1000,
    )
    # At the usual 0.005, and moving only with the actor, targets carry a reward back too few
    # steps in a short run.
    tau: float = ValueAlgorithm.default("tau", 0.05)
    layer_norm: bool = setting(True, "Use layer normalisation in the critics.")

    def _value_advice(self, too_high: bool) -> str:
        if not too_high:
            return "a lower --critic-beta, or a lower --critic-lr"
        return "a higher --actor-beta" + ("" if self.layer_norm else ", or --layer-norm")

    def _adopt(self, weights: dict[str, np.ndarray], action_size: int) -> dict[str, np.ndarray]:
        return without_spread_outputs(weights, action_size)

    def init(self, key: PRNGKeyArray, spec: Spec) -> State:
        actor_key, critics_key = jax.random.split(key)
        inputs, actions, hidden = spec.observation_size, spec.action_size, self.widths(spec)
        networks = {
            "actor": TanhActor.of(spec.mlp(actor_key, (inputs, *hidden, actions)), gaussian=False),
            "critics": make_critics(
                spec.mlp, critics_key, inputs, spec.actions, hidden, self.layer_norm
            ),
        }
        return State.init(networks, spec.steps, targets=["actor", "critics"])

    def update(self, state: State, batch: Transition, key: PRNGKeyArray) -> tuple[State, Metrics]:
        targets = self.td_targets(state, batch, jax.random.normal(key, batch.actions.shape))
        state, metrics = self._step_critics(state, batch, targets, clip=None)

        def move_actor(state: State) -> tuple[State, dict[str, Array]]:
            gradient, metrics = jax.grad(self.actor_loss, has_aux=True)(
                state.networks["actor"], state.networks["critics"], batch
            )
            state = self.step_actor(state, gradient)
            state = state.follow("actor", self.tau).follow("critics", self.tau)
            return state, metrics

        state, actor_metrics = occasionally(state.step % self.policy_delay == 0, move_actor, state)
        return state, {**metrics, **actor_metrics}

    def td_targets(
        self, state: State, batch: Transition, noise: Float[Array, "batch action"]
    ) -> Float[Array, "batch"]:
        smoothing = jnp.clip(self.policy_noise * noise, -self.noise_clip, self.noise_clip)
        actions = jnp.clip(state.targets["actor"](batch.next_observations) + smoothing, -1, 1)
        distances = jnp.square(actions - batch.extras["next_actions"]).sum(axis=-1)
        # No action was logged after a truncated episode's last step, so there is nothing to leave.
        penalties = jnp.where(batch.extras["has_next_action"], self.critic_beta * distances, 0.0)
        next_q = lowest_q(state.targets["critics"], batch.next_observations, actions)
        return batch.rewards + batch.discounts * (next_q - penalties)

    def actor_loss(
        self, actor: TanhActor, critics: Critics, batch: Transition
    ) -> tuple[Scalar, Metrics]:
        actions = actor(batch.observations)
        distances = jnp.square(actions - batch.actions).sum(axis=-1)
        q = lowest_q(critics, batch.observations, actions)
        # Dividing by Q's size frees actor_beta from the scale of the rewards.
        size = jax.lax.stop_gradient(jnp.abs(q).mean()) + 1e-8
        loss = (batch.weights * (self.actor_beta * distances - q / size)).mean()
        return loss, {"actor_loss": loss, "action_distance": distances.mean()}
