"""A dataset's metadata as JSON: its spaces, names, labels and time limit.

The files that offbeat writes in other libraries' layouts carry it under the key "offbeat", where
those libraries pass over it. So a conversion loses nothing.
"""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from offbeat.base.errors import InputError
from offbeat.data.episodes import Episodes, Origin
from offbeat.data.raw_steps import RawSteps
from offbeat.data.trees import Tree, take_rows
from offbeat.spaces.kinds import Group, Space, from_json

KEY, VERSION = "offbeat", 1
_PLAIN = "observation_source", "action_source", "has_ids", "has_timeouts", "time_limit"
_SPACES = "observation_space", "action_space"
# These have keys of their own, which readers that do not know them pass over.
_BESIDE_ORIGIN = "reward_formula", "period", "logged_period", "formulas", "missing_values"


def to_dict(data: Episodes) -> dict[str, Any]:
    info = {name: getattr(data, name) for name in _PLAIN}
    info |= {name: getattr(data, name).to_json() for name in _SPACES}
    origin = dataclasses.asdict(data.origin)
    return info | {name: origin.pop(name) for name in _BESIDE_ORIGIN} | {"origin": origin}


def from_dict(info: Mapping[str, Any], format: str) -> dict[str, Any]:
    """The fields of `Episodes` that `to_dict` stored."""
    origin: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in info["origin"].items()}
    labels = {name: tuple(map(str, texts)) for name, texts in origin.get("labels", {}).items()}
    origin.update(format=format, labels=labels)
    origin |= {name: info[name] for name in _BESIDE_ORIGIN if name in info}
    spaces = {name: from_json(info[name]) for name in _SPACES}
    return {name: info[name] for name in _PLAIN} | spaces | {"origin": Origin(**origin)}


def dumps(data: Episodes, **more: Any) -> str:
    """The metadata for a file in another library's layout."""
    info = to_dict(data)
    info["origin"]["notes"] = ()  # they were about reading another file
    types = {name: array.dtype.name for name, array in data.arrays().items()}
    offsets = data.episode_offsets.tolist() if data.episode_offsets.any() else None
    extras = {"format_version": VERSION, "dtypes": types, "episode_offsets": offsets}
    return json.dumps(info | extras | more)


def loads(text: Any) -> dict[str, Any]:
    with _malformed():
        info = json.loads(text)
        if info["format_version"] > VERSION:
            raise InputError("a newer offbeat wrote it. Upgrade offbeat.")
    return info


def apply(raw: RawSteps, info: Mapping[str, Any], placeholders: Any = ()) -> RawSteps:
    """The steps of a file that offbeat wrote, with all that its metadata says.

    `placeholders` index the next observations that only fill a place in the file's layout.
    """
    with _malformed():
        fields = from_dict(info, raw.origin.format)
        dtypes = {name: np.dtype(dtype) for name, dtype in info["dtypes"].items()}
        numeric = all(dtype.kind in "biuf" for dtype in dtypes.values())
        if isinstance(fields["action_space"], Group) or not numeric:
            raise TypeError("unknown types")
        overrides = {name: fields.pop(name) for name in _PLAIN}
        overrides |= {"dtypes": dtypes, "episode_offsets": info["episode_offsets"]}
    # Minari's layout has zeros for no rewards. Any others were added since.
    rewards = raw.rewards if "rewards" in dtypes or np.any(raw.rewards) else None
    for name in "observations", "next_observations":
        fields[name] = _with_own_keys(getattr(raw, name), fields["observation_space"])
    fields["actions"] = _with_own_keys(raw.actions, fields["action_space"].structure)
    if isinstance(raw.actions, tuple) and not fields["action_space"].structure:
        # A plant model's environment has a part for each of a table's mixed actions.
        fields["actions"] = np.column_stack(raw.actions)
    if (rows := raw.next_observation_rows) is not None and len(placeholders):
        real = np.setdiff1d(np.arange(len(rows)), placeholders, assume_unique=True)
        fields["next_observations"] = take_rows(fields["next_observations"], real)
        fields["next_observation_rows"] = rows[real]
    return dataclasses.replace(raw, **fields, rewards=rewards, overrides=overrides, exact=True)


@contextmanager
def _malformed() -> Iterator[None]:
    try:
        yield
    except (TypeError, AttributeError, IndexError, RecursionError) as error:
        raise ValueError(f"offbeat's description in it is malformed: {error!r}") from error


def array_name(key: str) -> str:
    """In HDF5 and .npz a slash makes a group, so one that looks the same stands in."""
    return "․" if key == "." else key.replace("/", "∕")


def _with_own_keys(tree: Tree, space: Space | None) -> Tree:
    if not (isinstance(tree, dict) and isinstance(space, Group) and space.is_dict):
        return tree
    own = {array_name(str(key)): (key, part) for key, part in space.parts}
    pairs = ((*own.get(name, (name, None)), branch) for name, branch in tree.items())
    return {key: _with_own_keys(branch, part) for key, part, branch in pairs}
