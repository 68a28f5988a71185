"""Numbers and users' text as people read them, in the terminal and in reports."""

import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence


def printable(text: object) -> str:
    """Text from a user's file, with control characters spelled out so that they stay text."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def quoted(*words: object) -> str:
    """As they would be typed in this system's shell."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([*map(str, words)])


def number(value: float | None) -> str | None:
    if value is None:
        return None
    return f"{value:,.1f}" if 10 <= abs(value) < 1e9 else f"{value:.3g}"


def numbers(values: Sequence[float] | None) -> str | None:
    return "  ".join(str(number(value)) for value in values) if values else None


def span(interval: Sequence[float] | None) -> str | None:
    return f"{number(interval[0])} to {number(interval[1])}" if interval else None


def spelled(value: object) -> str:
    """A setting's value, short and without spaces where it can be: 0.5, true or 256,256."""
    if isinstance(value, list | tuple):
        return ",".join(map(spelled, value))
    if isinstance(value, Mapping):
        return ",".join(f"{key}={spelled(item)}" for key, item in value.items())
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
