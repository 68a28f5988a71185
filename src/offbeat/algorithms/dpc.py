"""Differentiable predictive control (Drgoňa, Tuor and Vrabie, 2020; arXiv 2004.11184)."""

import dataclasses
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from offbeat.base.settings import setting
from offbeat.dynamics.rollouts import Rollouts
from offbeat.learner.algorithm import ActorAlgorithm, Spec
from offbeat.learner.metrics import Metrics
from offbeat.learner.state import State
from offbeat.nn.ops import JAX
from offbeat.policy.residual import IncrementalActor, ResidualMLP

GRADIENT_NORM = 1.0
DISAGREEMENT, EXTRAPOLATION = 0.1, 10.0  # the weights of the two penalties for leaving the logs
MULTIPLIER_RATE = 0.01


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
    _regime = "model"
    _usual_steps = 1000
    _steadying_advice = "a lower --actor-lr or --horizon"

    travel: float | None = setting(
        1.5,
        "The budget for the actuators' movement, as a multiple of the present controller's. "
        "none lifts it.",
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
        return State.init(networks, spec.steps)

    def update(self, state: State, batch: Any, key: PRNGKeyArray) -> tuple[State, Metrics]:
        assert isinstance(batch, Rollouts)
        plant, multiplier = batch.plant, state.networks["multiplier"]
        low, high = plant.limits[:, -len(state.networks["basis"].move) :]
        ordinary = batch.ordinary / jnp.maximum(batch.ordinary.sum(), 1)

        def loss(actor: ResidualMLP) -> tuple[Scalar, dict[str, Array]]:
            law = control_law(actor, state.networks["basis"], jnp)
            law = law.after(plant.to_policy, plant.policy_offset).scaled(
                (high - low) / 2, bias=(high + low) / 2
            )
            rows, disagreement = batch.run(lambda windows: law(windows, JAX))
            rewards, alive = plant.rewards(rows)
            reward = (alive * rewards).mean()

            moves = (
                jnp.diff(rows[:-1, ..., -len(low) :], axis=0)
                / jnp.maximum(high - low, 1e-9)[None, None, None]
            )
            travel = (jnp.abs(moves).mean(axis=-1) * ordinary).sum() / plant.travel
            least, most = plant.region[:, None, None, None]
            outside = jnp.abs(rows - jnp.clip(rows, least, most))[1:-1]
            # A load calls for other actions than the logs', so only the readings count there.
            outside = (alive * outside[..., : -len(low)].sum(axis=-1)).mean() + (
                alive * outside[..., -len(low) :].sum(axis=-1) * ordinary
            ).sum()
            doubt = (alive[::4] * jnp.log1p(disagreement)).mean()
            cost = DISAGREEMENT * doubt + EXTRAPOLATION * outside + multiplier * travel
            total = cost - reward / plant.reward_spread
            return total, {
                "actor_loss": total,
                "reward_per_step": reward,
                "travel": travel,
                "disagreement": doubt,
            }

        gradient, metrics = jax.grad(loss, has_aux=True)(state.networks["actor"])
        # A rollout that runs away can overflow the gradient, which says nothing about the others.
        finite = jnp.isfinite(sum(jnp.square(leaf).sum() for leaf in jax.tree.leaves(gradient)))
        gradient = jax.tree.map(lambda leaf: jnp.where(finite, leaf, 0), gradient)
        state = self.step_actor(state, gradient, GRADIENT_NORM)
        if self.travel is not None:  # dual ascent on the budget
            excess = jnp.minimum(metrics["travel"] / self.travel - 1, 1)
            multiplier = jnp.maximum(multiplier + MULTIPLIER_RATE * excess, 0)
            state = dataclasses.replace(
                state, networks={**state.networks, "multiplier": multiplier}
            )
        return state, metrics | {"travel_multiplier": multiplier}

    def policy(self, state: State) -> IncrementalActor:
        parts = state.networks["actor"], state.networks["basis"]
        actor, basis = jax.tree.map(lambda array: np.asarray(array, float), parts)
        law = control_law(actor, basis, np).after(basis.from_inputs, np.zeros(len(basis.features)))
        return IncrementalActor(law.astype(np.float32))
