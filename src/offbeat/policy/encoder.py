"""A trained context encoder: transitions in, a belief about the task out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from offbeat.base.ops import NUMPY, Ops
from offbeat.base.shapes import Float
from offbeat.policy.mlp import Layers, halves, layer_arrays, layers_from, mlp

SMALLEST_VARIANCE = 1e-7
_CELL = "cell_weight", "cell_bias"


class Belief(NamedTuple):
    """A Gaussian over the latent task variable. Without the bottleneck its variance is zero."""

    mean: Any  # (*tasks, latent)
    variance: Any

    def draw(self, noise: Any) -> Any:
        """The latent variable that standard normal `noise` gives."""
        return self.mean + self.variance**0.5 * noise


@dataclass(frozen=True, eq=False)
class Encoder:
    """`layers` read each row. With a `cell`, a GRU then reads their outputs in order.

    Its memory of a context, however long, is the number of rows followed by sums or a GRU's state.
    """

    layers: Layers
    bottleneck: bool
    cell: Layers = ()  # the GRU's maps of its input and of its state, and the map of its last state

    @property
    def latent_size(self) -> int:
        return len((self.cell or self.layers)[-1][1]) // (1 + self.bottleneck)

    @property
    def memory_size(self) -> int:
        return 1 + len(self.layers[-1][1])

    def read(self, memory: Any, row: Any, ops: Ops) -> Any:
        """Each memory after one more row."""
        return self._add(memory, self._features(row, memory.dtype, ops), 1, ops)

    def read_all(
        self, memory: Float[np.ndarray, "memory"], rows: Float[np.ndarray, "rows width"]
    ) -> Float[np.ndarray, "memory"]:
        """One memory after these rows in order."""
        features = self._features(rows, memory.dtype, NUMPY)
        if not self.cell:
            return self._add(memory, features.sum(axis=0), len(rows), NUMPY)
        for row in features:
            memory = self._add(memory, row, 1, NUMPY)
        return memory

    def belief(self, memory: Any, ops: Ops = NUMPY) -> Belief:
        count, total = memory[..., :1], memory[..., 1:]
        if self.cell:
            total = evidence(ops, ops.dense(total, *self.cell[2]), self.bottleneck)
            count = ops.minimum(count, 1)
        return posterior(ops, total, count, self.bottleneck)

    def _features(self, rows: Any, dtype: Any, ops: Ops) -> Any:
        outputs = ops.checked(mlp(ops, self.layers, rows)).astype(dtype)
        if self.cell:
            return ops.checked(ops.dense(ops.relu(outputs), *self.cell[0]))
        return evidence(ops, outputs, self.bottleneck)

    def _add(self, memory: Any, features: Any, rows: int, ops: Ops) -> Any:
        state = memory[..., 1:]
        if self.cell:
            state = gru_step(ops, features, ops.dense(state, *self.cell[1]), state)
        else:
            state = state + features
        return ops.concatenate([memory[..., :1] + rows, state], axis=-1)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return layer_arrays(self.layers) | layer_arrays(self.cell, _CELL)

    @classmethod
    def from_arrays(cls, bottleneck: bool, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(layers_from(arrays), bottleneck, layers_from(arrays, _CELL))


def evidence(ops: Ops, outputs: Any, bottleneck: bool) -> Any:
    """What each row adds to the sums: [μ/v, 1/v], or without the bottleneck its output."""
    if not bottleneck:
        return outputs
    means, spreads = halves(outputs)
    precisions = 1 / ops.maximum(ops.logaddexp(spreads, 0), SMALLEST_VARIANCE)
    return ops.concatenate([means * precisions, precisions], axis=-1)


def posterior(ops: Ops, total: Any, count: Any, bottleneck: bool) -> Belief:
    """The belief from the summed evidence (*tasks, sums) of `count` rows (*tasks, 1).

    With no rows it is the prior: N(0, I), or without the bottleneck 0.
    """
    total = ops.where(count > 0, total, 0)
    if not bottleneck:
        return Belief(total / ops.maximum(count, 1), total - total)
    weighted, precision = halves(total)
    precision = ops.where(count > 0, precision, 1)
    return Belief(weighted / precision, 1 / precision)


def gru_step(ops: Ops, driven: Any, recalled: Any, state: Any) -> Any:
    """A GRU's next state, given the linear maps (*, 3 × state) of its input and of its state."""
    size = state.shape[-1]
    gates = 0.5 + 0.5 * ops.tanh(0.5 * (driven[..., : 2 * size] + recalled[..., : 2 * size]))
    reset, keep = halves(gates)
    fresh = ops.tanh(driven[..., 2 * size :] + reset * recalled[..., 2 * size :])
    return keep * state + (1 - keep) * fresh
