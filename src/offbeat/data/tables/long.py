"""Long tables, which have a row for each reading: its tag, its time and its value."""

import dataclasses
import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from offbeat.base.errors import InputError, listing
from offbeat.base.names import name_key
from offbeat.data import limits
from offbeat.data.builders import ArrayBuilder
from offbeat.data.formats.detect import Input
from offbeat.data.options import DataOptions
from offbeat.data.tables.files import (
    decimal_of,
    indices_in_file,
    number_notes,
    open_table,
    read_each,
)
from offbeat.data.tables.literals import is_word
from offbeat.data.tables.names import index_of, named_columns
from offbeat.data.tables.quality import QualityColumn, find_quality, is_quality_name
from offbeat.data.tables.reader import Chunk, TableReader
from offbeat.data.tables.roles import FindRoles, usual_role
from offbeat.data.tables.table import IDS
from offbeat.data.tables.tags import Readings, Tags, to_tags
from offbeat.data.tables.times import combine_date_and_time

# The names that historians give these columns, without their signs. The surer ones come first.
_TAGS = (
    r"entityid|field|(tag|var|variable|point|item|signal|sensor|channel)(name|path)|tag|path",
    r"(tag|point|sensor|signal|item|value)id|variable|pi(point|tag)|point|signal|metric|parameter",
    r"name|sensor|channel|item|key|topic|attribute|measurement|messstelle",
)
_VALUE = re.compile(
    r"(var|tag|int|float|real|string|num|numeric|v)?value|val|state|reading|(mess)?wert"
)


def read_long(
    tables: Sequence[Input], options: DataOptions, progress: bool, find_roles: FindRoles
) -> Tags:
    rows = LongRows(options)
    read_each(tables, progress, rows.read)
    rows.readings.files.origins()  # which refuses tables without rows
    names, owners = rows.tags()
    roles = find_roles(names, options, ("time", *["episode"] * bool(rows.episode)))
    roles = dataclasses.replace(roles, time=rows.time, episode=rows.episode or roles.episode)
    return to_tags(rows.readings, rows.format, names, owners, roles, options)


def long_columns(reader: TableReader, clock: Sequence[int] = ()) -> list[str]:
    """The tag column and the value column, if the table seems to be a long one."""
    names, cells = reader.columns, reader.sample.column
    keys = {index: re.sub(r"[\W_]", "", name_key(name)) for index, name in enumerate(names) if name}
    values = [index for index, key in keys.items() if _VALUE.fullmatch(key)]
    tags = [index for wanted in _TAGS for index, key in keys.items() if re.fullmatch(wanted, key)]
    if len(values) > 1 and all(keys[index].endswith("value") for index in values) and tags:
        return [names[tags[0]], ",".join(names[index] for index in values)]
    rest = [i for i in keys if i not in clock and not is_quality_name(names[i])]
    if not (tags and values) and len(rest) == 2 and cells(rest[0]).dtype == pl.String:
        # Tags take turns, or share their times. A plant's mode does neither.
        tag, times = cells(rest[0]), cells(clock[-1]) if clock else cells(rest[0])
        turns = len(tag.rle()) > 0.9 * len(tag) or times.n_unique() < 0.7 * len(times)
        worded = all(is_word(cell or "") for cell in tag[:50])
        tags, values = (rest[:1], rest[1:]) if turns and worded and tag.n_unique() > 1 else ([], [])
    if not (tags and values):
        return []
    # InfluxDB's fields may be named alike in each of its measurements.
    parts = [name for name in ("_measurement", "_field") if name in names]
    if len(parts) == 2 and cells(names.index(parts[0])).n_unique() > 1:
        return [",".join(parts), names[values[0]]]
    return [names[tags[0]], names[values[0]]]


