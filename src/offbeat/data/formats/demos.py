"""Demonstrations as imitation-learning libraries and courses store them."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from offbeat.base.errors import InputError, about, listing
from offbeat.base.pickles import unpickle_plain
from offbeat.data.episodes import Origin
from offbeat.data.formats import d4rl
from offbeat.data.formats.damage import polars_errors
from offbeat.data.joining import Pieces
from offbeat.data.log import Log, Tree, as_numbers, map_tree, named_leaves, row_count
from offbeat.envs.info import EnvInfo
from offbeat.spaces.kinds import Group, Space

STABLE_BASELINES, FLAT_TABLE = WITHOUT_END_FLAGS = "stable-baselines-npz", "airl-npy"
# CS285's name first.
_PATH_KEYS = {
    "observations": ("observation", "observations", "obs"),
    "actions": ("action", "actions", "acts"),
    "rewards": ("reward", "rewards", "rews"),
    "next_observations": ("next_observation", "next_observations", "next_obs"),
    "terminals": ("terminal", "terminals", "dones", "done", "terminations", "terminated"),
    "timeouts": ("timeouts", "truncations", "truncated"),
}
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_PATH_EXTRAS = "image_obs", "env_infos", "agent_infos", "infos"


def read_npz(path: Path) -> Log | None:
    """imitation's or Stable-Baselines' layout, or None if the file has neither."""
    with np.load(path, allow_pickle=False) as file:

        def column(name: str) -> Tree:
            return as_numbers(d4rl.npz_array(file, name), name) if name in file else None

        if {"obs", "acts", "indices"} <= set(file):
            return _imitation_npz(column)
        if {"obs", "actions", "episode_starts"} <= set(file):
            return _stable_baselines(column)
    return None


def _stable_baselines(column: Callable[[str], Tree]) -> Log:
    starts = column("episode_starts").ravel()
    if not np.isin(starts, (0, 1)).all():
        raise InputError("episode_starts must be true on each episode's first row, else false.")
    actions = column("actions")
    return Log(
        observations=column("obs"),
        # It gives a single discrete action an axis of its own.
        actions=actions[:, 0]
        if actions.dtype.kind != "f" and actions.shape[1:] == (1,)
        else actions,
        rewards=column("rewards"),
        episode_ids=np.cumsum(starts, dtype=np.int64),
        origin=Origin(STABLE_BASELINES),
    )


def _imitation_npz(column: Callable[[str], Tree]) -> Log:
    observations, actions, rewards, terminal = map(column, ("obs", "acts", "rews", "terminal"))
    cuts = column("indices").astype(np.int64).ravel()
    episodes = len(cuts) + 1
    if (np.diff(cuts, prepend=0, append=len(actions)) <= 0).any():
        raise InputError(f"indices must rise from 1 to under {len(actions):,}. Export it again.")
    for name, array, rows in (
        ("obs", observations, len(actions) + episodes),
        ("rews", rewards, len(actions)),
        ("terminal", terminal, episodes),
    ):
        if array is not None and len(array) != rows:
            raise InputError(
                f"{name} has {len(array):,} rows, but {episodes:,} episodes with "
                f"{len(actions):,} actions need {rows:,}. Export it again."
            )
    columns = {
        "obs": np.split(observations, cuts + np.arange(1, episodes)),
        "acts": np.split(actions, cuts),
        **({} if rewards is None else {"rews": np.split(rewards, cuts)}),
        **({} if terminal is None else {"terminal": terminal}),
    }
    paths = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return _join(paths, "imitation-npz")


def is_imitation_folder(path: Path) -> bool:
    return (path / "state.json").is_file() and any(path.glob("*.arrow"))


def read_imitation_folder(path: Path) -> Log:
    """A Hugging Face dataset on disk, with a row for each episode."""
    import polars as pl  # slow to import, and most formats do not need it

    state = json.loads((path / "state.json").read_bytes())
    try:
        names = [Path(entry["filename"]).name for entry in state["_data_files"]]
    except (KeyError, TypeError):
        raise ValueError("state.json does not list the data files") from None

    def episodes() -> Iterable[dict[str, Any]]:
        for name in names:
            with (path / name).open("rb") as file:
                # Polars would give the episodes before a cut, and say nothing.
                file.seek(max(0, (path / name).stat().st_size - len(_END_OF_STREAM)))
                if file.read() != _END_OF_STREAM:
                    raise EOFError(f"{name} ends too early")
                file.seek(0)
                with polars_errors():
                    frame = pl.read_ipc_stream(file)
            wanted = [c for c in ("obs", "acts", "rews", "terminal") if c in frame.columns]
            yield from frame.select(wanted).iter_rows(named=True)

    return _join(episodes(), "imitation-arrow")


def read_pickle(path: Path) -> Log:
    """A list of paths, each a dict of arrays; or one dict in D4RL's layout."""
    value = unpickle_plain(path.read_bytes())
    if isinstance(value, dict):
        if "observations" in value:
            return d4rl.read_arrays(list(value), value.__getitem__, "d4rl-pickle")
        value = [value]
    if not isinstance(value, list | tuple) or not all(isinstance(v, dict) for v in value):
        raise InputError(
            "the pickle must hold a list of paths, each a dict of arrays such as observation "
            "and action. For other layouts, use Dataset.from_arrays."
        )
    return _join(value, "paths-pickle")


