"""Typed tables: Parquet files, and Polars' and pandas' frames."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from offbeat.data import limits
from offbeat.data.formats.arrow import scan_parquet
from offbeat.data.read_errors import polars_errors
from offbeat.data.row_origins import InputFile
from offbeat.data.tables.json_lines import as_series
from offbeat.data.tables.reader import INDEX, SAMPLE_ROWS, Chunk, Projection, TableReader

_VALUES_A_CHUNK = 1 << 23


def open_parquet(path: Path) -> TableReader:
    with polars_errors():
        return open_typed(*scan_parquet(path), InputFile(str(path), "frame"), "parquet")


def open_frame(frame: Any) -> TableReader:
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    names = None
    if not isinstance(frame, pl.DataFrame):
        frame, names = _from_pandas(frame)
    return open_typed(frame.lazy(), len(frame), InputFile("the frame", "frame"), "frame", names)


def _from_pandas(frame: Any) -> tuple[pl.DataFrame, list[str]]:
    """Column by column, since Polars' own conversion needs PyArrow and unlike names."""
    named = [(name, frame.index.get_level_values(name)) for name in frame.index.names if name]
    if frame.index.names == [None] and frame.index.dtype.kind in "mM":
        named = [(INDEX, frame.index)]
    columns = [(name, column) for name, column in named if name not in frame] + list(frame.items())
    series = []
    for index, (_, column) in enumerate(columns):
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
            values = pl.Series(column.to_numpy())
        elif column.dtype.kind in "mM":
            values = pl.Series(column.to_numpy(f"{column.dtype.kind}8[us]"))
            if getattr(column.dtype, "tz", None):  # NumPy has been given UTC
                values = values.dt.replace_time_zone("UTC")
        else:
            missing = np.asarray(column.isna())
            values = as_series([None if m else v for v, m in zip(column, missing, strict=True)])
        series.append(values.alias(str(index)))
    names = [".".join(map(str, n)) if isinstance(n, tuple) else str(n) for n, _ in columns]
    return pl.DataFrame(series), names


def open_typed(
    table: pl.LazyFrame,
    rows: int,
    file: InputFile,
    format: str,
    names: list[str] | None = None,
    top: int = 2,
) -> TableReader:
    """`top` is the number of the first row."""
    leaves = [
        leaf
        for index, (name, dtype) in enumerate(table.collect_schema().items())
        for leaf in _leaves(name, pl.nth(index), dtype, 0)
    ]
    limits.check_width("the table", len(leaves))
    columns = [column.alias(str(index)) for index, (_, column) in enumerate(leaves)]
    first = table.head(SAMPLE_ROWS).select(columns).collect()

    def chunks(wanted: Projection) -> Iterator[Chunk]:
        chosen = first.select(map(str, wanted))
        size = max(1, 8 * _VALUES_A_CHUNK * len(chosen) // max(int(chosen.estimated_size()), 1))
        for start in range(0, rows, size):
            with polars_errors():
                frame = table.slice(start, size).select(columns[i] for i in wanted).collect()
            yield Chunk(frame, start + top + np.arange(len(frame)), min((start + size) / rows, 1))

    names = [" ".join(name.split()) for name in names or (name for name, _ in leaves)]
    return TableReader(file, format, names, Chunk(first, top + np.arange(len(first))), chunks)


def _leaves(name: str, column: pl.Expr, dtype: Any, depth: int) -> Iterator[tuple[str, pl.Expr]]:
    """A struct gives a column with a dotted name for each of its fields."""
    limits.check_depth(name, depth)
    if isinstance(dtype, pl.BaseExtension):
        yield from _leaves(name, column.ext.storage(), dtype.ext_storage(), depth + 1)
    elif isinstance(dtype, pl.Struct):
        for index, part in enumerate(dtype.fields):
            yield from _leaves(f"{name}.{part.name}", column.struct[index], part.dtype, depth + 1)
    else:
        yield name, column
