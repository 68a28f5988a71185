"""Reading a file that may be gzipped, within the limit on how far it may unpack."""

import gzip
import io
from typing import Any, BinaryIO

from offbeat.data import limits


def unpacked(file: BinaryIO) -> BinaryIO:
    """The file itself, unless it is gzipped."""
    packed, stored = file.read(2) == b"\x1f\x8b", file.seek(0, io.SEEK_END)
    if packed:  # its last bytes give its size, or a part of that for one over 4 GB
        file.seek(max(stored - 4, 0))
        declared = int.from_bytes(file.read(), "little")
        # Deflate cannot reach more, so such a number is the stump of a file that is cut off.
        limits.check_expansion(declared * (declared < 1033 * stored), stored)
    file.seek(0)
    return io.BufferedReader(_BoundedGzip(fileobj=file)) if packed else file


class _BoundedGzip(gzip.GzipFile):
    fileobj: BinaryIO

    def readinto(self, buffer: Any) -> int:
        size = super().readinto(buffer)
        limits.check_expansion(self.tell(), self.fileobj.tell())
        return size
