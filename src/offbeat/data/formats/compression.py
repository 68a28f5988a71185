"""Reading a file that may be gzipped, within the limits on size."""

import gzip
import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from offbeat.data import limits


def open_unpacked(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if packed else path.open("rb")


def read_unpacked(path: Path) -> bytes:
    stored = path.stat().st_size
    limits.check_size(0, stored)
    with open_unpacked(path) as file:
        if not isinstance(file, gzip.GzipFile):
            return file.read()
        with path.open("rb") as packed:  # its last bytes give its size, modulo 4 GB
            packed.seek(max(stored - 4, 0))
            declared = int.from_bytes(packed.read(), "little")
        # Deflate cannot reach more, so such a number is the stump of a file that is cut off.
        limits.check_expansion(declared * (declared < 1033 * stored), stored)
        content = io.BytesIO()
        while content.write(file.read(limits.LONGEST_ROW)):
            limits.check_size(0, file.tell(), file.fileobj.tell())
        return content.getvalue()


def read_lines(path: Path) -> Iterator[bytes]:
    """Each line is read in parts, so that an endless one can be refused."""
    parts, stored = [], path.stat().st_size
    with open_unpacked(path) as file:
        while part := file.readline(limits.LONGEST_ROW):
            limits.check_expansion(file.tell(), stored)
            parts.append(part)
            if part.endswith(b"\n"):
                yield b"".join(parts)
                parts = []
    yield b"".join(parts)
