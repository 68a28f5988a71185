"""What a page is made of, and writing one."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import jinja2

from offbeat.base.files import write_text
from offbeat.base.formatting import printable
from offbeat.base.version import __version__
from offbeat.reports import charts
from offbeat.reports.charts import Chart


@dataclass(frozen=True)
class Bar:
    """A table's cell that draws a value and its interval, as shares of the column's range."""

    value: float
    zero: float | None
    low: float
    high: float


def with_bars(
    table: Sequence[Sequence[object]],
    values: Sequence[tuple[float | None, Sequence[float] | None]],
    zero: float | None = None,
) -> list[list[object]]:
    """The table with a fifth column that draws each row's value and interval, on one scale."""
    numbers = [x for value, ends in values for x in (value, zero, *(ends or ())) if x is not None]
    low, high = min(numbers, default=0), max(numbers, default=0)

    def share(x: float) -> float:
        return (x - low) / (high - low) if high > low else 0.5

    line = None if zero is None else share(zero)
    bars = [
        None if value is None else Bar(share(value), line, *map(share, ends or [value] * 2))
        for value, ends in values
    ]
    return [[*row[:4], bar, *row[4:]] for row, bar in zip(table, ["", *bars], strict=False)]


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    charts: Sequence[Chart] = ()
    table: Sequence[Sequence[object]] = ()  # its first row is the header
    settings: Mapping[str, object] = field(default_factory=dict)
    folded: bool = False
    wide: bool = False  # its charts have much detail, so fewer share a row


@dataclass(frozen=True)
class Conclusion:
    """What a page opens with, in plain words."""

    headline: str
    details: str = ""
    tone: Literal["good", "bad", "neutral"] = "neutral"


@dataclass(frozen=True)
class Page:
    title: str
    conclusion: Conclusion
    sections: Sequence[Section]
    facts: Mapping[str, object] = field(default_factory=dict)  # those that are None are left out
    warnings: Sequence[str] = ()

    def write(self, path: Path) -> None:
        sections = [s for s in self.sections if s.charts or s.table or s.settings]
        text = _template().render(page=self, sections=sections, frame=charts, version=__version__)
        write_text(path, text)


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("offbeat.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Escaping leaves control characters in, and some of them turn the text around.
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.tests["bar"] = lambda cell: isinstance(cell, Bar)
    return environment.get_template("page.html")
