"""A formula in JAX: its exact value, with a gradient that can be followed."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from offbeat.dynamics.formula import StepFormula

_SOFTNESS = 0.1  # of the spread of a comparison's two sides' difference
_SIDES = {np.greater: 1, np.greater_equal: 1, np.less: -1, np.less_equal: -1}
_SMOOTH: dict[Any, Callable[..., Any]] = {
    np.logical_and: lambda a, b: a * b,
    np.logical_or: lambda a, b: a + b - a * b,
    np.logical_not: lambda a: 1 - a,
    np.where: lambda test, a, b: test * jax.lax.stop_gradient(jnp.nan_to_num(a - b)),
}


def formula_values(
    formula: StepFormula,
    rows: tuple[Float[Array, "rows columns"], ...],
    worst: Float[Array, ""],
) -> Float[Array, "rows"]:
    """`rows` are those before, at and after each step. A step with no value gets the `worst`."""
    fixed = jax.lax.stop_gradient(rows)
    rewards, pullback = jax.vjp(lambda *parts: formula(parts, _apply), *fixed)
    finite = jnp.isfinite(rewards)
    # The root of zero has no slope, and one such step must not spoil the update.
    slopes = (jnp.where(jnp.isfinite(slope), slope, 0) for slope in pullback(finite * 1.0))
    moves = (slope * (row - same) for slope, row, same in zip(slopes, rows, fixed, strict=True))
    return jnp.where(finite, rewards, worst) + sum(moves).sum(axis=1)  # type: ignore[union-attr]


def _apply(function: Any, *values: Any) -> Array:
    """A comparison is flat, so a penalty behind one would go unseen. It takes a sigmoid's slope."""
    values = tuple(jnp.asarray(value, jnp.float32) for value in values)
    exact = getattr(jnp, function.__name__)(*values).astype(jnp.float32)
    if function in _SIDES:
        gap = _SIDES[function] * (values[0] - values[1])
        smooth = jax.nn.sigmoid(gap / jax.lax.stop_gradient(_SOFTNESS * jnp.nanstd(gap) + 1e-20))
    elif function in _SMOOTH:
        smooth = _SMOOTH[function](*values)
    else:
        return exact
    return exact + (smooth - jax.lax.stop_gradient(smooth))
