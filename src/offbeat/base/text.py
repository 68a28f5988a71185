"""The encoding of a text file."""

from collections.abc import Iterable

WINDOWS = "cp1252"
_ENCODINGS = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", WINDOWS


def detect_encoding(chunks: Iterable[bytes]) -> str:
    """One encoding for a whole file, so that no word in it can be spelled in two ways."""
    # After the start, ASCII tells nothing more, and a large file need not be held for it.
    content = b"".join(c for index, c in enumerate(chunks) if not (index and c.isascii()))
    if content.isascii() and b"\0" not in content:
        return "ascii"
    import chardet  # slow to load, and a run reads its own ASCII config

    found = chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS, compat_names=False
    )
    return found["encoding"] or WINDOWS  # it names none for 8-bit text with control characters
