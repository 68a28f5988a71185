"""A text file, perhaps gzipped and in any usual encoding, as blocks of whole UTF-8 lines."""

import codecs
import gzip
from collections.abc import Generator
from pathlib import Path
from typing import IO, NamedTuple, cast

from offbeat.base.errors import InputError
from offbeat.data import limits

GZIP = b"\x1f\x8b"
# The first block is small, because it is also read just to see the header.
FIRST_BLOCK, BLOCK = 1 << 20, 8 << 20
_WINDOWS = "It is not UTF-8, so it was read as Windows-1252. If it is another, give --encoding."


class Block(NamedTuple):
    lines: bytes  # each ends in \n alone
    done: float
    last: bool


def wide_encoding(start: bytes) -> str | None:
    """UTF-16 or UTF-32, by a byte-order mark or by the zeros that ASCII has in them."""
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = start[0:8:2], start[1:8:2]
    if len(odd) == 4 and ((all(even) and not any(odd)) or (all(odd) and not any(even))):
        return "utf-16-le" if all(even) else "utf-16-be"
    return None


def blocks(path: Path, encoding: str | None, notes: list[str]) -> Generator[Block, None, None]:
    stored = path.stat().st_size
    with path.open("rb") as file:
        packed = file.read(2) == GZIP
        if packed:  # its last bytes give its size, or a part of that for one over 4 GB
            file.seek(max(stored - 4, 0))
            declared = int.from_bytes(file.read(4), "little")
            # Deflate cannot reach more, so such a number is the stump of a file that is cut off.
            limits.check_expansion(declared * (declared < 1033 * stored), stored)
        file.seek(0)
        stream = cast(IO[bytes], gzip.GzipFile(fileobj=file)) if packed else file
        chunk, rest = stream.read(FIRST_BLOCK), b""
        encoding = encoding or wide_encoding(chunk)
        decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
        while chunk:
            done, following = file.tell() / stored, stream.read(BLOCK)
            if packed:
                limits.check_expansion(stream.tell(), file.tell())
            try:
                text = rest + (decoder.decode(chunk, not following).encode() if decoder else chunk)
            except UnicodeError:
                raise InputError(
                    f"it is not {encoding} text, or is cut off. Save it as UTF-8, or give "
                    "--encoding."
                ) from None
            # A \r at the very end may be half of a \r\n.
            end = text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1 if following else len(text)
            text, rest, chunk = text[:end], text[end:], following
            if len(rest) > limits.LONGEST_ROW:
                raise InputError(
                    f"it has a line over the limit of {limits.LONGEST_ROW >> 20} MB. "
                    "Give a table with a line for each step."
                )
            if text:
                yield Block(_plain(text, notes), done, not following)


def _plain(text: bytes, notes: list[str]) -> bytes:
    if not text.isascii():
        # Joined files have a byte-order mark at the start of each.
        text = text.replace(codecs.BOM_UTF8, b"")
        try:
            text.decode()
        except UnicodeDecodeError:
            text = text.decode("cp1252", "replace").encode()
            notes += [_WINDOWS] * (_WINDOWS not in notes)
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return text if text.endswith(b"\n") else text + b"\n"
