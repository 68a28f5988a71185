"""The multilayer perceptron's forward pass, for training and for every runtime."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from offbeat.base.ops import Ops

Layers = tuple[tuple[Any, Any], ...]  # each a weight (in, out) and a bias (out,)


def mlp(
    ops: Ops,
    layers: Sequence[tuple[Any, Any]],
    x: Any,
    norms: Sequence[tuple[Any, Any]] = (),
    activation: Callable[[Any], Any] | None = None,
) -> Any:
    """Each hidden layer is linear, then layer norm if any, then `activation` or else ReLU."""
    for index, (weight, bias) in enumerate(layers[:-1]):
        x = ops.dense(x, weight, bias)
        if norms:
            x = ops.layer_norm(x, *norms[index])
        x = (activation or ops.relu)(x)
    return ops.dense(x, *layers[-1])


def halves(x: Any) -> tuple[Any, Any]:
    size = x.shape[-1] // 2
    return x[..., :size], x[..., size:]


def layer_arrays(
    layers: Layers, parts: tuple[str, str] = ("weight", "bias")
) -> dict[str, np.ndarray]:
    return {
        f"{index}/{part}": array
        for index, layer in enumerate(layers)
        for part, array in zip(parts, layer, strict=True)
    }


def layers_from(
    arrays: Mapping[str, np.ndarray], parts: tuple[str, str] = ("weight", "bias")
) -> Layers:
    indices = itertools.takewhile(lambda index: f"{index}/{parts[0]}" in arrays, itertools.count())
    return tuple((arrays[f"{i}/{parts[0]}"], arrays[f"{i}/{parts[1]}"]) for i in indices)
