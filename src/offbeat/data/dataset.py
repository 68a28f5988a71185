"""`Dataset` and `load_dataset`: the public face of `Episodes`."""

from __future__ import annotations

import dataclasses
import logging
import os
from collections.abc import Sequence
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from offbeat.base.errors import count
from offbeat.base.files import as_path
from offbeat.base.shapes import Bool, Float, Int, Real
from offbeat.data.adapt import adapt
from offbeat.data.checks import find_warnings
from offbeat.data.episodes import Episodes, Origin
from offbeat.data.load import load
from offbeat.data.options import DataOptions
from offbeat.data.output import save
from offbeat.data.raw_steps import RawSteps
from offbeat.data.segmentation import to_episodes
from offbeat.envs.info import EnvInfo
from offbeat.envs.make import EnvSource
from offbeat.spaces.kinds import Box, Discrete, Space

logger = logging.getLogger(__name__)

Names = str | Sequence[str] | None
T = TypeVar("T")


class _ReadOnly(Generic[T]):
    """A member of `Episodes` that a dataset shows as its own, read-only."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, dataset: Dataset | None, owner: type | None = None) -> T:
        return self if dataset is None else getattr(dataset._episodes, self._name)  # type: ignore[return-value]

    def __set__(self, dataset: Dataset, value: T) -> None:
        raise AttributeError(f"a dataset's {self._name} cannot be changed")


class Dataset:
    """Logged steps, cut into episodes. Make one with `load_dataset` or `Dataset.from_arrays`.

    The arrays are read-only, flat and in the plant's units, with one row for each logged action.
    `num_transitions` counts the steps that terminate or whose next observation is known. For each
    column of a table that holds text, `labels` has those of its codes 0, 1, ... `period` is the
    time from one step to the next, if a table's times show it.
    """

    observations: _ReadOnly[Float[np.ndarray, "steps columns"]] = _ReadOnly()
    actions: _ReadOnly[Real[np.ndarray, "steps action"]] = _ReadOnly()
    rewards: _ReadOnly[Float[np.ndarray, "steps"] | None] = _ReadOnly()
    episode_lengths: _ReadOnly[Int[np.ndarray, "episodes"]] = _ReadOnly()
    episode_returns: _ReadOnly[Float[np.ndarray, "episodes"]] = _ReadOnly()
    episode_terminated: _ReadOnly[Bool[np.ndarray, "episodes"]] = _ReadOnly()
    num_episodes: _ReadOnly[int] = _ReadOnly()
    num_steps: _ReadOnly[int] = _ReadOnly()
    num_transitions: _ReadOnly[int] = _ReadOnly()
    observation_space: _ReadOnly[Space] = _ReadOnly()
    action_space: _ReadOnly[Box | Discrete] = _ReadOnly()
    observation_names: _ReadOnly[tuple[str, ...] | None] = _ReadOnly()
    action_names: _ReadOnly[tuple[str, ...] | None] = _ReadOnly()
    labels: _ReadOnly[dict[str, tuple[str, ...]]] = _ReadOnly()
    time_limit: _ReadOnly[int | None] = _ReadOnly()
    period: _ReadOnly[float | None] = _ReadOnly()

    def __init__(self, episodes: Episodes) -> None:
        self._episodes = episodes

    @classmethod
    def from_arrays(
        cls,
        observations: Any,
        actions: Any,
        rewards: Any = None,
        *,
        next_observations: Any = None,
        terminals: Any = None,
        timeouts: Any = None,
        episode_ids: Any = None,
        observation_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
        env: EnvSource | None = None,
        action_bounds: Any = None,
        normalized_actions: bool = False,
        time_limit: int | None = None,
        action_type: Literal["continuous", "discrete"] | None = None,
        history: int = 0,
        reward_shift: bool = False,
        cut_at_jumps: bool = False,
    ) -> Dataset:
        """Build a dataset from arrays with one row for each step, named as in D4RL.

        `observations` may be a dict or a tuple of arrays. `terminals` marks steps after which the
        task really ended, and `timeouts` those after which it was only cut off. The arguments from
        `env` on are those of `load_dataset`. Arrays are not copied, so leave them unchanged.
        """
        names = {"observation_names": observation_names, "action_names": action_names}
        given: Any = {k: tuple(map(str, v)) for k, v in names.items() if v is not None}
        raw = RawSteps(
            observations=observations,
            actions=actions,
            rewards=rewards,
            next_observations=next_observations,
            terminals=terminals,
            timeouts=timeouts,
            episode_ids=episode_ids,
            origin=Origin(**given),
        )
        # As options, these two would name a table's columns.
        options = DataOptions.pick(locals() | {"observations": None, "actions": None})
        info = None if env is None else EnvInfo.probe(env)
        return _log_warnings(adapt(to_episodes(raw), options, info))

    @property
    def warnings(self) -> list[str]:
        """What was assumed about the data, and what looks wrong in it."""
        return [str(warning) for warning in find_warnings(self._episodes)]

    def next_observations(
        self, rows: Int[np.ndarray, "rows"] | None = None
    ) -> Float[np.ndarray, "rows columns"]:
        """Those of these steps, or of all. Where one is unknown, the step's own stands in."""
        return self._episodes.next_observations(rows)

    def terminal_rows(self) -> Bool[np.ndarray, "steps"]:
        """The steps after which an episode terminated: D4RL's `terminals`."""
        return self._episodes.terminal_rows()

    def truncated_rows(self) -> Bool[np.ndarray, "steps"]:
        """The steps after which an episode was cut off: D4RL's `timeouts`."""
        return self._episodes.truncated_rows()

    def transitions(self) -> dict[str, np.ndarray]:
        """Copies of exactly the transitions that are learned from, under D4RL's names.

        A terminal transition repeats its own observation where the next one is unknown.
        """
        rows = np.flatnonzero(self._episodes.usable())
        return {
            "observations": self.observations[rows],
            "actions": self.actions[rows],
            **({} if self.rewards is None else {"rewards": self.rewards[rows]}),
            "next_observations": self.next_observations(rows),
            "terminals": self.terminal_rows()[rows],
        }

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a Minari dataset, or one file if `path` ends in .hdf5, .h5, .npz or .parquet."""
        save(self._episodes, as_path(path, "the dataset"), overwrite)

    def __repr__(self) -> str:
        return (
            f"<Dataset: {count(self.num_episodes, 'episode')}, {count(self.num_steps, 'step')}, "
            f"observations {self.observation_space}, actions {self.action_space}>"
        )


def load_dataset(
    source: Any,
    *,
    env: EnvSource | None = None,
    action_bounds: Any = None,
    normalized_actions: bool = False,
    time_limit: int | None = None,
    action_type: Literal["continuous", "discrete"] | None = None,
    history: int = 0,
    reward_shift: bool = False,
    cut_at_jumps: bool = False,
    observations: Names = None,
    actions: Names = None,
    reward: str | None = None,
    episode: str | None = None,
    terminated: str | None = None,
    truncated: str | None = None,
    time: Names = None,
    max_gap: float | None = None,
    categorical: Names = None,
    missing: Literal["error", "split", "hold"] = "error",
    decimal: Literal["point", "comma"] | None = None,
    date_order: Literal["day-first", "month-first", "year-first"] | None = None,
    encoding: str | None = None,
    header_row: int | None = None,
    sheet: str | None = None,
    long: Sequence[str] | None = None,
    file_per_tag: bool = False,
    period: float | None = None,
    time_zone: str | None = None,
    missing_values: str | float | Sequence[str | float] | None = None,
    quality: Names = None,
    check_sentinels: bool = True,
    progress: bool = True,
) -> Dataset:
    """Load a dataset. Its format is detected from its content.

    Args:
        source: a file, a folder, a glob, a Minari id, a Polars or pandas frame, or a list of these.
        env: gives the spaces, the action bounds and the time limit.
        action_bounds: one (low, high) pair, a list with a pair for each action dimension, or two
            NumPy arrays such as `(space.low, space.high)`.
        observations: a table's columns, by name or with * and ?, or formulas of them.
        actions: a table's columns, by name or with * and ?.
        reward: a table's column, or a formula such as "-abs(next(level) - target)".
        progress: show progress on standard error while a large table is read.

    The other arguments are the flags of `offbeat inspect`. What was assumed or looks wrong is
    logged, and kept in the dataset's `warnings`.
    """
    options = DataOptions.pick(locals())
    data = load(source, options, None if env is None else EnvInfo.probe(env), progress)
    recipe = data.recipe and dataclasses.replace(data.recipe, env=env)
    return _log_warnings(dataclasses.replace(data, recipe=recipe))


def episodes_of(dataset: Dataset) -> Episodes:
    return dataset._episodes


def _log_warnings(data: Episodes) -> Dataset:
    for warning in find_warnings(data):
        logger.warning(warning)
    return Dataset(data)
