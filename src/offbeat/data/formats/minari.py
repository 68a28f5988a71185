"""Minari datasets, read directly: the library itself may make an environment while loading."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from offbeat.base.errors import InputError, about, count, listing
from offbeat.data import limits
from offbeat.data.builders import ArrayBuilder, RawStepsBuilder
from offbeat.data.episodes import Origin
from offbeat.data.formats import hdf5, metadata
from offbeat.data.raw_steps import RawSteps
from offbeat.data.trees import Tree, as_numbers, row_count, take_rows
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


def is_minari(path: Path) -> bool:
    with hdf5.open_file(path) as file:
        return "observations" not in file and bool(_episode_names(file))


def read(folder: Path, main_file: Path | None = None) -> RawSteps:
    main_file = main_file or folder / _MAIN_FILE
    header = _read_header(folder, main_file)
    spaces: Any = {key: _space(header, key) for key in ("observation_space", "action_space")}
    if main_file.is_file():
        format, episodes = "minari-hdf5", _hdf5_episodes(main_file)
    else:
        format, episodes = "minari-arrow", _arrow_episodes(folder, *spaces.values())

    builder, finals, final_rows = RawStepsBuilder(), ArrayBuilder("observations"), []
    short = []
    for name, episode in episodes:
        with about(name):
            fields, final = _steps(episode)
            if not builder.add(name, fields):
                continue
            if final is None:
                short.append(name)
            else:
                finals.append(final)
                final_rows.append(builder.rows - 1)

    steps = builder.rows
    raw = builder.build(
        next_observations=finals.build(),
        next_observation_rows=np.array(final_rows, np.int64),
        origin=_origin(header, format, short),
        **spaces,
    )
    if isinstance(header.get("total_steps"), Integral) and steps < header["total_steps"]:
        raise InputError(
            f"it is cut off: its metadata counts {header['total_steps']:,} steps, and it holds "
            f"{steps:,}. Copy or download it again."
        )
    if metadata.KEY not in header:
        return raw
    info = metadata.loads(header[metadata.KEY])
    if steps != info["steps"] or short:  # another program has added to it
        return raw
    return metadata.apply(raw, info, info["unknown_last"])


def _steps(episode: Mapping[str, Tree]) -> tuple[dict[str, Tree], Tree]:
    """An episode's steps, and its last observation if it has one."""
    columns = {name: as_numbers(episode[name], name) for name in _COLUMNS}
    observations = columns.pop("observations")
    steps, observed = row_count(**columns), row_count(observations=observations)
    if observed not in (steps, steps + 1):
        raise InputError(
            f"columns have unequal lengths: {observed:,} observations for {steps:,} actions. "
            "An episode needs one more observation than actions."
        )
    columns["observations"] = take_rows(observations, slice(steps))
    columns["terminals"] = columns.pop("terminations")
    columns["timeouts"] = columns.pop("truncations")
    return columns, take_rows(observations, slice(steps, None)) if observed > steps else None


def _episode_names(file: Any) -> list[str]:
    names = [name for name in file if re.fullmatch(r"episode_[0-9]+", name)]
    return sorted(names, key=lambda name: int(name.removeprefix("episode_")))


def _hdf5_episodes(path: Path) -> Iterator[tuple[str, dict[str, Tree]]]:
    with hdf5.open_file(path) as file:
        for name in _episode_names(file):
            group = hdf5.child(file, name)
            yield name, {column: hdf5.read_tree(group, column) for column in _COLUMNS}


def _arrow_episodes(folder: Path, *spaces: Space | None) -> Iterator[tuple[str, dict[str, Tree]]]:
    from offbeat.data.formats import arrow  # Polars is slow to import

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
                columns |= {c: take_rows(columns[c], slice(-1)) for c in _COLUMNS[1:]}
            for column, space in zip(("observations", "actions"), spaces, strict=True):
                columns[column] = _unflatten(columns[column], space)
        yield name, columns


def _unflatten(tree: Tree, space: Space | None) -> Tree:
    """Undo Arrow's layout, where arrays are flat and a tuple is a struct with numbered fields."""
    if isinstance(space, Group) and isinstance(tree, dict):
        parts = {key: _unflatten(tree[str(key)], part) for key, part in space.parts}
        return parts if space.is_dict else tuple(parts.values())
    if space and isinstance(tree, np.ndarray) and tree.shape[1:] == (space.size,):
        return tree.reshape(len(tree), *space.shape)
    return tree


def _read_header(folder: Path, main_file: Path) -> dict[str, Any]:
    """Minari's own metadata."""
    if main_file.name == _MAIN_FILE and (folder / "metadata.json").is_file():
        header = json.loads((folder / "metadata.json").read_bytes())
        if not isinstance(header, dict):
            raise ValueError("metadata.json is not a JSON object")
        return header
    # Early versions of Minari kept it inside the file.
    with hdf5.open_file(main_file) as file:
        return dict(file.attrs)


def _origin(header: Mapping[str, Any], format: str, short: list[str]) -> Origin:
    env_spec = _nested_json(header.get("env_spec"))
    # `offbeat collect` also names an environment whose spec JSON cannot hold.
    env_id = env_spec.get("id") if isinstance(env_spec, dict) else header.get("env_id")
    low, high, scores = header.get("ref_min_score"), header.get("ref_max_score"), None
    if isinstance(low, float | int) and isinstance(high, float | int) and low < high < np.inf:
        scores = float(low), float(high)
    note = (
        f"The last observation is missing from {count(len(short), 'episode')} "
        f"({listing(short, 3)}). Each loses its last transition, unless that one terminated."
    )
    return Origin(
        format,
        env_id=None if env_id is None else str(env_id),
        reference_scores=scores,
        env_spec=json.dumps(env_spec) if isinstance(env_spec, dict) else None,
        notes=(note,) if short else (),
    )


def _nested_json(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str | bytes) else value


def _space(header: Mapping[str, Any], name: str) -> Space | None:
    entry = _nested_json(header.get(name))
    try:
        return entry and _parse_space(entry, bounds=name == "action_space")
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"the metadata's {name} is malformed: {error!r}") from error


def _parse_space(entry: Mapping[str, Any], bounds: bool) -> Space:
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
            return kinds.group({k: _parse_space(v, bounds) for k, v in entry["subspaces"].items()})
        case "Tuple":
            return kinds.group([_parse_space(part, bounds) for part in entry["subspaces"]])
    raise InputError(
        f"it has a {entry['type']} space. offbeat reads boxes, discrete values, and dicts and "
        "tuples of them. Remove that part, and use Dataset.from_arrays."
    )
