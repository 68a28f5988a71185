"""The numbers and words that --missing-values declares to be no readings."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from offbeat.base.errors import InputError
from offbeat.base.names import name_key
from offbeat.data.tables.names import has_column, named_columns, quoted


class MissingValues(NamedTuple):
    """Those of one column."""

    numbers: tuple[float, ...] = ()
    words: tuple[str, ...] = ()  # in lower case, and the numbers as they were spelled

    def among(self, values: np.ndarray) -> np.ndarray:
        found = np.zeros(values.shape, bool)
        for number in self.numbers:
            # 999.9 may have been through float32, and 3.4028235e38 is often written shorter.
            exact = abs(number) < 1e15 and number % 1 == 0
            found |= values == number if exact else np.isclose(values, number, _rounding(number), 0)
        return found

    def spells(self, text: str) -> bool:
        numbers = np.array(_as_number(text))
        return name_key(text) in self.words or bool(self.among(numbers).any())


def missing_values_of(
    columns: Sequence[str], words: Sequence[str], partial: bool
) -> dict[str, MissingValues]:
    spelled: dict[str, list[str]] = {}
    for word in words:
        name, _, value = word.rpartition("=")
        if name and not has_column(name, columns):
            if partial:
                continue
            raise InputError(
                f"--missing-values {word!r} is for {name!r}, which is not among the columns that "
                f"are used: {quoted(columns)}. Check its name."
            )
        for column in named_columns("missing_values", [name], columns) if name else columns:
            spelled.setdefault(column, []).append(name_key(value))
    return {
        column: MissingValues(tuple(n for text in texts for n in _as_number(text)), tuple(texts))
        for column, texts in spelled.items()
    }


def _rounding(number: float) -> float:
    return 1e-7 if abs(number) < 1e15 else 1e-3


def _as_number(text: str) -> list[float]:
    with suppress(ValueError):
        return [float(text.replace("−", "-").replace(",", "."))]
    return []
