"""The encoding of a text file."""

import chardet

WINDOWS = "cp1252"
_ENCODINGS = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", WINDOWS


def detect_encoding(content: bytes) -> str:
    """One encoding for a whole file, so that no word in it can be spelled in two ways."""
    found = chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS, compat_names=False
    )
    return found["encoding"] or WINDOWS  # it names none for 8-bit text with control characters
