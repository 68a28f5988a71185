"""Differentiable predictive control (Drgoňa, Tuor and Vrabie, 2020; arXiv 2004.11184)."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from offbeat.algorithms.dpc_costs import score_function, step_costs
from offbeat.base.settings import setting
from offbeat.dynamics.rollouts import Rollouts
from offbeat.learner.algorithm import ActorAlgorithm, Spec
from offbeat.learner.metrics import Metrics
from offbeat.learner.state import State
from offbeat.nn.ops import JAX
from offbeat.policy.residual import IncrementalActor, ResidualMLP
from offbeat.spaces.actions import Heads

GRADIENT_NORM = 1.0
DISAGREEMENT = 0.1  # the weight of its penalty
MULTIPLIER_RATE, LARGEST_MULTIPLIER = 0.01, 300
PAST_MARGIN = 0.005  # the share of the steps that may lie past a limit's margin
SWITCHING = 0.85  # the share of the travel budget that training aims at for a discrete action
COLDEST = 0.25  # the last noise on discrete actions, as a share of the first


class Basis(eqx.Module):
    """What training leaves as it is: the present controller, and the network's features.

    A stacked observation has one entry for each column, where the policy's inputs are one-hot.
    """

    from_inputs: Float[Array, "inputs stacked"]
    features: Float[Array, "stacked features"]
    offset: Float[Array, "features"]
    levels: Float[Array, "features"]  # 1 for those that stay when the loop is at rest, else 0
    tracks: Float[Array, ""]  # 1 if the reward asks for nothing but zero error, else 0
    move: Float[Array, "action"]  # the usual size of a change
    present: Float[Array, "stacked action"]  # the last action plus the present controller's change
    present_bias: Float[Array, "action"]


class Outputs(eqx.Module):
    """From a value for each action to the continuous ones, and then a score for each choice."""

    weight: Float[Array, "action width"]
    bias: Float[Array, "width"]
    heads: Heads = eqx.field(static=True)


def control_law(actor: ResidualMLP, basis: Basis, xp: ModuleType) -> ResidualMLP:
    """One network from the stacked observation to the action, before its bounds.

    For tracking, the first layer's output at rest is subtracted, and no later layer has a bias. So
    only an error or a movement can change the action, and a lasting disturbance leaves no offset.
    """
    (first, shift), (second, _), *_ = actor.layers
    at_rest, free = basis.levels[:, None], 1 - basis.tracks
    weights = xp.vstack([second, -basis.tracks * second]), *(w for w, _ in actor.layers[2:])
    layers = (
        (xp.hstack([first, first * at_rest]), xp.tile(shift, 2)),
        *((w, free * bias) for w, (_, bias) in zip(weights, actor.layers[1:], strict=True)),
    )
    change = ResidualMLP(actor.skip * (1 - basis.tracks * at_rest), layers)
    change = change.after(basis.features, basis.offset)
    return change.scaled(basis.move, basis.present, basis.present_bias)


@dataclass(frozen=True, kw_only=True)
class DPC(ActorAlgorithm):
    """Differentiable predictive control: improve the present controller through a plant model."""

    name = "dpc"
    discrete = mixed = True
    _regime = "model"
    _usual_steps = 1000
    _steadying_advice = "a lower --actor-lr or --horizon"

    travel: float | None = setting(
        1.5,
        "The budget for the actuators' movement, as a multiple of the present controller's. "
        "Each discrete action has one of its own. none lifts it.",
        above=0,
    )
    horizon: int | None = setting(
        None,
        "The number of steps in each rollout. By default it is 3 × (dead time + time constant), "
        "from 40 to 150.",
        at_least=1,
        at_most=2000,
    )
    hidden: tuple[int, ...] | None = setting(
        (32, 32), "The widths of the hidden layers.", at_least=1, at_most=65_536
    )
    batch_size: int = setting(
        48, "The number of rollouts in each update.", at_least=1, at_most=65_536
    )
    actor_lr: float = ActorAlgorithm.default("actor_lr", 6e-3)

    @property
    def _needs_rewards(self) -> bool:
        return True

    def init(self, key: PRNGKeyArray, spec: Spec) -> State:
        """The basis is empty until a run fills it from its logs."""
        size, actions = len(spec.columns), spec.action_size
        *hidden, last = spec.mlp(key, (size, *self.widths(spec), actions)).layers
        # With its output at zero, the policy starts as the present controller.
        layers = [(layer.weight * 3**0.5, layer.bias) for layer in hidden]
        layers.append((jnp.zeros_like(last.weight), jnp.zeros_like(last.bias)))
        shapes = (
            (spec.observation_size, size),
            (size, size),
            size,
            size,
            (),
            actions,
            (size, actions),
            actions,
        )
        networks = {
            "actor": ResidualMLP(jnp.zeros((size, actions)), tuple(layers)),
            "basis": Basis(*map(jnp.zeros, shapes)),
            "multiplier": jnp.zeros(()),
        }
        if spec.heads:
            weight = jnp.zeros((actions, spec.actions.width))
            networks["outputs"] = Outputs(weight, jnp.zeros(spec.actions.width), spec.heads)
            networks["switch_multipliers"] = jnp.zeros(actions)
        if spec.limits:
            networks["log_limit_multipliers"] = jnp.zeros(spec.limits)
        return State.init(networks, spec.steps)

    def update(self, state: State, batch: Any, key: PRNGKeyArray) -> tuple[State, Metrics]:
        assert isinstance(batch, Rollouts)
        plant, networks = batch.plant, state.networks
        low, high = plant.limits[:, -len(networks["basis"].move) :]
        # The deployed policy has no noise, so training ends with little.
        cooling = COLDEST ** jnp.minimum(state.step / jnp.maximum(state.steps, 1), 1)

        def controller(actor: ResidualMLP) -> Callable[[Array], Array]:
            law = control_law(actor, networks["basis"], jnp)
            law = law.after(plant.to_policy, plant.policy_offset)
            law = law.scaled((high - low) / 2, bias=(high + low) / 2)
            return lambda windows: law(windows, JAX)

        batch = batch.prepared(controller(networks["actor"]), cooling)

        def loss(actor: ResidualMLP) -> tuple[Scalar, dict[str, Array]]:
            played = batch.run(controller(actor), cooling)
            costs, metrics = step_costs(batch, played, networks)
            total = costs.sum() + DISAGREEMENT * metrics["disagreement"]
            if played.log_probabilities is None:
                return total, metrics | {"actor_loss": total}
            return total + score_function(costs, played.log_probabilities), metrics | {
                "actor_loss": total
            }

        gradient, metrics = jax.grad(loss, has_aux=True)(networks["actor"])
        # A rollout that runs away can overflow the gradient, which says nothing about the others.
        finite = jnp.isfinite(sum(jnp.square(leaf).sum() for leaf in jax.tree.leaves(gradient)))
        gradient = jax.tree.map(lambda leaf: jnp.where(finite, leaf, 0), gradient)
        state = self.step_actor(state, gradient, GRADIENT_NORM)
        networks = state.networks | self._dual_ascent(networks, metrics)
        # The log takes the worst switch, and the worst limit.
        metrics = {name: value.max() for name, value in metrics.items()}
        metrics["travel_multiplier"] = networks["multiplier"]
        return dataclasses.replace(state, networks=networks), metrics

    def _dual_ascent(self, networks: dict[str, Any], metrics: dict[str, Array]) -> dict[str, Array]:
        """Each multiplier rises while its constraint is broken, and otherwise falls."""
        moved = {}
        if self.travel is not None:
            excess = jnp.minimum(metrics["travel"] / self.travel - 1, 1)
            moved["multiplier"] = jnp.maximum(networks["multiplier"] + MULTIPLIER_RATE * excess, 0)
        if self.travel is not None and "switching" in metrics:
            excess = jnp.minimum(metrics["switching"] / (SWITCHING * self.travel) - 1, 1)
            raised = networks["switch_multipliers"] + MULTIPLIER_RATE * excess
            moved["switch_multipliers"] = jnp.maximum(raised, 0)
        if "past_margin" in metrics:
            # Most batches have no such step and a few have many, so the cap is high.
            excess = jnp.minimum(metrics["past_margin"] / PAST_MARGIN - 1, 10)
            raised = networks["log_limit_multipliers"] + MULTIPLIER_RATE * excess
            moved["log_limit_multipliers"] = jnp.clip(raised, 0, np.log(LARGEST_MULTIPLIER))
        return moved

    def policy(self, state: State) -> IncrementalActor:
        parts = state.networks["actor"], state.networks["basis"]
        actor, basis = jax.tree.map(lambda array: np.asarray(array, float), parts)
        law = control_law(actor, basis, np).after(basis.from_inputs, np.zeros(len(basis.features)))
        if (outputs := state.networks.get("outputs")) is None:
            return IncrementalActor(law.astype(np.float32))
        law = law.before(np.asarray(outputs.weight), np.asarray(outputs.bias))
        return IncrementalActor(law.astype(np.float32), outputs.heads)
