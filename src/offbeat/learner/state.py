"""Everything that training changes, as one pytree."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Scalar

from offbeat.learner.adam import adam_step, init_adam

if TYPE_CHECKING:  # it is slow to import, and most runs do without it
    import optax


class State(eqx.Module):
    """Named networks, each with its own Adam, and the target networks that follow them."""

    networks: dict[str, Any]
    targets: dict[str, Any]
    optimizers: dict[str, Any]
    step: Int[Array, ""]  # updates done so far
    steps: Int[Array, ""]  # updates planned; an array, so that runs of any length share one program
    first_online: Int[Array, ""] | None = None  # the first update with a simulator's steps, if any
    statistics: Any = None  # of the observations, where they are kept up to date

    @classmethod
    def init(
        cls,
        networks: dict[str, Any],
        steps: int,
        targets: Sequence[str] = (),
        optimizers: Mapping[str, "optax.GradientTransformation"] | None = None,
    ) -> "State":
        """`targets` names the networks that get a target network. `optimizers` replace Adam."""
        own = optimizers or {}
        return cls(
            networks=networks,
            targets={name: jax.tree.map(jnp.copy, networks[name]) for name in targets},
            optimizers={
                name: own[name].init(net) if name in own else init_adam(net)
                for name, net in networks.items()
            },
            step=jnp.zeros((), jnp.int32),
            steps=jnp.asarray(steps, jnp.int32),
        )

    def descend(
        self, name: str, gradient: Any, rate: float | Scalar, clip: float | None = None
    ) -> "State":
        """One Adam step on a network, after clipping its gradient's norm to `clip`."""
        if clip is not None:
            import optax

            gradient, _ = optax.clip_by_global_norm(clip).update(gradient, optax.EmptyState())
        moved = adam_step(self.networks[name], gradient, self.optimizers[name], rate)
        return self._moved(name, *moved)

    def optimize(
        self,
        name: str,
        gradient: Any,
        optimizer: "optax.GradientTransformation",
        scale: float | Scalar = 1.0,
        slot: str | None = None,
    ) -> "State":
        """One step, times `scale`, of the optimiser that `init` was given for this network.

        `slot` names the optimiser's state, for a network that has more than one.
        """
        network = self.networks[name]
        change, memory = optimizer.update(gradient, self.optimizers[slot or name], network)
        network = jax.tree.map(lambda weight, step: weight + scale * step, network, change)
        return self._moved(name, network, memory, slot)

    def _moved(self, name: str, network: Any, optimizer: Any, slot: str | None = None) -> "State":
        return dataclasses.replace(
            self,
            networks={**self.networks, name: network},
            optimizers={**self.optimizers, slot or name: optimizer},
        )

    def follow(self, name: str, rate: float | Scalar) -> "State":
        """Polyak averaging: move a target network toward its network by the fraction `rate`."""
        pairs = self.networks[name], self.targets[name]
        moved = jax.tree.map(lambda new, old: rate * new + (1 - rate) * old, *pairs)
        return dataclasses.replace(self, targets={**self.targets, name: moved})

    def advance(self) -> "State":
        return dataclasses.replace(self, step=self.step + 1)

    @property
    def progress(self) -> Scalar:
        """The fraction of the planned updates that is done."""
        return self.step.astype(jnp.float32) / self.steps.astype(jnp.float32)

    def falling(self, rate: float) -> Scalar:
        """`rate` on a cosine that reaches zero with the last update."""
        return rate * 0.5 * (1 + jnp.cos(math.pi * self.progress))

    @property
    def online_progress(self) -> Scalar | float:
        """The same for the updates in a simulator: 0 before the first of them."""
        if self.first_online is None:
            return 0.0
        done, planned = self.step - self.first_online, self.steps - self.first_online
        return jnp.maximum(done, 0).astype(jnp.float32) / jnp.maximum(planned, 1).astype(
            jnp.float32
        )


def to_arrays(tree: Any) -> dict[str, np.ndarray]:
    """Copies of a pytree's arrays, named by path, such as `networks/actor/net/layers/0/bias`."""
    return {_name(path): np.array(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def with_arrays(tree: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """The pytree with each array that `arrays` names replaced."""
    return jax.tree.map_with_path(
        lambda path, leaf: jnp.array(arrays[_name(path)]) if _name(path) in arrays else leaf, tree
    )


def shapes(tree: Any) -> dict[str, tuple[int, ...]]:
    return {_name(path): leaf.shape for path, leaf in jax.tree.leaves_with_path(tree)}


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
