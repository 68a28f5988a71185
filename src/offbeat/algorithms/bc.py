"""Behaviour cloning: predict the logged action."""

import math
from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, PRNGKeyArray, Scalar

from offbeat.algorithms.imitation import Imitation
from offbeat.base.errors import InputError
from offbeat.base.settings import setting
from offbeat.learner.algorithm import ActorAlgorithm, Spec
from offbeat.learner.metrics import Metrics
from offbeat.learner.state import State
from offbeat.nn.actors import TanhActor, TanhCategoricalActor, without_spread_outputs
from offbeat.nn.discrete import CategoricalActor
from offbeat.replay.transition import Transition

CloningActor = TanhActor | CategoricalActor | TanhCategoricalActor


@dataclass(frozen=True, kw_only=True)
class Cloning(ActorAlgorithm):
    """The actor that BC and IQL share."""

    discrete = mixed = True
    _actor_architecture = ("hidden", "deterministic")

    deterministic: bool = setting(
        False,
        "Fit a deterministic actor by squared error. Otherwise the actor is Gaussian, and is "
        "fitted by maximum likelihood.",
    )
    actor_dropout: float = setting(
        0.0, "The dropout rate after each of the actor's hidden layers.", at_least=0, below=1
    )

    def _resolved(self, spec: Spec) -> Self:
        self._only_continuous(spec, "deterministic")
        return super()._resolved(spec)

    def _adopt(self, weights: dict[str, np.ndarray], action_size: int) -> dict[str, np.ndarray]:
        return without_spread_outputs(weights, action_size)

    def init_actor(self, key: PRNGKeyArray, spec: Spec) -> CloningActor:
        net = spec.mlp(key, (spec.observation_size, *self.widths(spec), spec.actions.width))
        if spec.heads and (size := spec.actions.continuous):
            log_std = None if self.deterministic else jnp.zeros(size)
            return TanhCategoricalActor(net, log_std, spec.heads)
        if spec.heads:
            return CategoricalActor(net, spec.heads)
        return TanhActor.of(net, gaussian=not self.deterministic)


@dataclass(frozen=True, kw_only=True)
class BC(Imitation, Cloning):
    """Behaviour cloning: imitate the logs, or their best episodes. Needs no rewards."""

    name = "bc"

    best_fraction: float = setting(
        1.0,
        "Clone only this fraction of the episodes: those with the highest returns.",
        above=0,
        at_most=1,
    )

    def init(self, key: PRNGKeyArray, spec: Spec) -> State:
        return State.init({"actor": self.init_actor(key, spec)}, spec.steps)

    def update(self, state: State, batch: Transition, key: PRNGKeyArray) -> tuple[State, Metrics]:
        def loss(actor: CloningActor) -> Scalar:
            costs = actor.cloning_cost(batch.observations, batch.actions, self.actor_dropout, key)
            return costs.mean()

        actor_loss, gradient = jax.value_and_grad(loss)(state.networks["actor"])
        return self.step_actor(state, gradient), {"actor_loss": actor_loss}

    @property
    def _needs_rewards(self) -> bool:
        return self.best_fraction < 1

    def _choose_steps(
        self,
        lengths: Int[np.ndarray, "episodes"],
        returns: Float[np.ndarray, "episodes"] | None,
        seed: int,
    ) -> Bool[np.ndarray, "steps"] | None:
        steps = super()._choose_steps(lengths, returns, seed)
        if self.best_fraction == 1:
            return steps
        if returns is None:
            raise InputError(
                "--best-fraction ranks episodes by return, but the data has no rewards. "
                "Add rewards or --reward-from, or leave it out."
            )
        returns = returns[: self.num_demos]
        # Rounded first, because 0.07 * 100 is a hair over 7.
        kept = max(1, math.ceil(round(self.best_fraction * len(returns), 6)))
        chosen = np.zeros(len(lengths), bool)
        chosen[np.argsort(-returns, kind="stable")[:kept]] = True
        return np.repeat(chosen, lengths) & (True if steps is None else steps)
