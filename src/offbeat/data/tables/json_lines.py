"""JSON lines with an object for each step."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from offbeat.base.errors import InputError, about
from offbeat.data import limits
from offbeat.data.options import DataOptions
from offbeat.data.row_origins import InputFile
from offbeat.data.tables.reader import SAMPLE_ROWS, Chunk, Projection, TableReader
from offbeat.data.tables.roles import refuse_late
from offbeat.data.tables.text import TextFile

_Numbered = tuple[int, dict[str, Any]]


def open_json_lines(path: Path, options: DataOptions) -> TableReader:
    file = TextFile(path, options.encoding)
    first = list(itertools.islice(_records(next(file.chunks())[0], 1), SAMPLE_ROWS))
    names = list(dict.fromkeys(name for _, record in first for name in record))
    limits.check_width("the table", len(names))

    def chunks(wanted: Projection) -> Iterator[Chunk]:
        number, seen = 1, set(names)
        for text, progress, _ in file.chunks():
            records = list(_records(text, number))
            for line, record in records:
                if not seen.issuperset(record):
                    with about(f"line {line}"):
                        refuse_late(record, names, options)
                    seen.update(record)
            yield _chunk(records, names, wanted)._replace(progress=progress)
            number += text.count("\n")

    sample = _chunk(first, names, range(len(names)))
    return TableReader(InputFile(str(path), "lines"), "jsonl", names, sample, chunks, file.notes)


def _records(text: str, first: int) -> Iterator[_Numbered]:
    for number, line in enumerate(text.split("\n"), first):
        if not line.strip() or line.lstrip().startswith(("#", "//")):
            continue
        with about(f"line {number}"):
            try:
                record = json.loads(line)
            except RecursionError:
                limits.check_depth("it", limits.DEEPEST + 1)
            except ValueError:
                record = None
            if not isinstance(record, dict):
                raise InputError(
                    "it is cut off, or is not a JSON object. Write one whole object on each line, "
                    'as pandas does with to_json(orient="records", lines=True).'
                )
            flat = _flattened(record, "", 0)
        yield number, flat


def _flattened(record: Mapping[str, Any], prefix: str, depth: int) -> dict[str, Any]:
    """Objects inside the record give columns with dotted names."""
    limits.check_depth(prefix.rstrip("."), depth)
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{key}.", depth + 1)
        else:
            flat[prefix + key] = value
    return flat


def _chunk(records: list[_Numbered], names: list[str], wanted: Iterable[int]) -> Chunk:
    columns = [
        as_series([record.get(names[index]) for _, record in records]).alias(str(index))
        for index in wanted
    ]
    return Chunk(pl.DataFrame(columns), np.array([number for number, _ in records], np.int64))


def as_series(values: list[Any]) -> pl.Series:
    """Python's values as numbers if they all are, and else as the text that a CSV would hold."""
    if set(map(type, values)) - {type(None)} == {float}:
        return pl.Series(values, dtype=pl.Float64)
    return pl.Series(list(map(_as_text, values)), dtype=pl.String)


def _as_text(value: Any) -> str | None:
    if value is None:
        return None
    text = str(value.tolist() if isinstance(value, np.ndarray | np.generic) else value)
    # JSON can spell half of a character, which no file can hold.
    return text if text.isascii() else text.encode(errors="replace").decode()
