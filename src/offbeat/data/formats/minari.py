"""Minari datasets, read directly: the library itself may make an environment while loading."""

import dataclasses
import json
import os
import re
from collections.abc import Iterator, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from offbeat.base.errors import InputError, about, count
from offbeat.data import limits
from offbeat.data.episodes import Origin
from offbeat.data.formats import arrow, description, hdf5
from offbeat.data.joining import Pieces, Stack
from offbeat.data.log import Log, Tree, as_numbers, map_tree, named_leaves, row_count
from offbeat.spaces import kinds
from offbeat.spaces.kinds import Box, Group, Space

_MAIN_FILE = "main_data.hdf5"
_COLUMNS = "observations", "actions", "rewards", "terminations", "truncations"


def root() -> Path:
    """Where Minari keeps datasets by id."""
    return Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()


def data_folder(path: Path) -> Path | None:
    """The folder with the episodes, if `path` is a Minari dataset or that folder itself."""
    for folder in path / "data", path:
        # Other logs may have a metadata.json too, but then more files beside it.
        alone = [file.name for file in folder.glob("[!.]*") if file.is_file()] == ["metadata.json"]
        if alone or (folder / _MAIN_FILE).is_file():
            return folder
    return None


def is_hdf5(path: Path) -> bool:
    with hdf5.open_file(path) as file:
        return "observations" not in file and bool(_episode_names(file))


def read(folder: Path, main_file: Path | None = None) -> Log:
    main_file = main_file or folder / _MAIN_FILE
    metadata = _metadata(folder, main_file)
    observation_space = _space(metadata, "observation_space")
    action_space = _space(metadata, "action_space")
    if isinstance(action_space, Group):
        raise InputError("its actions are a dict or tuple. offbeat needs one array of actions.")
    in_hdf5 = main_file.is_file()
    episodes = _hdf5_episodes(main_file) if in_hdf5 else _arrow_episodes(folder)

    pieces, finals, final_rows = Pieces(), Stack("observations"), []
    for name, episode in episodes:
        with about(name):
            if not in_hdf5:
                episode["observations"] = _unflatten(episode["observations"], observation_space)
                episode["actions"] = _unflatten(episode["actions"], action_space)
            columns, final = _steps(episode)
            if pieces.add(name, columns) and final is not None:
                finals.append(final)
                final_rows.append(pieces.rows - 1)

    steps, format = pieces.rows, "minari-hdf5" if in_hdf5 else "minari-arrow"
    log = pieces.episodes(
        next_observations=finals.result(),
        next_observation_rows=np.array(final_rows, np.int64),
        observation_space=observation_space,
        action_space=action_space,
        origin=_origin(metadata, format, len(pieces) - finals.rows),
    )
    if isinstance(metadata.get("total_steps"), Integral) and steps < metadata["total_steps"]:
        raise InputError(
            f"it is cut off: its metadata counts {metadata['total_steps']:,} steps, and it holds "
            f"{steps:,}. Copy or download it again."
        )
    if description.KEY not in metadata:
        return log
    info = description.from_text(metadata[description.KEY])
    if steps != info["steps"] or finals.rows != len(pieces):  # another program has added to it
        return log
    known = np.setdiff1d(np.arange(len(pieces)), info["unknown_last"])
    following = map_tree(lambda array: array[known], log.next_observations)
    rows = np.array(final_rows, np.int64)[known]
    log = dataclasses.replace(log, next_observations=following, next_observation_rows=rows)
    return description.described(log, info)


def _steps(episode: Mapping[str, Tree]) -> tuple[dict[str, Tree], Tree]:
    """An episode's steps, and its last observation if it has one."""
    columns = {name: as_numbers(episode[name], name) for name in _COLUMNS}
    steps = row_count({name: columns[name] for name in _COLUMNS[1:]})
    observations = columns["observations"]
    observed = row_count(named_leaves(observations, "observations"))
    if observed not in (steps, steps + 1):
        raise InputError(
            f"columns have unequal lengths: {observed:,} observations for {steps:,} actions. "
            "An episode needs one more observation than actions."
        )
    columns["observations"] = map_tree(lambda array: array[:steps], observations)
    columns["terminals"] = columns.pop("terminations")
    columns["timeouts"] = columns.pop("truncations")
    final = map_tree(lambda array: array[steps:], observations) if observed > steps else None
    return columns, final


def _episode_names(file: Any) -> list[str]:
    names = [name for name in file if re.fullmatch(r"episode_[0-9]+", name)]
    return sorted(names, key=lambda name: int(name.removeprefix("episode_")))


