"""Checking raw steps, inferring their spaces, and flattening them into arrays."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from offbeat.base.chunks import chunks
from offbeat.base.errors import InputError, listing
from offbeat.data.limits import check_size
from offbeat.data.raw_steps import RawSteps
from offbeat.data.trees import Tree, as_numbers, named_leaves, row_count
from offbeat.spaces import kinds
from offbeat.spaces.kinds import Box, Discrete, Space

# A column of integers with a wider range is taken for a quantity, not a category.
MOST_INFERRED_CHOICES = 1000
# Whole numbers with more values than this are a dial's, such as a heater's 0 to 100.
MOST_SWITCH_VALUES = 20
_SCALARS = "rewards", "terminals", "timeouts", "step_numbers"

Locate = Callable[[int], str]  # where a row is, for a message


def validate(raw: RawSteps) -> RawSteps:
    """The same steps as flat, finite arrays of one length, with both spaces and both end flags."""
    names = "observations", "actions", *_SCALARS, "next_observations"
    found = {n: as_numbers(getattr(raw, n), n) for n in names if getattr(raw, n) is not None}
    for name in "observations", "actions":
        if name not in found:
            raise InputError(f"there are no {name}. Give an array with a row for each step.")
    for name in _SCALARS:
        if isinstance(found.get(name), dict | tuple):
            raise InputError(f"{name} is a dict or tuple. Give one array.")
    if raw.episode_ids is not None:
        found["episode_ids"] = np.atleast_1d(np.asarray(raw.episode_ids))
    following, known = found.get("next_observations"), raw.next_observation_rows
    if known is not None:  # then there are fewer of them than steps
        found.pop("next_observations", None)
    if not (steps := row_count(**found)):
        raise InputError("the data is empty: it has no steps. Check that the logs were written.")
    check_size(steps, 0)

    def locate_next(row: int) -> str:
        return raw.locate(row) if known is None else f"the end of {raw.locate(known[row])}"

    def scalars(field: str, name: str) -> np.ndarray | None:
        if (array := found.get(field)) is None:
            return None
        if array.size != steps:
            raise InputError(
                f"each row of {name} has shape {array.shape[1:]}. Give one value a row."
            )
        _check_finite(array.reshape(-1, 1), [name], raw.locate)
        return array.reshape(-1)

    observations, actions, origin = found["observations"], found["actions"], raw.origin
    space = raw.observation_space or _infer_observation_space(observations, following)
    action_space = kinds.as_actions(raw.action_space or _infer_action_space(actions))
    layout = (isinstance(actions, dict | tuple) and action_space.structure) or action_space
    observations = _flat(observations, "observations", space, origin.observation_names, raw.locate)
    if following is not None:
        following = kinds.as_floats(_flat(following, "next_observations", space, None, locate_next))
    actions = _flat(actions, "actions", layout, origin.action_names, raw.locate)
    terminals, timeouts = (_flags(scalars(n, n), n, steps, raw.locate) for n in _SCALARS[1:3])
    rewards = scalars("rewards", "rewards")
    return dataclasses.replace(
        raw,
        observations=kinds.as_floats(observations),
        next_observations=following,
        actions=actions,
        rewards=None if rewards is None else kinds.as_floats(rewards),
        terminals=terminals & ~timeouts if raw.terminals_include_timeouts else terminals,
        timeouts=timeouts,
        step_numbers=scalars("step_numbers", "t"),
        episode_ids=scalars("episode_ids", "episode_ids"),
        observation_space=space,
        action_space=action_space,
    )


def check_choices(rows: np.ndarray, space: Space, name: str, locate: Locate) -> None:
    """Refuse a value that its discrete column does not allow."""
    for column, choices in enumerate(kinds.column_choices(space)):
        if choices and len(wrong := np.flatnonzero(~np.isin(rows[:, column], choices))):
            raise InputError(
                f"{kinds.column_names(space, name)[column]} is {rows[wrong[0], column]:g} at "
                f"{locate(int(wrong[0]))}, but its space allows only {listing(choices)}. "
                "Check that the data belongs to this space."
            )


def _infer_observation_space(tree: Tree, following: Tree) -> Space:
    """`following` counts too, because a goal state may appear only as a next observation."""
    if isinstance(tree, Mapping):
        others = following if isinstance(following, Mapping) else {}
        return kinds.group({k: _infer_observation_space(v, others.get(k)) for k, v in tree.items()})
    if isinstance(tree, tuple):
        others = dict(enumerate(following)) if isinstance(following, tuple) else {}
        return kinds.group([_infer_observation_space(v, others.get(i)) for i, v in enumerate(tree)])
    arrays = [tree, following] if isinstance(following, np.ndarray) else [tree]
    if all(array.ndim == 1 and array.dtype.kind != "f" for array in arrays):
        low, high = min(int(a.min()) for a in arrays), max(int(a.max()) for a in arrays)
        if high - low < MOST_INFERRED_CHOICES and max(-low, high) < 2**24:
            return kinds.discrete(high - low + 1, low)
    return Box(tree.shape[1:] or (1,))


def _infer_action_space(actions: Tree, whole_action: bool = True) -> Space:
    """The type decides, since 0.0 and 1.0 may well be a valve's two favourite settings.

    But one array has one type, so there a switch among continuous actions is known by its values.
    """
    if isinstance(actions, Mapping):
        return kinds.group({k: _infer_action_space(v, False) for k, v in actions.items()})
    if isinstance(actions, tuple):
        return kinds.group([_infer_action_space(part, False) for part in actions])
    whole = actions.dtype.kind != "f" and actions.size
    if whole and (choices := logged_choices(actions.reshape(len(actions), -1))):
        return Discrete(actions.shape[1:], choices)
    if not whole_action:
        return Box(actions.shape[1:])
    if actions.ndim == 2 and any(switches := switch_choices(actions)):
        return kinds.action_space(switches)
    return Box(actions.shape[1:] or (1,))


def switch_choices(
    actions: np.ndarray, whole: Sequence[bool] | None = None
) -> list[tuple[float, ...]]:
    """The states of each column that is a switch beside continuous ones, and else nothing.

    A switch takes two values, or a few if its column is known to hold `whole` numbers. Where
    every column takes few, as in a step test, only 0 and 1 make one.
    """
    few = [(logged_choices(x[:, None], MOST_SWITCH_VALUES) or [()])[0] for x in actions.T]
    levels, switches = any(len(own) > 2 for own in few), []
    for own, typed in zip(few, whole or [False] * len(few), strict=True):
        if all(few):
            is_switch = own == (0, 1) and (typed or levels)
        else:
            is_switch = len(own) == 2 or (len(own) > 2 and typed)
        values = tuple(map(int, own)) if all(value % 1 == 0 for value in own) else own
        switches.append(values if is_switch else ())
    return switches


def logged_choices(
    rows: np.ndarray, most: int = MOST_INFERRED_CHOICES
) -> tuple[tuple[float, ...], ...] | None:
    """The values that each column takes, or None if one takes more than `most`."""
    kind, choices = float if rows.dtype.kind == "f" else int, []
    for column in rows.T:
        # The first rows settle it for nearly all continuous columns, without sorting the rest.
        if len(np.unique(column[: 2 * most])) > most or len(values := np.unique(column)) > most:
            return None
        choices.append(tuple(map(kind, values)))
    return tuple(choices)


def _flat(
    tree: Tree, name: str, space: Space, column_names: Sequence[str] | None, locate: Locate
) -> np.ndarray:
    """The tree's arrays side by side, with a row for each step."""
    leaves, expected = named_leaves(tree, name), dict(kinds.leaves(space, name))
    if leaves.keys() != expected.keys():
        raise InputError(f"there is {listing(leaves)}, but there should be {listing(expected)}.")
    parts = []
    for path, leaf in expected.items():
        array = leaves[path]
        if leaf.size == 0:
            raise InputError(f"{path} has no columns. Give at least one value in each row.")
        # A single value may come with or without an axis of its own.
        if (array.shape[1:] or (1,)) != (leaf.shape or (1,)):
            raise InputError(
                f"each row of {path} has shape {array.shape[1:]}, but should have {leaf.shape}."
            )
        parts.append(array.reshape(len(array), leaf.size))
    rows = parts[0] if len(parts) == 1 else np.hstack([kinds.as_floats(part) for part in parts])
    if column_names is not None and not len(column_names) == len(set(column_names)) == space.size:
        raise InputError(
            f"{name} have {space.size} columns, but {len(set(column_names))} different names. "
            "Give each column one name."
        )
    _check_finite(rows, column_names or kinds.column_names(space, name), locate)
    check_choices(rows, space, name, locate)
    return rows


def _flags(array: np.ndarray | None, name: str, steps: int, locate: Locate) -> np.ndarray:
    if array is None:
        return np.zeros(steps, bool)
    if len(wrong := np.flatnonzero((array != 0) & (array != 1))):
        raise InputError(
            f"{name} is {array[wrong[0]]:g} at {locate(int(wrong[0]))}. "
            "A flag must be 0 or 1, or true or false."
        )
    return array.astype(bool)


def _check_finite(rows: np.ndarray, names: Sequence[str], locate: Locate) -> None:
    if rows.dtype.kind != "f":
        return
    for chunk in chunks(*rows.shape):
        if not (finite := np.isfinite(rows[chunk])).all():
            row, column = np.argwhere(~finite)[0] + (chunk.start, 0)
            what = "NaN or missing" if np.isnan(rows[row, column]) else "infinite"
            raise InputError(
                f"{names[column]} is {what} at {locate(int(row))}. Mend that value, "
                "or remove the row and end the episode before it."
            )
