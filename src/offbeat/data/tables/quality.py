"""Quality columns, which say of each reading whether it can be trusted."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from offbeat.base.errors import InputError, count, listing
from offbeat.base.names import name_key
from offbeat.data.options import NeedsOptionsError
from offbeat.data.tables.columns import ColumnParser
from offbeat.data.tables.literals import BLANKS, BOOLEANS, OUTAGES
from offbeat.data.tables.names import index_of, named_columns, with_stem, words_of
from offbeat.data.tables.reader import TableReader

_SURE = "quality|qualität|qual|validity|valid|questionable|dataintegrity|reliability|qc"
_NAME = re.compile(
    rf"[ _.:/(\[-]*({_SURE}|status|(?<![a-z0-9])(q|flags?))([ _]?(codes?|flags?))?(?![a-z])[)\]]?"
    r"[ _.:/-]*"
)
_GOOD = re.compile(r"\W*(good.*|ok|okay|valid|normal|reliable|online|gut|gültig|no.?fault.*|g)\W*")
_BAD = re.compile(
    r"\W*(bad|uncertain|invalid|questionable|unreliable|suspect|stale|schlecht|ungültig).*"
)
_SET_IF_GOOD = {"valid", "validity", "good", "ok"}
_SET_IF_BAD = {"bad", "invalid", "questionable", "error", "fault", "suspect"}
_MOST_CODES, _MOSTLY = 30, 2 / 3


class QualityColumn(NamedTuple):
    name: str
    given: bool  # by --quality
    good: tuple[str, ...]  # the codes that the user has said to be good
    judged: tuple[str, ...]  # the columns that it is about
    own: bool  # its name or its place shows that
    tag: str = ""  # whose files hold it, where each tag has its own

    def __str__(self) -> str:
        return repr(self.name) + f" of {self.tag!r}" * bool(self.tag)


def is_quality_name(name: str) -> bool:
    return bool(_NAME.search(name_key(name)))


def find_quality(
    reader: TableReader, words: Sequence[str], used: Sequence[str], of_tags: bool = False
) -> list[QualityColumn]:
    """Those that `words` name, and any others that look like one. Tags have one value column."""
    columns, given = reader.columns, dict[str, list[str]]()
    for word in words:
        name, _, code = (
            (word, "", "") if index_of(word, columns) is not None else word.partition("=")
        )
        for column in named_columns("quality", [name], columns, used):
            given.setdefault(column, []).extend(filter(None, map(name_key, code.split(","))))
    if both := [name for name in given if name in used]:
        raise InputError(f"--quality {both[0]!r} is also used for its values. Leave one out.")
    found = []
    for index, name in enumerate(columns):
        if name in given or (is_quality_name(name) and _may_be_codes(reader, index, used)):
            owners = used if of_tags else _owners(name, columns)
            judged = tuple(column for column in owners or used if column in used)
            good = tuple(given.get(name, ()))
            found += [QualityColumn(name, name in given, good, judged, bool(owners))] * bool(judged)
    return found


def is_quality_column(reader: TableReader, index: int) -> bool:
    """Whether its name and its first rows both say so. A pump's status is no quality."""
    name = name_key(reader.columns[index])
    if not (is_quality_name(name) and _may_be_codes(reader, index, ())):
        return False
    keys = [name_key(str(cell)) for cell in reader.sample.column(index).drop_nulls().unique()]
    if any(_GOOD.fullmatch(key) or _BAD.fullmatch(key) for key in keys) and "status" not in name:
        return True
    if "status" in name and any(re.match(r"\W*(good|bad|uncertain)|{ok}", key) for key in keys):
        return True
    codes = {_number(key) for key in keys if key}
    return bool(re.search(_SURE, name) and codes and (192 in codes or codes <= {0, 1, 2}))


def _may_be_codes(reader: TableReader, index: int, used: Collection[str]) -> bool:
    name, cells = reader.columns[index], reader.sample.column(index)
    plain = cells.dtype.is_numeric() or cells.dtype in (
        pl.String,
        pl.Boolean,
        pl.Categorical,
        pl.Enum,
    )
    alone = name not in used and reader.columns.count(name) == 1
    return alone and plain and cells.n_unique() <= _MOST_CODES


def _owners(name: str, columns: Sequence[str]) -> list[str]:
    """`Temp Quality` is about `Temp`, `Temp (°C)` or `Temp.Value`."""
    return with_stem(_NAME.sub("", name_key(name), count=1), "value|wert|pv", columns, name)


