"""Logs as unbroken trajectories, and the windows of history that models are fitted on."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

from offbeat.base.chunks import chunks, constant_columns, mean_and_std
from offbeat.base.shapes import Bool, Float, Int, Real
from offbeat.data.episodes import Episodes
from offbeat.spaces.kinds import Box, column_choices, column_names


@dataclass(frozen=True, eq=False)
class Scaler:
    """Standardises a row of observations and then actions. A constant column becomes zero."""

    mean: Float[np.ndarray, "columns"]
    scale: Float[np.ndarray, "columns"]

    @classmethod
    def fit(cls, table: Float[np.ndarray, "rows columns"]) -> Scaler:
        mean, std = mean_and_std(table)
        constant = constant_columns(table)
        return cls(np.where(constant, table[0], mean), np.where(constant, 1, std))

    def __call__(
        self, raw: Real[np.ndarray, "*batch columns"]
    ) -> Float[np.ndarray, "*batch columns"]:
        return (raw - self.mean) / self.scale

    def inverse(
        self, rows: Float[np.ndarray, "*batch columns"]
    ) -> Float[np.ndarray, "*batch columns"]:
        return rows * self.scale + self.mean


@dataclass(frozen=True, eq=False)
class Trajectories:
    """Each trajectory's steps, and then a row for the observation that it ended in.

    A row holds the observation and then the action, in the plant's units.
    """

    data: Episodes
    table: Float[np.ndarray, "rows columns"]
    scaler: Scaler
    first: Int[np.ndarray, "rows"]  # the first row of each row's trajectory
    last: Int[np.ndarray, "rows"]
    steps: Int[np.ndarray, "rows"]  # each row's step in the dataset
    known: Bool[np.ndarray, "rows"]  # the next row is the logged next observation
    terminated: Bool[np.ndarray, "rows"]

    @classmethod
    def of(cls, data: Episodes, scaler: Scaler | None = None) -> Trajectories:
        own, terminal = np.arange(data.num_steps), data.terminal_rows()
        ends = np.flatnonzero((data.successors != own + 1) | terminal | (own == own[-1]))
        closed = ends[data.usable()[ends]]
        steps = np.insert(own, closed + 1, closed)
        added = closed + 1 + np.arange(len(closed))
        size = data.observations.shape[1]
        table = np.empty((len(steps), size + data.actions.shape[1]))
        for rows in chunks(*table.shape):
            table[rows, :size] = data.observations[steps[rows]]
            table[rows, size:] = data.actions[steps[rows]]
        table[added, :size] = data.next_observations(closed)
        if isinstance(space := data.action_space, Box) and space.bounded:
            np.clip(table[:, size:], *space.ends, out=table[:, size:])
        lasts = np.searchsorted(steps, ends, side="right") - 1
        lengths = np.diff(lasts, prepend=-1)
        last = np.repeat(lasts, lengths)
        goes_on = np.arange(len(steps)) < last
        return cls(
            data,
            table,
            scaler or Scaler.fit(table),
            np.repeat(lasts - lengths + 1, lengths),
            last,
            steps,
            goes_on & (data.successors[steps] >= 0),
            goes_on & terminal[steps],
        )

    @property
    def observation_size(self) -> int:
        return self.data.observations.shape[1]

    @property
    def width(self) -> int:
        return self.table.shape[1]

    @property
    def actions(self) -> Int[np.ndarray, "actions"]:
        """The actions' columns."""
        return np.arange(self.observation_size, self.width)

    @cached_property
    def names(self) -> list[str]:
        data = self.data
        return [
            *(data.observation_names or column_names(data.observation_space, "observation")),
            *(data.action_names or column_names(data.action_space, "action")),
        ]

    @cached_property
    def discrete(self) -> Bool[np.ndarray, "columns"]:
        spaces = self.data.observation_space, self.data.action_space
        return np.array([bool(choices) for space in spaces for choices in column_choices(space)])

    @cached_property
    def choices(self) -> dict[int, Float[np.ndarray, "choices"]]:
        """The standardised values of each discrete action, by its place among the actions."""
        mean, scale = (part[self.actions] for part in (self.scaler.mean, self.scaler.scale))
        found = enumerate(column_choices(self.data.action_space))
        return {i: (np.array(own) - mean[i]) / scale[i] for i, own in found if own}

    @cached_property
    def ends(self) -> Float[np.ndarray, "2 columns"]:
        """Each column's lowest and highest logged value."""
        return np.array([self.table.min(axis=0), self.table.max(axis=0)])

    @cached_property
    def varies(self) -> Bool[np.ndarray, "columns"]:
        return ~constant_columns(self.table)

    @cached_property
    def rewards(self) -> Float[np.ndarray, "rows"]:
        """Zero on a trajectory's last row."""
        assert self.data.rewards is not None
        return np.where(self.known | self.terminated, self.data.rewards[self.steps], 0.0)

    def with_history(self, lags: int) -> Bool[np.ndarray, "rows"]:
        """The transitions that have this many steps before them."""
        return self.known & (np.arange(len(self.table)) - self.first >= lags)

    def windows(
        self, rows: Int[np.ndarray, "*batch"], lags: int
    ) -> Float[np.ndarray, "*batch window"]:
        """Standardised rows t, t - 1, ..., t - lags, side by side."""
        found = self.scaler(self.table[window_rows(rows, self.first, lags, np)])
        return found.reshape(*rows.shape, (lags + 1) * self.width)

    def changes(
        self, rows: Int[np.ndarray, "*batch"], ahead: int = 1
    ) -> Float[np.ndarray, "*batch columns"]:
        """The standardised change from each row to the one `ahead` steps later."""
        later = np.clip(rows + ahead, self.first[rows], self.last[rows])
        return (self.table[later] - self.table[rows]) / self.scaler.scale


def window_rows(rows: Any, first: Any, lags: int, xp: ModuleType) -> Any:
    """Each window's rows, (*batch, lags + 1). A trajectory's first stands in for any before it."""
    back = xp.arange(lags + 1).reshape((1,) * rows.ndim + (-1,))
    return xp.maximum(rows[..., None] - back, first[rows][..., None])


def shifted(window: Any, row: Any, xp: ModuleType) -> Any:
    """The window one step later, with `row` as its newest."""
    return xp.concatenate([row, window[..., : window.shape[-1] - row.shape[-1]]], axis=-1)


def sample(
    chosen: Bool[np.ndarray, "rows"], most: int, width: int = 1
) -> Int[np.ndarray, "sample"]:
    """Up to `most` of the chosen rows, in order, and fewer for windows of a great `width`."""
    rows, most = np.flatnonzero(chosen), min(most, (1 << 23) // width)
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
