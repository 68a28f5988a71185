"""Finding a table's columns by the names, numbers and patterns that a user gives."""

import functools
import re
from collections.abc import Collection, Sequence

from offbeat.base.errors import InputError, listing, suggest
from offbeat.base.names import name_key
from offbeat.base.settings import flag

_SET_POINT = {"sp", "spt", "stpt", "sv", "set", "setp", "target", "ref", "yref", "reference"}
_SET_POINT |= {"referencia", "consigne", "desired", "goal"}


def numbered(number: int | str) -> str:
    """The name of a column, from 1, in a table that has no header."""
    return f"column_{number}"


def quoted(columns: Sequence[str]) -> str:
    """A table's column names, for a message."""
    return listing(map(repr, filter(None, columns)), 30)


def words_of(name: str) -> list[str]:
    """A name's words in lower case, without its unit: TIC101.OutFlow (%) has tic, out and flow."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"(?<=.)[(\[].*[)\]]$", "", name))
    return re.findall(r"[^\W\d_]+", name_key(name))


def is_set_point_name(name: str) -> bool:
    words = words_of(name)
    return bool(_SET_POINT.intersection(words) or re.search("set ?point|soll", " ".join(words)))


def with_stem(stem: str, endings: str, columns: Sequence[str], but: str) -> list[str]:
    """The columns whose name is the `stem`, then perhaps one of the `endings`, and a unit."""
    own = re.compile(rf"{re.escape(stem)}([ _.:/-]*({endings}))?( ?[(\[].*)?")
    return [c for c in columns if stem and c != but and own.fullmatch(name_key(c))]


def pattern_of(word: str) -> re.Pattern[str]:
    """Only * and ? are special, since units come in brackets."""
    first, *rest = (re.escape(part).replace(r"\?", ".") for part in name_key(word).split("*"))
    # Atomic groups, so that many stars cannot make it slow.
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    return re.compile(first + middle + (f".*{rest[-1]}" if rest else ""))


def index_of(name: str, columns: Sequence[str]) -> int | None:
    """The one column with this name. Its case counts only where two differ in nothing else."""
    key, places = name_key(name), _places(tuple(columns))
    found = places.get(key) or places.get(numbered(key), [])
    found = [index for index in found if columns[index] == name.strip()] or found
    if len(found) > 1 and key:
        raise InputError(
            f"columns {found[0] + 1} and {found[1] + 1} are both named {name!r}. Rename one."
        )
    return found[0] if found and key else None


@functools.lru_cache(maxsize=4)
def _places(columns: tuple[str, ...]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for index, column in enumerate(columns):
        places.setdefault(name_key(column), []).append(index)
    return places


def named_columns(
    option: str, words: Sequence[str] | None, columns: Sequence[str], taken: Collection[str] = ()
) -> list[str]:
    """A pattern gives its columns in the table's order, without those that are `taken`."""
    chosen: list[str] = []
    for word in words or ():
        if (index := index_of(word, columns)) is not None:
            found = [columns[index]]
        else:
            pattern = pattern_of(word)
            found = [c for c in columns if c and pattern.fullmatch(name_key(c)) and c not in taken]
        if not found and (span := re.fullmatch("([0-9]+)-([0-9]+)", word)):
            first, last = (index_of(end, columns) for end in span.groups())
            found = [] if first is None or last is None else list(columns[first : last + 1])
        if not found and len(parts := [part for part in word.split(",") if part.strip()]) > 1:
            found = named_columns(option, parts, columns, taken)
        if not found:
            raise InputError(
                f"{flag(option)} {word!r} names no column.{suggest(word, map(str, columns))} "
                f"The columns are {quoted(columns)}."
            )
        chosen += found
    return list(dict.fromkeys(chosen))


def has_column(word: str, columns: Sequence[str]) -> bool:
    try:
        return bool(named_columns("", [word], columns))
    except InputError:
        return False


def one_column(option: str, word: str, columns: Sequence[str]) -> str:
    if len(found := named_columns(option, [word], columns)) > 1:
        raise InputError(f"{flag(option)} {word!r} names {listing(found)}. Name one of them.")
    return found[0]
