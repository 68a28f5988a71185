"""The errors that users see, and the helpers that word them."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file, setting or value that offbeat cannot use. The message names the cause and mend."""


class DivergedError(RuntimeError):
    """Training produced NaN or infinity. The last good checkpoint is kept."""


class RunsFailedError(RuntimeError):
    """Some of many runs failed. The others have finished."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped a run, after it wrote a checkpoint."""


class TypedWarning(str):
    """A warning whose subclass is its category, so that no code need recognise its words."""


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Put a file's or field's name before the message of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error.__cause__


def suggest(word: str, known: Iterable[str]) -> str:
    """' Did you mean X?' for the nearest known word, or '' if none is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def listing(items: Iterable[object], most: int = 8) -> str:
    """The items joined by commas, cut short if there are many."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def count(number: int, noun: str) -> str:
    """'1 episode' or '1,200 episodes'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
