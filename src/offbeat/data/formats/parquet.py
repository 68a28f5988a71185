"""The Parquet table that offbeat writes: a row for each step, and a column for each value."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from offbeat.base.errors import InputError
from offbeat.base.files import replacing
from offbeat.base.names import unique_name
from offbeat.data import limits
from offbeat.data.episodes import UNKNOWN, Episodes, Origin
from offbeat.data.formats import metadata
from offbeat.data.formats.arrow import scan_parquet
from offbeat.data.options import DataOptions
from offbeat.data.raw_steps import RawSteps
from offbeat.data.read_errors import polars_errors
from offbeat.data.row_origins import InputFile, RowOrigins
from offbeat.spaces.kinds import Box, Space, column_choices, from_json, unflatten

_SINGLES = "reward", "terminated", "truncated", "episode"


def write(data: Episodes, path: Path) -> None:
    taken, roles, columns = set[str](), dict[str, list[str]](), list[pl.Series]()

    def add(role: str, name: str, values: pl.Series) -> None:
        name = unique_name(name, taken, "{}_")  # a user's own column may be called reward, say
        roles.setdefault(role, []).append(name)
        columns.append(values.alias(name))

    def typed(rows: np.ndarray, space: Space, names: Sequence[str]) -> Iterator[pl.Series]:
        for name, column, choices in zip(names, rows.T, column_choices(space), strict=True):
            values = pl.Series(name, column)
            if labels := data.origin.labels.get(name):
                yield pl.Series(name, labels, pl.Enum(labels)).gather(values.cast(pl.UInt32))
            else:
                yield values.cast(pl.Int64) if choices and isinstance(choices[0], int) else values

    space = data.observation_space
    names = data.observation_names or [f"obs_{i}" for i in range(space.size)]
    for values in typed(data.observations, space, names):
        add("observations", values.name, values)
    action_names = data.action_names or [f"action_{i}" for i in range(data.action_space.size)]
    for values in typed(data.actions, data.action_space, action_names):
        add("actions", values.name, values)
    if (data.successors >= data.num_steps).any():
        unknown = pl.Series(data.successors == UNKNOWN)
        following = typed(data.next_observations(), space, names)
        for name, values in zip(roles["observations"], following, strict=True):
            add("next_observations", f"next_{name}", values.set(unknown, None))
    ids = np.repeat(np.arange(data.num_episodes), data.episode_lengths)
    singles = data.rewards, data.terminal_rows(), data.truncated_rows(), ids
    for role, array in zip(_SINGLES, singles, strict=True):
        if array is not None:
            add(role, role, pl.Series(array))
    entry = {metadata.KEY: metadata.dumps(data, columns=roles)}
    with replacing(path) as temporary, temporary.open("wb") as file, polars_errors():
        pl.DataFrame(columns).write_parquet(file, metadata=entry)


def own_metadata(path: Path) -> dict[str, Any]:
    """Empty unless offbeat wrote the file."""
    with path.open("rb") as file, polars_errors():
        text = pl.read_parquet_metadata(file).get(metadata.KEY)
    return {} if text is None else metadata.loads(text)


def with_stored_roles(path: Path, options: DataOptions) -> DataOptions:
    """When one of our files is read as a plain table, all that no flag changes stays as it was."""
    if not (info := own_metadata(path)):
        return options
    roles, categorical = info["columns"], []
    stored = {role: roles[role][0] for role in _SINGLES if role in roles}
    for role in "observations", "actions":
        if getattr(options, role) is None:
            other = options.observations or options.actions or ()
            stored[role] = [name for name in roles[role] if name not in other]
            space = from_json(info[f"{role[:-1]}_space"])
            choices = dict(zip(roles[role], column_choices(space), strict=True))
            categorical += [name for name in stored[role] if choices[name]]
    stored |= {"time_limit": info["time_limit"], "categorical": categorical or None}
    space, declared = from_json(info["action_space"]), info["action_source"] != "data"
    if isinstance(space, Box) and declared and not (options.actions or options.action_type):
        stored["action_bounds"] = tuple(space.ends)
    return DataOptions.pick(stored | options.changes())


@polars_errors()
def read(path: Path) -> RawSteps:
    info, (table, rows) = own_metadata(path), scan_parquet(path)
    roles, origin, present = info["columns"], info["origin"], table.collect_schema().names()
    limits.check_size(rows, 8 * rows * sum(map(len, roles.values())))

    def array(role: str, names: Sequence[str] | None = None) -> np.ndarray:
        columns = []
        for column, name in zip(roles[role], names or roles[role], strict=True):
            if column not in present:
                raise InputError(f"it has lost its column {column!r}. Choose columns with flags.")
            values = pl.nth(present.index(column))
            if name in origin["labels"]:
                values = values.cast(pl.String).cast(pl.Enum(origin["labels"][name])).to_physical()
            columns.append(values)
        return table.select(columns).collect().to_numpy(order="c")

    space, action_space = from_json(info["observation_space"]), from_json(info["action_space"])
    following = known = None
    if "next_observations" in roles:
        following = array("next_observations", origin["observation_names"])
        known = np.flatnonzero(~np.isnan(following.astype(float, copy=False)).any(axis=1))
        following = unflatten(space, following[known])
    raw = RawSteps(
        observations=unflatten(space, array("observations", origin["observation_names"])),
        actions=unflatten(action_space, array("actions", origin["action_names"])),
        rewards=array("reward") if "reward" in roles else None,
        next_observations=following,
        next_observation_rows=known,
        terminals=array("terminated"),
        timeouts=array("truncated"),
        episode_ids=array("episode"),
        origin=Origin("parquet"),
        row_origins=RowOrigins.of_file(InputFile(str(path), "frame"), 2 + np.arange(rows)),
    )
    return metadata.apply(raw, info)
