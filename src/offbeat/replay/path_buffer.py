"""A replay of whole paths on NumPy, with the method names of garage's."""

import numbers
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from offbeat.base.errors import InputError, listing
from offbeat.base.shapes import Shaped


class PathBuffer:
    """A ring of `capacity_in_transitions` rows. New paths overwrite the oldest rows.

    A path is a dict of arrays, each of shape (T, width), with one T. The first path fixes the
    keys, the widths and the dtypes. `seed` makes the samples repeatable.
    """

    def __init__(self, capacity_in_transitions: int, seed: int | None = None) -> None:
        self._capacity = _whole_number(capacity_in_transitions, "capacity_in_transitions", 1)
        self._rng = np.random.default_rng(seed)
        self.clear()

    @property
    def n_transitions_stored(self) -> int:
        return min(self._added, self._capacity)

    def clear(self) -> None:
        """Forget every path, and the keys, widths and dtypes too."""
        self._columns: dict[str, np.ndarray] = {}
        self._added = 0
        # The first row and the length of each whole path, with rows counted since the start.
        self._paths: deque[tuple[int, int]] = deque()

    def add_path(self, path: Mapping[str, Any]) -> None:
        """Store a copy of the path. One that does not fit raises ValueError and changes nothing."""
        arrays = self._checked(path)
        length = len(next(iter(arrays.values())))
        self._columns = self._columns or {
            key: np.zeros((self._capacity, array.shape[1]), array.dtype)
            for key, array in arrays.items()
        }
        rows = self._rows(self._added, length)
        for key, array in arrays.items():
            self._columns[key][rows] = array
        self._paths.append((self._added, length))
        self._added += length
        while self._paths[0][0] < self._added - self._capacity:
            self._paths.popleft()

    def sample_transitions(self, batch_size: int) -> dict[str, Shaped[np.ndarray, "batch _"]]:
        """Rows drawn uniformly with replacement, also from paths that are partly overwritten."""
        size = _whole_number(batch_size, "batch_size", 0)
        self._refuse_if_empty()
        return self._take(self._rng.integers(self.n_transitions_stored, size=size))

    def sample_path(self) -> dict[str, Shaped[np.ndarray, "steps _"]]:
        """One path, drawn uniformly from those that are still whole."""
        self._refuse_if_empty()
        return self._take(self._rows(*self._paths[self._rng.integers(len(self._paths))]))

    def _rows(self, first: int, length: int) -> np.ndarray:
        return np.arange(first, first + length) % self._capacity

    def _take(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {key: column[rows] for key, column in self._columns.items()}

    def _refuse_if_empty(self) -> None:
        if not self._added:
            raise InputError("the buffer is empty. Call add_path before sampling.")

    def _checked(self, path: Mapping[str, Any]) -> dict[str, np.ndarray]:
        if not isinstance(path, Mapping) or not path:
            raise InputError("a path must be a dict with at least one array of shape (T, width).")
        if self._columns and path.keys() != self._columns.keys():
            raise InputError(
                f"the path has the keys {listing(path)}, but the buffer has "
                f"{listing(self._columns)}. Give the same, or call clear() first."
            )
        arrays = {key: self._checked_array(key, value) for key, value in path.items()}
        lengths = {len(array) for array in arrays.values()}
        if len(lengths) > 1:
            found = listing(f"{key} has {len(array)}" for key, array in arrays.items())
            raise InputError(f"the path's arrays differ in length: {found}. Make them equal.")
        if not 0 < (length := lengths.pop()) <= self._capacity:
            raise InputError(
                f"the path has {length:,} rows. Give one with 1 to {self._capacity:,}, which is "
                "the buffer's capacity."
            )
        return arrays

    def _checked_array(self, key: str, value: Any) -> np.ndarray:
        try:
            array = np.asarray(value)
        except ValueError:
            raise InputError(f"the rows of {key} differ in width. Make them equal.") from None
        if array.ndim != 2:
            raise InputError(
                f"{key} has shape {array.shape}, but must have shape (T, width). "
                "Use reshape(T, -1)."
            )
        if not self._columns:
            return array
        column = self._columns[key]
        if array.shape[1] != column.shape[1]:
            raise InputError(
                f"{key} has width {array.shape[1]}, but the buffer's has {column.shape[1]}. "
                "Give the same, or call clear() first."
            )
        converted = _converted(array, column.dtype)
        if converted is None:
            raise InputError(
                f"{key} has {array.dtype} values that the buffer's {column.dtype} cannot hold. "
                "Give the first path a wider dtype."
            )
        return converted


def _converted(array: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    """The array in `dtype`, or None if that loses more than a float's last digits."""
    if array.dtype == dtype:
        return array
    try:
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
    except (ValueError, TypeError, OverflowError):
        return None
    if dtype.kind == "f" and array.dtype.kind in "biuf":
        return converted if (np.isfinite(converted) == np.isfinite(array)).all() else None
    return converted if np.array_equal(converted, array) else None


def _whole_number(value: Any, name: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 or value < least:
        raise InputError(f"{name} must be a whole number, at least {least}, not {value!r}.")
    return int(float(value))
