"""offbeat's own exact copy of a dataset, which a run keeps when its data has no file."""

import dataclasses
from pathlib import Path
from typing import Any

from offbeat.base import store
from offbeat.data.dataset import Dataset, Origin
from offbeat.spaces.kinds import from_json

_PLAIN = "observation_source", "action_source", "has_ids", "has_timeouts", "time_limit"
_SPACES = "observation_space", "action_space"


def write(data: Dataset, path: Path) -> None:
    info = {name: getattr(data, name) for name in _PLAIN}
    info |= {name: getattr(data, name).to_json() for name in _SPACES}
    info["origin"] = dataclasses.asdict(data.origin)
    store.write(path, store.Stored("dataset", info, data.arrays()))


def read(path: Path) -> Dataset:
    stored = store.read(path, "dataset")
    origin: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in stored.info["origin"].items()
    }
    origin["format"] = "offbeat"
    fields: dict[str, Any] = {"rewards": None, **stored.arrays}
    fields |= {name: stored.info[name] for name in _PLAIN}
    fields |= {name: from_json(stored.info[name]) for name in _SPACES}
    return Dataset(**fields, origin=Origin(**origin))


def fingerprint(data: Dataset) -> str:
    """A checksum of the steps and episodes."""
    return store.checksum({}, data.arrays())
