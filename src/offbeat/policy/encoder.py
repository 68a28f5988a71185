"""A trained context encoder on NumPy: rows of experience in, a belief about the task out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from offbeat.policy.actor import Layers, forward, layer_arrays, layers_from

if TYPE_CHECKING:
    from jaxtyping import Float

SMALLEST_VARIANCE = 1e-7
_CELL = "cell_weight", "cell_bias"


class Belief(NamedTuple):
    """A Gaussian over the task's code. Without the bottleneck its variance is zero."""

    mean: Any  # (*tasks, code)
    variance: Any

    def draw(self, noise: Any) -> Any:
        """The code that standard normal `noise` gives."""
        return self.mean + self.variance**0.5 * noise


class Memory(NamedTuple):
    """All that an encoder keeps of a context, however long: sums, or a recurrent state."""

    rows: int
    state: Float[np.ndarray, "state"]


@dataclass(frozen=True, eq=False)
class Encoder:
    """`layers` read each row. With a `cell`, a GRU then reads their outputs in order."""

    layers: Layers
    bottleneck: bool
    cell: Layers = ()  # the GRU's maps of its input and of its state, and the map of its last state

    @property
    def code_size(self) -> int:
        return len((self.cell or self.layers)[-1][1]) // (1 + self.bottleneck)

    def empty(self) -> Memory:
        return Memory(0, np.zeros(len(self.cell[1][0]) if self.cell else len(self.layers[-1][1])))

    def read(self, memory: Memory, rows: Float[np.ndarray, "rows width"]) -> Memory:
        outputs, state = forward(self.layers, rows).astype(np.float64), memory.state
        if not self.cell:
            return Memory(
                memory.rows + len(rows), state + evidence(outputs, self.bottleneck, np).sum(axis=0)
            )
        for driven in forward(self.cell[:1], np.maximum(outputs, 0)):
            state = gru_step(driven, forward(self.cell[1:2], state), state, np)
        return Memory(memory.rows + len(rows), state)

    def belief(self, memory: Memory) -> Belief:
        total, count = memory.state, memory.rows
        if self.cell:
            total = evidence(forward(self.cell[2:], total), self.bottleneck, np)
            count = min(count, 1)
        return combine(total, np.array([count]), self.bottleneck, np)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return layer_arrays(self.layers) | layer_arrays(self.cell, _CELL)

    @classmethod
    def from_arrays(cls, bottleneck: bool, arrays: Mapping[str, np.ndarray]) -> Encoder:
        return cls(layers_from(arrays), bottleneck, layers_from(arrays, _CELL))


# Training uses the functions below too, with `xp` as jax.numpy.


def evidence(outputs: Any, bottleneck: bool, xp: ModuleType) -> Any:
    """What each row adds to the sums: [μ/v, 1/v], or without the bottleneck its output."""
    if not bottleneck:
        return outputs
    means, spreads = xp.split(outputs, 2, axis=-1)
    precisions = 1 / xp.maximum(xp.logaddexp(spreads, 0), SMALLEST_VARIANCE)
    return xp.concatenate([means * precisions, precisions], axis=-1)


def combine(total: Any, count: Any, bottleneck: bool, xp: ModuleType) -> Belief:
    """The belief from the summed evidence (*tasks, sums) of `count` rows (*tasks, 1).

    With no rows it is the prior: N(0, I), or without the bottleneck the code 0.
    """
    total = xp.where(count > 0, total, 0)
    if not bottleneck:
        return Belief(total / xp.maximum(count, 1), xp.zeros(total.shape))
    weighted, precision = xp.split(total, 2, axis=-1)
    precision = xp.where(count > 0, precision, 1)
    return Belief(weighted / precision, 1 / precision)


def gru_step(driven: Any, recalled: Any, state: Any, xp: ModuleType) -> Any:
    """A GRU's next state, given the linear maps (*, 3 × state) of its input and of its state."""
    size = state.shape[-1]
    gates = 0.5 + 0.5 * xp.tanh(0.5 * (driven[..., : 2 * size] + recalled[..., : 2 * size]))
    reset, keep = gates[..., :size], gates[..., size:]
    fresh = xp.tanh(driven[..., 2 * size :] + reset * recalled[..., 2 * size :])
    return keep * state + (1 - keep) * fresh
