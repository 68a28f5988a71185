"""Running normalisation of a network's inputs, as SimbaV2 has (Lee et al., 2025; arXiv 2502.15280).

Between updates the statistics are folded into each network's first layer. So whatever acts with,
exports or loads the weights needs to know nothing of them.
"""

from typing import NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from offbeat.nn.mlp import MLP, Linear

T = TypeVar("T")

_BATCHES = 500  # the statistics are of about this many of the latest


class RunningStatistics(NamedTuple):
    mean: Float[Array, "inputs"]
    variance: Float[Array, "inputs"]

    @classmethod
    def init(cls, size: int) -> "RunningStatistics":
        return cls(jnp.zeros(size), jnp.ones(size))

    def after(
        self, rows: Float[Array, "batch inputs"], seen: Int[Array, ""]
    ) -> "RunningStatistics":
        """With one more batch, after `seen` others."""
        rate = 1 / jnp.minimum(seen + 1, _BATCHES).astype(jnp.float32)
        mean = self.mean + rate * (rows.mean(axis=0) - self.mean)
        variance = jnp.square(rows - mean[None]).mean(axis=0)
        return RunningStatistics(mean, self.variance + rate * (variance - self.variance))

    @property
    def scale(self) -> Float[Array, "inputs"]:
        """The inputs are standardised already. One that has gone quiet is not magnified."""
        return jnp.sqrt(jnp.maximum(self.variance, 1))

    def standardize(self, rows: Float[Array, "batch inputs"]) -> Float[Array, "batch inputs"]:
        return (rows - self.mean[None]) / self.scale[None]

    def fold(self, networks: T) -> T:
        """From networks of standardised inputs, the same functions of plain ones."""
        return _substituted(networks, 1 / self.scale, -self.mean / self.scale)

    def unfold(self, networks: T) -> T:
        return _substituted(networks, self.scale, self.mean)


def _substituted(networks: T, scale: Float[Array, "inputs"], offset: Float[Array, "inputs"]) -> T:
    """Each MLP f as x -> f(scale * x + offset). Any further inputs stay as they are."""

    def one(net: MLP) -> MLP:
        weight, bias = net.layers[0].weight, net.layers[0].bias
        rest = 0, len(weight) - len(scale)
        moved = (jnp.pad(offset, rest)[:, None] * weight).sum(axis=0)
        layer = Linear(jnp.pad(scale, rest, constant_values=1)[:, None] * weight, bias + moved)
        return eqx.tree_at(lambda net: net.layers[0], net, layer)

    def is_mlp(node: object) -> bool:
        return isinstance(node, MLP)

    return jax.tree.map(lambda x: one(x) if is_mlp(x) else x, networks, is_leaf=is_mlp)
