"""What a user can say about a dataset that its file does not."""

from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np

from offbeat.base.errors import InputError
from offbeat.base.settings import Settings, setting

# Any of these makes a Parquet or JSON file a plain table, whoever wrote it.
COLUMN_OPTIONS = (
    *("observations", "actions", "reward", "episode", "terminated", "truncated", "time"),
    *("categorical", "missing"),
)
# Those that only some kinds of table have a use for.
FILE_OPTIONS = {"encoding": ("text", "json"), "header_row": ("text", "xlsx"), "sheet": ("xlsx",)}
TABLE_OPTIONS = (*COLUMN_OPTIONS, *FILE_OPTIONS, "max_gap", "decimal", "date_order")


class UnknownRolesError(InputError):
    """Nothing says which of a table's columns are the observations and the actions."""


@dataclass(frozen=True, kw_only=True)
class DataOptions(Settings):
    action_bounds: tuple[float, ...] | None = setting(
        None,
        "LOW HIGH for all action dimensions, or a pair for each. By default the environment's "
        "or the file's bounds, else the data's range.",
    )
    normalized_actions: bool = setting(
        False, "The file stores actions in [-1, 1], and the plant takes the bounds."
    )
    time_limit: int | None = setting(
        None,
        "An end flag at this step of an episode is a truncation. By default the environment's.",
        at_least=1,
    )
    action_type: Literal["continuous", "discrete"] | None = setting(
        None,
        "discrete makes each action column a choice among its logged values. By default the "
        "environment or the file decides, else integers are discrete and floats continuous.",
    )
    history: int = setting(
        0,
        "Also show the policy this many earlier observations and actions, for a plant with lag.",
        at_least=0,
        at_most=1000,
    )
    reward_shift: bool = setting(False, "Each reward pays for the action of the row before.")
    cut_at_jumps: bool = setting(
        False, "End episodes where the observations jump, as they do at an unmarked reset."
    )

    observations: tuple[str, ...] | None = setting(
        None,
        "A table's columns that the policy sees, by name or with * and ?. By default obs_0, ...",
    )
    actions: tuple[str, ...] | None = setting(
        None, "Those that it sets. By default action, or action_0, ..."
    )
    reward: str | None = setting(
        None, "A column, or a formula such as '-abs(next(level) - target)'. By default reward."
    )
    episode: str | None = setting(
        None, "The column of episode ids. By default episode, or else each file is one."
    )
    terminated: str | None = setting(
        None, "The column that flags a real end of the task. By default terminated or done."
    )
    truncated: str | None = setting(
        None, "The one that flags where it was only cut off. By default truncated."
    )
    time: tuple[str, ...] | None = setting(
        None,
        "The column of times, or those of date and time: sort by it, and end episodes at gaps.",
    )
    max_gap: float | None = setting(
        None,
        "The longest interval inside an episode: in seconds, or a column of numbers' own unit. By "
        "default 1.5 times the usual one.",
        above=0,
    )
    categorical: tuple[str, ...] | None = setting(
        None, "Columns whose numbers are codes, not quantities. Those of words need not be named."
    )
    missing: Literal["error", "split", "hold"] = setting(
        "error",
        "At an empty cell: stop, drop the row and end the episode, or repeat the last value.",
    )
    decimal: Literal["point", "comma"] | None = setting(
        None, "The decimal mark. By default the numbers show it."
    )
    date_order: Literal["day-first", "month-first", "year-first"] | None = setting(
        None, "How to read 01/02/2024. By default the dates show it."
    )
    encoding: str | None = setting(
        None, "A text file's encoding, if it is not UTF-8, UTF-16 or Windows-1252."
    )
    header_row: int | None = setting(
        None, "The row of column names, from 1. By default it is found.", at_least=1, at_most=200
    )
    sheet: str | None = setting(None, "The sheet of a workbook that has several.")

    def __post_init__(self) -> None:
        if _is_low_and_high(self.action_bounds):
            lows, highs = (np.ravel(bound) for bound in cast(Any, self.action_bounds))
            object.__setattr__(self, "action_bounds", list(zip(lows, highs, strict=True)))
        super().__post_init__()
        self.require(bool(self.time), "--time", "max_gap", "date_order")
        if len(self.time or ()) > 2:
            raise InputError("--time takes one column, or two for the date and the time of day.")
        try:
            "".encode(self.encoding or "ascii")
        except (LookupError, ValueError):
            raise InputError(
                f"--encoding {self.encoding!r} is unknown. Give one such as cp1251 or shift_jis."
            ) from None
        bounds = self.action_bounds or ()
        if bounds and self.action_type == "discrete" and not self.normalized_actions:
            raise InputError("discrete actions have no bounds. Leave --action-bounds out.")
        if len(bounds) % 2:
            raise InputError(
                f"--action-bounds takes LOW HIGH pairs, but got {len(bounds)} numbers. "
                "Give one pair, or a pair for each action dimension."
            )
        for low, high in zip(bounds[::2], bounds[1::2], strict=True):
            if low >= high:
                raise InputError(
                    f"--action-bounds has the pair {low:g} {high:g}. Put each low bound before "
                    "its larger high bound: LOW HIGH LOW HIGH ..."
                )


def _is_low_and_high(bounds: Any) -> bool:
    """Whether the bounds are two arrays, as in (space.low, space.high), and not a list of pairs."""
    return (
        isinstance(bounds, tuple | list)
        and len(bounds) == 2
        and all(isinstance(bound, np.ndarray) for bound in bounds)
        and bounds[0].shape == bounds[1].shape
    )
