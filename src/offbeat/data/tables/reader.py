"""What every kind of table gives: its column names, a sample, and all of its rows in chunks."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from offbeat.data.row_origins import InputFile

SAMPLE_ROWS = 2000
INDEX = "index"  # for a pandas index of times or labels that has no name
Decimal = Literal["point", "comma"]
# The columns to read, each with its decimal mark if it may be parsed as plain numbers.
Projection = Mapping[int, Decimal | None]


class Chunk(NamedTuple):
    frame: pl.DataFrame  # its columns are named by their number: "0", "1", ...
    rows: np.ndarray  # as the file's user would number them
    progress: float = 1.0  # the share of the file that has been read

    def column(self, index: int) -> pl.Series:
        return self.frame.get_column(str(index))


@dataclass(frozen=True)
class TableReader:
    file: InputFile
    format: str
    columns: list[str]
    sample: Chunk  # the first rows, which decide what each column holds
    chunks: Callable[[Projection], Iterator[Chunk]]
    notes: list[str] = field(default_factory=list)  # which reading may add to
    # Whether 1.234 is surely a decimal number. Among semicolons it may be over a thousand.
    trusts_points: bool = True
