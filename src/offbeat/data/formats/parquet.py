"""The Parquet table that offbeat writes: a row for each step, and a column for each value."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from offbeat.base.errors import InputError
from offbeat.base.files import replacing
from offbeat.base.names import name_key
from offbeat.data import limits
from offbeat.data.episodes import UNKNOWN, Episodes, Origin
from offbeat.data.formats import description
from offbeat.data.formats.damage import polars_errors
from offbeat.data.log import Log
from offbeat.data.options import DataOptions
from offbeat.data.places import File, Places
from offbeat.data.tables.frames import scan
from offbeat.spaces.kinds import Box, column_choices, from_json, unflatten

_SINGLES = "reward", "terminated", "truncated", "episode"


def write(data: Episodes, path: Path) -> None:
    origin, taken = data.origin, set[str]()

    def unique(*names: str) -> list[str]:
        """A user's own column may be called reward, say."""
        result = []
        for name in names:
            free = next(n for k in itertools.count() if name_key(n := name + "_" * k) not in taken)
            taken.add(name_key(free))
            result.append(free)
        return result

    own = {
        "observations": origin.observation_names or _numbered("obs", data.observations),
        "actions": origin.action_names or _numbered("action", data.actions),
    }
    roles = {role: unique(*names) for role, names in own.items()}
    tables = {"observations": data.observations, "actions": data.actions}
    known = data.successors != UNKNOWN
    if (data.successors >= data.num_steps).any():
        tables["next_observations"] = data.next_observations()
        own["next_observations"] = own["observations"]
        roles["next_observations"] = unique(*(f"next_{name}" for name in roles["observations"]))
    columns = []
    for role, table in tables.items():
        space = data.action_space if role == "actions" else data.observation_space
        for index, choices in enumerate(column_choices(space)):
            values = pl.Series(roles[role][index], table[:, index])
            if labels := origin.labels.get(own[role][index]):
                values = pl.Series(values.name, labels, pl.Enum(labels)).gather(
                    values.cast(pl.UInt32)
                )
            elif choices and isinstance(choices[0], int):
                values = values.cast(pl.Int64)
            columns.append(
                values.set(pl.Series(~known), None) if role == "next_observations" else values
            )
    singles = {
        "reward": data.rewards,
        "terminated": data.terminal_rows(),
        "truncated": data.truncated_rows(),
        "episode": np.repeat(np.arange(data.num_episodes), data.episode_lengths),
    }
    for role, array in singles.items():
        if array is not None:
            roles[role] = unique(role)
            columns.append(pl.Series(roles[role][0], array))
    metadata = {description.KEY: description.to_text(data, columns=roles)}
    with replacing(path) as temporary, temporary.open("wb") as file, polars_errors():
        pl.DataFrame(columns).write_parquet(file, metadata=metadata)


def _numbered(stem: str, table: np.ndarray) -> list[str]:
    return [f"{stem}_{index}" for index in range(table.shape[1])]


def is_ours(path: Path) -> bool:
    with polars_errors():
        return description.KEY in _metadata(path)


def with_its_roles(path: Path, options: DataOptions) -> DataOptions:
    """When one of our files is read as a plain table, all that no flag changes stays as it was."""
    if not is_ours(path):
        return options
    info = description.from_text(_metadata(path)[description.KEY])
    roles, usual = info["columns"], {"time_limit": info["time_limit"], "categorical": []}
    for role in "observations", "actions":
        if getattr(options, role) is None:
            other = options.observations or options.actions or ()
            usual[role] = [name for name in roles[role] if name not in other]
            choices = column_choices(from_json(info[f"{role[:-1]}_space"]))
            knobs = dict(zip(roles[role], choices, strict=True))
            usual["categorical"] += [name for name in usual[role] if knobs[name]]
    usual["categorical"] = usual["categorical"] or None
    usual |= {role: roles[role][0] for role in _SINGLES if role in roles}
    space = from_json(info["action_space"])
    declared = isinstance(space, Box) and info["action_source"] != "data"
    if declared and options.actions is None and not options.action_type:
        usual["action_bounds"] = np.array(space.low), np.array(space.high)  # type: ignore[union-attr]
    return DataOptions.pick(usual | options.changes())


def _metadata(path: Path) -> dict[str, str]:
    with path.open("rb") as file:
        return pl.read_parquet_metadata(file)


def read(path: Path) -> Log:
    with polars_errors():
        info = description.from_text(_metadata(path)[description.KEY])
        (table, rows), roles = scan(path), info["columns"]
        limits.check_size(rows, 8 * rows * sum(map(len, roles.values())))
        labels = info["origin"]["labels"]

        def array(role: str, names: Sequence[str] | None = None) -> np.ndarray:
            columns = []
            for column, name in zip(roles[role], names or roles[role], strict=True):
                if column not in table.collect_schema():
                    raise InputError(
                        f"it has lost its column {column!r}. Choose columns with flags."
                    )
                values = pl.nth(table.collect_schema().names().index(column))
                if name in labels:
                    values = values.cast(pl.String).cast(pl.Enum(labels[name])).to_physical()
                columns.append(values)
            return table.select(columns).collect().to_numpy(order="c")

        names, space = info["origin"]["observation_names"], from_json(info["observation_space"])
        following = known = None
        if "next_observations" in roles:
            following = array("next_observations", names)
            known = np.flatnonzero(~np.isnan(following.astype(float, copy=False)).any(axis=1))
            following = unflatten(space, following[known])
        log = Log(
            observations=unflatten(space, array("observations", names)),
            actions=unflatten(
                from_json(info["action_space"]), array("actions", info["origin"]["action_names"])
            ),
            rewards=array("reward") if "reward" in roles else None,
            next_observations=following,
            next_observation_rows=known,
            terminals=array("terminated"),
            timeouts=array("truncated"),
            episode_ids=array("episode"),
            origin=Origin("parquet"),
            places=Places(
                (File(str(path), "frame"),), np.zeros(rows, np.int32), 2 + np.arange(rows)
            ),
        )
    return description.described(log, info)
