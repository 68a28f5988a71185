"""Writing Minari datasets: a whole one at once, or one episode at a time."""

import functools
import json
import logging
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import h5py
import numpy as np
import polars as pl

from offbeat.base.errors import InputError, count
from offbeat.base.files import PARTIAL, replacing, write_text
from offbeat.data.episodes import UNKNOWN, Episodes
from offbeat.data.formats import metadata, minari
from offbeat.data.formats.d4rl import named_arrays
from offbeat.envs.gym_spaces import parts_of, to_gym, width_of
from offbeat.envs.simulator import Episode

logger = logging.getLogger(__name__)

# The oldest release that reads both layouts and all of these spaces.
MINARI_VERSION = "0.5.2"
_VERSIONED = re.compile(r".-v[0-9]+$")


def write(data: Episodes, path: Path) -> None:
    """Minari's usual layout, one HDF5 file. It goes into a hidden folder until it is whole."""
    if path.resolve().is_relative_to(minari.root().resolve()) and not _VERSIONED.search(path.name):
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
    observations = to_gym(data.observation_space, data.observations.dtype, metadata.array_name)
    actions = to_gym(data.action_space, data.actions.dtype, metadata.array_name)
    header = _header(path, "hdf5", observations, actions, data.num_episodes, data.num_steps)
    header[metadata.KEY] = metadata.dumps(data, steps=data.num_steps, unknown_last=unknown.tolist())
    if data.origin.env_spec:
        header["env_spec"] = data.origin.env_spec
    if scores := data.origin.reference_scores:
        header |= {"ref_min_score": scores[0], "ref_max_score": scores[1]}

    place = path.absolute()
    unfinished = place.with_name(f".{place.name}.{os.getpid()}{PARTIAL}")
    try:
        main_file = unfinished / "data/main_data.hdf5"
        with replacing(main_file) as name, h5py.File(name, "w", track_order=True) as file:
            _write_episodes(data, file)
        write_text(unfinished / "data/metadata.json", json.dumps(header))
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
    """Through h5py's low level, since its `create_dataset` costs far more than a short episode."""
    links, layout = h5py.h5p.create(h5py.h5p.LINK_CREATE), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    links.set_create_intermediate_group(True)
    links.set_char_encoding(h5py.h5t.CSET_UTF8)
    layout.set_obj_track_times(False)
    type_of, space_of = functools.cache(h5py.h5t.py_create), functools.cache(h5py.h5s.create_simple)
    finals = data.next_observations(data.last_rows())
    terminated, truncated = data.terminal_rows(), data.truncated_rows()
    for index, (first, last) in enumerate(zip(data.first_rows(), data.last_rows(), strict=True)):
        rows, length = slice(first, last + 1), int(last + 1 - first)
        observations = np.concatenate([data.observations[rows], finals[index : index + 1]])
        arrays = {
            **named_arrays("observations", data.observation_space, observations),
            **named_arrays("actions", data.action_space, data.actions[rows]),
            "rewards": np.zeros(length) if data.rewards is None else data.rewards[rows],
            "terminations": terminated[rows],
            "truncations": truncated[rows],
        }
        group = file.create_group(f"episode_{index}").id
        for key, number in (b"id", index), (b"total_steps", length):
            value = np.array(number, np.int64)
            kind = type_of(value.dtype)
            h5py.h5a.create(group, key, kind, space_of(())).write(value, kind)
        for name, array in arrays.items():
            kind, space = type_of(array.dtype), space_of(array.shape)
            stored = h5py.h5d.create(group, name.encode(), kind, space, layout, links)
            stored.write(h5py.h5s.ALL, h5py.h5s.ALL, np.ascontiguousarray(array), kind)


