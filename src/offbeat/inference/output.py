"""A user's table with columns added, as a file or as text."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from offbeat.base import csv_escaping
from offbeat.base.files import replacing
from offbeat.base.names import name_key
from offbeat.data.tables import numerals
from offbeat.data.tables.source import Decimal, Source
from offbeat.inference.actions import Answers


@dataclass(frozen=True)
class Sheet:
    frame: pl.DataFrame
    added: list[str]
    decimal: Decimal | None  # the mark in the table's own text

    @classmethod
    def of(cls, source: Source, answers: Answers) -> "Sheet":
        """Every row and cell stays as it was. A name that is taken gets `policy_` before it."""
        pieces = list(source.pieces(dict.fromkeys(range(len(source.columns)))))
        frame = pl.concat([piece.frame for piece in pieces], how="vertical_relaxed")
        if source.format != "parquet":  # where an empty cell is no empty text
            frame = frame.with_columns(pl.col(pl.String).replace("", None))
        names: dict[str, str] = {}

        def free(name: str, prefix: str) -> str:
            while name_key(name) in names:
                name = prefix + name
            return names.setdefault(name_key(name), name)

        own = [
            frame[str(index)].alias(free(name or f"column_{index + 1}", "other_"))
            for index, name in enumerate(source.columns)
        ]
        numbers = np.concatenate([piece.rows for piece in pieces])
        found = np.full(len(numbers), np.nan)
        found[np.searchsorted(numbers, answers.rows)] = np.arange(len(answers.rows))
        order = pl.Series(found).fill_nan(None).cast(pl.Int64)
        added = [c.gather(order).alias(free(c.name, "policy_")) for c in answers.columns]
        return cls(pl.DataFrame(own + added), [column.name for column in added], answers.decimal)

    def text(self, separator: str | None = None) -> str:
        """New numbers take the table's own decimal mark."""
        comma, columns = self.decimal == "comma", {}
        for name, column in self.frame.to_dict().items():
            if column.dtype.is_nested():
                column = pl.Series(column.name, [str(cell) for cell in column.to_list()])
            elif column.dtype in (pl.Categorical, pl.Enum, pl.Duration, pl.Binary):
                column = pl.Series(
                    column.name, [c if c is None else str(c) for c in column], pl.String
                )
            if column.dtype == pl.String:
                risky = column.str.contains(csv_escaping.RISKY) & ~column.str.contains(
                    csv_escaping.NUMBER
                )
                column = ("'" + column).zip_with(risky.fill_null(False), column)
            columns[str(csv_escaping.as_text(name))] = column
        separator = separator or (";" if comma else ",")
        return pl.DataFrame(columns).write_csv(separator=separator, decimal_comma=comma)

    def write(self, path: Path) -> None:
        with replacing(path) as temporary:
            if path.suffix.lower() == ".parquet":
                self.frame.select(map(self._typed, self.frame)).write_parquet(temporary)
            else:
                text = self.text("\t" if path.suffix.lower() == ".tsv" else None)
                temporary.write_bytes(text.encode())

    def _typed(self, column: pl.Series) -> pl.Series:
        """Text as numbers, if all of it is. Ids such as 007, +49123 or 12E3 stay text."""
        if column.dtype != pl.String or column.name in self.added:
            return column
        numbers, texts = numerals.parse(column, self.decimal), column.str.strip_chars()
        filled = texts.str.len_bytes().fill_null(0) > 0
        coded = texts.str.contains(r"^(0[0-9]+|\+[0-9]+|-?[0-9]{16,}|[0-9]+[eE][0-9]+)$")
        # Versions 1.1 and 1.10 would become one.
        merged = numbers.filter(filled).n_unique() < texts.filter(filled).n_unique()
        if (numbers.is_null() & filled).any() or coded.any() or merged:
            return column
        whole = texts.filter(filled).str.contains("^-?[0-9]+$").all()
        return (numbers.cast(pl.Int64) if whole else numbers).alias(column.name)
