"""Where each step came from, so that messages can point into the user's own files."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Int

# sheet: the header is row 1. frame: the same, and also the position, which counts from 0.
Counting = Literal["sheet", "frame", "lines", "array"]


class File(NamedTuple):
    name: str
    counting: Counting

    def place(self, number: int) -> str:
        if self.counting == "frame":
            return f"row {number} (position {number - 2})"
        return f"{'line' if self.counting == 'lines' else 'row'} {number}"


@dataclass(frozen=True)
class Places:
    files: tuple[File, ...]
    owners: Int[np.ndarray, "steps"]  # each step's file
    numbers: Int[np.ndarray, "steps"]  # and its row there

    @classmethod
    def of_array(cls, name: str, steps: int) -> Places:
        return cls((File(name, "array"),), np.zeros(steps, np.int32), np.arange(steps))

    @classmethod
    def join(cls, parts: Sequence[Places]) -> Places:
        firsts = np.cumsum([0, *(len(part.files) for part in parts[:-1])]).tolist()
        return cls(
            tuple(file for part in parts for file in part.files),
            np.concatenate(
                [part.owners + first for part, first in zip(parts, firsts, strict=True)]
            ),
            np.concatenate([part.numbers for part in parts]),
        )

    def take(self, rows: np.ndarray) -> Places:
        return dataclasses.replace(self, owners=self.owners[rows], numbers=self.numbers[rows])

    def __call__(self, step: int) -> str:
        file = self.files[self.owners[step]]
        return file.place(int(self.numbers[step])) + (f" of {file.name}" * (len(self.files) > 1))
