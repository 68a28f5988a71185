"""The trainable context encoder."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from offbeat.nn.mlp import MLP, NetworkFactory
from offbeat.nn.ops import JAX
from offbeat.policy.encoder import Belief, Encoder, evidence, gru_step, posterior


class ContextEncoder(eqx.Module):
    net: MLP
    cell: tuple[MLP, ...]  # as in Encoder; each has one layer
    bottleneck: bool = eqx.field(static=True)

    @classmethod
    def init(
        cls,
        key: PRNGKeyArray,
        width: int,
        hidden: Sequence[int],
        latent: int,
        bottleneck: bool,
        recurrent: bool,
        mlp: NetworkFactory = MLP.init,
        reader: NetworkFactory | None = None,
    ) -> "ContextEncoder":
        """`reader` makes the network that reads each row, if `mlp` is not to."""
        reader = reader or mlp
        outputs, state = latent * (1 + bottleneck), hidden[-1]
        if not recurrent:
            return cls(reader(key, (width, *hidden, outputs)), (), bottleneck)
        sizes = (width, *hidden), (state, 3 * state), (state, 3 * state), (state, outputs)
        keys = jax.random.split(key, 4)
        net, (driven, recalled, last) = reader(keys[0], sizes[0]), map(mlp, keys[1:], sizes[1:])
        # Memories of 2 to 100 rows (Tallec and Ollivier, 2018). At the usual 2, the state would
        # forget a context before any gradient could teach it to keep one.
        keep = driven.layers[0].bias.at[state : 2 * state].set(jnp.linspace(0, 4.6, state))
        driven = eqx.tree_at(lambda m: m.layers[0].bias, driven, keep)
        return cls(net, (driven, recalled, last), bottleneck)

    def __call__(
        self, context: Float[Array, "tasks rows width"], present: Bool[Array, "tasks rows"]
    ) -> Belief:
        """Each task's belief. Rows that are not `present` are padding, and may hold anything."""
        tasks, rows, width = context.shape
        kept = present[:, :, None]
        outputs = self.net(jnp.where(kept, context, 0).reshape(tasks * rows, width))
        if not self.cell:
            each = evidence(JAX, outputs, self.bottleneck).reshape(tasks, rows, outputs.shape[1])
            total = jnp.where(kept, each, 0).sum(axis=1)
            return posterior(JAX, total, kept.sum(axis=1), self.bottleneck)

        def step(state: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
            return jnp.where(row[1], gru_step(JAX, row[0], self.cell[1](state), state), state), None

        driven = self.cell[0](jax.nn.relu(outputs)).reshape(tasks, rows, 3 * outputs.shape[1])
        start = jnp.zeros((tasks, outputs.shape[1]))
        state, _ = jax.lax.scan(step, start, (driven.swapaxes(0, 1), kept.swapaxes(0, 1)))
        total = evidence(JAX, self.cell[2](state), self.bottleneck)
        return posterior(JAX, total, kept.any(axis=1).astype(int), self.bottleneck)

    def export(self) -> Encoder:
        cell = tuple(part.to_numpy()[0] for part in self.cell)
        return Encoder(self.net.to_numpy(), self.bottleneck, cell)


def kl_from_prior(belief: Belief) -> Float[Array, "tasks"]:
    """KL(belief ‖ N(0, I))."""
    mean, variance = belief
    return 0.5 * (variance + jnp.square(mean) - 1 - jnp.log(variance)).sum(axis=-1)
