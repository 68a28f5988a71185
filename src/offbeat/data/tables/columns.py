"""Parsing one column's cells into numbers, chunk by chunk and file by file."""

import enum
import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any, Literal, NoReturn

import numpy as np
import polars as pl

from offbeat.base.errors import InputError, listing
from offbeat.base.files import in_number_order
from offbeat.data import limits
from offbeat.data.builders import ArrayBuilder
from offbeat.data.tables import numbers
from offbeat.data.tables.list_shapes import LIST_ENTRY, spelled_shape, typed_shape
from offbeat.data.tables.literals import (
    BLANKS,
    BOOLEANS,
    DOUBTFUL,
    FLAGS,
    MISSING,
    NO_LABEL,
    OUTAGE_CODES,
)
from offbeat.data.tables.missing_values import MissingValues
from offbeat.data.tables.reader import Decimal
from offbeat.data.validation import MOST_INFERRED_CHOICES, MOST_SWITCH_VALUES, Locate

# value: numbers, lists of them, or labels, as its cells show. category: the same, where the user
# has said that they are categories. id: labels without limit.
Use = Literal["value", "category", "flag", "id"]
_NO_FLAG = "is no flag. Write 1 or 0, or true or false."
_NONE_DECLARED = MissingValues()


class Cause(enum.IntEnum):
    """Why a value is missing."""

    BLANK = 0  # nothing was written, as where a value has not changed
    OUTAGE = 1  # a word says so
    DECLARED = 2  # by --missing-values or a quality column, so it is no error


