"""Decoupled Q-networks (Seyde et al., 2022; arXiv 2210.12566)."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, Real, Scalar

from offbeat.algorithms import factored
from offbeat.base.errors import InputError
from offbeat.base.settings import setting
from offbeat.learner.algorithm import Spec, ValueAlgorithm, q_metrics
from offbeat.learner.metrics import Metrics
from offbeat.learner.state import State
from offbeat.nn.discrete import FactoredQEnsemble, over_members
from offbeat.nn.mlp import MLP
from offbeat.policy.actors import DiscreteActor
from offbeat.policy.params import Actor
from offbeat.replay.transition import Transition
from offbeat.spaces.action_transforms import binned
from offbeat.spaces.actions import Heads
from offbeat.spaces.kinds import Box, Discrete


@dataclass(frozen=True, kw_only=True)
class DecQN(ValueAlgorithm):
    """DecQN: double Q-learning with a head for each action dimension."""

    name = "decqn"
    continuous = False
    discrete = True
    learns_from = "either"
    _kin: ClassVar[tuple[str, ...]] = ("cql",)
    _actor_architecture: ClassVar[tuple[str, ...]] = ("hidden", "layer_norm", "bins")
    _start_settings = ("epsilon_steps",)
    _steadying_advice = "a lower --critic-lr, or on logs a higher --min-q-weight"

    bins: int | None = setting(
        None,
        "Discretise each continuous action into this many evenly spaced values, both bounds "
        "included.",
        at_least=2,
    )
    layer_norm: bool = setting(True, "Use layer normalisation in the hidden layers.")
    reward_normalization: Literal["std", "return-range", "none"] = ValueAlgorithm.default(
        "reward_normalization", "none"
    )
    target_period: int | None = setting(
        None,
        "Copy the weights to the target network once in this many updates, in place of Polyak "
        "averaging by --tau.",
        at_least=1,
        below=2**31,
    )
    grad_clip: float | None = setting(40.0, "Clip the gradient's norm to this.", above=0)
    min_q_weight: float = setting(
        0.0,
        "The weight of CQL's conservative penalty, which keeps the policy near the behaviour "
        "policy.",
        at_least=0,
    )
    epsilon: float = setting(
        0.05,
        "The final ε of ε-greedy exploration: the share of random actions.",
        at_least=0,
        at_most=1,
    )
    epsilon_steps: int | None = setting(
        None,
        "The number of steps over which ε falls from 1. By default it is a fifth of the run, at "
        "most 20,000, and none for a policy that is trained already.",
        at_least=0,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.target_period and self.changed("tau"):
            raise InputError(
                "--tau is for a soft target and --target-period for a hard one. Give one of them."
            )

    @property
    def ensemble_size(self) -> int:
        return 1

    def _actions_for(self, space: Box | Discrete) -> Box | Discrete:
        if self.bins is None:
            return space
        if isinstance(space, Discrete):
            raise InputError(f"the actions are {space} already. Leave --bins out.")
        return binned(space, self.bins)

    def _resolved(self, spec: Spec) -> Self:
        self.require(spec.env_steps > 0 or not spec.steps, "learning online", *_EXPLORATION)
        usual = 0 if spec.warm or spec.offline_steps else min(spec.env_steps // 5, 20_000)
        steps = usual if self.epsilon_steps is None and spec.env_steps else self.epsilon_steps
        return dataclasses.replace(super()._resolved(spec), epsilon_steps=steps)

    def _cautions(self, spec: Spec) -> list[str]:
        if spec.env_steps or not spec.steps or self.min_q_weight:
            return []
        return [
            f"On logs alone, {self.name} can overrate choices that the logs seldom make. If the "
            "policy disappoints, try --min-q-weight 0.5, or train cql or iql."
        ]

    def init(self, key: PRNGKeyArray, spec: Spec) -> State:
        assert spec.heads is not None
        inputs, hidden = spec.observation_size, self.widths(spec)
        critics = FactoredQEnsemble.init(
            key, inputs, hidden, spec.heads, self.layer_norm, self.ensemble_size, spec.mlp
        )
        return State.init({"critics": critics}, spec.steps, targets=["critics"])

    def update(self, state: State, batch: Transition, key: PRNGKeyArray) -> tuple[State, Metrics]:
        online, target = state.networks["critics"], state.targets["critics"]
        next_values = self.next_values(online, target, batch.next_observations, key)
        targets = batch.rewards[None] + batch.discounts[None] * next_values

        def loss(net: MLP, target_net: MLP, targets: Array) -> tuple[Scalar, dict[str, Array]]:
            utilities = net(batch.observations), target_net(batch.observations)
            value, parts = self.member_loss(online.heads, *utilities, targets, batch)
            return value / online.members, parts

        # No member's loss reaches another's weights, so each goes forward and back on its own.
        gradient, parts = over_members(
            jax.grad(loss, has_aux=True), online.nets, target.nets, targets
        )
        gradient = FactoredQEnsemble(gradient, online.heads)
        state = state.descend("critics", gradient, self.critic_lr, self.grad_clip)
        rate: float | Scalar = self.tau
        if self.target_period:
            rate = jnp.where((state.step + 1) % self.target_period == 0, 1.0, 0.0)
        metrics = q_metrics(parts.pop("q"), targets) | {k: v.mean() for k, v in parts.items()}
        return state.follow("critics", rate), metrics

    def next_values(
        self,
        online: FactoredQEnsemble,
        target: FactoredQEnsemble,
        observations: Float[Array, "batch inputs"],
        key: PRNGKeyArray,
    ) -> Float[Array, "members batch"]:
        """Each member's own double-Q value."""

        def value(net: MLP, target_net: MLP) -> Float[Array, "batch"]:
            return factored.double_q_values(
                online.heads, net(observations), target_net(observations)
            )

        return over_members(value, online.nets, target.nets)

    def member_loss(
        self,
        heads: Heads,
        utilities: Float[Array, "batch width"],
        target_utilities: Float[Array, "batch width"],  # the compiler drops them where unused
        targets: Float[Array, "batch"],
        batch: Transition,
    ) -> tuple[Scalar, dict[str, Array]]:
        """One member's loss, with its terms and its Q-values."""
        q = factored.q_value(heads, utilities, batch.actions)
        loss = (batch.weights * optax.huber_loss(q, targets)).mean()
        parts = {"q": q, "q_loss": loss}
        if self.min_q_weight:
            gap = (factored.soft_value(heads, utilities) - q).mean()
            parts["cql_loss"] = self.min_q_weight * gap
            loss += parts["cql_loss"]
        return loss, parts

    def explore(
        self,
        actor: Actor,
        inputs: Float[np.ndarray, "envs inputs"],
        step: int,
        rng: np.random.Generator,
    ) -> Real[np.ndarray, "envs heads"]:
        assert isinstance(actor, DiscreteActor)
        return actor.sample(inputs, rng, self._epsilon_at(step, max))

    def _explore(
        self,
        state: State,
        inputs: Float[Array, "envs inputs"],
        step: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> Float[Array, "envs heads"]:
        return state.networks["critics"].draw(inputs, key, self._epsilon_at(step, jnp.maximum))

    def _epsilon_at(self, step: Any, maximum: Callable[[Any, Any], Any]) -> Any:
        left = maximum(0.0, 1 - step / self.epsilon_steps) if self.epsilon_steps else 0.0
        return self.epsilon + (1 - self.epsilon) * left


_EXPLORATION = "epsilon", "epsilon_steps"
