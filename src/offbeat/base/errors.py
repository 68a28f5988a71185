"""The errors that users see, and the helpers that word them."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# Messages are written with flags. Quoted text, paths and whole commands are left as they are.
_FLAG = re.compile(
    r"(?<!\w)'[^']*'|\"[^\"]*\"|`[^`]*`"
    r"|\boffbeat (?:train|resume|evaluate|inspect|model|tune|sweep)\b.*?(?:\. |$)"
    r"|(?<![^\s(])--(no-)?([a-z][a-z0-9-]*)(?![\w/-]|\.\w)"
)
# Each `Settings` class adds its own. Any other flag is some other program's.
ARGUMENT_NAMES = {"out", "overwrite", "familiar", "double"}
ARGUMENT_NAMES |= {"data", "env", "init_from", "reward_from"}  # errors may come before their class
_on_command_line = False


class _NamesSettings(Exception):
    """Its message names a setting as the caller gave it: as an argument, or else as a flag."""

    def __str__(self) -> str:
        return super().__str__() if _on_command_line else _FLAG.sub(_as_argument, super().__str__())


def _as_argument(found: re.Match[str]) -> str:
    name = (found[2] or "").replace("-", "_")
    return f"`{name}{'=False' if found[1] else ''}`" if name in ARGUMENT_NAMES else found[0]


@contextmanager
def naming_flags() -> Iterator[None]:
    """Inside, and in every thread, errors name the command line's flags."""
    global _on_command_line
    before, _on_command_line = _on_command_line, True
    try:
        yield
    finally:
        _on_command_line = before


class InputError(_NamesSettings, ValueError):
    """A file, setting or value that offbeat cannot use. The message names the cause and mend."""


class DivergedError(_NamesSettings, RuntimeError):
    """Training produced NaN or infinity. The last good checkpoint is kept."""


class RunsFailedError(_NamesSettings, RuntimeError):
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