def _join(paths: Iterable[Mapping[str, Any]], format: str) -> Log:
    """Episodes end to end. One with an observation to spare has its last next observation."""
    pieces, unused = Pieces(), set()
    known = set(_PATH_EXTRAS).union(*_PATH_KEYS.values())
    for number, path in enumerate(paths):
        unused |= path.keys() - known
        with about(place := f"episode {number}"):
            pieces.add(place, _path_columns(path))
    notes = (f"Not used from the file: {listing(sorted(map(str, unused)))}.",) if unused else ()
    return pieces.episodes(terminals_include_timeouts=True, origin=Origin(format, notes=notes))


def _path_columns(path: Mapping[str, Any]) -> dict[str, Tree]:
    found = {
        name: path[key]
        for name, keys in _PATH_KEYS.items()
        for key in reversed(keys)
        if path.get(key) is not None
    }
    if not {"observations", "actions"} <= found.keys():
        raise InputError(
            f"it needs observations and actions, and has {listing(path) or 'nothing'}."
        )
    steps = row_count(named_leaves(as_numbers(found["actions"], "actions"), "actions"))
    for name in "terminals", "timeouts":
        if name in found and np.ndim(found[name]) == 0:  # one flag for the whole episode
            found[name] = (np.arange(steps) == steps - 1) * found[name]
    columns = {name: as_numbers(value, name) for name, value in found.items()}
    observations = columns["observations"]
    if (
        "next_observations" not in columns
        and row_count(named_leaves(observations, "observations")) == steps + 1
    ):
        columns["observations"] = map_tree(lambda array: array[:-1], observations)
        columns["next_observations"] = map_tree(lambda array: array[1:], observations)
    return columns


def read_table(path: Path, env: EnvInfo | None) -> Log:
    """Off-policy AIRL's expert_traj.npy: rows of [s, s', a, ...], with no episode ends."""
    try:
        table = as_numbers(np.load(path, allow_pickle=False), "the array")
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise InputError(
            "it holds pickled objects, which offbeat does not run. Save a table of numbers, or "
            "pickle a plain list of dicts of arrays."
        ) from None
    layout = "a .npy file must be a table with rows of [observation, next observation, action, ...]"
    if table.ndim != 2:
        raise InputError(f"{layout}, but this has shape {table.shape}.")
    if env is None:
        raise InputError(f"{layout}, and only an environment tells their widths. Give --env.")
    width, actions = env.observation_space.size, env.action_space.size
    if table.shape[1] < 2 * width + actions or _chains(table, width) < 0.5 <= max(
        _chains(table, other) for other in range(1, table.shape[1] // 2 + 1)
    ):
        raise InputError(
            f"the data does not fit {env.name}: {layout}, and its {table.shape[1]} columns are not "
            f"those of {width} observations and {actions} actions. Check --env."
        )
    observations, following, chosen, rest = np.split(table, np.cumsum([width, width, actions]), 1)
    note = f"Read as [observation, next observation, action], and {rest.shape[1]} columns to spare."
    return Log(
        observations=_shaped(observations, env.observation_space),
        next_observations=_shaped(following, env.observation_space),
        actions=_shaped(chosen, env.action_space),
        origin=Origin(FLAT_TABLE, notes=(note,)),
    )


def _chains(table: np.ndarray, width: int) -> float:
    """The share of rows that begin where the row before ended, if observations are this wide."""
    rows = table[:1000]
    same = np.isclose(rows[1:, :width], rows[:-1, width : 2 * width]).all(axis=1)
    return float(same.mean()) if len(same) else 1.0


def _shaped(rows: np.ndarray, space: Space) -> Tree:
    if isinstance(space, Group):
        raise InputError(
            "a flat table cannot give dict or tuple observations. Use Dataset.from_arrays."
        )
    return rows.reshape(len(rows), *space.shape)