class MinariWriter:
    """Minari's Arrow layout, in which each episode is a folder of its own.

    A folder is renamed into place once it is whole, so a crash at any moment spoils no earlier
    episode. In one HDF5 file it could spoil them all.
    """

    def __init__(
        self, path: Path, env: gym.Env, facts: Mapping[str, Any], like: Episodes | None = None
    ) -> None:
        """`facts` go into the dataset's metadata, and so do the names and spaces of `like`."""
        self._described = like and _described(like, facts.get("env_id"))
        self._folder, self._spaces = path / "data", (env.observation_space, env.action_space)
        self._header = _header(path, "arrow", *self._spaces, 0, 0) | _env_spec(env) | dict(facts)
        self.episodes = self.steps = 0
        self._folder.mkdir(parents=True)
        self._write_header()

    def add(self, episode: Episode) -> None:
        steps = len(episode.rewards)
        # The last row carries the last observation, and zeros in the other columns.
        last_step = np.arange(steps + 1) == steps - 1
        columns = [
            _column("observations", self._spaces[0], episode.observations),
            _column("actions", self._spaces[1], np.pad(episode.actions, ((0, 1), (0, 0)))),
            pl.Series("rewards", np.append(episode.rewards, 0.0)),
            pl.Series("terminations", last_step & episode.terminated),
            pl.Series("truncations", last_step & (not episode.terminated)),
        ]
        unfinished = self._folder / f".{self.episodes}{PARTIAL}"
        unfinished.mkdir()
        with replacing(unfinished / "part-0.arrow") as path, path.open("wb") as file:
            # Minari takes each record batch for an episode.
            pl.DataFrame(columns).write_ipc(file, record_batch_size=steps + 1)
        facts = {"id": self.episodes, "total_steps": steps, "seed": episode.seed}
        write_text(unfinished / "metadata.json", json.dumps(facts))
        unfinished.rename(self._folder / str(self.episodes))
        self.episodes, self.steps = self.episodes + 1, self.steps + steps
        self._write_header()

    def _write_header(self) -> None:
        self._header.update(total_episodes=self.episodes, total_steps=self.steps)
        if self._described:
            self._header[metadata.KEY] = json.dumps(self._described | {"steps": self.steps})
        write_text(self._folder / "metadata.json", json.dumps(self._header))


def _described(like: Episodes, env_id: str | None) -> dict[str, Any]:
    """The metadata of other episodes with the same columns."""
    info = json.loads(metadata.dumps(like, unknown_last=[], episode_offsets=None))
    info["origin"]["env_id"] = env_id
    own = {"time_limit": None, "has_timeouts": True, "reward_formula": None}
    return info | own | {"dtypes": {"rewards": "float64"}}


def _header(
    path: Path, layout: str, observations: gym.Space, actions: gym.Space, episodes: int, steps: int
) -> dict[str, Any]:
    """Minari's own metadata, for the dataset that will be at `path`."""
    name = re.sub(r"[^-\w]", "_", path.resolve().name, flags=re.ASCII)
    return {
        "dataset_id": name if _VERSIONED.search(name) else f"{name}-v0",
        "minari_version": MINARI_VERSION,
        "data_format": layout,
        "jpeg_encoding": False,
        "observation_space": json.dumps(_to_json(observations)),
        "action_space": json.dumps(_to_json(actions)),
        "total_episodes": episodes,
        "total_steps": steps,
    }


def _column(name: str, space: gym.Space, rows: np.ndarray) -> pl.Series:
    if parts := parts_of(space):
        split = np.split(rows, np.cumsum([width_of(part) for _, part in parts])[:-1], axis=1)
        columns = [_column(str(key), part, x) for (key, part), x in zip(parts, split, strict=True)]
        return pl.DataFrame(columns).to_struct(name)
    values = np.ascontiguousarray(rows, space.dtype)
    return pl.Series(name, values[:, 0] if isinstance(space, gym.spaces.Discrete) else values)


def _to_json(space: gym.Space) -> dict[str, Any]:
    dtype = str(space.dtype)
    match space:
        case gym.spaces.Box():
            bounds = {"low": space.low.tolist(), "high": space.high.tolist()}
            return {"type": "Box", "dtype": dtype, "shape": space.shape, **bounds}
        case gym.spaces.Discrete():
            size = {"start": int(space.start), "n": int(space.n)}
            return {"type": "Discrete", "dtype": dtype, **size}
        case gym.spaces.MultiDiscrete():
            sizes = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"type": "MultiDiscrete", "dtype": dtype, **sizes}
        case gym.spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.array(space.n).tolist()}
        case gym.spaces.Dict():
            return {"type": "Dict", "subspaces": {str(k): _to_json(v) for k, v in parts_of(space)}}
    return {"type": "Tuple", "subspaces": [_to_json(part) for _, part in parts_of(space)]}


def _env_spec(env: gym.Env) -> dict[str, str]:
    try:
        return {"env_spec": env.spec.to_json()} if env.spec else {}
    except (TypeError, ValueError):  # registered with a class or function, which JSON cannot hold
        return {}
