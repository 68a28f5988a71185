"""A text file as chunks of whole lines."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path

from offbeat.base.errors import InputError
from offbeat.base.text import WINDOWS, detect_encoding
from offbeat.data.formats.compression import unpacked
from offbeat.data.limits import LONGEST_ROW

# The first chunk is small, because it is also read just to see the header.
FIRST_CHUNK, CHUNK = 1 << 20, 8 << 20
Tabulate = Callable[[str], str]  # it puts tabs between the cells of lines
_NOT_UTF8 = "It is not UTF-8, so it was read as Windows-1252. If it is another, give --encoding."


class TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path, self.notes = path, list[str]()
        self.tabulate: Tabulate | None = None
        with path.open("rb") as file, unpacked(file) as content:
            # To save memory, ASCII is left out after the start: it is the same in every encoding.
            parts = enumerate(iter(lambda: content.read(1 << 16), b""))
            telling = (part for index, part in parts if not (index and part.isascii()))
            self._encoding = encoding or detect_encoding(b"".join(telling))
        self._assumed = not encoding and self._encoding == WINDOWS

    def chunks(self) -> Iterator[tuple[str, float, bool]]:
        """Lines, with the share of the file that has been read and whether they are the last."""
        # Windows-1252 leaves five bytes undefined, which other code pages use.
        errors, size = "replace" if self._assumed else "strict", self._path.stat().st_size
        with self._path.open("rb") as file:
            text = io.TextIOWrapper(unpacked(file), self._encoding, errors)
            lines = self._read(text, FIRST_CHUNK)
            while lines:
                progress, following = file.tell() / size, self._read(text, CHUNK)
                if not lines.isascii():
                    # Joined files have a byte-order mark at the start of each.
                    lines = lines.replace("\ufeff", "").replace("ï»¿", "")
                    self.notes += [_NOT_UTF8] * (self._assumed and _NOT_UTF8 not in self.notes)
                lines = self.tabulate(lines) if self.tabulate else lines
                yield lines if lines.endswith("\n") else lines + "\n", progress, not following
                lines = following

    def _read(self, text: io.TextIOWrapper, size: int) -> str:
        try:
            lines, rest = text.read(size), text.readline(LONGEST_ROW + 1)
        except UnicodeError:
            raise InputError(
                f"it is not {self._encoding} text, or is cut off. Save it as UTF-8, or give "
                "--encoding."
            ) from None
        if len(rest) > LONGEST_ROW:
            raise InputError(
                f"it has a line over the limit of {LONGEST_ROW >> 20} MB. "
                "Give a table with a line for each step."
            )
        return lines + rest
