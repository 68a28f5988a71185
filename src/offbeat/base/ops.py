"""The array operations that networks and policies are written in, so that each is written once.

The back ends are NumPy (here), JAX (`nn.ops`), and ONNX and C (`exporters`). Besides these
operations, code may use an array's arithmetic and comparisons, `shape` and `dtype`, its last axis
indexed by a slice or by constant integers, and its methods `reshape`, `astype`, `sum`, `min`, `max`
and `all`. It must not depend on the length of a batch axis, which a recording back end gives as 0.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

LAYER_NORM_EPSILON = 1e-5


class Ops:
    """A back end gives these primitives with NumPy's meanings. It may replace any method too."""

    argmax: Callable[..., Any]
    concatenate: Callable[..., Any]
    exp: Callable[..., Any]
    log: Callable[..., Any]
    logaddexp: Callable[..., Any]
    maximum: Callable[..., Any]
    minimum: Callable[..., Any]
    sqrt: Callable[..., Any]
    square: Callable[..., Any]
    tanh: Callable[..., Any]
    where: Callable[..., Any]

    def __init__(self, library: Any) -> None:
        for name in Ops.__annotations__:
            setattr(self, name, getattr(library, name))

    def dense(self, x: Any, weight: Any, bias: Any) -> Any:
        """An ensemble has a first axis of members in all three."""
        x = x @ weight
        return x + _aligned(bias, x)

    def relu(self, x: Any) -> Any:
        return self.maximum(x, 0)

    def rsqrt(self, x: Any) -> Any:
        return 1 / self.sqrt(x)

    def clip(self, x: Any, low: Any, high: Any) -> Any:
        return self.minimum(self.maximum(x, low), high)

    def layer_norm(self, x: Any, gain: Any, bias: Any) -> Any:
        x = x - x.sum(axis=-1, keepdims=True) / x.shape[-1]
        variance = self.square(x).sum(axis=-1, keepdims=True) / x.shape[-1]
        return x * self.rsqrt(variance + LAYER_NORM_EPSILON) * _aligned(gain, x) + _aligned(bias, x)

    def one_hot(self, x: Any, values: np.ndarray) -> Any:
        """Each column becomes one for each of `values`. Any other value gives only zeros."""
        columns = x.reshape(*x.shape, 1)
        hot = (columns == _aligned(values, columns)).astype(np.float32)
        return hot.reshape(*x.shape[:-1], x.shape[-1] * len(values))

    def argmin(self, x: Any, tolerance: float) -> Any:
        """The first column within `tolerance` of the lowest, so that rounding breaks no tie."""
        lowest = x <= x.min(axis=-1, keepdims=True) + tolerance
        return self.argmax(lowest.astype(np.float32), axis=-1, keepdims=True)

    def standardize(self, x: Any, mean: Any, scale: Any) -> Any:
        """(x - mean) / scale as float32. Small changes on top of a large mean must survive."""
        return ((x - mean) / scale).astype(np.float32)

    def unstandardize(self, x: Any, mean: Any, scale: Any) -> Any:
        return (mean + scale * x).astype(np.float32)

    def cast(self, x: Any, dtype: Any) -> Any:
        """To a type of 64 bits, or to the nearest that the back end has."""
        return x.astype(dtype)

    def take(self, values: np.ndarray, indices: Any) -> Any:
        return values[indices]

    def broadcast(self, row: np.ndarray, like: Any) -> Any:
        """A constant row for each row of `like`."""
        return np.broadcast_to(row, (*like.shape[:-1], len(row)))

    def apply(self, function: str, *values: Any) -> Any:
        """One of a formula's functions, by NumPy's name. True is 1, and any value but 0 is true."""
        with np.errstate(all="ignore"):
            return np.asarray(getattr(np, function)(*values), float)

    def checked(self, x: Any) -> Any:
        """Raise FloatingPointError for a NaN, if the back end can raise errors."""
        return x


class NumpyOps(Ops):
    """For one observation, NumPy's overhead is most of the time. These spellings have the least."""

    def __init__(self) -> None:
        super().__init__(np)

    def dense(self, x: Any, weight: Any, bias: Any) -> Any:
        if x.ndim > 2 or weight.ndim > 2:
            return super().dense(x, weight, bias)
        x = x.dot(weight)
        x += bias
        return x

    relu = staticmethod(functools.partial(np.maximum, np.zeros((), np.float32)))

    def checked(self, x: Any) -> Any:
        # No action may come from a NaN, which a clip or an argmax would hide.
        if b"\1" in np.isnan(x).tobytes():
            raise FloatingPointError("the network's output is NaN")
        return x


NUMPY = NumpyOps()


def sigmoid(x: Any) -> Any:
    """SciPy's takes a tenth of a second to import."""
    return np.exp(-np.logaddexp(0, -x))


def _aligned(row: Any, like: Any) -> Any:
    """With the axes of `like`, since JAX can be told to refuse implicit broadcasting."""
    return row.reshape(row.shape[:-1] + (1,) * (len(like.shape) - row.ndim) + row.shape[-1:])