class ColumnParser:
    """A missing value becomes NaN, a label its index in `labels`, and a list a row of values."""

    def __init__(
        self,
        name: str,
        use: Use,
        sample: pl.Series,
        decimal: Decimal | None,
        lenient: bool = False,
        declared: MissingValues = _NONE_DECLARED,
        outages: Collection[str] = (),
    ) -> None:
        """If `lenient`, a word among measurements is missing, and is kept in `statuses`.

        `outages` are the words that are missing even among labels.
        """
        self.declared, self._outages = declared, outages
        self._causes: list[tuple[int, np.ndarray]] = []  # a chunk's first row, and its Causes
        self.name, self.use, self._lenient, self._decimal = name, use, lenient, decimal
        self.outage: str | None = None  # the first word that was no label
        self.statuses: dict[str, None] = {}
        self._inferred = use in ("id", "flag")
        self.labels: dict[str, int] | None = {} if use == "id" else None
        self.width: int | None = None  # of a list
        self._literals: dict[str, float] = FLAGS if use == "flag" else {}
        self._builder = ArrayBuilder(name)
        self._first_places: list[str] = []  # of the first few labels
        self._many = False  # it has more different values than a switch
        self.whole = sample.dtype.is_integer() or sample.dtype == pl.Boolean  # by type or spelling
        self._is_list = sample.dtype.is_nested()
        self._infer_type(sample, decimal)

    def _infer_type(self, cells: pl.Series, decimal: Decimal | None) -> None:
        """Settle what the column holds, by the first cells that are not empty."""
        if self._inferred or not _is_text(cells):
            self._inferred |= cells.null_count() < len(cells)
            return
        if self.use == "value" and _are_decimals(cells, decimal):  # the most usual, and quick
            self._inferred = True
            return
        text = cells.cast(pl.String).str.strip_chars()
        text = text.filter(~text.str.to_lowercase().is_in({*MISSING, *self._outages}))
        if self.declared.words:
            text = text.filter(~text.is_in([*filter(self.declared.spells, text.unique())]))
        if not len(text):
            return
        self._inferred = True
        # Cells such as "12.5 °C" are numbers gone wrong, and must not pass for labels.
        numeric = text.str.contains(r"^\W{0,2}[0-9]") | numbers.parse(text, decimal).is_not_null()
        coded = self.use == "category" and numeric.all()
        if text.str.to_lowercase().is_in([*BOOLEANS, "0", "1"]).all() and not coded:
            self._literals, self.whole = BOOLEANS, True
        elif _share(text.str.contains(r"^(\[.*|\(.*,.*\))$")) > 0.5 and self.use == "value":
            self._is_list = True
        elif self.use == "category" and not text.str.starts_with("[").any():
            self.labels = {}  # until the end, since a word may come after any number of codes
        # A sensor that is mostly "Offline" still has more different numbers than words.
        elif max(_share(numeric), _share(numeric.filter(text.is_first_distinct()))) < 0.5:
            self.labels = {}
            return
        self.whole |= _are_whole(text)
        self._many = text.n_unique() > MOST_SWITCH_VALUES

    def _reconsider(self, cells: pl.Series, decimal: Decimal | None) -> None:
        """Take labels for an outage at the top of the file, if numbers follow them."""
        if self.use != "value" or self.labels is None or len(self.labels) > MOST_SWITCH_VALUES:
            return
        earlier = pl.Series(list(self.labels), dtype=pl.String)
        text = pl.concat([earlier, cells.cast(pl.String, strict=False).drop_nulls()]).unique()
        values = numbers.parse(text, decimal or "point")
        if self.declared.numbers:
            values = values.filter(~self.declared.among(values.to_numpy()))
        if 2 * values.count() <= len(text):
            return
        codes, self.labels = self._builder.build(), None
        self.whole, self._many = _are_whole(text), len(text) > MOST_SWITCH_VALUES
        if codes is None:
            return
        values = self._parse(earlier, decimal, self._first_places.__getitem__)[0]
        self._builder = ArrayBuilder(self.name)
        self._builder.append(_recode(codes, values.to_numpy()))
        self._note_causes(0, np.isin(codes, values.is_null().arg_true()), Cause.OUTAGE)

    @property
    def is_plain(self) -> bool:
        """Whether a reader may parse it as ordinary numbers."""
        return self._inferred and self.labels is None and not (self._is_list or self._literals)

    @property
    def _is_measurement(self) -> bool:
        """Whether its numbers have decimals or are many, and so are no codes of a switch."""
        return self.use == "value" and self.is_plain and (self._many or not self.whole)

    def add(self, cells: pl.Series, decimal: Decimal | None, locate: Locate) -> None:
        if not self._inferred:
            self._infer_type(cells, decimal)
        self._decimal = self._decimal or decimal
        self._reconsider(cells, decimal)
        if self.labels is not None:
            values = self._codes(cells, self.labels, locate)
        elif self._is_list:
            values = self._lists(cells, locate)
        else:
            values, causes = self._numbers(cells, decimal, locate)
            self._note_causes(self._builder.rows, causes)
        if self.use == "flag" and (wrong := (values != 0) & (np.abs(values - 1) > 0)).any():
            self._refuse(cells, int(wrong.argmax()), locate, _NO_FLAG)
        self._builder.append(values)

    @property
    def takes_floats(self) -> bool:
        """Whether finite floats need no further look, and can be given to `add_floats`."""
        return self.use == "value" and self.is_plain and not self.declared.numbers

    def add_floats(self, values: np.ndarray) -> None:
        self._builder.append(values)

    def _note_causes(self, first: int, causes: np.ndarray | None, cause: int = 1) -> None:
        if causes is not None and causes.any():
            self._causes.append((first, (causes * cause).astype(np.uint8)))

    def causes(self, rows: int) -> np.ndarray | None:
        """The Cause of each row's missing value, unless all of them are blanks."""
        causes = np.zeros(rows, np.uint8) if self._causes else None
        for first, part in self._causes:
            assert causes is not None
            own = causes[first : first + len(part)]
            np.maximum(own, part, out=own)
        return causes

    def finish(self) -> np.ndarray:
        """All the values. Labels are numbered in their natural order, whichever came first."""
        values = self._builder.build()
        del self._builder
        if not self.labels:
            return values
        if self.use == "category":
            text = pl.Series(list(self.labels), dtype=pl.String)
            parsed = numbers.parse(text, self._decimal)
            # 1 and 1.0 are one code from two programs, but 1.1 and 1.10 are two versions.
            codes = text.filter(parsed.is_not_null()).str.replace(r"[.,]0+$", "")
            merged = codes.n_unique() > parsed.drop_nulls().n_unique()
            if (parsed.is_not_null() | numbers.is_missing(text)).all() and not merged:
                self.labels = None
                return _recode(values, parsed)
        ordered = sorted(self.labels, key=lambda label: (in_number_order(label.casefold()), label))
        return self.relabel(values, ordered)

    def relabel(self, values: np.ndarray, labels: Sequence[str]) -> np.ndarray:
        """The values as indices of other `labels`, which are then the column's. NaN if absent."""
        old, self.labels = self.labels or (), {label: code for code, label in enumerate(labels)}
        return _recode(values, [self.labels.get(label, np.nan) for label in old])

    def near_duplicates(self) -> list[str]:
        """Labels that differ only in case, width or punctuation."""
        groups: dict[str, list[str]] = {}
        for label in self.labels or ():
            key = unicodedata.normalize("NFKC", label).casefold().strip(".,;:!")
            groups.setdefault(key, []).append(label)
        return next((group for group in groups.values() if len(group) > 1), [])

    def _numbers(
        self, cells: pl.Series, decimal: Decimal | None, locate: Locate
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """With each row's Cause, if any is more than a blank."""
        causes = None
        if _is_text(cells):
            parsed, causes = self._parse(cells.cast(pl.String), decimal, locate)
            values = parsed.to_numpy()
        elif cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
            values = cells.cast(pl.Float64).to_numpy()
        else:
            raise self._wrong_type(cells.dtype)
        if self.declared.numbers and (declared := self.declared.among(values)).any():
            values = np.where(declared, np.nan, values)
            causes = np.where(declared, Cause.DECLARED, 0 if causes is None else causes)
        if (wrong := np.isinf(values)).any():
            self._refuse(cells, int(wrong.argmax()), locate, "is infinite. Mend it, or empty it.")
        return values, causes

    def _parse(
        self, text: pl.Series, decimal: Decimal | None, locate: Locate
    ) -> tuple[pl.Series, np.ndarray | None]:
        if self._literals:  # most such columns hold two plain words
            values = _look_up(text.str.to_lowercase(), self._literals)
            if values.null_count() == text.null_count():
                return values, None
        values = numbers.parse(text, decimal)
        if values.null_count() == text.null_count():
            return values, None
        words = numbers.normalize(text).str.to_lowercase()
        values = values.fill_null(_look_up(words, self._literals))
        declared = words.is_in(pl.Series(self.declared.words, dtype=pl.String).implode())
        declared = (declared & values.is_null()).fill_null(False)
        outage = (values.is_null() & ~words.is_in(BLANKS)).fill_null(False)
        wrong = outage & ~declared & ~words.is_in(MISSING).fill_null(False)
        if self._lenient and self.use == "value":
            status = ~words.str.contains("[0-9]") if self._is_measurement else words.is_in(DOUBTFUL)
            status = wrong & status.fill_null(False)
            self.statuses |= dict.fromkeys(text.filter(status).unique(maintain_order=True))
            wrong &= ~status
        if (row := wrong.index_of(True)) is not None:
            self._refuse(text, row, locate, self._advice(text[row], decimal))
        return values, np.where(declared, Cause.DECLARED, outage.to_numpy() * Cause.OUTAGE)

    def _advice(self, cell: str, decimal: Decimal | None) -> str:
        if self.use == "flag":
            return _NO_FLAG
        if decimal and re.fullmatch(r"[-+]?[0-9]*[.,][0-9]+", cell.strip()):
            return (
                f"does not have the decimal {decimal} that the file is read with. Make the numbers "
                "alike, or give --decimal."
            )
        if re.fullmatch(r"[-+]?[0-9.,]+ ?[^0-9.,]+", cell.strip()):
            return "is not a number. If it has a unit, move that to the column's name."
        if self._is_measurement and not re.search("[0-9]", cell):
            return "is not a number. Mend it, or read it as missing with --missing split or hold."
        return (
            "is not a number. Mend it, or give --categorical if the column holds labels, or "
            "--missing-values if it marks an outage."
        )

    def _lists(self, cells: pl.Series, locate: Locate) -> np.ndarray:
        if _is_text(cells):
            text = cells.cast(pl.String).str.strip_chars()
            text = text.set(numbers.is_missing(text), None)
            if len(filled := text.drop_nulls()):
                self._check_shape(spelled_shape(filled[0]))
            cells = text.str.replace_all(r"np\.\w+", "").str.extract_all(LIST_ENTRY)
            self._literals = BOOLEANS
        elif cells.dtype.is_nested() and len(filled := cells.drop_nulls()):
            self._check_shape(typed_shape(filled[:1]))
        elif cells.dtype != pl.Null and not cells.dtype.is_nested():
            self._refuse(cells, 0, locate, "is not a list, as the cells before it are. Mend it.")
        present = np.flatnonzero(cells.is_not_null().to_numpy())
        flat, owners = cells.drop_nulls(), present
        while flat.dtype.base_type() in (pl.List, pl.Array):
            flat = flat.arr.to_list() if flat.dtype == pl.Array else flat
            lengths = flat.list.len().fill_null(0).to_numpy()
            flat, owners = flat.filter(lengths > 0).explode(), np.repeat(owners, lengths)
        lengths = np.bincount(owners, minlength=len(cells))[present]
        self.width = self.width or (int(lengths[0]) if len(lengths) else 0) or 1
        limits.check_width(f"the column {self.name!r}", self.width)
        if len(wrong := np.flatnonzero(lengths != self.width)):
            raise InputError(
                f"{locate(int(present[wrong[0]]))}, column {self.name!r}: its list has "
                f"{lengths[wrong[0]]} values, but others have {self.width}. Make them equal."
            )
        self.whole = flat.dtype.is_integer() or (
            flat.dtype == pl.String and bool(flat.str.contains(r"^-?[0-9]+$").all())
        )
        values = np.full((len(cells), self.width), np.nan)
        entries, causes = self._numbers(flat, "point", lambda index: locate(int(owners[index])))
        if causes is not None:
            own = np.zeros(len(cells), np.uint8)
            own[present] = causes.reshape(-1, self.width).max(axis=1)
            self._note_causes(self._builder.rows, own)
        values[present] = entries.reshape(-1, self.width)
        return values

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        limits.check_depth(f"the column {self.name!r}", len(shape))
        limits.check_row_shape(f"the column {self.name!r}", shape, np.dtype(float))

    def _codes(self, cells: pl.Series, labels: dict[str, int], locate: Locate) -> np.ndarray:
        if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object, pl.Duration):
            raise self._wrong_type(cells.dtype)
        text = (cells.fill_nan(None) if cells.dtype.is_float() else cells).cast(pl.String)
        codes: dict[str, float] = {}
        causes: dict[str, float] = {}
        for spelling in text.drop_nulls().unique(maintain_order=True).to_list():
            label = unicodedata.normalize("NFC", spelling.replace("\0", "").strip())
            if self.declared.words and self.declared.spells(label):
                causes[spelling] = Cause.DECLARED
            elif self._is_outage(label.lower()):
                causes[spelling], self.outage = Cause.OUTAGE, self.outage or label
            elif label.lower() not in NO_LABEL and label.lower() not in self._outages:
                if (
                    self.use == "value"
                    and label not in labels
                    and len(labels) <= MOST_SWITCH_VALUES
                ):
                    self._first_places.append(locate(text.index_of(spelling) or 0))
                codes[spelling] = float(labels.setdefault(label, len(labels)))
            if len(labels) > MOST_INFERRED_CHOICES and self.use != "id":
                raise InputError(
                    f"{locate(text.index_of(spelling) or 0)}, column {self.name!r}: it has over "
                    f"{MOST_INFERRED_CHOICES:,} different texts, such as "
                    f"{listing(map(repr, labels), 3)}, which is too many for categories. Leave the "
                    "column out."
                )
        if causes:
            self._note_causes(self._builder.rows, _look_up(text, causes).fill_null(0).to_numpy())
        return _look_up(text, codes).to_numpy()

    def _is_outage(self, word: str) -> bool:
        coded = bool(self._outages) and word.startswith(OUTAGE_CODES)
        return coded or (word in self._outages and word not in BLANKS)

    def _wrong_type(self, dtype: pl.DataType) -> InputError:
        held, mend = f"{dtype} values", "Give numbers, lists of numbers or labels."
        if dtype.is_temporal():
            held, mend = "times", "Give it with --time, or turn it into numbers."
        if dtype == pl.Binary:
            held, mend = "bytes, such as images", "offbeat learns from vectors: encode them first."
        return InputError(f"the column {self.name!r} holds {held}. {mend}")

    def _refuse(self, cells: pl.Series, row: int, locate: Locate, verdict: str) -> NoReturn:
        raise InputError(f"{locate(row)}, column {self.name!r}: {cells[row]!r:.60} {verdict}")