class LongRows:
    """All of the rows are read first, since the last of them may bring a new tag."""

    def __init__(self, options: DataOptions) -> None:
        self._options, self.readings, self.format = options, Readings(), ""
        self._codes: dict[str, int] = {}
        self._owners = ArrayBuilder("tags")

    def _choose_columns(self, reader: TableReader) -> None:
        options, columns, self.format = self._options, reader.columns, reader.format
        self.time = named_columns("time", options.time, columns)
        self._tag, self._value = (
            named_columns("long", [word], columns) for word in options.long or ()
        )
        chosen = [*self.time, *self._tag, *self._value]
        if len(set(chosen)) < len(chosen):
            raise InputError(
                f"--time and --long name {listing(map(repr, chosen))}. Give different columns."
            )
        at = index_of(options.episode, columns) if options.episode else None
        usual = [c for c in columns if usual_role(c) == "episode" and not options.episode]
        self.episode = next(iter(usual), None) if at is None else columns[at]
        self._quality = find_quality(reader, options.quality or (), chosen, of_tags=True)

    def read(self, table: Input) -> Iterator[float]:
        reader, options = open_table(table, self._options), self._options
        if not self.format:
            self._choose_columns(reader)
        time, tag, value = (
            [*indices_in_file(names, reader).values()]
            for names in (self.time, self._tag, self._value)
        )
        named: dict[QualityColumn | str, str] = {
            q: q.name for q in self._quality if q.given or reader.columns.count(q.name) == 1
        }
        named |= {IDS: self.episode} if self.episode else {}
        codes = {key: indices_in_file([name], reader)[name] for key, name in named.items()}
        decimal = options.decimal or decimal_of(reader, reader.sample, value)
        for chunk in reader.chunks(dict.fromkeys([*time, *tag, *value, *codes.values()])):
            if len(chunk.rows):
                decimal = decimal or decimal_of(reader, chunk, value)
                self._add_tags([chunk.column(index) for index in tag])
                times = combine_date_and_time([chunk.column(index) for index in time])
                cells = {key: chunk.column(index) for key, index in codes.items()}
                self.readings.add(chunk, times, _first_filled(chunk, value), decimal, cells)
            yield chunk.progress
        notes = [] if options.decimal else number_notes(reader, value, decimal)
        self.readings.files.end_file(reader.file, [*reader.notes, *notes])

    def _add_tags(self, parts: list[pl.Series]) -> None:
        if any(part.dtype.is_nested() or part.dtype in (pl.Binary, pl.Object) for part in parts):
            raise InputError(f"{self._tag[0]!r} holds no names. Give --long the tag column first.")
        tags = parts[0].cast(pl.String).fill_null("")
        if len(parts) > 1:
            tags = pl.select(pl.concat_str(parts, separator=".", ignore_nulls=True)).to_series()
        spellings, codes = tags.unique(maintain_order=True), self._codes
        if (
            len(codes) + len(spellings) > 2 * limits.MOST_COLUMNS
            or len(codes) > limits.MOST_COLUMNS
        ):
            raise InputError(
                f"{self._tag[0]!r} has over the limit of {limits.MOST_COLUMNS:,} different tags, "
                f"such as {spellings[0]!r:.60}. Give --long the tag column first, then the values."
            )
        own = [
            codes.setdefault(" ".join(tag.replace("\0", "").split()), len(codes))
            for tag in spellings
        ]
        found = tags.cast(pl.Enum(spellings)).to_physical().to_numpy()
        self._owners.append(np.array(own, np.uint16)[found])

    def tags(self) -> tuple[list[str], np.ndarray]:
        """Their names, and the index among those of each row's."""
        return list(self._codes), self._owners.build()


def _first_filled(chunk: Chunk, indices: list[int]) -> pl.Series:
    """Some historians have a value column for each type, and fill one of them."""
    if len(indices) == 1:
        return chunk.column(indices[0])
    texts = [
        pl.col(str(index)).cast(pl.String).replace(["", "NULL", "null"], None) for index in indices
    ]
    return chunk.frame.select(pl.coalesce(texts)).to_series()
