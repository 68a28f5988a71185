"""Logged steps in raw units, cut into episodes. `Dataset` is their public face."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from offbeat.base.errors import InputError
from offbeat.base.formulas import Formula
from offbeat.base.shapes import Bool, Float, Int, Real
from offbeat.data.options import DataOptions
from offbeat.data.row_origins import RowOrigins
from offbeat.envs.make import EnvSource
from offbeat.spaces.kinds import Box, Discrete, Space

UNKNOWN = -1  # in `successors`: the next observation was not logged


def same_period(first: float, second: float) -> bool:
    """A logger's clock may run a little fast or slow."""
    return math.isclose(first, second, rel_tol=0.05)


@dataclass(frozen=True)
class Origin:
    """What a file says beyond its steps."""

    format: str = "arrays"
    env_id: str | None = None
    reference_scores: tuple[float, float] | None = None  # a random and an expert return
    observation_names: tuple[str, ...] | None = None
    action_names: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()  # what was assumed or dropped while reading
    # For each named column of categories, the labels of its codes 0, 1, ...
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    env_spec: str | None = None  # Gymnasium's JSON, kept for Minari and never acted on
    reward_formula: str | None = None  # what a table's rewards were computed with
    period: float | None = None  # from one step to the next: --period, or else seconds
    logged_period: float | None = None  # that of the table's own rows, if they are evenly spaced
    # The observations that are computed, and the numbers that stood for no reading, by column.
    formulas: Mapping[str, Formula] = field(default_factory=dict)
    missing_values: Mapping[str, Sequence[float]] = field(default_factory=dict)


@dataclass(frozen=True)
class LoadArguments:
    """How to load a dataset from its files again."""

    paths: tuple[str, ...]  # none if it came from frames
    options: DataOptions
    env: EnvSource | None


@dataclass(frozen=True, eq=False, repr=False)
class Episodes:
    """The arrays are read-only, flat and in the plant's units, with one row for each action."""

    observations: Float[np.ndarray, "steps columns"]
    actions: Real[np.ndarray, "steps action"]
    rewards: Float[np.ndarray, "steps"] | None
    episode_lengths: Int[np.ndarray, "episodes"]
    episode_terminated: Bool[np.ndarray, "episodes"]
    # Steps that came before each episode's first row, where a log begins in mid-episode.
    episode_offsets: Int[np.ndarray, "episodes"]
    observation_space: Space
    action_space: Box | Discrete

    # Most next observations are the next row, so only the others are kept. A successor counts
    # through `observations` and on into `extra_observations`.
    successors: Int[np.ndarray, "steps"]
    extra_observations: Float[np.ndarray, "extra columns"]

    origin: Origin = field(default_factory=Origin)
    # Who decided each space; "data" means that it was inferred.
    observation_source: Literal["environment", "file", "data"] = "data"
    action_source: Literal["flag", "environment", "file", "data"] = "data"
    has_ids: bool = False
    has_timeouts: bool = False
    time_limit: int | None = None
    history: int = 0  # earlier steps that a policy is to see; the arrays do not hold them
    places: RowOrigins | None = None  # without them, messages count the arrays' rows
    recipe: LoadArguments | None = None

    def __post_init__(self) -> None:
        for name, array in self.arrays().items():
            view = array.view()
            view.flags.writeable = False
            object.__setattr__(self, name, view)

    @property
    def num_steps(self) -> int:
        """The number of logged actions."""
        return len(self.actions)

    @property
    def num_episodes(self) -> int:
        return len(self.episode_lengths)

    @property
    def num_transitions(self) -> int:
        """The number of steps that terminate or whose next observation is known."""
        return int(self.usable().sum())

    @property
    def episode_returns(self) -> Float[np.ndarray, "episodes"]:
        if self.rewards is None:
            raise InputError("the data has no rewards, so it has no returns.")
        return np.add.reduceat(self.rewards, self.first_rows(), dtype=np.float64)

    @property
    def labels(self) -> dict[str, tuple[str, ...]]:
        """For each column of a table that holds text, the labels of its codes 0, 1, ..."""
        return dict(self.origin.labels)

    @property
    def observation_names(self) -> tuple[str, ...] | None:
        return self.origin.observation_names

    @property
    def action_names(self) -> tuple[str, ...] | None:
        return self.origin.action_names

    @property
    def period(self) -> float | None:
        return self.origin.period

    def next_observations(
        self, rows: Int[np.ndarray, "rows"] | None = None
    ) -> Float[np.ndarray, "rows columns"]:
        """Where a step's is unknown, its own observation stands in."""
        rows = np.arange(self.num_steps) if rows is None else rows
        successors = self.successors[rows]
        extra = successors >= self.num_steps
        following = self.observations[np.where(extra | (successors == UNKNOWN), rows, successors)]
        following[extra] = self.extra_observations[successors[extra] - self.num_steps]
        return following

    def place(self, step: int) -> str:
        """Where a step is in the user's files, for a message."""
        return self.places.locate(step) if self.places else f"row {step}"

    def with_note(self, note: str, **changes: Any) -> Self:
        """A copy with some fields changed, and a note that says why."""
        origin = dataclasses.replace(self.origin, notes=(*self.origin.notes, note))
        return dataclasses.replace(self, origin=origin, **changes)

    def arrays(self) -> dict[str, np.ndarray]:
        """The array fields, by name."""
        return {name: v for name, v in vars(self).items() if isinstance(v, np.ndarray)}

    def last_rows(self) -> Int[np.ndarray, "episodes"]:
        return np.cumsum(self.episode_lengths) - 1

    def first_rows(self) -> Int[np.ndarray, "episodes"]:
        return np.cumsum(self.episode_lengths) - self.episode_lengths

    def terminal_rows(self) -> Bool[np.ndarray, "steps"]:
        terminal = np.zeros(self.num_steps, bool)
        terminal[self.last_rows()] = self.episode_terminated
        return terminal

    def truncated_rows(self) -> Bool[np.ndarray, "steps"]:
        truncated = np.zeros(self.num_steps, bool)
        truncated[self.last_rows()] = ~self.episode_terminated
        return truncated

    def usable(self) -> Bool[np.ndarray, "steps"]:
        return (self.successors != UNKNOWN) | self.terminal_rows()

    def paid_rows(self) -> Bool[np.ndarray, "steps"]:
        """Without the zeros that stand in where a formula had no next row to work from."""
        return self.usable() | (self.rewards != 0)
