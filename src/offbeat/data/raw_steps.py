"""Steps as a reader found them, before they are cut into episodes."""

import bisect
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from offbeat.data.episodes import Origin
from offbeat.data.row_origins import RowOrigins
from offbeat.data.trees import Tree
from offbeat.spaces.kinds import Space

# The usual names of a flag that is set at a truncation too.
DONE_NAMES = "done", "dones"


@dataclass(frozen=True, kw_only=True)
class RawSteps:
    """A reader may give anything that converts to arrays. `validate` makes them flat arrays."""

    observations: Tree
    actions: Any
    rewards: Any = None
    next_observations: Tree = None
    terminals: Any = None
    timeouts: Any = None
    episode_ids: Any = None
    step_numbers: Any = None  # within the episode, from 0
    # `terminals` is a "done" flag, which is also set at time limits.
    terminals_include_timeouts: bool = False
    # Where only some steps have a next observation, the rows of those steps.
    next_observation_rows: np.ndarray | None = None
    observation_space: Space | None = None
    action_space: Space | None = None
    origin: Origin = field(default_factory=Origin)
    # For messages: a table's row numbers, or else the first row and the name of each line,
    # file or episode.
    row_origins: RowOrigins | None = None
    sections: list[tuple[int, str]] = field(default_factory=list)
    overrides: Mapping[str, Any] = field(default_factory=dict)  # fields of `Episodes`
    # offbeat wrote the file, so its episode boundaries and next observations are trusted.
    exact: bool = False

    def locate(self, row: int) -> str:
        """Where a row is, for a message."""
        if self.row_origins:
            return self.row_origins.locate(row)
        if not self.sections:
            return f"row {row} (counting from 0)"
        start, name = self.sections[bisect.bisect(self.sections, row, key=lambda s: s[0]) - 1]
        return f"row {row} (row {row - start} of {name}, counting from 0)"


def match_fields(aliases: Mapping[str, Sequence[str]], present: Container[str]) -> dict[str, str]:
    """For each field of `RawSteps` that a file has, the first of its aliases that is present."""
    found = {field: [n for n in names if n in present] for field, names in aliases.items()}
    return {field: names[0] for field, names in found.items() if names}
