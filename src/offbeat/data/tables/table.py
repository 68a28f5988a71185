"""The chosen columns of one or more tables, as arrays."""

from dataclasses import dataclass, field

import numpy as np

from offbeat.data.row_origins import RowOrigins
from offbeat.data.tables.columns import Cause, ColumnParser
from offbeat.data.tables.intervals import Clock
from offbeat.data.tables.reader import Decimal
from offbeat.data.tables.roles import Roles

# The keys of a table's episode ids and its times, which no column's name can equal.
IDS, TIMES = "\0ids", "\0times"


@dataclass
class Table:
    """Columns as floats, with NaN for missing values. `columns` knows their labels and widths."""

    format: str
    roles: Roles
    values: dict[str, np.ndarray]
    columns: dict[str, ColumnParser]
    origins: RowOrigins
    notes: list[str]
    decimal: Decimal | None  # the last file's mark
    # Each row's Cause, for the columns whose missing values are not all blanks.
    causes: dict[str, np.ndarray] = field(default_factory=dict)
    clock: Clock | None = None
    in_utc: bool = False  # its times had a zone
    period: float | None = None  # as in `Origin`
    logged_period: float | None = None
    on_change: bool = False  # it is a tag whose empty cells say that it has not changed
    joined: bool = False  # its rows are made from several of the files' rows
    ends: np.ndarray | None = None  # the last rows of unbroken series, if it is resampled

    def __len__(self) -> int:
        return len(self.origins.rows)

    def keep(self, rows: np.ndarray) -> None:
        """Only these rows, in this order. One column at a time, so that no copy of all is held."""
        for arrays in self.values, self.causes:
            for name, values in arrays.items():
                arrays[name] = values[rows]
        self.origins = self.origins.take(rows)

    def labels(self, name: str) -> dict[str, int] | None:
        return self.columns[name].labels if name in self.columns else None

    def width(self, name: str) -> int | None:
        """That of a column of lists."""
        return self.columns[name].width if name in self.columns else None

    def locate_first(self, mask: np.ndarray, offset: int = 0) -> str:
        """Where the first row in the mask is, for a message."""
        return self.origins.locate(int(mask.argmax()) + offset)

    def missing(self, *names: str) -> np.ndarray:
        """The rows that lack a value in any of these columns."""
        missing = np.zeros(len(self), bool)
        for name in names:
            lacking = np.isnan(self.values[name])
            missing |= lacking if lacking.ndim == 1 else lacking.any(axis=1)
        return missing

    def undeclared(self, name: str) -> np.ndarray:
        """The rows whose value is missing, although no flag has said that it may be."""
        return self.missing(name) & (self.causes.get(name, Cause.BLANK) != Cause.DECLARED)

    def declare_missing(self, name: str, rows: np.ndarray) -> None:
        values = self.values[name] = np.require(self.values[name], requirements="W")
        values[rows] = np.nan
        self.causes.setdefault(name, np.zeros(len(self), np.uint8))[rows] = Cause.DECLARED

    def flagged(self) -> np.ndarray:
        """The rows that have a termination or truncation flag."""
        flags = (self.values[name] == 1 for name in self.roles.flags)
        return np.any([np.zeros(len(self), bool), *flags], axis=0)
