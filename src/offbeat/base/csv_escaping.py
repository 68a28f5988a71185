"""CSV whose text cannot become a formula when a spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from offbeat.base.files import write_text

# Both Python and Polars read these patterns.
RISKY = r"^(\s*[-=+@＝＋－＠]|[\t\r])"
NUMBER = r"^\s*[-+]?[0-9.,' ]*[0-9][.,]?([eE][-+]?[0-9]+)?\s*$"


def as_text(cell: object) -> object:
    """An apostrophe goes before text that starts as a formula does."""
    risky = isinstance(cell, str) and re.search(RISKY, cell) and not re.search(NUMBER, cell)
    return f"'{cell}" if risky else cell


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    names, text = list(dict.fromkeys(name for row in rows for name in row)), io.StringIO()
    table: list[Sequence[object]] = [names, *([row.get(name) for name in names] for row in rows)]
    csv.writer(text, lineterminator="\n").writerows(map(as_text, row) for row in table)
    write_text(path, text.getvalue())