def _hdf5_episodes(path: Path) -> Iterator[tuple[str, dict[str, Tree]]]:
    with hdf5.open_file(path) as file:
        for name in _episode_names(file):
            group = hdf5.child(file, name)
            yield name, {column: hdf5.read_tree(group, column) for column in _COLUMNS}


def _arrow_episodes(folder: Path) -> Iterator[tuple[str, dict[str, Tree]]]:
    numbered = [path for path in folder.iterdir() if re.fullmatch("[0-9]+", path.name)]
    for path in sorted(numbered, key=lambda path: int(path.name)):
        name = f"episode {path.name}"
        with about(name):
            files = list(path.glob("part-*"))
            columns = arrow.read_columns(files[0], _COLUMNS) if len(files) == 1 else {}
            if len(columns) < len(_COLUMNS):
                raise InputError(f"it needs one part-0 file with {', '.join(_COLUMNS)}.")
            # The last row only carries the last observation, and is padded with zeros. If it
            # holds an end flag it is a real step, and that observation was never stored.
            if not (columns["terminations"][-1:].any() or columns["truncations"][-1:].any()):
                columns |= {c: map_tree(lambda array: array[:-1], columns[c]) for c in _COLUMNS[1:]}
        yield name, columns


def _unflatten(tree: Tree, space: Space | None) -> Tree:
    """Undo Arrow's layout, where arrays are flat and a tuple is a struct with numbered fields."""
    if isinstance(space, Group) and isinstance(tree, dict):
        parts = {key: _unflatten(tree[str(key)], part) for key, part in space.parts}
        return parts if space.is_dict else tuple(parts.values())
    if space and isinstance(tree, np.ndarray) and tree.shape[1:] == (space.size,):
        return tree.reshape(len(tree), *space.shape)
    return tree


def _metadata(folder: Path, main_file: Path) -> dict[str, Any]:
    if main_file.name == _MAIN_FILE and (folder / "metadata.json").is_file():
        metadata = json.loads((folder / "metadata.json").read_bytes())
        if not isinstance(metadata, dict):
            raise ValueError("metadata.json is not a JSON object")
        return metadata
    # Early versions of Minari kept the metadata inside the file.
    with hdf5.open_file(main_file) as file:
        return dict(file.attrs)


def _origin(metadata: Mapping[str, Any], format: str, without_final: int) -> Origin:
    env_spec = _nested_json(metadata.get("env_spec"))
    # `offbeat collect` also names an environment whose spec JSON cannot hold.
    env_id = env_spec.get("id") if isinstance(env_spec, dict) else metadata.get("env_id")
    low, high = metadata.get("ref_min_score"), metadata.get("ref_max_score")
    scored = isinstance(low, float | int) and isinstance(high, float | int) and low < high < np.inf
    note = (
        f"The last observation is missing from {count(without_final, 'episode')}. Each loses its "
        "last transition, unless that one terminated."
    )
    return Origin(
        format,
        env_id=None if env_id is None else str(env_id),
        reference_scores=(float(metadata["ref_min_score"]), float(metadata["ref_max_score"]))
        if scored
        else None,
        env_spec=json.dumps(env_spec) if isinstance(env_spec, dict) else None,
        notes=(note,) if without_final else (),
    )


def _nested_json(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str | bytes) else value


def _space(metadata: Mapping[str, Any], name: str) -> Space | None:
    entry = _nested_json(metadata.get(name))
    try:
        return entry and _convert(entry, bounds=name == "action_space")
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"the metadata's {name} is malformed: {error!r}") from error


def _convert(entry: Mapping[str, Any], bounds: bool) -> Space:
    match entry["type"]:
        case "Box":
            shape = tuple(entry["shape"])
            limits.check_row_shape("it", shape, np.dtype(entry.get("dtype", "float32")))
            return kinds.box(shape, entry["low"], entry["high"]) if bounds else Box(shape)
        case "Discrete":
            return kinds.discrete(entry["n"], entry.get("start", 0))
        case "MultiDiscrete":
            return kinds.discrete(entry["nvec"], entry.get("start", 0))
        case "MultiBinary":
            return kinds.discrete(np.full(entry["n"], 2))
        case "Dict":
            return kinds.group({k: _convert(v, bounds) for k, v in entry["subspaces"].items()})
        case "Tuple":
            return kinds.group([_convert(part, bounds) for part in entry["subspaces"]])
    raise InputError(
        f"it has a {entry['type']} space. offbeat reads boxes, discrete values, and dicts and "
        "tuples of them. Remove that part, and use Dataset.from_arrays."
    )
