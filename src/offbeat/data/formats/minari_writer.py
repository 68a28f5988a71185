"""Writing a Minari dataset episode by episode.

It uses Minari's Arrow layout, in which each episode is a folder of its own. A folder is renamed
into place once it is whole, so a crash at any moment spoils no earlier episode. In one HDF5 file
it could spoil them all.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
import polars as pl

from offbeat.base.files import PARTIAL, replacing, write_text
from offbeat.envs.simulator import Episode

if TYPE_CHECKING:
    from jaxtyping import Real

# The oldest release that reads this layout and all of these spaces.
MINARI_VERSION = "0.5.2"


def metadata(
    path: Path, layout: str, observations: gym.Space, actions: gym.Space
) -> dict[str, Any]:
    """What Minari needs to know of the dataset that will be at `path`, but for its counts."""
    name = re.sub(r"[^-\w]", "_", path.resolve().name, flags=re.ASCII)
    return {
        "dataset_id": name if re.search(r".-v[0-9]+$", name) else f"{name}-v0",
        "minari_version": MINARI_VERSION,
        "data_format": layout,
        "jpeg_encoding": False,
        "observation_space": json.dumps(_describe(observations)),
        "action_space": json.dumps(_describe(actions)),
    }


class MinariWriter:
    def __init__(self, path: Path, env: gym.Env, facts: Mapping[str, Any]) -> None:
        """`facts` go into the dataset's metadata."""
        self._folder, self._spaces = path / "data", (env.observation_space, env.action_space)
        self._metadata: dict[str, Any] = {
            **metadata(path, "arrow", env.observation_space, env.action_space),
            "total_episodes": 0,
            "total_steps": 0,
            **_env_spec(env),
            **facts,
        }
        self._folder.mkdir(parents=True)
        self._write_metadata()

    @property
    def episodes(self) -> int:
        return self._metadata["total_episodes"]

    @property
    def steps(self) -> int:
        return self._metadata["total_steps"]

    def add(self, episode: Episode) -> None:
        steps = len(episode.rewards)
        # The last row carries the last observation, and zeros in the other columns.
        last_step = np.arange(steps + 1) == steps - 1
        frame = pl.DataFrame(
            [
                _column("observations", self._spaces[0], episode.observations),
                _column("actions", self._spaces[1], np.pad(episode.actions, ((0, 1), (0, 0)))),
                pl.Series("rewards", np.append(episode.rewards, 0.0)),
                pl.Series("terminations", last_step & episode.terminated),
                pl.Series("truncations", last_step & (not episode.terminated)),
            ]
        )
        unfinished = self._folder / f".{self.episodes}{PARTIAL}"
        unfinished.mkdir()
        with replacing(unfinished / "part-0.arrow") as path, path.open("wb") as file:
            # Minari takes each record batch for an episode.
            frame.write_ipc(file, record_batch_size=steps + 1)
        facts = {"id": self.episodes, "total_steps": steps, "seed": episode.seed}
        write_text(unfinished / "metadata.json", json.dumps(facts))
        unfinished.rename(self._folder / str(self.episodes))
        self._metadata["total_episodes"] += 1
        self._metadata["total_steps"] += steps
        self._write_metadata()

    def _write_metadata(self) -> None:
        write_text(self._folder / "metadata.json", json.dumps(self._metadata))


def _parts(space: gym.Space) -> list[tuple[str, gym.Space]]:
    """A dict's or tuple's parts, in the order of a flat row."""
    if isinstance(space, gym.spaces.Dict):
        return [(str(key), space[key]) for key in sorted(space.keys())]
    return (
        [(str(i), part) for i, part in enumerate(space)]
        if isinstance(space, gym.spaces.Tuple)
        else []
    )


def _width(space: gym.Space) -> int:
    return sum(_width(part) for _, part in _parts(space)) or int(np.prod(space.shape or ()))


def _column(name: str, space: gym.Space, rows: Real[np.ndarray, "rows columns"]) -> pl.Series:
    if parts := _parts(space):
        pieces = np.split(rows, np.cumsum([_width(part) for _, part in parts])[:-1], axis=1)
        columns = [_column(*part, piece) for part, piece in zip(parts, pieces, strict=True)]
        return pl.DataFrame(columns).to_struct(name)
    values = np.ascontiguousarray(rows, space.dtype)
    return pl.Series(name, values[:, 0] if isinstance(space, gym.spaces.Discrete) else values)


def _describe(space: gym.Space) -> dict[str, Any]:
    dtype = str(space.dtype)
    match space:
        case gym.spaces.Box():
            bounds = {"low": space.low.tolist(), "high": space.high.tolist()}
            return {"type": "Box", "dtype": dtype, "shape": space.shape, **bounds}
        case gym.spaces.Discrete():
            return {
                "type": "Discrete",
                "dtype": dtype,
                "start": int(space.start),
                "n": int(space.n),
            }
        case gym.spaces.MultiDiscrete():
            sizes = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"type": "MultiDiscrete", "dtype": dtype, **sizes}
        case gym.spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.array(space.n).tolist()}
        case gym.spaces.Dict():
            return {"type": "Dict", "subspaces": {k: _describe(v) for k, v in _parts(space)}}
    return {"type": "Tuple", "subspaces": [_describe(part) for _, part in _parts(space)]}


def _env_spec(env: gym.Env) -> dict[str, str]:
    try:
        return {"env_spec": env.spec.to_json()} if env.spec else {}
    except (TypeError, ValueError):  # registered with a class or function, which JSON cannot hold
        return {}
