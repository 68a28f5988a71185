"""What the commands print. Results go to standard output, and all else to standard error."""

import json
import logging
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from offbeat.base.formatting import printable


def say(label: str, message: object) -> None:
    print(f"{label}: {printable(message)}", file=sys.stderr, flush=True)


def print_json(values: Mapping[str, Any]) -> None:
    print(json.dumps(values))


def print_table(rows: Mapping[str, object]) -> None:
    """Aligned labels and values, leaving out those that are None."""
    shown = {label: value for label, value in rows.items() if value is not None}
    width = max(map(len, shown))
    for label, value in shown.items():
        print(f"{label:<{width}}  {printable(value)}")


def print_paragraph(text: str) -> None:
    print(
        "\n" + textwrap.fill(printable(text), 100, break_on_hyphens=False, break_long_words=False)
    )


def print_grid(rows: Sequence[Sequence[object]], gap: bool = True) -> None:
    """Aligned columns, after an empty line if there is a `gap`."""
    texts = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    print(end="\n" * gap)
    for row in texts:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say("warning", record.getMessage())


@contextmanager
def showing_warnings() -> Iterator[None]:
    logger, handler = logging.getLogger("offbeat"), _Warnings()
    propagated, logger.propagate = logger.propagate, False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = propagated
