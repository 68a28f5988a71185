"""Soft actor-critic (Haarnoja et al., 2018; arXiv 1812.05905)."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from offbeat.base.errors import InputError
from offbeat.base.settings import flag, setting
from offbeat.core.algorithm import (
    ActorAlgorithm,
    Spec,
    ValueAlgorithm,
    q_metrics,
    squared_td_errors,
)
from offbeat.core.metrics import Metrics, Occasional
from offbeat.core.state import State
from offbeat.nn.actors import SquashedActor
from offbeat.nn.critics import Critics, init_critics, lowest_q, q_values
from offbeat.nn.temperature import Temperature
from offbeat.policy.actor import DETERMINISTIC_NOISE
from offbeat.replay.buffer import Batch


@dataclass(frozen=True, kw_only=True)
class SoftActorCritic(ActorAlgorithm, ValueAlgorithm):
    """The actor, critics and temperature that SAC and CQL share."""

    actor_architecture: ClassVar[tuple[str, ...]] = ("hidden", "actor_hidden")
    first_values: ClassVar[Mapping[str, str]] = {"initial_alpha": "temperature"}

    actor_hidden: tuple[int, ...] | None = setting(
        None, "The actor's hidden layers, where they differ from --hidden.", at_least=1
    )
    initial_alpha: float = setting(1.0, "The entropy temperature at the start.", above=0)
    target_entropy: float | None = setting(
        None, "The entropy that the temperature aims at. By default minus the action's size."
    )
    alpha_lr: float = setting(1e-3, "The entropy temperature's learning rate.", above=0)
    grad_clip: float | None = setting(None, "The largest gradient norm of each network.", above=0)

    def init_networks(self, key: PRNGKeyArray, spec: Spec, critics: int = 2) -> dict[str, Any]:
        actor_key, critics_key = jax.random.split(key)
        inputs, actions, hidden = spec.observation_size, spec.action_size, self.widths(spec)
        return {
            "actor": SquashedActor.init(actor_key, inputs, self.actor_hidden or hidden, actions),
            "critics": init_critics(critics_key, inputs, actions, hidden, self.layer_norm, critics),
            "temperature": Temperature.init(self.initial_alpha),
        }

    def wanted_entropy(self, action_size: int) -> float:
        return -action_size if self.target_entropy is None else self.target_entropy


@dataclass(frozen=True, kw_only=True)
class SAC(SoftActorCritic):
    """Soft actor-critic: learn continuous actions in a simulator, paid for reward and entropy."""

    name: ClassVar[str] = "sac"
    learns_from: ClassVar[Literal["logs", "simulator", "either"]] = "simulator"
    kin: ClassVar[tuple[str, ...]] = ("iql", "cql", "rebrac")
    steadying_advice: ClassVar[str] = "--layer-norm, a lower --reward-scale or a lower --critic-lr"

    actor_schedule: Literal["cosine", "constant"] = ActorAlgorithm.default(
        "actor_schedule", "constant"
    )
    reward_normalization: Literal["std", "return-range", "none"] = ValueAlgorithm.default(
        "reward_normalization", "none"
    )
    alpha: float | None = setting(
        None, "A fixed entropy temperature. By default it is learned.", at_least=0
    )
    policy_delay: int = setting(
        1, "The actor and temperature move once in this many updates.", at_least=1, at_most=1000
    )
    critic_warmup: int | None = setting(
        None,
        "Updates at the start in which only the critics learn. By default none, or with "
        "--init-from a tenth of the updates, at most 5,000.",
        at_least=0,
        below=2**31,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        learned = "initial_alpha", "target_entropy", "alpha_lr"
        if self.alpha is not None and (idle := self.changed(*learned)):
            raise InputError(
                f"--alpha fixes the temperature, and {flag(idle[0])} is for a learned one. "
                "Give one of them."
            )

    def resolved(self, spec: Spec) -> Self:
        # Until the critics have learned what SAC's own values are, they would lead a good actor
        # astray.
        usual = min(spec.steps // 10, 5000) if spec.warm else 0
        warm_up = usual if self.critic_warmup is None else self.critic_warmup
        return dataclasses.replace(super().resolved(spec), critic_warmup=warm_up)

    def cautions(self, spec: Spec) -> list[str]:
        if not 0 < spec.steps <= (self.critic_warmup or 0):
            return []
        return [
            f"All {spec.steps:,} updates fall in the critics' warm-up, so the policy will not "
            "change. Lower --critic-warmup, or train for longer."
        ]

    def adopt(self, weights: dict[str, np.ndarray], action_size: int) -> dict[str, np.ndarray]:
        """An actor that gives only means gains outputs for log σ, and then acts as it did."""
        prefix = "networks/actor/net/layers/"
        depth = sum(name.startswith(prefix) for name in weights) // 2
        weight, bias = (f"{prefix}{depth - 1}/{part}" for part in ("weight", "bias"))
        if len(weights[bias]) != action_size:
            return weights
        log_std = np.full_like(weights[bias], math.log(DETERMINISTIC_NOISE))
        return weights | {
            weight: np.hstack([weights[weight], np.zeros_like(weights[weight])]),
            bias: np.hstack([weights[bias], weights.get("networks/actor/log_std", log_std)]),
        }

    def init(self, key: PRNGKeyArray, spec: Spec) -> State:
        networks = self.init_networks(key, spec)
        if self.alpha is not None:
            del networks["temperature"]
        return State.init(networks, spec.steps, targets=["critics"])

    def update(self, state: State, batch: Batch, key: PRNGKeyArray) -> tuple[State, Metrics]:
        target_noise, actor_noise = jax.random.normal(key, (2, *batch.actions.shape))
        targets = self.td_targets(state, batch, target_noise)

        def critic_loss(critics: Critics) -> tuple[Scalar, dict[str, Array]]:
            q = q_values(critics, batch.observations, batch.actions)
            losses = squared_td_errors(q, targets, batch)
            return losses.sum(), {"critic_loss": losses.mean()} | q_metrics(q, targets)

        gradient, metrics = jax.grad(critic_loss, has_aux=True)(state.networks["critics"])
        state = state.descend("critics", gradient, self.critic_lr, self.grad_clip)
        state = state.follow("critics", self.tau)

        def move(state: State) -> tuple[State, dict[str, Array]]:
            return self.move_actor(state, batch, actor_noise)

        if self.policy_delay == 1 and not self.critic_warmup:
            state, actor_metrics = move(state)
            return state, metrics | actor_metrics
        due = (state.step % self.policy_delay == 0) & (state.step >= (self.critic_warmup or 0))
        idle = jax.tree.map(jnp.zeros_like, jax.eval_shape(move, state)[1])
        state, actor_metrics = jax.lax.cond(due, move, lambda state: (state, idle), state)
        return state, metrics | {k: Occasional(v, due) for k, v in actor_metrics.items()}

    def temperature_of(self, state: State) -> Scalar:
        if self.alpha is None:
            return state.networks["temperature"].alpha
        return jnp.float32(self.alpha)

    def td_targets(
        self, state: State, batch: Batch, noise: Float[Array, "batch action"]
    ) -> Float[Array, "batch"]:
        actions, log_densities = state.networks["actor"](batch.next_observations).sample(noise)
        next_q = lowest_q(state.targets["critics"], batch.next_observations, actions)
        soft_value = next_q - self.temperature_of(state) * log_densities
        return batch.rewards + batch.discounts * soft_value

    def move_actor(
        self, state: State, batch: Batch, noise: Float[Array, "batch action"]
    ) -> tuple[State, dict[str, Array]]:
        """One step of the actor, and of the temperature if that is learned."""
        alpha = self.temperature_of(state)

        def loss(actor: SquashedActor) -> tuple[Scalar, Float[Array, "batch"]]:
            actions, log_densities = actor(batch.observations).sample(noise)
            q = lowest_q(state.networks["critics"], batch.observations, actions)
            return (alpha * log_densities - q).mean(), log_densities

        (actor_loss, log_densities), gradient = jax.value_and_grad(loss, has_aux=True)(
            state.networks["actor"]
        )
        metrics = {"actor_loss": actor_loss, "alpha_value": alpha, "entropy": -log_densities.mean()}
        state = self.step_actor(state, gradient, self.grad_clip)
        if self.alpha is None:
            metrics["alpha_loss"], gradient = jax.value_and_grad(Temperature.loss)(
                state.networks["temperature"], log_densities, self.wanted_entropy(noise.shape[1])
            )
            state = state.descend("temperature", gradient, self.alpha_lr, self.grad_clip)
        return state, metrics
