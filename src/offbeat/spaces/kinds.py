"""The kinds of space, and how a value of each becomes one flat row of numbers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from offbeat.base.errors import InputError, listing
from offbeat.base.shapes import Float, Real

# Each choice costs a network input or output.
MOST_CHOICES = 100_000


@dataclass(frozen=True)
class _Array:
    shape: tuple[int, ...]
    # Actions are always one array. This is the dict or tuple that an environment takes them in.
    structure: Group | None = field(default=None, kw_only=True, repr=False)

    @cached_property
    def size(self) -> int:
        """The number of columns in a flat row."""
        return math.prod(self.shape)

    def flatten(self, value: Any, name: str) -> Real[np.ndarray, "*batch size"]:
        if self.structure and not isinstance(value, np.ndarray):
            return self.structure.flatten(value, name)
        try:
            array = np.asarray(value)
        except ValueError:
            array = np.asarray(None)
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name} must be an array of numbers with shape {self.shape}.")
        if array.shape == self.shape == (self.size,):
            return array
        if array.ndim == 0 and self.size == 1:
            return array.reshape(1)
        batch_axes = array.ndim - len(self.shape)
        if batch_axes < 0 or array.shape[batch_axes:] != self.shape:
            raise InputError(
                f"{name} has shape {array.shape}, but must have shape {self.shape}, "
                "with or without a leading batch axis."
            )
        return array.reshape(*array.shape[:batch_axes], self.size)

    def _json(self, kind: str, **entries: Any) -> dict[str, Any]:
        structure = {"structure": self.structure.to_json()} if self.structure else {}
        return {"type": kind, "shape": self.shape, **entries, **structure}


@dataclass(frozen=True)
class Box(_Array):
    """An array of real numbers. `low` and `high` are flat, and None where unknown."""

    low: tuple[float, ...] | None = None
    high: tuple[float, ...] | None = None

    @property
    def bounded(self) -> bool:
        return bool(self.low and self.high and np.isfinite(self.low + self.high).all())

    @property
    def ends(self) -> Real[np.ndarray, "2 size"]:
        """Each entry's lowest value, and then its highest."""
        return np.array([self.low, self.high], float)

    def __str__(self) -> str:
        if self.low is None or self.high is None:
            return f"continuous {list(self.shape)}"
        ranges = [f"[{low:g}, {high:g}]" for low, high in zip(self.low, self.high, strict=True)]
        bounds = ranges[0] if len(set(ranges)) == 1 else listing(ranges)
        return f"continuous {list(self.shape)} in {bounds}"

    def to_json(self) -> dict[str, Any]:
        return self._json("box", low=self.low, high=self.high)


@dataclass(frozen=True)
class Mixed(Box):
    """Actions of which some take only their `choices`. The continuous ones have none."""

    choices: tuple[tuple[float, ...], ...] = ()

    def __str__(self) -> str:
        entries = (
            f"one of {listing(f'{value:g}' for value in choices)}"
            if choices
            else f"in [{self.low[i]:g}, {self.high[i]:g}]"
            if self.low and self.high
            else "continuous"
            for i, choices in enumerate(self.choices)
        )
        return f"mixed ({'; '.join(entries)})"

    def to_json(self) -> dict[str, Any]:
        return self._json("mixed", low=self.low, high=self.high, choices=self.choices)


@dataclass(frozen=True)
class Discrete(_Array):
    """One choice (shape ()) or an array of them. `choices` has each entry's values, ascending.

    Values are ints, except for actions picked from a continuous range, which are floats.
    """

    choices: tuple[tuple[float, ...], ...]

    @property
    def ends(self) -> Real[np.ndarray, "2 size"]:
        return np.array([(dimension[0], dimension[-1]) for dimension in self.choices], float).T

    def __str__(self) -> str:
        if self.size == 1:
            values = (round(value, 6) for value in self.choices[0])
            return f"discrete ({listing(values)})"
        return f"discrete {list(self.shape)} with {listing(map(len, self.choices))} choices"

    def to_json(self) -> dict[str, Any]:
        return self._json("discrete", choices=self.choices)


