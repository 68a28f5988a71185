"""The parser that each used column gets, and what they have found."""

from collections.abc import Collection, Iterator, Mapping

import polars as pl

from offbeat.base.errors import listing
from offbeat.data.options import DataOptions
from offbeat.data.tables.columns import ColumnParser, Use
from offbeat.data.tables.literals import DOUBTFUL, FAULTS, OUTAGES
from offbeat.data.tables.missing_values import MissingValues, missing_values_of
from offbeat.data.tables.reader import Decimal
from offbeat.data.tables.roles import Roles


class Parsers:
    def __init__(self, roles: Roles, options: DataOptions, of_tags: bool = False) -> None:
        valued = [*roles.values, *roles.next.values()]
        self.uses: dict[str, Use] = dict.fromkeys(valued, "value")
        self.uses |= dict.fromkeys(roles.categorical, "category")
        self.uses |= dict.fromkeys(roles.labelled, "id")
        self.uses |= dict.fromkeys(roles.flags, "flag")
        self._declared = missing_values_of(valued, options.missing_values or (), roles.partial)
        self._declared |= {
            b: self._declared[a] for a, b in roles.next.items() if a in self._declared
        }
        self._lenient = options.missing != "error"
        # A historian writes its own states in place of a tag's value.
        self._of_tags, self._actions = of_tags, set(roles.actions)

    def make(self, name: str, sample: pl.Series, decimal: Decimal | None) -> ColumnParser:
        use, outages = self.uses[name], OUTAGES
        if use == "value" and (self._of_tags or name in self._actions):
            outages = OUTAGES | DOUBTFUL | (FAULTS if name in self._actions else set())
            if sample.dtype == pl.String and sample.str.contains(r"(?i)^\s*online\s*$").any():
                outages -= {"offline"}
        declared = MissingValues() if use == "flag" else self._declared.get(name, MissingValues())
        return ColumnParser(name, use, sample, decimal, self._lenient, declared, outages)


def parsing_notes(
    parsers: Mapping[str, ColumnParser], columns: list[str], used: Collection[str]
) -> Iterator[str]:
    for name, parser in parsers.items():
        if words := listing(map(repr, parser.statuses)):
            yield f"In {name!r}, words among numbers are read as missing: {words}."
    if unused := [column for column in columns if column and column not in used]:
        yield f"Columns that are not used: {listing(unused)}."
