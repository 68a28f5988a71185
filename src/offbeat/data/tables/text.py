"""A text file as chunks of whole lines."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

from offbeat.base.errors import InputError
from offbeat.base.text import WINDOWS, decode
from offbeat.data.formats.compression import read_unpacked
from offbeat.data.limits import LONGEST_ROW

# In characters. The first chunk is small, because it is also read just to see the header.
FIRST_CHUNK, CHUNK = 1 << 20, 8 << 20
_NOT_UTF8 = "It is not UTF-8, so it was read as Windows-1252. If it is another, give --encoding."


class TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        content = read_unpacked(path)
        self._text, self._size = decode(content, encoding), len(content)
        self._bytes = cast(BinaryIO, self._text.buffer)
        assumed = not encoding and self._text.encoding == WINDOWS and not content.isascii()
        self.notes = [_NOT_UTF8] if assumed else []

    def chunks(self) -> Iterator[tuple[str, float, bool]]:
        """Lines from the start, with the share that has been read and whether they are the last."""
        self._text.seek(0)
        lines = self._read(FIRST_CHUNK)
        while lines:
            progress, following = self._bytes.tell() / self._size, self._read(CHUNK)
            # Joined files have a byte-order mark at the start of each.
            lines = lines if lines.isascii() else lines.replace("\ufeff", "").replace("ï»¿", "")
            yield lines if lines.endswith("\n") else lines + "\n", progress, not following
            lines = following

    def _read(self, size: int) -> str:
        try:
            start, rest = self._text.read(size), self._text.readline(LONGEST_ROW + 1)
        except UnicodeError:
            raise InputError(
                f"it is not {self._text.encoding} text, or is cut off. Save it as UTF-8, or give "
                "--encoding."
            ) from None
        if len(rest) > LONGEST_ROW:
            raise InputError(
                f"it has a line over the limit of {LONGEST_ROW >> 20} MB. "
                "Give a table with a line for each step."
            )
        return start + rest
