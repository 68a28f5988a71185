"""JAX as a back end of the array operations."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from offbeat.base.ops import Ops


class JaxOps(Ops):
    def relu(self, x: Any) -> Any:
        return jax.nn.relu(x)  # its slope at zero is 0, where a maximum's is a half

    def rsqrt(self, x: Any) -> Any:
        return jax.lax.rsqrt(x)

    def cast(self, x: Any, dtype: Any) -> Any:
        return x.astype(jax.dtypes.canonicalize_dtype(dtype))

    def take(self, values: np.ndarray, indices: Any) -> Any:
        return jnp.asarray(values)[indices]


JAX = JaxOps(jnp)
