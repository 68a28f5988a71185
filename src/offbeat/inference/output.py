"""A user's table with columns added, as a file or as text."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from offbeat.base.csv_escaping import NUMBER, RISKY, as_text
from offbeat.base.files import replacing
from offbeat.base.names import unique_name
from offbeat.data.tables import numbers
from offbeat.data.tables.reader import Decimal, TableReader
from offbeat.data.tables.table import TIMES
from offbeat.inference.actions import Predictions


@dataclass(frozen=True)
class OutputTable:
    frame: pl.DataFrame
    added: list[str]
    decimal: Decimal | None  # the mark in the table's own text

    @classmethod
    def of(cls, reader: TableReader, predictions: Predictions) -> "OutputTable":
        """Every row and cell stays as it was. A name that is taken gets `policy_` before it."""
        chunks = list(reader.chunks(dict.fromkeys(range(len(reader.columns)))))
        frame = pl.concat([chunk.frame for chunk in chunks], how="vertical_relaxed")
        if reader.format != "parquet":  # where an empty cell is no empty text
            frame = frame.with_columns(pl.col(pl.String).replace("", None))
        taken: set[str] = set()
        own = [
            frame[str(index)].alias(unique_name(name or f"column_{index + 1}", taken, "other_{}"))
            for index, name in enumerate(reader.columns)
        ]
        rows = np.concatenate([chunk.rows for chunk in chunks])
        acted = predictions.table.origins.rows[predictions.whole]
        return cls._with(own, np.searchsorted(rows, acted), predictions, taken)

    @classmethod
    def of_steps(cls, predictions: Predictions, zone: str | None) -> "OutputTable":
        """A joined table's rows are not the user's, so it has the columns that were read."""
        table, taken = predictions.table, set[str]()
        times = pl.Series(table.values[TIMES])
        if table.clock == "dates":
            times = (times * 1e3).round().cast(pl.Int64).cast(pl.Datetime("ms"))
            if zone or table.in_utc:
                times = times.dt.replace_time_zone("UTC").dt.convert_time_zone(zone or "UTC")
        own = {" ".join(table.roles.time): times}
        for name in *table.roles.observed, *table.roles.actions:
            own[name] = pl.Series(table.values[name], nan_to_null=True)
            if name in predictions.labels:
                own[name] = pl.Series(predictions.labels[name]).gather(own[name].cast(pl.Int64))
        named = [cells.alias(unique_name(name, taken, "other_{}")) for name, cells in own.items()]
        return cls._with(named, np.flatnonzero(predictions.whole), predictions, taken)

    @classmethod
    def _with(
        cls, own: list[pl.Series], places: np.ndarray, predictions: Predictions, taken: set[str]
    ) -> "OutputTable":
        order = pl.repeat(None, len(own[0]), dtype=pl.Int64, eager=True)
        order.scatter(places, np.arange(len(places)))
        added = [
            c.gather(order).alias(unique_name(c.name, taken, "policy_{}"))
            for c in predictions.columns
        ]
        return cls(pl.DataFrame(own + added), [c.name for c in added], predictions.table.decimal)

    def text(self, separator: str | None = None) -> str:
        """New numbers take the table's own decimal mark."""
        comma, columns = self.decimal == "comma", {}
        for name, column in self.frame.to_dict().items():
            if column.dtype.is_nested():
                column = pl.Series(column.name, [str(cell) for cell in column.to_list()])
            elif column.dtype in (pl.Categorical, pl.Enum, pl.Duration, pl.Binary):
                column = pl.Series(name, [c if c is None else str(c) for c in column], pl.String)
            if column.dtype == pl.String:
                risky = column.str.contains(RISKY) & ~column.str.contains(NUMBER)
                column = ("'" + column).zip_with(risky.fill_null(False), column)
            columns[str(as_text(name))] = column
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
        parsed, texts = numbers.parse(column, self.decimal), column.str.strip_chars()
        filled = texts.str.len_bytes().fill_null(0) > 0
        coded = texts.str.contains(r"^(0[0-9]+|\+[0-9]+|-?[0-9]{16,}|[0-9]+[eE][0-9]+)$")
        # Versions 1.1 and 1.10 would become one.
        merged = parsed.filter(filled).n_unique() < texts.filter(filled).n_unique()
        if (parsed.is_null() & filled).any() or coded.any() or merged:
            return column
        whole = texts.filter(filled).str.contains("^-?[0-9]+$").all()
        return (parsed.cast(pl.Int64) if whole else parsed).alias(column.name)
