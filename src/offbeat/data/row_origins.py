"""The file and row that each step came from, so that messages can point into the user's files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np


class InputFile(NamedTuple):
    name: str
    # sheet: the header is row 1. frame: the same, and also the position, which counts from 0.
    numbering: Literal["sheet", "frame", "lines", "array"]

    def locate(self, row: int) -> str:
        if self.numbering == "frame":
            return f"row {row} (position {row - 2})"
        return f"{'line' if self.numbering == 'lines' else 'row'} {row}"


@dataclass(frozen=True)
class RowOrigins:
    files: tuple[InputFile, ...]
    file_indices: np.ndarray  # for each step
    rows: np.ndarray  # each step's row in its file

    @classmethod
    def of_file(cls, file: InputFile, rows: np.ndarray) -> RowOrigins:
        return cls((file,), np.zeros(len(rows), np.int32), rows)

    @classmethod
    def concatenate(cls, origins: Sequence[RowOrigins]) -> RowOrigins:
        files, indices = list[InputFile](), []
        for one in origins:
            indices.append(one.file_indices + len(files))
            files += one.files
        return cls(tuple(files), np.concatenate(indices), np.concatenate([o.rows for o in origins]))

    def take(self, steps: np.ndarray) -> RowOrigins:
        return RowOrigins(self.files, self.file_indices[steps], self.rows[steps])

    def locate(self, step: int) -> str:
        file = self.files[self.file_indices[step]]
        return file.locate(int(self.rows[step])) + (f" of {file.name}" * (len(self.files) > 1))
