"""TD3+BC (Fujimoto and Gu, 2021; arXiv 2106.06860), added from outside the package.

PYTHONPATH=examples offbeat train td3bc:TD3BC --data logs.hdf5 --alpha 1 --out runs/td3bc
"""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray, Scalar

from offbeat import kit


@dataclass(frozen=True, kw_only=True)
class TD3BC(kit.ActorAlgorithm, kit.ValueAlgorithm):
    """TD3, with a cloning term in the actor's loss."""

    name: ClassVar[str] = "td3bc"

    alpha: float = kit.setting(2.5, "The weight of the value against cloning.", at_least=0)
    policy_noise: float = kit.setting(0.2, "The noise on target actions.", at_least=0)
    noise_clip: float = kit.setting(0.5, "The largest such noise.", at_least=0)
    policy_delay: int = kit.setting(2, "Updates between the actor's moves.", at_least=1)

    def init(self, key: PRNGKeyArray, spec: kit.Spec) -> kit.State:
        first, second = jax.random.split(key)
        inputs, actions, hidden = spec.observation_size, spec.action_size, self.widths(spec)
        networks = {
            "actor": kit.TanhActor.init(first, inputs, hidden, actions, gaussian=False),
            "critics": kit.init_critics(second, inputs, actions, hidden, self.layer_norm),
        }
        return kit.State.init(networks, spec.steps, targets=["actor", "critics"])

    def update(self, state: kit.State, batch: kit.Batch, key: PRNGKeyArray) -> tuple:
        noise = self.policy_noise * jax.random.normal(key, batch.actions.shape)
        noise = jnp.clip(noise, -self.noise_clip, self.noise_clip)
        following = jnp.clip(state.targets["actor"](batch.next_observations) + noise, -1, 1)
        next_q = kit.lowest_q(state.targets["critics"], batch.next_observations, following)
        targets = batch.rewards + batch.discounts * next_q

        def critic_loss(critics: tuple) -> tuple[Scalar, dict]:
            q = kit.q_values(critics, batch.observations, batch.actions)
            loss = kit.squared_td_errors(q, targets, batch).sum()
            return loss, {"critic_loss": loss} | kit.q_metrics(q, targets)

        gradient, metrics = jax.grad(critic_loss, has_aux=True)(state.networks["critics"])
        state = state.descend("critics", gradient, self.critic_lr)

        def move_actor(state: kit.State) -> tuple[kit.State, dict]:
            def loss(actor: kit.TanhActor) -> Scalar:
                actions = actor(batch.observations)
                q = kit.q_values(state.networks["critics"][:1], batch.observations, actions)
                weight = self.alpha / (jax.lax.stop_gradient(jnp.abs(q).mean()) + 1e-8)
                return jnp.square(actions - batch.actions).mean() - weight * q.mean()

            actor_loss, gradient = jax.value_and_grad(loss)(state.networks["actor"])
            state = self.step_actor(state, gradient)
            state = state.follow("actor", self.tau).follow("critics", self.tau)
            return state, {"actor_loss": actor_loss}

        state, moved = kit.occasionally(state.step % self.policy_delay == 0, move_actor, state)
        return state, metrics | moved
