"""Files of named arrays, .npz and .mat, as tables."""

import dataclasses
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import polars as pl

from offbeat.base.errors import InputError, listing
from offbeat.data import limits
from offbeat.data.formats import d4rl, hdf5
from offbeat.data.options import DataOptions
from offbeat.data.row_origins import InputFile
from offbeat.data.tables.frames import open_typed
from offbeat.data.tables.reader import TableReader

_NUMERIC = re.compile(r"double|single|int[0-9]|logical")
Arrays = dict[str, np.ndarray | None]  # None for what is no array of numbers or text


def open_arrays(path: Path, kind: str, options: DataOptions) -> TableReader:
    """The arrays of the most usual length are the columns. A matrix is a column of lists."""
    found = _npz(path) if kind == "npz-table" else _mat(path)
    arrays = {name: np.squeeze(a) for name, a in found.items() if a is not None and a.size > 1}
    lengths = Counter(
        max(a.shape) if a.ndim == 2 and kind == "mat" else len(a) for a in arrays.values()
    )
    if not lengths:
        raise InputError(
            f"it has no arrays, only {listing(found) or 'nothing'}. Save the logs in it."
        )
    # A few gains or limits may well outnumber the signals.
    long_enough = [length for length in lengths if 10 * length > max(lengths)]
    rows = max(long_enough, key=lambda length: (lengths[length], length))
    columns, read = dict[str, pl.Series](), []
    named = [*(options.observations or ()), *(options.actions or ()), *(options.time or ())]
    for name, array in arrays.items():
        array = array.T if array.ndim == 2 and len(array) != rows else array
        if len(array) == rows:
            limits.check_row_shape(name, array.shape[1:], array.dtype)
            native = array.astype(array.dtype.newbyteorder("="), copy=False)
            flat = native.reshape(rows, -1) if array.ndim > 1 else native
            # Times, observations and actions may all be in one matrix.
            apart = len(arrays) == 1 or any(word.startswith(f"{name}[") for word in named)
            parts = {name: flat}
            if apart and flat.ndim > 1:
                parts = {f"{name}[{index}]": column for index, column in enumerate(flat.T)}
            for part, values in parts.items():
                columns[part] = pl.Series(str(len(columns)), _typed(values))
            read.append(name)
    frame, file = pl.DataFrame([*columns.values()]), InputFile(str(path), "array")
    reader = open_typed(frame.lazy(), rows, file, kind.removesuffix("-table"), list(columns), 0)
    others = [name for name in found if name not in read]
    note = f"No arrays of {rows:,} rows, and so no columns: {listing(others)}."
    notes = [note] * bool(others)
    if wide := [name for name in read if arrays[name].size > rows * rows]:
        notes.append(
            f"{listing(wide)} has more values in a row than it has rows. If its first axis counts "
            "episodes, reshape it to a row for each step, and add an array of episode ids."
        )
    return dataclasses.replace(reader, notes=notes)


def _typed(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind in "mM":
        return array.astype(f"{array.dtype.kind}8[us]")
    if array.dtype.kind == "f" and array.dtype.itemsize not in (4, 8):
        return array.astype(float)
    return np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array


def _plain(value: Any) -> np.ndarray | None:
    """Text is a column only as a vector."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufSUmM":
        return None
    return value if value.dtype.kind in "biuf" or np.squeeze(value).ndim == 1 else None


def _npz(path: Path) -> Arrays:
    d4rl.check_npz(path, every=True)
    found: Arrays = {}
    with np.load(path, allow_pickle=False) as file:
        for name in file:
            try:
                array = file[name]
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                array = None
            fields = getattr(getattr(array, "dtype", None), "names", None)
            found |= {f: _plain(array[f]) for f in fields} if fields else {name: _plain(array)}
    return found


def _mat(path: Path) -> Arrays:
    if h5py.is_hdf5(path):  # version 7.3
        with hdf5.open_file(path) as file:
            return dict(_in_hdf5(file, "", 0, path.stat().st_size))
    from scipy.io import loadmat, whosmat  # slow to import

    try:
        with path.open("rb") as file:
            size = sum(8 * math.prod(shape) for _, shape, _ in whosmat(file))
            limits.check_size(0, size, path.stat().st_size)
            content = loadmat(file, simplify_cells=True, mat_dtype=True)
    except InputError:
        raise
    except Exception as error:  # SciPy passes on whatever a damaged part sets off
        raise OSError(f"{type(error).__name__}: {error}") from error
    if "__function_workspace__" in content and len(content) <= 5:
        raise InputError(
            "it holds a MATLAB object, such as a table or a timeseries, which only MATLAB can "
            "read. Save plain arrays, or export it with writetable."
        )
    return dict(_in_struct({k: v for k, v in content.items() if not k.startswith("__")}, "", 0))


def _in_struct(struct: Mapping[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    limits.check_depth(prefix, depth)
    for name, value in struct.items():
        if isinstance(value, list) and all(isinstance(one, dict) for one in value):
            value = {
                str(number): one for number, one in enumerate(value, 1)
            }  # as Simulink's signals
        if isinstance(value, dict):
            yield from _in_struct(value, f"{prefix}{name}.", depth + 1)
        elif isinstance(value, np.ndarray) and all(isinstance(one, str) for one in value.flat):
            yield prefix + name, _plain(value.astype(str))
        else:
            yield prefix + name, _plain(value)


def _in_hdf5(group: h5py.Group, prefix: str, depth: int, stored: int) -> Iterator[tuple[str, Any]]:
    limits.check_depth(prefix, depth)
    for name in group:
        if name.startswith("#"):  # MATLAB's own
            continue
        if isinstance(member := hdf5.child(group, name), h5py.Group):
            yield from _in_hdf5(member, f"{prefix}{name}.", depth + 1, stored)
        elif member.dtype.kind in "biuf" and _NUMERIC.search(str(member.attrs.get("MATLAB_class"))):
            limits.check_size(0, member.nbytes, stored)
            yield prefix + name, np.asarray(member[()]).T
        else:
            yield prefix + name, None
