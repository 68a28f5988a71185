"""Adam (Kingma and Ba, 2015), with PyTorch's constants.

Optax's takes three divisions for each weight where this takes one, and is slow to import.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, Scalar

_FIRST, _SECOND, _EPSILON = 0.9, 0.999, 1e-8


class AdamState(NamedTuple):
    """Checkpoints know the fields by these names."""

    count: Int[Array, ""]  # type: ignore[assignment]
    mu: Any
    nu: Any


def init_adam(weights: Any) -> AdamState:
    mu, nu = (jax.tree.map(jnp.zeros_like, weights) for _ in range(2))
    return AdamState(jnp.zeros((), jnp.int32), mu, nu)


def adam_step(
    weights: Any, gradient: Any, state: AdamState, rate: float | Scalar
) -> tuple[Any, AdamState]:
    count = state.count + 1
    # The barrier keeps the compiler from working these out again in each array's kernel.
    size, spread = jax.lax.optimization_barrier(
        (rate / (1 - _FIRST**count), jax.lax.rsqrt(1 - _SECOND**count))
    )
    leaves, structure = jax.tree.flatten(weights)
    others = map(jax.tree.leaves, (gradient, state.mu, state.nu))
    moved = [_step(*arrays, size, spread) for arrays in zip(leaves, *others, strict=True)]
    weights, mu, nu = (jax.tree.unflatten(structure, x) for x in zip(*moved, strict=True))
    return weights, AdamState(count, mu, nu)


@jax.jit  # so that arrays of one shape share a trace
def _step(
    weight: Array, gradient: Array, mu: Array, nu: Array, size: Scalar, spread: Scalar
) -> tuple[Array, Array, Array]:
    mu = _FIRST * mu + (1 - _FIRST) * gradient
    nu = _SECOND * nu + (1 - _SECOND) * jnp.square(gradient)
    return weight - size * mu / (jnp.sqrt(nu) * spread + _EPSILON), mu, nu