@dataclass(frozen=True)
class Group:
    """A dict of spaces, sorted by key, or a tuple of them, whose keys are 0, 1, ..."""

    parts: tuple[tuple[str | int, Space], ...]

    @property
    def is_dict(self) -> bool:
        return isinstance(self.parts[0][0], str)

    @cached_property
    def size(self) -> int:
        return sum(part.size for _, part in self.parts)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a flat row."""
        return (self.size,)

    def flatten(self, value: Any, name: str) -> Real[np.ndarray, "*batch size"]:
        keys = [key for key, _ in self.parts]
        if self.is_dict and isinstance(value, Mapping):
            value = {str(key): part for key, part in value.items()}  # numbers may be keys too
        if self.is_dict and not (isinstance(value, Mapping) and all(key in value for key in keys)):
            raise InputError(f"{name} must be a dict with the keys {listing(keys)}.")
        if not self.is_dict and not (isinstance(value, tuple | list) and len(value) == len(keys)):
            raise InputError(f"{name} must be a tuple of {len(keys)} parts.")
        rows = [part.flatten(value[key], f"{name}.{key}") for key, part in self.parts]
        if len({row.shape[:-1] for row in rows}) > 1:
            raise InputError(f"the parts of {name} have different batch sizes. Make them equal.")
        return np.concatenate([as_floats(row) for row in rows], axis=-1)

    def __str__(self) -> str:
        if self.is_dict:
            return "{" + ", ".join(f"{key}: {part}" for key, part in self.parts) + "}"
        return "(" + ", ".join(str(part) for _, part in self.parts) + ")"

    def to_json(self) -> dict[str, Any]:
        if self.is_dict:
            return {"type": "dict", "parts": {key: part.to_json() for key, part in self.parts}}
        return {"type": "tuple", "parts": [part.to_json() for _, part in self.parts]}


Space = Box | Discrete | Group


def as_floats(array: Real[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    """The array as float32, or as float64 where float32 would lose something."""
    if array.dtype.kind == "f":
        wide = array.dtype.itemsize > 4
    else:
        wide = array.size > 0 and max(-int(array.min()), int(array.max())) > 2**24
    return array.astype(np.float64 if wide else np.float32, copy=False)


def box(shape: tuple[int, ...], low: Any, high: Any) -> Box:
    """A box whose bounds are broadcast to `shape`."""
    bounds = np.array([np.broadcast_to(np.asarray(b, float), shape).ravel() for b in (low, high)])
    # Environments often write float32's largest value to mean "unbounded".
    bounds = np.where(np.abs(bounds) < 1e30, bounds, np.copysign(np.inf, bounds))
    return Box(shape, tuple(bounds[0].tolist()), tuple(bounds[1].tolist()))


def discrete(sizes: Any, starts: Any = 0) -> Discrete:
    """The space in which each entry counts `sizes` values up from `starts`."""
    sizes = np.asarray(sizes, np.int64)
    if sizes.sum() > MOST_CHOICES:
        raise InputError(
            f"a discrete space with {sizes.sum():,} choices is over the limit of "
            f"{MOST_CHOICES:,}. Describe it with a few numbers instead."
        )
    pairs = zip(np.broadcast_to(starts, sizes.shape).ravel(), sizes.ravel(), strict=True)
    return Discrete(sizes.shape, tuple(tuple(range(start, start + size)) for start, size in pairs))


def group(parts: Mapping[str, Space] | list[Space]) -> Group:
    if not parts:
        raise InputError("a dict or tuple is empty. Give it at least one part.")
    if isinstance(parts, Mapping):
        return Group(tuple((str(key), parts[key]) for key in sorted(parts, key=str)))
    return Group(tuple(enumerate(parts)))


def action_space(
    choices: Sequence[tuple[float, ...]],
    ends: Any = (None, None),
    like: Box | Discrete | None = None,
) -> Box | Discrete:
    """The space whose entries have these choices, or where they have none, these `ends`."""
    shape, structure = (like.shape, like.structure) if like else ((len(choices),), None)
    if all(choices):
        return Discrete(shape, tuple(choices), structure=structure)
    low, high = (
        tuple(float(own[side] if own else end) for own, end in zip(choices, row, strict=True))
        for side, row in zip((0, -1), _ends_or_infinite(ends, len(choices)), strict=True)
    )
    if any(choices):
        return Mixed(shape, low, high, tuple(choices), structure=structure)
    return Box(shape or (1,), low, high, structure=structure)


def _ends_or_infinite(ends: Any, size: int) -> Float[np.ndarray, "2 size"]:
    known = np.broadcast_to(np.array(ends, float).reshape(2, -1), (2, size))
    return np.where(np.isnan(known), [[-np.inf], [np.inf]], known)


def as_actions(space: Space) -> Box | Discrete:
    """A dict or tuple of actions as one flat array that remembers its structure."""
    if not isinstance(space, Group):
        return space
    ends = [_ends_or_infinite(leaf.ends, leaf.size) for _, leaf in leaves(space)]
    return replace(action_space(column_choices(space), np.hstack(ends)), structure=space)


def from_json(entry: Mapping[str, Any]) -> Space:
    if entry["type"] == "dict":
        return group({key: from_json(part) for key, part in entry["parts"].items()})
    if entry["type"] == "tuple":
        return group([from_json(part) for part in entry["parts"]])
    shape, choices = tuple(entry["shape"]), tuple(map(tuple, entry.get("choices", ())))
    structure: Any = from_json(entry["structure"]) if "structure" in entry else None
    if entry["type"] == "discrete":
        return Discrete(shape, choices, structure=structure)
    low, high = (entry[end] and tuple(entry[end]) for end in ("low", "high"))
    if entry["type"] == "mixed":
        return Mixed(shape, low, high, choices, structure=structure)
    return Box(shape, low, high, structure=structure)


def leaves(space: Space, name: str = "") -> Iterator[tuple[str, Box | Discrete]]:
    """Each array of the space with its dotted name, in the order of a flat row."""
    if isinstance(space, Group):
        for key, part in space.parts:
            yield from leaves(part, f"{name}.{key}")
    else:
        yield name, space


def unflatten(space: Space, rows: Real[np.ndarray, "*batch columns"], typed: bool = False) -> Any:
    """Flat rows as an array of the space's shape, or as a dict or tuple of such.

    If they are `typed`, choices among whole numbers become integers, as Gymnasium has them.
    """
    if not isinstance(space, Group):
        array = rows.reshape((*rows.shape[:-1], *space.shape))
        return array.astype(np.int64)[()] if typed and is_whole(space) else array
    parts = {}
    for key, part in space.parts:
        parts[key], rows = unflatten(part, rows[..., : part.size], typed), rows[..., part.size :]
    return parts if space.is_dict else tuple(parts.values())


def is_whole(space: Space) -> bool:
    """Whether it is discrete, and its choices are integers."""
    return isinstance(space, Discrete) and all(isinstance(c[0], int) for c in space.choices)


def column_names(space: Space, name: str) -> list[str]:
    """A name for each column of a flat row, such as `observations.goal[2]`."""
    return [
        f"{path}[{index}]" if leaf.shape else path
        for path, leaf in leaves(space, name)
        for index in range(leaf.size)
    ]


def column_choices(space: Space) -> list[tuple[float, ...]]:
    """Each column's allowed values; empty for a continuous one."""
    return [
        choices
        for _, leaf in leaves(space)
        for choices in (leaf.choices if isinstance(leaf, Discrete | Mixed) else [()] * leaf.size)
    ]


