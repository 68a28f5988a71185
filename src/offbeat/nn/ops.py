"""JAX as a back end of the array operations."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from offbeat.base.ops import Ops


@jax.custom_jvp
def _relu(x: Any) -> Any:
    return jnp.maximum(x, 0)


@_relu.defjvp
def _relu_slope(primals: Any, tangents: Any) -> tuple[Any, Any]:
    """It is 0 at zero. A select would compile to masked stores, which are slow on AMD's CPUs."""
    y = _relu(*primals)
    return y, tangents[0] * jnp.ceil(jnp.minimum(jax.lax.stop_gradient(y), 1))


class JaxOps(Ops):
    def relu(self, x: Any) -> Any:
        return _relu(x)

    def rsqrt(self, x: Any) -> Any:
        return jax.lax.rsqrt(x)

    def cast(self, x: Any, dtype: Any) -> Any:
        return x.astype(jax.dtypes.canonicalize_dtype(dtype))

    def take(self, values: np.ndarray, indices: Any) -> Any:
        return jnp.asarray(values)[indices]


JAX = JaxOps(jnp)
