"""Turning a file's bytes into text."""

import io

WINDOWS = "cp1252"
_ENCODINGS = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", WINDOWS


def decode(content: bytes, encoding: str | None = None) -> io.TextIOWrapper:
    """The text, decoded as it is read, with a line feed for every kind of line end.

    The whole content decides the encoding, so no word can be spelled in two ways.
    """
    if encoding:
        return io.TextIOWrapper(io.BytesIO(content), encoding)
    import chardet  # slow to import, and most datasets are not text

    found = chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS, compat_names=False
    )
    encoding = found["encoding"] or WINDOWS  # none for 8-bit text with many control characters
    # Windows-1252 leaves five bytes undefined, which other code pages use.
    errors = "replace" if encoding == WINDOWS else "strict"
    return io.TextIOWrapper(io.BytesIO(content), encoding, errors)
