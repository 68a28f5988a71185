"""What every kind of table gives: its columns' names, its first rows, and all rows in pieces."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import polars as pl

from offbeat.data.places import File

if TYPE_CHECKING:
    from jaxtyping import Int

SAMPLE_ROWS = 2000
INDEX = "index"  # for a pandas index of times or labels that has no name
Decimal = Literal["point", "comma"]


class Piece(NamedTuple):
    frame: pl.DataFrame  # its columns are named by their number: "0", "1", ...
    rows: Int[np.ndarray, "rows"]  # as the file's user would number them
    done: float = 1.0  # the share of the file that has been read


# The columns to read, each with its decimal mark if it may be parsed as plain numbers.
Wanted = Mapping[int, Decimal | None]


@dataclass(frozen=True)
class Source:
    file: File
    format: str
    columns: list[str]
    sample: Piece
    pieces: Callable[[Wanted], Iterator[Piece]]
    # Whether 1.234 is surely a decimal number. Among semicolons it may be over a thousand.
    trusts_points: bool = True
    notes: list[str] = field(default_factory=list)  # which reading may add to


def text_frame(columns: Mapping[int, list[str | None]]) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(str(i), cells, pl.String) for i, cells in columns.items()])
