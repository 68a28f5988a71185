"""Fitted Q evaluation (Le, Voloshin and Yue, 2019; arXiv 1903.08738)."""

from dataclasses import dataclass

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from offbeat.base.settings import setting
from offbeat.learner.algorithm import Algorithm, Spec
from offbeat.learner.metrics import Metrics
from offbeat.learner.state import State
from offbeat.nn.mlp import MLP, Linear
from offbeat.replay.buffer import Sampling
from offbeat.replay.transition import Transition
from offbeat.spaces.actions import ActionSpec

RESAMPLINGS = 40
# A value this far outside the possible range, as a share of that range, is no rounding error.
IMPOSSIBLE = 0.1


class QNetwork(eqx.Module):
    """Q(s, a), with one output for the logs as they are and one for each resampling of them.

    Discrete actions go in as one-hot vectors, so that Q need not be a sum over the heads.
    """

    net: MLP
    actions: ActionSpec = eqx.field(static=True)

    def __call__(
        self, observations: Float[Array, "batch inputs"], actions: Float[Array, "batch action"]
    ) -> Float[Array, "batch resamplings"]:
        return self.net(jnp.concatenate([observations, self.actions.encode(actions, jnp)], axis=-1))


@dataclass(frozen=True, kw_only=True)
class FQE(Algorithm):
    """Regress Q(s, a) on r + γ Q(s', π(s')), for a fixed policy π."""

    name = "fqe"

    discount: float = setting(0.99, "The discount factor.", at_least=0, below=1)
    # Values spread at about tau × (1 - γ) an update, so this is far faster than a learner's.
    tau: float = setting(0.05, "The target network's smoothing coefficient.", above=0, at_most=1)
    critic_lr: float = setting(3e-3, "The first learning rate, which falls to zero.", above=0)

    @property
    def _sampling(self) -> Sampling:
        return Sampling(self.batch_size, self.discount)

    def init(self, key: PRNGKeyArray, spec: Spec) -> State:
        inputs = spec.observation_size + spec.actions.width
        net = spec.mlp(key, (inputs, *self.widths(spec), 1 + RESAMPLINGS), layer_norm=True)
        # The outputs start equal, so that only their data sets them apart.
        last = Linear(*map(jnp.zeros_like, (net.layers[-1].weight, net.layers[-1].bias)))
        net = MLP((*net.layers[:-1], last), net.norms)
        return State.init({"q": QNetwork(net, spec.actions)}, spec.steps, targets=["q"])

    def update(self, state: State, batch: Transition, key: PRNGKeyArray) -> tuple[State, Metrics]:
        low, high = batch.extras["bounds"]
        following = state.targets["q"](batch.next_observations, batch.extras["next_actions"])
        kept = jnp.clip(following, low, high)
        targets = batch.rewards[:, None] + batch.discounts[:, None] * kept

        def loss(q: QNetwork) -> Scalar:
            return (
                batch.extras["counts"] * jnp.square(q(batch.observations, batch.actions) - targets)
            ).mean()

        q_loss, gradient = jax.value_and_grad(loss)(state.networks["q"])
        rate = state.falling(self.critic_lr)
        beyond = jnp.abs(following - kept)[:, 0] > IMPOSSIBLE * jnp.maximum(high - low, 1)
        metrics = {"q_loss": q_loss, "impossible": (beyond & (batch.discounts > 0)).mean()}
        return state.descend("q", gradient, rate).follow("q", self.tau), metrics
