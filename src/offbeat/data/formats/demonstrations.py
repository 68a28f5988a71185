"""Demonstrations as imitation-learning libraries and courses store them."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from offbeat.base.errors import InputError, about, listing
from offbeat.base.pickles import unpickle_plain
from offbeat.data.adapt import AIRL_ARRAY, STABLE_BASELINES
from offbeat.data.builders import RawStepsBuilder
from offbeat.data.episodes import Origin
from offbeat.data.formats import d4rl
from offbeat.data.formats.d3rlpy import squeeze_discrete
from offbeat.data.raw_steps import RawSteps, match_fields
from offbeat.data.read_errors import polars_errors
from offbeat.data.trees import Tree, as_numbers, row_count, take_rows
from offbeat.envs.info import EnvInfo
from offbeat.spaces.kinds import Group, unflatten

# CS285's name first.
_ALIASES = {
    "observations": ("observation", "observations", "obs"),
    "actions": ("action", "actions", "acts"),
    "rewards": ("reward", "rewards", "rews"),
    "next_observations": ("next_observation", "next_observations", "next_obs"),
    "terminals": ("terminal", "terminals", "dones", "done", "terminations", "terminated"),
    "timeouts": ("timeouts", "truncations", "truncated"),
}
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_EXTRAS = "image_obs", "env_infos", "agent_infos", "infos"


def read_npz(path: Path) -> RawSteps:
    """imitation's layout, Stable-Baselines', or else D4RL's."""
    d4rl.check_npz(path)
    with np.load(path, allow_pickle=False) as file:

        def column(name: str) -> Tree:
            return as_numbers(d4rl.npz_array(file, name), name) if name in file else None

        if {"obs", "acts", "indices"} <= set(file):
            return _imitation_npz(column)
        if {"obs", "actions", "episode_starts"} <= set(file):
            return _stable_baselines(column)
        return d4rl.read_npz(file)


def _stable_baselines(column: Callable[[str], Tree]) -> RawSteps:
    starts = column("episode_starts").ravel()
    if not np.isin(starts, (0, 1)).all():
        raise InputError("episode_starts must be true on each episode's first row, else false.")
    return RawSteps(
        observations=column("obs"),
        actions=squeeze_discrete(column("actions")),
        rewards=column("rewards"),
        episode_ids=np.cumsum(starts, dtype=np.int64),
        origin=Origin(STABLE_BASELINES),
    )


def _imitation_npz(column: Callable[[str], Tree]) -> RawSteps:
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
    return _concatenate(paths, "imitation-npz")


def is_imitation_folder(path: Path) -> bool:
    return (path / "state.json").is_file() and any(path.glob("*.arrow"))


def read_imitation_folder(path: Path) -> RawSteps:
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

    return _concatenate(episodes(), "imitation-arrow")


def read_pickle(path: Path) -> RawSteps:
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
    return _concatenate(value, "paths-pickle")


def _concatenate(episodes: Iterable[Mapping[str, Any]], format: str) -> RawSteps:
    builder, keys = RawStepsBuilder(), set[str]()
    for number, episode in enumerate(episodes):
        keys |= episode.keys()
        with about(section := f"episode {number}"):
            builder.add(section, _episode_fields(episode))
    notes = d4rl.unused_note(sorted(keys.difference(_EXTRAS, *_ALIASES.values())))
    return builder.build(terminals_include_timeouts=True, origin=Origin(format, notes=notes))


def _episode_fields(episode: Mapping[str, Any]) -> dict[str, Tree]:
    """An episode with an observation to spare has its last next observation."""
    keys = match_fields(_ALIASES, [key for key, value in episode.items() if value is not None])
    found = {field: episode[key] for field, key in keys.items()}
    if not {"observations", "actions"} <= found.keys():
        held = listing(episode) or "nothing"
        raise InputError(f"it needs observations and actions, and has {held}.")
    steps = row_count(actions=as_numbers(found["actions"], "actions"))
    for name in "terminals", "timeouts":
        if name in found and np.ndim(found[name]) == 0:  # one flag for the whole episode
            found[name] = (np.arange(steps) == steps - 1) * found[name]
    fields = {name: as_numbers(value, name) for name, value in found.items()}
    observations = fields["observations"]
    if "next_observations" not in fields and row_count(observations=observations) == steps + 1:
        fields["observations"] = take_rows(observations, slice(-1))
        fields["next_observations"] = take_rows(observations, slice(1, None))
    return fields


def read_airl_array(path: Path, env: EnvInfo | None) -> RawSteps:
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
    if table.shape[1] < 2 * width + actions or _continuity(table, width) < 0.5 <= max(
        _continuity(table, other) for other in range(1, table.shape[1] // 2 + 1)
    ):
        raise InputError(
            f"the data does not fit {env.name}: {layout}, and its {table.shape[1]} columns are not "
            f"those of {width} observations and {actions} actions. Check --env."
        )
    if isinstance(env.observation_space, Group):
        raise InputError(
            "a flat table cannot give dict or tuple observations. Use Dataset.from_arrays."
        )
    observations, following, chosen, rest = np.split(table, np.cumsum([width, width, actions]), 1)
    note = f"Read as [observation, next observation, action], and {rest.shape[1]} columns to spare."
    return RawSteps(
        observations=unflatten(env.observation_space, observations),
        next_observations=unflatten(env.observation_space, following),
        actions=unflatten(env.action_space, chosen),
        origin=Origin(AIRL_ARRAY, notes=(note,)),
    )


def _continuity(table: np.ndarray, width: int) -> float:
    """The share of rows that begin where the row before ended, if observations are this wide."""
    rows = table[:1000]
    same = np.isclose(rows[1:, :width], rows[:-1, width : 2 * width]).all(axis=1)
    return float(same.mean()) if len(same) else 1.0
