"""Reading Parquet and Arrow files into arrays, for the formats that use them."""

import json
from collections.abc import Collection
from pathlib import Path

import polars as pl

from offbeat.base.errors import InputError
from offbeat.data import limits
from offbeat.data.read_errors import polars_errors
from offbeat.data.trees import Tree


def scan_parquet(path: Path) -> tuple[pl.LazyFrame, int]:
    """A Parquet file and its number of rows, checked against the limits."""
    # An absolute path and no globbing, so that it is taken for neither an address nor a pattern.
    table = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
    rows, width = table.select(pl.len()).collect().item(), len(table.collect_schema())
    limits.check_width("the table", width)
    limits.check_size(rows, 0)
    limits.check_expansion(8 * rows * width, path.stat().st_size)
    return table, rows


def read_columns(path: Path, wanted: Collection[str]) -> dict[str, Tree]:
    """The wanted columns that the file has. Structs become dicts, and text a list."""
    # An open file, so that Polars takes the name for neither a pattern nor an address.
    with path.open("rb") as file, polars_errors():
        parquet = file.read(4) == b"PAR1"
        file.seek(0)
        frame = pl.read_parquet(file) if parquet else pl.read_ipc(file)
    return {name: _to_tree(frame[name], name) for name in frame.columns if name in wanted}


def _to_tree(series: pl.Series, name: str) -> Tree:
    dtype = series.dtype
    if isinstance(dtype, pl.BaseExtension):
        values = _to_tree(series.ext.storage(), name)
        # Ray stores a tensor flat, with its shape beside it.
        if dtype.ext_name().startswith("ray.data.arrow_tensor") and len(values):
            return values.reshape(len(values), *json.loads(dtype.ext_metadata() or "[-1]"))
        return values
    if series.null_count():
        row = series.is_null().arg_max()
        raise InputError(f"{name} is missing at row {row} (counting from 0). Mend or remove it.")
    if isinstance(dtype, pl.Struct):
        return {f.name: _to_tree(series.struct.field(f.name), name) for f in dtype.fields}
    if isinstance(dtype, pl.List):
        lengths = series.list.len()
        if lengths.n_unique() > 1:
            row = (lengths != lengths[0]).arg_max()
            raise InputError(f"{name} changes length at row {row}. Give every row the same length.")
        if not len(series) or not lengths[0] or dtype.inner.is_nested():
            return series.to_list()
        series = series.list.to_array(lengths[0])
    is_text = isinstance(dtype, pl.String | pl.Binary | pl.Categorical | pl.Enum)
    return series.to_list() if is_text else series.to_numpy()
