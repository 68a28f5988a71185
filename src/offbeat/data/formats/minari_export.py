"""Writing a whole dataset in Minari's usual layout, one HDF5 file."""

import json
import logging
import os
import re
import shutil
from pathlib import Path
from typing import Any

import gymnasium as gym
import h5py
import numpy as np

from offbeat.base.errors import InputError, count
from offbeat.base.files import PARTIAL, replacing, write_text
from offbeat.data.episodes import UNKNOWN, Episodes
from offbeat.data.formats import description, minari
from offbeat.data.formats.d4rl import named_arrays
from offbeat.data.formats.minari_writer import metadata
from offbeat.spaces.kinds import MOST_CHOICES, Discrete, Group, Space

logger = logging.getLogger(__name__)


def write(data: Episodes, path: Path) -> None:
    """The episodes go into a hidden folder, which is renamed once it is whole."""
    if path.resolve().is_relative_to(minari.root().resolve()) and not re.search(
        r".-v[0-9]+$", path.name
    ):
        raise InputError(
            f"Minari finds a dataset only if it has a version. Name it {path.name}-v0."
        )
    ends = data.last_rows()
    apart = np.setdiff1d(np.flatnonzero(data.successors >= data.num_steps), ends)
    if len(apart):
        raise InputError(
            f"at {data.place(int(apart[0]))} the next observation is not the next row's, which "
            "Minari's layout cannot hold. Write a .hdf5 or .parquet file."
        )
    unknown = np.flatnonzero(data.successors[ends] == UNKNOWN)
    if cut := int((~data.episode_terminated[unknown]).sum()):
        logger.warning(
            f"Minari needs a last observation, and {count(cut, 'truncated episode')} had none, so "
            "the one before is repeated. offbeat knows that; other libraries will take it for real."
        )
    if data.rewards is None:
        logger.warning(
            "Minari needs rewards, so they are written as 0. offbeat knows they are none."
        )
    spaces = (
        _to_gym(data.observation_space, data.observations),
        _to_gym(data.action_space, data.actions),
    )
    facts = metadata(path, "hdf5", *spaces) | {
        "total_episodes": data.num_episodes,
        "total_steps": data.num_steps,
        description.KEY: description.to_text(
            data, steps=data.num_steps, unknown_last=unknown.tolist()
        ),
    }
    if data.origin.env_spec:
        facts["env_spec"] = data.origin.env_spec
    if scores := data.origin.reference_scores:
        facts |= {"ref_min_score": scores[0], "ref_max_score": scores[1]}

    place = path.absolute()
    unfinished = place.with_name(f".{place.name}.{os.getpid()}{PARTIAL}")
    try:
        (unfinished / "data").mkdir(parents=True)
        with (
            replacing(unfinished / "data/main_data.hdf5") as name,
            h5py.File(name, "w", track_order=True) as file,
        ):
            _write_episodes(data, file)
        write_text(unfinished / "data/metadata.json", json.dumps(facts))
        if not place.exists():
            unfinished.rename(place)
            return
        if (place / "data").exists():
            (place / "data").rename(unfinished / "replaced")
        try:
            (unfinished / "data").rename(place / "data")
        except BaseException:
            if (unfinished / "replaced").exists():
                (unfinished / "replaced").rename(place / "data")
            raise
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)


def _write_episodes(data: Episodes, file: h5py.File) -> None:
    finals, terminated, truncated = (
        data.next_observations(data.last_rows()),
        data.terminal_rows(),
        data.truncated_rows(),
    )
    for index, (first, length) in enumerate(
        zip(data.first_rows(), data.episode_lengths, strict=True)
    ):
        rows = slice(first, first + length)
        observations = np.concatenate([data.observations[rows], finals[index : index + 1]])
        arrays = {
            **named_arrays("observations", data.observation_space, observations),
            **named_arrays("actions", data.action_space, data.actions[rows]),
            "rewards": np.zeros(length) if data.rewards is None else data.rewards[rows],
            "terminations": terminated[rows],
            "truncations": truncated[rows],
        }
        group = file.create_group(f"episode_{index}")
        group.attrs.update({"id": index, "total_steps": int(length)})
        for name, array in arrays.items():
            group[name] = array


def _to_gym(space: Space, rows: np.ndarray) -> gym.Space:
    """The least space of Gymnasium's that holds this one."""
    if isinstance(space, Group):
        parts = {key: _to_gym(part, rows) for key, part in space.parts}
        return (
            gym.spaces.Dict({description.array_name(str(k)): v for k, v in parts.items()})
            if space.is_dict
            else gym.spaces.Tuple(parts.values())
        )
    dtype: Any = np.float64 if rows.dtype == np.float64 else np.float32
    if isinstance(space, Discrete):
        low, high = (
            np.reshape([knob[end] for knob in space.choices], space.shape) for end in (0, -1)
        )
        if low.dtype.kind == "f" or (high - low + 1).sum() > MOST_CHOICES:
            return gym.spaces.Box(low.astype(dtype), high.astype(dtype), space.shape, dtype)
        if not space.shape:
            return gym.spaces.Discrete(int(high - low + 1), start=int(low))
        return gym.spaces.MultiDiscrete(high - low + 1, start=low)
    if space.low is None or space.high is None:
        return gym.spaces.Box(-np.inf, np.inf, space.shape, dtype)
    low, high = (np.reshape(bound, space.shape).astype(dtype) for bound in (space.low, space.high))
    return gym.spaces.Box(low, high, space.shape, dtype)
