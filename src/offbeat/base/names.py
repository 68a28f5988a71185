"""Comparing the names of columns."""

import functools
import unicodedata


@functools.lru_cache(maxsize=1 << 16)
def name_key(name: str) -> str:
    """What is left of a name without regard to case, spacing and how its accents are stored."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def unique_name(name: str, taken: set[str], pattern: str) -> str:
    """The name, put into `pattern` until its key is not `taken`. That key is then taken."""
    while name_key(name) in taken:
        name = pattern.format(name)
    taken.add(name_key(name))
    return name
