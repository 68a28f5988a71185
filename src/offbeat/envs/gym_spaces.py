"""From Gymnasium's spaces to offbeat's, and back."""

from typing import Any

import gymnasium as gym
import numpy as np

from offbeat.base.errors import InputError
from offbeat.base.shapes import Real
from offbeat.spaces import kinds
from offbeat.spaces.kinds import MOST_CHOICES, Box, Discrete, Group, Space, is_whole


def from_gym(space: gym.Space, bounds: bool) -> Space:
    match space:
        case gym.spaces.Box():
            return kinds.box(space.shape, space.low, space.high) if bounds else Box(space.shape)
        case gym.spaces.Discrete():
            return kinds.discrete(space.n, space.start)
        case gym.spaces.MultiDiscrete():
            return kinds.discrete(space.nvec, space.start)
        case gym.spaces.MultiBinary():
            return kinds.discrete(np.full(space.shape, 2))
        case gym.spaces.Dict():
            return kinds.group({key: from_gym(part, bounds) for key, part in space.items()})
        case gym.spaces.Tuple():
            return kinds.group([from_gym(part, bounds) for part in space])
    raise InputError(
        f"it has a {type(space).__name__} space. Wrap it so that it uses boxes, discrete values, "
        "or dicts and tuples of them."
    )


def to_gym(space: Space, dtype: Any, rename: Any = str) -> gym.Space:
    """The least space of Gymnasium's that holds this one. `rename` is applied to a dict's keys."""
    space = space if isinstance(space, Group) else space.structure or space
    if isinstance(space, Group):
        parts = {rename(str(key)): to_gym(part, dtype, rename) for key, part in space.parts}
        return gym.spaces.Dict(parts) if space.is_dict else gym.spaces.Tuple(parts.values())
    dtype = np.float64 if dtype == np.float64 else np.float32
    if not isinstance(space, Discrete) and space.low is None:
        return gym.spaces.Box(-np.inf, np.inf, space.shape, dtype)
    low, high = (end.reshape(space.shape) for end in space.ends)
    if not is_whole(space) or (high - low + 1).sum() > MOST_CHOICES:
        return gym.spaces.Box(low.astype(dtype), high.astype(dtype), space.shape, dtype)
    sizes, starts = (high - low + 1).astype(np.int64), low.astype(np.int64)
    if not space.shape:
        return gym.spaces.Discrete(int(sizes), start=int(starts))
    return gym.spaces.MultiDiscrete(sizes, start=starts)


def parts_of(space: gym.Space) -> list[tuple[Any, gym.Space]]:
    """A dict's or tuple's parts, in the order of a flat row."""
    if isinstance(space, gym.spaces.Dict):
        return [(key, space[key]) for key in sorted(space.keys(), key=str)]
    return list(enumerate(space.spaces if isinstance(space, gym.spaces.Tuple) else ()))


def width_of(space: gym.Space) -> int:
    return sum(width_of(part) for _, part in parts_of(space)) or int(np.prod(space.shape or ()))


def value_of(space: gym.Space, row: Real[np.ndarray, "columns"]) -> Any:
    """A copy of a flat row, in the structure, shapes and types that the space declares."""
    if type(space) is gym.spaces.Box and row.dtype == space.dtype:  # the usual case, quickly
        return row.reshape(space.shape).copy()
    if parts := parts_of(space):
        pieces = np.split(row, np.cumsum([width_of(part) for _, part in parts])[:-1])
        values = {key: value_of(part, x) for (key, part), x in zip(parts, pieces, strict=True)}
        return values if isinstance(space, gym.spaces.Dict) else tuple(values.values())
    array = row.reshape(space.shape or ())
    if np.dtype(space.dtype).kind != "f" and array.dtype.kind == "f":
        array = np.rint(array)
    array = array.astype(space.dtype)
    return array[()] if isinstance(space, gym.spaces.Discrete) else array
