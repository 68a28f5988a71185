"""Logs that have a file for each tag."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from offbeat.base.errors import InputError
from offbeat.base.names import name_key
from offbeat.data.formats.detect import Input
from offbeat.data.options import DataOptions
from offbeat.data.read_errors import reading
from offbeat.data.tables import numbers
from offbeat.data.tables.clocks import find_clock, holds_dates, is_time_name
from offbeat.data.tables.files import decimal_of, number_notes, open_table, read_each
from offbeat.data.tables.long import long_columns
from offbeat.data.tables.names import has_column, index_of, quoted, words_of
from offbeat.data.tables.quality import QualityColumn, find_quality, is_quality_name
from offbeat.data.tables.reader import Decimal, TableReader
from offbeat.data.tables.roles import FindRoles
from offbeat.data.tables.tags import Readings, Tags, to_tags
from offbeat.data.tables.times import combine_date_and_time

_MOST_PROBED = 50  # files
_VALUE_WORDS = {"value", "val", "wert", "valeur", "valor", "reading"}


class TagFile(NamedTuple):
    table: Input
    reader: TableReader
    time: list[int]
    tags: dict[str, int]  # each with its column


def open_tag_files(tables: Sequence[Input], options: DataOptions) -> list[TagFile]:
    if any(kind == "frame" for _, kind in tables):
        raise InputError("--file-per-tag names each column after its file. Give files, not frames.")
    files = []
    for table in tables:
        with reading(table.source):
            reader = open_table(table, options)
            time = _clock(reader, options)
            stem = " ".join(re.sub(r"\.[^.]*$", "", table.source.name.removesuffix(".gz")).split())
            files.append(TagFile(table, reader, time, _value_columns(reader, stem, time, options)))
    return files


def looks_like_tag_files(tables: Sequence[Input], options: DataOptions) -> bool:
    """Whether each file has times and one value, which no column's name tells from the others'."""
    try:
        files = open_tag_files(tables[:_MOST_PROBED], options) if len(tables) > 1 else []
    except InputError:
        return False
    single = all(len(f.tags) == 1 and not long_columns(f.reader, f.time) for f in files)
    return single and len({name for file in files for name in file.tags}) > 1


def _clock(reader: TableReader, options: DataOptions) -> list[int]:
    given = [index_of(word, reader.columns) for word in options.time or ()]
    if given and None not in given:
        return [index for index in given if index is not None]
    if found := find_clock(reader, options.decimal or "point", anyhow=True):
        return found
    # With one row or none, or a faulty time among the first, the name must do.
    if named := [index for index, name in enumerate(reader.columns) if is_time_name(name)]:
        return named[:1]
    raise InputError(f"none of its columns holds times: {quoted(reader.columns)}. Give --time.")


def _value_columns(
    reader: TableReader, stem: str, time: list[int], options: DataOptions
) -> dict[str, int]:
    """Beside its values, a trend often has their quality, their unit and the tag's name."""
    names, cells = reader.columns, reader.sample.column
    given = {word.partition("=")[0] for word in options.quality or ()}
    found = [i for i, name in enumerate(names) if name and i not in time and name not in given]
    if not found:
        raise InputError("it has times, but no column of values. Move it away.")

    def is_own(index: int) -> bool:
        words = words_of(names[index])
        return name_key(names[index]) == name_key(stem) or bool(_VALUE_WORDS.intersection(words))

    def has_values(index: int) -> bool:
        text = cells(index)
        if is_quality_name(names[index]) or holds_dates(text, None):
            return False
        marks: tuple[Decimal, ...] = "point", "comma"
        return (
            text.n_unique() > 1
            or text.dtype != pl.String
            or any(numbers.parse(text, m).count() for m in marks)
        )

    own = [index for index in found if is_own(index) and not is_quality_name(names[index])]
    found = [index for index in found if index in own or has_values(index)] or found[-1:]
    own = found if len(found) == 1 else own
    return {stem if [index] == own else f"{stem}.{names[index]}": index for index in found}


def read_tag_files(
    tables: Sequence[Input], options: DataOptions, progress: bool, find_roles: FindRoles
) -> Tags:
    """Files of one name, as in a folder for each month, are one tag."""
    files = {file.table: file for file in open_tag_files(tables, options)}
    names = list(dict.fromkeys(name for file in files.values() for name in file.tags))
    roles = find_roles(names, options, ("time",))
    used = {*roles.values, *roles.next.values(), *roles.flags, roles.episode}
    chosen = [table for table, file in files.items() if used & file.tags.keys()]
    first = files[chosen[0]]
    roles = dataclasses.replace(roles, time=[first.reader.columns[i] for i in first.time])
    for option in "time", "quality":
        for word in getattr(options, option) or ():
            if not any(_has(files[table].reader, word) for table in chosen):
                raise InputError(f"--{option} {word!r} is in none of the files. Leave it out.")
    readings, owners = Readings(), list[np.ndarray]()

    def read(table: Input) -> Iterator[float]:
        _, reader, time, tags = files[table]
        values = {name: index for name, index in tags.items() if name in used}
        words = [word for word in options.quality or () if _has(reader, word)]
        columns = [reader.columns[index] for index in tags.values()]
        quality = find_quality(reader, words, columns, of_tags=len(tags) == 1)
        at = {column: reader.columns.index(column.name) for column in quality}
        decimal = options.decimal or decimal_of(reader, reader.sample, [*values.values(), *time])
        for chunk in reader.chunks(dict.fromkeys([*time, *values.values(), *at.values()])):
            for name, index in values.items() if len(chunk.rows) else ():
                decimal = decimal or decimal_of(reader, chunk, values.values())
                # Each tag's codes are judged alone, but over all its files.
                own: dict[QualityColumn | str, pl.Series] = {
                    q._replace(judged=(), tag=name): chunk.column(i)
                    for q, i in at.items()
                    if reader.columns[index] in q.judged
                }
                times = combine_date_and_time([chunk.column(i) for i in time])
                readings.add(chunk, times, chunk.column(index), decimal, own)
                owners.append(np.full(len(chunk.rows), names.index(name), np.int32))
            yield chunk.progress
        notes = [] if options.decimal else number_notes(reader, values.values(), decimal)
        readings.files.end_file(reader.file, [*reader.notes, *notes])

    read_each(chosen, progress, read)
    readings.files.origins()  # which refuses tables without rows
    return to_tags(readings, first.reader.format, names, np.concatenate(owners), roles, options)


def _has(reader: TableReader, word: str) -> bool:
    return has_column(word.partition("=")[0], reader.columns)