def bad_rows(
    column: QualityColumn,
    parser: ColumnParser,
    codes: np.ndarray,
    notes: list[str],
    verdicts: dict[tuple[str, str], bool] | None = None,
) -> np.ndarray | None:
    """The rows that it does not mark as good, if it is to be obeyed. An empty cell is good.

    `verdicts` gathers whether a code is good, by the column's name and the code.
    """
    labels, name = list(parser.labels or ()), column.name
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=len(labels))
    keys = {name_key(label): int(n) for label, n in zip(labels, counts, strict=True) if n}
    keys = {key: number for key, number in keys.items() if key not in BLANKS}
    worded = any(_BAD.fullmatch(key) or key in OUTAGES for key in keys)
    plain = all(_GOOD.fullmatch(key) or _BAD.fullmatch(key) or key in OUTAGES for key in keys)
    if not (column.given or (column.own and worded and plain)):
        varies = len(keys) + np.isnan(codes).any() > 1 and len(keys) <= _MOST_CODES
        good = any(map(_GOOD.fullmatch, keys)) or any(192 <= _number(key) < 220 for key in keys)
        if worded or (varies and (good or re.search(_SURE, name_key(name)))):
            notes.append(
                f"{column} looks like a quality column, with {listing(map(repr, labels), 5)}, and "
                f"is not used. To read what it marks as missing, give --quality {name!r}."
            )
        return None
    if len(keys) > 10 * _MOST_CODES:
        raise InputError(f"--quality {column} has {len(keys):,} different values. Name the flags.")
    good_keys = _good_codes(column, keys, bool(np.isnan(codes).any()))
    bad = [code for code, label in enumerate(labels) if name_key(label) in keys.keys() - good_keys]
    if (rows := np.isin(codes, bad)).all():
        raise NeedsOptionsError(
            f"--quality {column} marks no row as good: it has {listing(map(repr, labels))}. Say "
            f"which code is good, as in --quality {f'{name}={labels[0]}'!r}.",
            quality=None,
        )
    verdicts = {} if verdicts is None else verdicts
    for key in keys:
        if verdicts.setdefault((name, key), key in good_keys) != (key in good_keys):
            note = (
                f"In {name!r}, {key!r} is read as good for some tags and as bad for others. If it "
                f"means the same for all, give the good codes, as in --quality {name + '=CODE'!r}."
            )
            notes += [note] * (note not in notes)
    if np.isnan(codes).any() and any(map(_GOOD.fullmatch, keys)):
        notes.append(
            f"In {column}, {count(int(np.isnan(codes).sum()), 'empty cell')} count as good."
        )
    if bad:
        marks = listing((repr(labels[code]) for code in bad), 5)
        notes.append(
            f"{'By' if column.given else 'Taken by its name for'} --quality {column}, "
            f"{count(int(rows.sum()), 'row')} with {marks} have no value."
        )
    return rows


def _good_codes(column: QualityColumn, counts: dict[str, int], blanks: bool) -> set[str]:
    if column.good:
        numbers = {_number(code) for code in column.good}
        return {key for key in counts if key in column.good or _number(key) in numbers}
    good = {key for key in counts if _GOOD.fullmatch(key)}
    codes = {key: number for key in counts if not np.isnan(number := _number(key))}
    if opc := {key for key, code in codes.items() if 192 <= code % 256 < 220 and 0 < code < 65536}:
        return good | opc  # OPC DA, whose high byte is the vendor's
    ones, zeros = ({key for key, code in codes.items() if code == n} for n in (1, 0))
    words = set(words_of(column.name))
    if words & _SET_IF_GOOD:
        return good | ones
    if words & _SET_IF_BAD or any(not 0 <= code < 2**30 for code in codes.values()):
        return good | zeros  # as in PI and OPC UA
    if not codes or blanks:
        return good | (zeros if blanks else set())
    # A long outage may well outnumber the good rows, so that alone decides nothing.
    usual = max(codes, key=counts.__getitem__)
    expected = ones if words & {"quality", "qualität", "qual"} else zeros
    alone = len(codes) == 1 and usual in ones | zeros
    if not alone and (usual not in expected or counts[usual] < _MOSTLY * sum(counts.values())):
        raise NeedsOptionsError(
            f"--quality {column} has the codes {listing(codes)}, and nothing shows which is "
            f"good. Say so, as in --quality {f'{column.name}={min(expected or codes)}'!r}.",
            quality=None,
        )
    return good | (ones if usual in ones else zeros)


def _number(code: str) -> float:
    try:
        if code.startswith("0x"):
            return int(code, 16)
        return BOOLEANS[code] if code in BOOLEANS else float(code.replace(",", "."))
    except ValueError:
        return np.nan