def covers(space: Box | Discrete, part: Discrete) -> bool:
    """Whether `space` allows each of the choices of `part`, which has the same layout."""
    if not knows_values(space, part):
        return False
    if isinstance(space, Discrete) or space.low is None or space.high is None:
        return True
    # A bound that was logged as float32 may have been rounded outward.
    return all(
        low - 1e-6 * abs(low) <= choices[0] and choices[-1] <= high + 1e-6 * abs(high)
        for low, high, choices in zip(space.low, space.high, part.choices, strict=True)
    )


def within(part: Box, space: Box | Discrete) -> bool:
    """Whether `part` has the layout of `space`, and no known bound beyond it."""
    if not same_layout(part, space) or not part.low or not part.high:
        return same_layout(part, space)
    return covers(space, Discrete(part.shape, tuple(zip(part.low, part.high, strict=True))))


def knows_values(known: Space, met: Space) -> bool:
    """Whether each discrete column of `known` has all the values that it will meet in `met`."""
    columns = zip(column_choices(known), column_choices(met), strict=True)
    return all(not ours or (theirs and set(theirs) <= set(ours)) for ours, theirs in columns)


def same_layout(first: Space, second: Space) -> bool:
    """Whether flat rows of the two spaces hold the same parts in the same columns."""

    def layout(space: Space) -> list[tuple[str, tuple[int, ...]]]:
        return [(path, leaf.shape or (1,)) for path, leaf in leaves(space)]

    return layout(first) == layout(second)
