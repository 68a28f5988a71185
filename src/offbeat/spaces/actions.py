"""Actions as networks see them: continuous values in [-1, 1], and a head for each discrete one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from offbeat.base.shapes import Int, Real


@dataclass(frozen=True)
class Heads:
    """The heads' choices lie side by side in one flat row.

    Nothing is padded, so there is no mask to forget, and one wide head does not make the narrow
    ones dear. `xp` is NumPy, jax.numpy or an `Ops`.
    """

    sizes: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def width(self) -> int:
        return sum(self.sizes)

    @cached_property
    def starts(self) -> Int[np.ndarray, "heads"]:
        """Each head's first column."""
        return np.cumsum((0, *self.sizes[:-1]), dtype=np.int32)

    @cached_property
    def _groups(self) -> tuple[list[Int[np.ndarray, "_ _"]], Int[np.ndarray, "heads"]]:
        """The columns of the heads of each size, and the order that puts those heads back."""
        sizes = np.array(self.sizes)
        columns = [self.starts[sizes == n, None] + np.arange(n) for n in np.unique(sizes)]
        return columns, np.argsort(np.argsort(sizes, kind="stable"))

    def reduce(self, function: Callable[..., Any], values: Any, xp: Any) -> Any:
        """Reduce each head, as by `xp.argmax`: from (*batch, width) to (*batch, heads)."""
        columns, order = self._groups
        if len(columns) == 1:
            return function(values.reshape(*values.shape[:-1], *columns[0].shape), axis=-1)
        parts = [function(values[..., group], axis=-1) for group in columns]
        return xp.concatenate(parts, axis=-1)[..., order]

    def best(self, values: Any, xp: Any) -> Any:
        """The index of each head's largest value."""
        return self.reduce(xp.argmax, values, xp)

    def one_hot(self, choices: Any, xp: Any) -> Any:
        """Indices (*batch, heads) as a boolean (*batch, width) that marks their columns."""
        owners = np.repeat(np.arange(len(self)), self.sizes)
        within = np.arange(self.width, dtype=np.int32) - self.starts[owners]
        even = len(set(self.sizes)) == 1
        spread = xp.repeat(choices, self.sizes[0], axis=-1) if even else choices[..., owners]
        return spread == within.reshape((1,) * (choices.ndim - 1) + (-1,))


@dataclass(frozen=True)
class ActionSpec:
    """A row of actions has the continuous values, and then the index of each head's choice."""

    continuous: int = 0
    heads: Heads | None = None

    @property
    def size(self) -> int:
        return self.continuous + len(self.heads or ())

    @property
    def width(self) -> int:
        """The columns of `encode`."""
        return self.continuous + (self.heads.width if self.heads else 0)

    def encode(self, actions: Any, xp: Any) -> Any:
        """As a network's inputs, with each choice one-hot."""
        if not self.heads:
            return actions
        hot = self.heads.one_hot(actions[..., self.continuous :], xp).astype(np.float32)
        return xp.concatenate([actions[..., : self.continuous], hot], axis=-1)

    def uniform(self, rng: np.random.Generator, rows: int) -> Real[np.ndarray, "rows action"]:
        parts: list[Any] = [rng.uniform(-1, 1, (rows, self.continuous))] if self.continuous else []
        if self.heads:
            parts.append(rng.integers(self.heads.sizes, size=(rows, len(self.heads))))
        return np.hstack(parts)

    def clip(self, actions: Real[np.ndarray, "rows action"]) -> Real[np.ndarray, "rows action"]:
        clipped = np.minimum(np.maximum(actions, -1), 1)
        if self.heads:
            clipped[:, self.continuous :] = actions[:, self.continuous :]
        return clipped