def _recode(codes: np.ndarray, values: Any) -> np.ndarray:
    """The entry of `values` for each code. NaN stays NaN."""
    return np.append(values, np.nan)[np.nan_to_num(codes, nan=-1).astype(int)]


def _look_up(text: pl.Series, values: dict[str, float]) -> pl.Series:
    if not values:
        return text.clear(len(text)).cast(pl.Float64)
    return text.replace_strict(values, default=None, return_dtype=pl.Float64)


def _are_decimals(cells: pl.Series, decimal: Decimal | None) -> bool:
    """Whether all the cells are plain numbers, and some of them not whole."""
    if decimal != "point" or cells.dtype != pl.String:
        return False
    values = cells.cast(pl.Float64, strict=False)
    return values.null_count() == cells.null_count() and bool(
        (np.modf(values.to_numpy())[0] > 0).any()
    )


def _are_whole(text: pl.Series) -> bool:
    spelled = text.filter(text.str.contains("[0-9]")).str.strip_chars()
    return bool(spelled.str.contains(r"^[-+]?[0-9]+$").all())


def _is_text(cells: pl.Series) -> bool:
    return cells.dtype in (pl.String, pl.Categorical, pl.Enum)


def _share(flags: pl.Series) -> float:
    return int(flags.sum()) / len(flags)
