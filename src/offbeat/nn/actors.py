"""Trainable actors. `export` gives the weights to a policy, whose `sample` is like `draw`."""

from collections.abc import Sequence
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from offbeat.nn.discrete import cross_entropy, draw_choices
from offbeat.nn.distributions import SquashedGaussian, gaussian_log_density
from offbeat.nn.mlp import MLP
from offbeat.nn.ops import JAX
from offbeat.policy.actors import (
    DETERMINISTIC_NOISE,
    LOG_STD_RANGE,
    ContinuousActor,
    MixedActor,
    multiply_gaussians,
)
from offbeat.spaces.actions import Heads

_LOG_STD = "networks/actor/log_std"


class TanhActor(eqx.Module):
    """The action is tanh of the output. With `log_std`, that is the mean of a plain Gaussian."""

    net: MLP
    log_std: Float[Array, "action"] | None = None

    @classmethod
    def init(
        cls, key: PRNGKeyArray, inputs: int, hidden: Sequence[int], actions: int, gaussian: bool
    ) -> "TanhActor":
        return cls.of(MLP.init(key, (inputs, *hidden, actions)), gaussian)

    @classmethod
    def of(cls, net: MLP, gaussian: bool) -> "TanhActor":
        return cls(net, jnp.zeros_like(net.layers[-1].bias) if gaussian else None)

    def __call__(
        self,
        observations: Float[Array, "batch inputs"],
        dropout: float = 0.0,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "batch action"]:
        return jnp.tanh(self.net(observations, dropout, key))

    def cloning_cost(
        self,
        observations: Float[Array, "batch inputs"],
        actions: Float[Array, "batch action"],
        dropout: float = 0.0,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "batch"]:
        """Each action's negative log-likelihood, or its squared error without `log_std`."""
        return _regression_cost(actions - self(observations, dropout, key), self.log_std)

    def draw(
        self, observations: Float[Array, "batch inputs"], key: PRNGKeyArray
    ) -> Float[Array, "batch action"]:
        return _noisy(self(observations), self.log_std, key)

    def export(self) -> ContinuousActor:
        if self.log_std is None:
            return ContinuousActor("deterministic", self.net.to_numpy())
        return ContinuousActor("gaussian", self.net.to_numpy(), np.array(self.log_std))


class TanhCategoricalActor(eqx.Module):
    """For mixed actions: the outputs are a TanhActor's, and then each head's logits."""

    net: MLP
    log_std: Float[Array, "continuous"] | None
    heads: Heads = eqx.field(static=True)

    def cloning_cost(
        self,
        observations: Float[Array, "batch inputs"],
        actions: Float[Array, "batch action"],
        dropout: float = 0.0,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "batch"]:
        outputs, size = self.net(observations, dropout, key), actions.shape[-1] - len(self.heads)
        continuous = _regression_cost(actions[:, :size] - jnp.tanh(outputs[:, :size]), self.log_std)
        return continuous + cross_entropy(self.heads, outputs[:, size:], actions[:, size:])

    def draw(
        self, observations: Float[Array, "batch inputs"], key: PRNGKeyArray
    ) -> Float[Array, "batch action"]:
        outputs = self.net(observations)
        free, logits = jnp.split(outputs, [outputs.shape[-1] - self.heads.width], axis=-1)
        keys = jax.random.split(key)
        parts = (
            _noisy(jnp.tanh(free), self.log_std, keys[0]),
            draw_choices(self.heads, logits, keys[1]),
        )
        return jnp.concatenate(parts, axis=-1)

    def export(self) -> MixedActor:
        log_std = None if self.log_std is None else np.array(self.log_std)
        return MixedActor(self.heads, self.net.to_numpy(), log_std)


def _noisy(
    means: Float[Array, "batch action"], log_std: Float[Array, "action"] | None, key: PRNGKeyArray
) -> Float[Array, "batch action"]:
    std = (
        DETERMINISTIC_NOISE if log_std is None else jnp.exp(jnp.clip(log_std, *LOG_STD_RANGE))[None]
    )
    return means + std * jax.random.normal(key, means.shape)


def _regression_cost(
    errors: Float[Array, "batch action"], log_std: Float[Array, "action"] | None
) -> Float[Array, "batch"]:
    if log_std is None:
        return jnp.square(errors).sum(axis=-1)
    log_std = jnp.clip(log_std, *LOG_STD_RANGE)[None]
    return -gaussian_log_density(errors * jnp.exp(-log_std), log_std)


class SquashedActor(eqx.Module):
    """SAC's actor: the output is the mean and log standard deviation of a squashed Gaussian."""

    net: MLP

    def __call__(self, observations: Float[Array, "batch inputs"]) -> SquashedGaussian:
        mean, log_std = jnp.split(self.net(observations), 2, axis=-1)
        return SquashedGaussian(mean, jnp.clip(log_std, *LOG_STD_RANGE))

    def draw(
        self, observations: Float[Array, "batch inputs"], key: PRNGKeyArray
    ) -> Float[Array, "batch action"]:
        return self(observations).draw(key)

    def export(self) -> ContinuousActor:
        return ContinuousActor("squashed", self.net.to_numpy())


class PrimitivesActor(eqx.Module):
    """Multiplicative compositional policies (Peng et al., 2019; arXiv 1905.09808)."""

    primitives: MLP
    gate: MLP
    kind: Literal["mcp", "mcp2"] = eqx.field(static=True)
    frozen: bool = eqx.field(static=True)  # only the gate learns

    def __call__(self, observations: Float[Array, "batch inputs"]) -> SquashedGaussian:
        primitives = jax.lax.stop_gradient(self.primitives) if self.frozen else self.primitives
        outputs = primitives(observations), self.gate(observations)
        return SquashedGaussian(*multiply_gaussians(JAX, *outputs, self.kind == "mcp"))

    def draw(
        self, observations: Float[Array, "batch inputs"], key: PRNGKeyArray
    ) -> Float[Array, "batch action"]:
        return self(observations).draw(key)

    def export(self) -> ContinuousActor:
        return ContinuousActor(self.kind, self.primitives.to_numpy(), gate=self.gate.to_numpy())


def with_spread_outputs(weights: dict[str, np.ndarray], size: int) -> dict[str, np.ndarray]:
    """A state's arrays, with any TanhActor made a SquashedActor that acts as it did."""
    weight, bias = _last_layer(weights)
    if len(weights.get(bias, ())) != size:
        return weights
    log_std = weights.get(_LOG_STD, np.full(size, np.log(DETERMINISTIC_NOISE), np.float32))
    wider = np.hstack([weights[weight], np.zeros_like(weights[weight])])
    return weights | {weight: wider, bias: np.hstack([weights[bias], log_std])}


def without_spread_outputs(weights: dict[str, np.ndarray], size: int) -> dict[str, np.ndarray]:
    """The other way round. The spread starts from its outputs' biases."""
    weight, bias = _last_layer(weights)
    if len(weights.get(bias, ())) != 2 * size:
        return weights
    means, log_std = np.split(weights[bias], 2)
    return weights | {weight: weights[weight][:, :size], bias: means, _LOG_STD: log_std}


def _last_layer(weights: dict[str, np.ndarray]) -> tuple[str, str]:
    prefix = "networks/actor/net/layers/"
    last = sum(name.startswith(prefix) for name in weights) // 2 - 1
    return f"{prefix}{last}/weight", f"{prefix}{last}/bias"
