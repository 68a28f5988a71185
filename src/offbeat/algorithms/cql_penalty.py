"""The costly half of CQL's penalty: a soft maximum of Q over candidate actions.

With 30 candidates for each of 256 states, it is most of an update. There are two ways to its
gradient. Both return the exact value.
"""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from offbeat.nn.critics import q_value
from offbeat.nn.discrete import on_cpu
from offbeat.nn.mlp import MLP

# Activations of about this many values stay in a CPU core's cache between layers.
TILE_VALUES = 1 << 17


class Candidates(eqx.Module):
    """Actions to score at each state. Nothing here carries a gradient."""

    observations: Float[Array, "batch inputs"]
    actions: Float[Array, "batch candidates action"]
    log_densities: Float[Array, "batch candidates"]
    floors: Float[Array, "batch candidates"] | None = None  # Cal-QL's lower bounds on Q

    def scores(self, critic: MLP) -> Float[Array, "batch candidates"]:
        """Q(s, a) - log density(a)."""
        batch, count, size = self.actions.shape
        observations = jnp.repeat(self.observations, count, axis=0)
        q = q_value(critic, observations, self.actions.reshape(-1, size)).reshape(batch, count)
        if self.floors is not None:
            q = jnp.maximum(q, self.floors)
        return q - self.log_densities

    def take(self, chosen: Array) -> "Candidates":
        """The candidates at the (batch, draws) indices `chosen`."""
        rows = jnp.arange(len(chosen))[:, None]
        rest = self.actions, self.log_densities, self.floors
        return Candidates(self.observations, *jax.tree.map(lambda x: x[rows, chosen], rest))


def soft_maximum(
    scores: Float[Array, "batch candidates"], temperature: float
) -> Float[Array, "batch"]:
    return temperature * jax.nn.logsumexp(scores / temperature, axis=1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def exact_soft_maximum(critic: MLP, candidates: Candidates, temperature: float) -> Scalar:
    """The batch's mean soft maximum, with its exact gradient for the critic."""
    return soft_maximum(candidates.scores(critic), temperature).mean()


def _exact_forward(critic: MLP, candidates: Candidates, temperature: float) -> tuple[Scalar, MLP]:
    # Each tile goes forward and backward at once, while its activations are still in cache.
    def add_tile(totals: Any, tile: Candidates) -> tuple[Any, None]:
        def share(critic: MLP) -> Scalar:
            return soft_maximum(tile.scores(critic), temperature).sum() / len(candidates.actions)

        return jax.tree.map(jnp.add, totals, jax.value_and_grad(share)(critic)), None

    totals = jnp.zeros(()), jax.tree.map(jnp.zeros_like, critic)
    tiles, rest = _tiles(critic, candidates)
    totals, _ = jax.lax.scan(add_tile, totals, tiles)
    return totals if rest is None else add_tile(totals, rest)[0]


def _exact_backward(_: float, gradient: MLP, outer: Scalar) -> tuple[MLP, None]:
    return jax.tree.map(lambda leaf: outer * leaf, gradient), None


exact_soft_maximum.defvjp(_exact_forward, _exact_backward)


def sampled_soft_maximum(
    critic: MLP, candidates: Candidates, temperature: float, draws: int, key: PRNGKeyArray
) -> Scalar:
    """The same value, with an unbiased gradient that goes back through `draws` candidates only.

    The exact gradient is the softmax-weighted mean of the scores' gradients, so the gradient of a
    score drawn from that softmax has the same expectation.
    """
    fixed = jax.lax.stop_gradient(critic)
    scores = _map_tiles(lambda tile: tile.scores(fixed), fixed, candidates)
    # Evenly spaced points with one random offset: each is a fair draw, and together they
    # cover the softmax better than independent ones.
    points = (
        jax.random.uniform(key, (len(scores), 1)) + jnp.arange(draws, dtype="f")[None]
    ) / draws
    edges = jnp.cumsum(jax.nn.softmax(scores / temperature, axis=1), axis=1)[:, :-1]
    chosen = (edges[:, None, :] <= points[:, :, None]).sum(axis=-1)
    drawn = candidates.take(chosen).scores(critic).mean()
    return soft_maximum(scores, temperature).mean() + (drawn - jax.lax.stop_gradient(drawn))


def _map_tiles(
    function: Callable[[Candidates], Array], critic: MLP, candidates: Candidates
) -> Float[Array, "batch candidates"]:
    tiles, rest = _tiles(critic, candidates)
    results = jax.lax.map(function, tiles).reshape(-1, candidates.actions.shape[1])
    return results if rest is None else jnp.concatenate([results, function(rest)])


def _tiles(critic: MLP, candidates: Candidates) -> tuple[Candidates, Candidates | None]:
    """Equal tiles of the batch on a new leading axis, and any states left over."""
    batch, count = candidates.log_densities.shape
    widest = max(len(layer.bias) for layer in critic.layers)
    fits = max(1, TILE_VALUES // (count * widest)) if on_cpu() else batch
    size = min(batch, 1 << (fits.bit_length() - 1)) if fits < batch else batch
    whole = batch - batch % size
    tiles = jax.tree.map(lambda x: x[:whole].reshape(-1, size, *x.shape[1:]), candidates)
    return tiles, jax.tree.map(lambda x: x[whole:], candidates) if whole < batch else None
