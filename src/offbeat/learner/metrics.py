"""What an update reports, and its running totals on the device."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Scalar

T = TypeVar("T")


class Occasional(eqx.Module):
    """A metric that only some updates have, such as a delayed actor's loss."""

    value: Scalar
    measured: Bool[Array, ""]


# Scalars, logged as their mean over updates; names that start with min_ or max_ as their extreme.
Metrics = Mapping[str, Array | Occasional]
# The one metric that is not a scalar: each sample's absolute TD error, which feeds priorities.
TD_ERRORS = "td_errors"


def occasionally(
    due: Bool[Array, ""] | None, move: Callable[[T], tuple[T, dict[str, Array]]], state: T
) -> tuple[T, dict[str, Array | Occasional]]:
    """`move(state)` if it is due, with metrics that count only then. None means always."""
    if due is None:
        state, metrics = move(state)
        return state, {**metrics}
    move = jax.jit(move)  # so that its shapes and its branch share one trace
    idle = jax.tree.map(jnp.zeros_like, jax.eval_shape(move, state)[1])
    state, metrics = jax.lax.cond(due, move, lambda state: (state, idle), state)
    return state, {name: Occasional(value, due) for name, value in metrics.items()}


class Totals(eqx.Module):
    """Metrics added up update by update, so that no row depends on where blocks were cut."""

    values: dict[str, Scalar]
    counts: dict[str, Int[Array, ""]]

    @classmethod
    def empty(cls, names: Mapping[str, object]) -> "Totals":
        values = {name: np.float32(0) for name in names}
        return cls(*jax.device_put((values, {name: np.int32(0) for name in names})))

    def add(self, metrics: Metrics) -> "Totals":
        values, counts = dict(self.values), dict(self.counts)
        for name, metric in metrics.items():
            if not isinstance(metric, Occasional):
                metric = Occasional(metric, jnp.array(True))
            total, count = self.values[name], self.counts[name]
            added = jnp.where(count == 0, metric.value, _reducer(name)(total, metric.value))
            # A minimum or maximum would hide a NaN on some devices.
            added = jnp.where(jnp.isfinite(metric.value), added, jnp.nan)
            values[name] = jnp.where(metric.measured, added, total)
            counts[name] = jnp.where(metric.measured, count + 1, count)
        return Totals(values, counts)

    def are_finite(self) -> Bool[Array, ""]:
        return jnp.isfinite(jnp.stack(list(self.values.values()))).all()

    def row(self) -> dict[str, float]:
        values, counts = jax.device_get((self.values, self.counts))
        return {
            name: float(values[name]) / (int(counts[name]) if _reducer(name) is jnp.add else 1)
            for name in sorted(values)
            if counts[name]
        }


def _reducer(name: str) -> Callable[[Array, Array], Array]:
    return {"min_": jnp.minimum, "max_": jnp.maximum}.get(name[:4], jnp.add)
