"""Loading a dataset: from a file, through the checks, to what the options say."""

import dataclasses
import logging
import os
from typing import Any, Literal

from offbeat.base.errors import InputError, about
from offbeat.data.adapt import adapt
from offbeat.data.dataset import Dataset, Recipe
from offbeat.data.episodes import build_dataset
from offbeat.data.formats.detect import find, read
from offbeat.data.log import Log
from offbeat.data.options import DataOptions
from offbeat.envs.info import EnvInfo
from offbeat.envs.make import EnvSource

logger = logging.getLogger(__name__)


def load_dataset(
    source: str | os.PathLike[str],
    *,
    env: EnvSource | None = None,
    action_bounds: Any = None,
    normalized_actions: bool = False,
    time_limit: int | None = None,
    action_type: Literal["continuous", "discrete"] | None = None,
) -> Dataset:
    """Read logs from a file, a folder or a local Minari id. The format is told by content.

    Args:
        env: gives the spaces, the action bounds and the time limit.
        action_bounds: one (low, high) pair, a list with a pair for each action dimension, or two
            NumPy arrays such as `(space.low, space.high)`.
        normalized_actions: the file stores [-1, 1], and the plant takes the bounds.
        time_limit: an end flag at this step of an episode is a truncation.
        action_type: "discrete" makes each action column a choice among its logged values, and
            "continuous" takes integers for quantities.

    What was assumed or looks wrong is logged, and kept in the dataset's `warnings`.
    """
    options = DataOptions(
        action_bounds=action_bounds,
        normalized_actions=normalized_actions,
        time_limit=time_limit,
        action_type=action_type,
    )
    data = load(source, options, None if env is None else EnvInfo.probe(env))
    assert data.recipe is not None
    return _announce(dataclasses.replace(data, recipe=dataclasses.replace(data.recipe, env=env)))


def load(source: str | os.PathLike[str], options: DataOptions, env: EnvInfo | None) -> Dataset:
    """`load_dataset`, in silence."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"data must be a path or a Dataset, not a {type(source).__name__}. "
            "For arrays, use offbeat.Dataset.from_arrays."
        )
    path = find(source)
    found = read(path, env)
    with about(path):
        # Rebinding the name lets go of the log's next observations.
        found = build_dataset(found) if isinstance(found, Log) else found
        data = adapt(found, options, env)
    return dataclasses.replace(data, recipe=Recipe(str(path.absolute()), options, None))


def from_log(log: Log, options: DataOptions, env: EnvSource | None) -> Dataset:
    info = None if env is None else EnvInfo.probe(env)
    return _announce(adapt(build_dataset(log), options, info))


def _announce(data: Dataset) -> Dataset:
    for warning in data.warnings:
        logger.warning(warning)
    return data
