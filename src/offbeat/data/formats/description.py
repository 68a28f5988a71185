"""What a dataset is beyond its arrays, as JSON.

The files that offbeat writes in other libraries' layouts carry it under the key "offbeat", where
those libraries pass over it. So a conversion loses nothing.
"""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from offbeat.base.errors import InputError
from offbeat.data.episodes import Episodes, Origin
from offbeat.data.log import Log, Tree
from offbeat.spaces.kinds import Group, Space, from_json

KEY, VERSION = "offbeat", 1
FACTS = "observation_source", "action_source", "has_ids", "has_timeouts", "time_limit"
_SPACES = "observation_space", "action_space"


def describe(data: Episodes) -> dict[str, Any]:
    info = {name: getattr(data, name) for name in FACTS}
    info |= {name: getattr(data, name).to_json() for name in _SPACES}
    origin = dataclasses.asdict(data.origin)
    # A key of its own, which readers that do not know it pass over.
    return info | {"reward_formula": origin.pop("reward_formula"), "origin": origin}


def fields_of(info: Mapping[str, Any], format: str) -> dict[str, Any]:
    """The fields of a Dataset that `describe` gave."""
    origin: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in info["origin"].items()
    }
    labels = {name: tuple(map(str, texts)) for name, texts in origin.get("labels", {}).items()}
    fields = {name: info[name] for name in FACTS} | {
        name: from_json(info[name]) for name in _SPACES
    }
    origin.update(format=format, labels=labels, reward_formula=info.get("reward_formula"))
    return fields | {"origin": Origin(**origin)}


def to_text(data: Episodes, **more: Any) -> str:
    """The description for a file in another library's layout."""
    # The notes were about reading another file.
    plain = dataclasses.replace(data, origin=dataclasses.replace(data.origin, notes=()))
    types = {name: array.dtype.name for name, array in data.arrays().items()}
    offsets = data.episode_offsets.tolist() if data.episode_offsets.any() else None
    extras = {"format_version": VERSION, "dtypes": types, "episode_offsets": offsets}
    return json.dumps(describe(plain) | extras | more)


def from_text(text: Any) -> dict[str, Any]:
    try:
        info = json.loads(text)
        newer = info["format_version"] > VERSION
    except (TypeError, RecursionError) as error:
        raise ValueError(f"offbeat's description in it is malformed: {error!r}") from error
    if newer:
        raise InputError("a newer offbeat wrote it. Upgrade offbeat.")
    return info


def described(log: Log, info: Mapping[str, Any]) -> Log:
    """The log with all that its description says. Its episodes need no second guess."""
    try:
        fields = fields_of(info, log.origin.format)
        dtypes = {name: np.dtype(dtype) for name, dtype in info["dtypes"].items()}
        if isinstance(fields["action_space"], Group) or {d.kind for d in dtypes.values()} - set(
            "biuf"
        ):
            raise TypeError("unknown types")
        facts = {name: fields.pop(name) for name in FACTS}
        facts |= {"dtypes": dtypes, "episode_offsets": info["episode_offsets"]}
    except (TypeError, AttributeError, IndexError) as error:
        raise ValueError(f"offbeat's description in it is malformed: {error!r}") from error
    # Minari's layout has zeros for no rewards. Any others were added since.
    rewards = log.rewards if "rewards" in dtypes or np.any(log.rewards) else None
    for name in "observations", "next_observations":
        fields[name] = _with_own_keys(getattr(log, name), fields["observation_space"])
    return dataclasses.replace(log, **fields, rewards=rewards, facts=facts, exact=True)


def array_name(key: str) -> str:
    """In HDF5 and .npz a slash makes a group, so one that looks the same stands in."""
    return "․" if key == "." else key.replace("/", "∕")


def _with_own_keys(tree: Tree, space: Space | None) -> Tree:
    if not (isinstance(tree, dict) and isinstance(space, Group) and space.is_dict):
        return tree
    own = {array_name(str(key)): (key, part) for key, part in space.parts}
    pairs = ((*own.get(name, (name, None)), branch) for name, branch in tree.items())
    return {key: _with_own_keys(branch, part) for key, part, branch in pairs}
