"""Comparing the names of columns."""

import unicodedata


def name_key(name: str) -> str:
    """What is left of a name without regard to case, spacing and how its accents are stored."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
