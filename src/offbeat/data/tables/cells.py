"""Turning one column's cells into numbers, piece by piece and file by file."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NoReturn

import numpy as np
import polars as pl

from offbeat.base.errors import InputError, listing
from offbeat.base.files import in_number_order
from offbeat.data import limits
from offbeat.data.columns import MOST_INFERRED_CHOICES
from offbeat.data.joining import Stack
from offbeat.data.tables import numerals
from offbeat.data.tables.source import Decimal
from offbeat.data.tables.words import FLAGS, MISSING, NO_LABEL, TRUTHS

if TYPE_CHECKING:
    from jaxtyping import Float

# value: numbers, lists of them, or labels, as its cells show. category: the same, where the user
# has said that they are categories. id: labels without limit.
Use = Literal["value", "category", "flag", "id"]
Locate = Callable[[int], str]  # words for a row of the piece


class Column:
    """A hole becomes NaN, a label its index in `labels`, and a list several values a row."""

    def __init__(
        self, name: str, use: Use, sample: pl.Series, decimal: Decimal | None, lenient: bool = False
    ) -> None:
        """If `lenient`, a word among measurements is a hole, and is kept in `statuses`."""
        self.name, self.use, self._lenient, self._decimal = name, use, lenient, decimal
        self.statuses: dict[str, None] = {}
        self._judged = use in ("id", "flag")
        self.labels: dict[str, int] | None = None
        self.width: int | None = None  # of a list
        self._words: dict[str, float] = FLAGS if use == "flag" else {}
        self._stack = Stack(name)
        self.whole = sample.dtype.is_integer() or sample.dtype == pl.Boolean  # by type or spelling
        self._listed = sample.dtype.is_nested()
        if use == "id":
            self.labels = {}
        self._judge(sample, decimal)

    def _judge(self, cells: pl.Series, decimal: Decimal | None) -> None:
        """Settle what the column holds, by the first cells that are not empty."""
        if self._judged or not _is_text(cells):
            self._judged |= cells.null_count() < len(cells)
            return
        text = cells.cast(pl.String).str.strip_chars()
        text = text.filter(~text.str.to_lowercase().is_in(MISSING))
        if not len(text):
            return
        self._judged = True
        # Cells such as "12.5 °C" are numbers gone wrong, and must not pass for labels.
        numbers = text.str.contains(r"^\W{0,2}[0-9]") | numerals.parse(text, decimal).is_not_null()
        coded = self.use == "category" and numbers.all()
        if text.str.to_lowercase().is_in([*TRUTHS, "0", "1"]).all() and not coded:
            self._words, self.whole = TRUTHS, True
        elif _share(text.str.contains(r"^(\[.*|\(.*,.*\))$")) > 0.5 and self.use == "value":
            self._listed = True
        elif self.use == "category" and not text.str.starts_with("[").any():
            self.labels = {}  # until the end, since a word may come after any number of codes
        # A sensor that is mostly "Offline" still has more different numbers than words.
        elif max(_share(numbers), _share(numbers.filter(text.is_first_distinct()))) < 0.5:
            self.labels = {}
            return
        spelled = text.filter(text.str.contains("[0-9]"))
        self.whole |= bool(spelled.str.contains(r"^[-+]?[0-9]+$").all())

    @property
    def is_plain(self) -> bool:
        """Whether a reader may parse it as ordinary numbers."""
        return self.labels is None and not self._listed and not self._words

    @property
    def _measures(self) -> bool:
        """Whether its numbers have decimals, and so are no codes of a switch."""
        return self.use == "value" and self.is_plain and not self.whole

    def add(self, cells: pl.Series, decimal: Decimal | None, locate: Locate) -> None:
        self._judge(cells, decimal)
        self._decimal = self._decimal or decimal
        if self.labels is not None:
            values = self._codes(cells, self.labels, locate)
        elif self._listed:
            values = self._lists(cells, locate)
        else:
            values = self._numbers(cells, decimal, locate)
        if self.use == "flag" and len(
            wrong := np.flatnonzero((values != 0) & (np.abs(values - 1) > 0))
        ):
            self._refuse(
                cells, int(wrong[0]), locate, "is no flag. Write 1 or 0, or true or false."
            )
        self._stack.append(values)

    def finish(self) -> Float[np.ndarray, "rows *width"]:
        """All the values. Labels are numbered in their natural order, whichever came first."""
        values = self._stack.result()
        if self.labels and self.use == "category":
            text = pl.Series(list(self.labels), dtype=pl.String)
            numbers = numerals.parse(text, self._decimal)
            if (numbers.is_not_null() | text.str.to_lowercase().is_in(MISSING)).all():
                values = np.append(numbers, np.nan)[np.nan_to_num(values, nan=-1).astype(int)]
                self.labels = None
        if self.labels:
            ordered = sorted(self.labels, key=lambda x: (in_number_order(x.casefold()), x))
            ranks = np.full(len(ordered) + 1, np.nan)
            ranks[[self.labels[label] for label in ordered]] = np.arange(len(ordered))
            values = ranks[np.nan_to_num(values, nan=-1).astype(int)]
            self.labels = {label: index for index, label in enumerate(ordered)}
        del self._stack
        return values

    def near_twins(self) -> list[str]:
        """Labels that differ only in case, width or punctuation."""
        groups: dict[str, list[str]] = {}
        for label in self.labels or ():
            key = unicodedata.normalize("NFKC", label).casefold().strip(".,;:!")
            groups.setdefault(key, []).append(label)
        return next((group for group in groups.values() if len(group) > 1), [])

    def _numbers(
        self, cells: pl.Series, decimal: Decimal | None, locate: Locate
    ) -> Float[np.ndarray, "rows"]:
        if self._words and _is_text(cells):  # most such columns hold two plain words
            lower = cells.cast(pl.String).str.to_lowercase()
            known = lower.replace_strict(self._words, default=None, return_dtype=pl.Float64)
            if known.null_count() == cells.null_count():
                return known.to_numpy()
        if _is_text(cells):
            text = cells.cast(pl.String)
            numbers = numerals.parse(text, decimal)
            if numbers.null_count() > text.null_count():
                words = numerals.tidied(text).str.to_lowercase()
                if self._words:
                    truths = words.replace_strict(
                        self._words, default=None, return_dtype=pl.Float64
                    )
                    numbers = numbers.fill_null(truths)
                wrong = (numbers.is_null() & ~words.is_in(MISSING)).fill_null(False)
                if self._lenient and self._measures:
                    status = wrong & ~words.str.contains("[0-9]").fill_null(True)
                    self.statuses |= dict.fromkeys(text.filter(status).unique(maintain_order=True))
                    wrong &= ~status
                if wrong.any():
                    row = int(wrong.arg_max() or 0)
                    self._refuse(cells, row, locate, self._advice(text[row], decimal))
        elif cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
            numbers = cells.cast(pl.Float64)
        else:
            raise self._wrong_type(cells.dtype)
        values = numbers.to_numpy()
        if (infinite := np.isinf(values)).any():
            self._refuse(
                cells, int(infinite.argmax()), locate, "is infinite. Mend it, or empty it."
            )
        return values

    def _advice(self, cell: str, decimal: Decimal | None) -> str:
        if self.use == "flag":
            return "is no flag. Write 1 or 0, or true or false."
        if decimal and re.fullmatch(r"[-+]?[0-9]*[.,][0-9]+", cell.strip()):
            return (
                f"does not have the decimal {decimal} that the file is read with. Make the numbers "
                "alike, or give --decimal."
            )
        if re.fullmatch(r"[-+]?[0-9.,]+ ?[^0-9.,]+", cell.strip()):
            return "is not a number. If it has a unit, move that to the column's name."
        if self._measures and not re.search("[0-9]", cell):
            return "is not a number. Mend it, or read it as missing with --missing split or hold."
        return "is not a number. Mend it, or give --categorical if the column holds labels."

    def _lists(self, cells: pl.Series, locate: Locate) -> Float[np.ndarray, "rows width"]:
        if _is_text(cells):
            text = cells.cast(pl.String).str.strip_chars()
            text = text.set(text.str.to_lowercase().is_in(MISSING).fill_null(False), None)
            if len(filled := text.drop_nulls()):
                self._check_shape(_spelled_shape(filled[0]))
            cells = text.str.replace_all(r"np\.\w+", "").str.extract_all(r"[^\[\](),;\s]+")
            self._words = TRUTHS
        elif cells.dtype.is_nested() and len(filled := cells.drop_nulls()):
            self._check_shape(_typed_shape(filled[:1]))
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
        numbers = self._numbers(flat, "point", lambda index: locate(int(owners[index])))
        values[present] = numbers.reshape(-1, self.width)
        return values

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        limits.check_depth(f"the column {self.name!r}", len(shape))
        limits.check_row_shape(f"the column {self.name!r}", shape, np.dtype(float))

    def _codes(
        self, cells: pl.Series, labels: dict[str, int], locate: Locate
    ) -> Float[np.ndarray, "rows"]:
        if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object, pl.Duration):
            raise self._wrong_type(cells.dtype)
        text = (cells.fill_nan(None) if cells.dtype.is_float() else cells).cast(pl.String)
        spellings, codes = text.drop_nulls().unique(maintain_order=True).to_list(), []
        for spelling in spellings:
            label = unicodedata.normalize("NFC", spelling.replace("\0", "").strip())
            hole = label.lower() in NO_LABEL
            codes.append(None if hole else float(labels.setdefault(label, len(labels))))
            if len(labels) > MOST_INFERRED_CHOICES and self.use != "id":
                raise InputError(
                    f"{locate(text.index_of(spelling) or 0)}, column {self.name!r}: it has over "
                    f"{MOST_INFERRED_CHOICES:,} different texts, such as "
                    f"{listing(map(repr, labels), 3)}, which is too many for categories. Leave the "
                    "column out."
                )
        if not spellings:
            return np.full(len(text), np.nan)
        return text.replace_strict(
            spellings, codes, default=None, return_dtype=pl.Float64
        ).to_numpy()

    def _wrong_type(self, dtype: pl.DataType) -> InputError:
        held, mend = f"{dtype} values", "Give numbers, lists of numbers or labels."
        if dtype.is_temporal():
            held, mend = "times", "Give it with --time, or turn it into numbers."
        if dtype == pl.Binary:
            held, mend = "bytes, such as images", "offbeat learns from vectors: encode them first."
        return InputError(f"the column {self.name!r} holds {held}. {mend}")

    def _refuse(self, cells: pl.Series, row: int, locate: Locate, verdict: str) -> NoReturn:
        raise InputError(f"{locate(row)}, column {self.name!r}: {cells[row]!r:.60} {verdict}")


def _is_text(cells: pl.Series) -> bool:
    return cells.dtype in (pl.String, pl.Categorical, pl.Enum)


def _share(flags: pl.Series) -> float:
    return int(flags.sum()) / len(flags)


def _spelled_shape(cell: str) -> tuple[int, ...]:
    """The shape of nested lists, from how many brackets open at each depth."""
    depth, opened = 0, [0] * (limits.DEEPEST + 2)
    for bracket in re.findall(r"[\[\]]", cell):
        if bracket == "[" and 0 <= depth < len(opened):
            opened[depth] += 1
        depth += 1 if bracket == "[" else -1
    counts = [*filter(None, opened), len(re.findall(r"[^\[\](),;\s]+", cell))]
    return tuple(inner // outer for outer, inner in itertools.pairwise(counts))


def _typed_shape(cell: pl.Series) -> tuple[int, ...]:
    shape: list[int] = []
    while len(cell) and isinstance(inner := cell[0], pl.Series) and len(shape) <= limits.DEEPEST:
        shape.append(len(cell := inner))
    return tuple(shape)
