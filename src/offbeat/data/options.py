"""The options that say how to read a dataset."""

from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np

from offbeat.base.errors import InputError
from offbeat.base.settings import Settings, setting

# Any of these makes a Parquet or JSON file a plain table, whoever wrote it.
COLUMN_OPTIONS = (
    *("observations", "actions", "reward", "episode", "terminated", "truncated", "time"),
    *("categorical", "missing", "missing_values", "quality", "long", "file_per_tag", "period"),
    *("time_zone", "check_sentinels"),
)
# Those that only some kinds of table have a use for.
FILE_OPTIONS = {"encoding": ("text", "json"), "header_row": ("text", "xlsx"), "sheet": ("xlsx",)}
TIMED_OPTIONS = "long", "period", "max_gap", "date_order", "time_zone"  # they need times
TABLE_OPTIONS = (*COLUMN_OPTIONS, *FILE_OPTIONS, "max_gap", "decimal", "date_order")


class UnknownRolesError(InputError):
    """Nothing says which of a table's columns are the observations and the actions."""


class NeedsOptionsError(InputError):
    """An error that some `options` are likely to mend, which `inspect` then suggests.

    None is for an option that is better left out.
    """

    def __init__(self, message: str, **options: Any) -> None:
        super().__init__(message)
        self.options = options


@dataclass(frozen=True, kw_only=True)
class DataOptions(Settings):
    action_bounds: tuple[float, ...] | None = setting(
        None,
        "The action space's bounds: LOW HIGH for all dimensions, or a pair for each. By default "
        "they come from the environment or the file, or else from the data's range.",
    )
    normalized_actions: bool = setting(
        False, "The file stores actions in [-1, 1]. Rescale them to the action bounds."
    )
    time_limit: int | None = setting(
        None,
        "The episode time limit in steps. A termination at this step is read as a truncation. "
        "By default it is the environment's.",
        at_least=1,
    )
    action_type: Literal["continuous", "discrete"] | None = setting(
        None,
        "The kind of action space. With discrete, each column is a choice among its logged values. "
        "By default the environment or the file decides, or else the type of the numbers.",
    )
    history: int = setting(
        0,
        "How many earlier observations and actions the policy also sees (frame stacking).",
        at_least=0,
        at_most=1000,
    )
    reward_shift: bool = setting(False, "Each row's reward belongs to the previous row's action.")
    cut_at_jumps: bool = setting(
        False, "End an episode wherever the observations jump, as they do at an unmarked reset."
    )

    observations: tuple[str, ...] | None = setting(
        None,
        "A table's observation columns, or formulas such as 'SP - Level'. * and ? are wildcards. "
        "By default obs_0, obs_1, ...",
    )
    actions: tuple[str, ...] | None = setting(
        None, "A table's action columns. By default action, or action_0, action_1, ..."
    )
    reward: str | None = setting(
        None, "The reward column, or a formula such as '-abs(next(level) - 2)'. By default reward."
    )
    episode: str | None = setting(
        None, "The column of episode ids. By default episode. Without one, each file is an episode."
    )
    terminated: str | None = setting(
        None, "The column that flags a termination of the task. By default terminated or done."
    )
    truncated: str | None = setting(
        None, "The column that flags a truncation, such as a time limit. By default truncated."
    )
    time: tuple[str, ...] | None = setting(
        None, "The time column, or a date and a time column. It sorts the rows and reveals gaps."
    )
    time_zone: str | None = setting(
        None, "The zone of times that have no offset, such as Europe/Berlin."
    )
    long: tuple[str, ...] | None = setting(
        None,
        "The tag column and the value column of a table that has a row for each reading. The tags "
        "become the columns that the other flags name.",
    )
    file_per_tag: bool = setting(
        False, "Join the files on time. Each is a column, with its name less the suffix."
    )
    period: float | None = setting(
        None,
        "Resample to a step every this many seconds, each with the latest logged values. If the "
        "time column holds plain numbers, it is in their unit.",
        above=0,
    )
    max_gap: float | None = setting(
        None,
        "A longer interval between two rows ends the episode, and with --period so does an older "
        "reading. It is in seconds for dates, and otherwise in the time column's unit. By default "
        "it follows from the usual interval.",
        above=0,
    )
    categorical: tuple[str, ...] | None = setting(
        None, "Columns whose numbers are categories. Columns of text are always categorical."
    )
    missing: Literal["error", "split", "hold"] = setting(
        "error", "At a missing value: stop, split the episode, or hold the previous value."
    )
    missing_values: tuple[str, ...] | None = setting(
        None,
        "Numbers and words that stand for no reading, such as -9999. COLUMN=VALUE is for one "
        "column. They split the episode, or follow --missing hold.",
    )
    quality: tuple[str, ...] | None = setting(
        None,
        "Quality columns. A value that one does not mark as good is missing. COLUMN=CODE says "
        "which code is good.",
    )
    check_sentinels: bool = setting(
        True, "Refuse a table in which a value such as -9999 lies far from all the others."
    )
    decimal: Literal["point", "comma"] | None = setting(
        None, "The decimal mark. By default it is detected from the numbers."
    )
    date_order: Literal["day-first", "month-first", "year-first"] | None = setting(
        None, "How to read a date such as 01/02/2024. By default it is detected from the dates."
    )
    encoding: str | None = setting(
        None, "A text file's encoding, if it is not UTF-8, UTF-16 or Windows-1252."
    )
    header_row: int | None = setting(
        None,
        "The row of column names, from 1, or 0 if there is none. By default it is detected.",
        at_least=0,
        at_most=200,
    )
    sheet: str | None = setting(None, "The sheet to read, in a workbook that has several.")

    def __post_init__(self) -> None:
        if _is_low_and_high(self.action_bounds):
            lows, highs = (np.ravel(bound) for bound in cast(Any, self.action_bounds))
            object.__setattr__(self, "action_bounds", list(zip(lows, highs, strict=True)))
        if isinstance(self.missing_values, str):  # NULL is a word here, and not "no value"
            object.__setattr__(self, "missing_values", [self.missing_values])
        super().__post_init__()
        self.require(bool(self.time) or self.file_per_tag, "--time", *TIMED_OPTIONS)
        if self.long and len(self.long) != 2:
            raise InputError("--long takes two columns: that of the tags, and that of the values.")
        if self.long and self.file_per_tag:
            raise InputError("give either --long or --file-per-tag. --long takes several files.")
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
