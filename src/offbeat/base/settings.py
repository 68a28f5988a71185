"""Dataclass fields that carry their help text and range.

One declaration serves the Python argument, the command-line flag and the config key, so all
three are converted and checked by the same code.
"""

import dataclasses
import math
import numbers
import operator
import os
import types
import typing
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, ClassVar, Literal, Self, TypeVar

from offbeat.base.errors import ARGUMENT_NAMES, InputError, suggest
from offbeat.base.keywords import parse_keywords

T = TypeVar("T")

_LIMITS = {
    "above": operator.gt,
    "at least": operator.ge,
    "below": operator.lt,
    "at most": operator.le,
}
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def setting(
    default: T,
    help: str,
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
) -> T:
    """Declare a field of a `Settings` class."""
    given = zip(_LIMITS, (above, at_least, below, at_most), strict=True)
    limits = {words: limit for words, limit in given if limit is not None}
    return dataclasses.field(default=default, metadata={"help": help, "limits": limits})


def fixed(value: T) -> T:
    """Take an inherited setting away: it has this value, and is no argument, flag or key."""
    return dataclasses.field(default=value, init=False)


def flag(name: str) -> str:
    """The command-line spelling of a setting."""
    return "--" + name.replace("_", "-")


@dataclasses.dataclass(frozen=True)
class Field:
    """One setting, with its annotation taken apart."""

    name: str
    default: Any
    help: str
    limits: Mapping[str, float]
    kind: Any  # bool, int, float, str, dict or a Literal
    optional: bool
    many: bool  # a tuple of `kind`

    def convert(self, value: Any) -> Any:
        """The value in the field's type, whether it came as text, YAML or Python."""
        if self.optional and (value is None or (isinstance(value, str) and is_none(value))):
            return None
        if self.kind is dict:
            return parse_keywords(value, flag(self.name)) or None
        if not self.many:
            return self._convert_one(value)
        items = _flatten(value)
        if not items:
            raise InputError(f"{flag(self.name)} needs at least one value.")
        if self.kind is str:  # a column's name may be a number, and so may a sentinel
            items = [str(x) if _is_number(x) else x for x in items]
        return tuple(self._convert_one(item) for item in items)

    def _convert_one(self, value: Any) -> Any:
        converted, wanted = _parse(value, self.kind)
        if converted is not None and all(
            _LIMITS[words](converted, limit) for words, limit in self.limits.items()
        ):
            return converted
        limits = " and ".join(f"{words} {limit:,}" for words, limit in self.limits.items())
        raise InputError(
            f"{flag(self.name)} must be {f'{wanted} {limits}'.strip()}, not {value!r}."
        )


def is_none(text: str) -> bool:
    """Whether the text spells 'no value'."""
    return text.lower() in ("none", "null")


def parse_boolean(value: Any) -> bool | None:
    """The truth value that `value` spells, or None."""
    return _BOOLEANS.get(str(value).lower())


def _parse(value: Any, kind: Any) -> tuple[Any, str]:
    """The converted value (None if it does not fit), and words for what would fit."""
    if kind is bool:
        return parse_boolean(value), "true or false"
    if kind is str:
        return (os.fspath(value) if isinstance(value, str | os.PathLike) else None), "text"
    if typing.get_origin(kind) is Literal:
        choices = typing.get_args(kind)
        word = str(value).replace("_", "-")
        return (word if word in choices else None), "one of " + ", ".join(choices)
    number = _parse_number(value)
    if kind is int:
        return (int(number) if number is not None and number % 1 == 0 else None), "a whole number"
    return number, "a number"


def _parse_number(value: Any) -> float | None:
    # Text counts, because flags are text and PyYAML reads 3e-4 as text too.
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _flatten(value: Any) -> list[Any]:
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        return [value]
    return [leaf for item in value for leaf in _flatten(item)]


@cache
def _fields(cls: type) -> dict[str, Field]:
    hints = typing.get_type_hints(cls)
    fields = {}
    for field in dataclasses.fields(cls):
        if not field.init:
            continue
        kind = hints[field.name]
        optional = typing.get_origin(kind) in (types.UnionType, typing.Union)
        if optional:
            kind = typing.get_args(kind)[0]
        many = typing.get_origin(kind) is tuple
        if many:
            kind = typing.get_args(kind)[0]
        if typing.get_origin(kind) is dict:
            kind = dict
        text, limits = field.metadata.get("help", ""), field.metadata.get("limits", {})
        fields[field.name] = Field(field.name, field.default, text, limits, kind, optional, many)
    return fields


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A frozen dataclass whose fields are converted and checked when it is made."""

    title: ClassVar[str] = ""  # of a group of flags in a command's help

    def __init_subclass__(cls) -> None:
        ARGUMENT_NAMES.update(cls.__annotations__)

    def __post_init__(self) -> None:
        for name, field in self.fields().items():
            object.__setattr__(self, name, field.convert(getattr(self, name)))

    @classmethod
    def fields(cls) -> dict[str, Field]:
        return _fields(typing.cast(type, cls))

    @classmethod
    def default(cls, name: str, value: Any) -> Any:
        """Declare one of this class's fields again in a subclass, with another default."""
        field = cls.fields()[name]
        return dataclasses.field(
            default=value, metadata={"help": field.help, "limits": field.limits}
        )

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """Build from those of `values` that are this class's fields."""
        return cls(**{name: values[name] for name in cls.fields() if name in values})

    def to_dict(self) -> dict[str, Any]:
        """Plain values, fit for YAML and JSON."""
        values = {name: getattr(self, name) for name in self.fields()}
        return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}

    def changed(self, *names: str) -> list[str]:
        """Those of the named settings that differ from their defaults."""
        fields = self.fields()
        return [n for n in names if n in fields and getattr(self, n) != fields[n].default]

    def changes(self) -> dict[str, Any]:
        """The plain values of the settings that differ from their defaults."""
        return {name: value for name, value in self.to_dict().items() if self.changed(name)}

    def require(self, met: bool, requirement: str, *names: str) -> None:
        """Refuse settings that would do nothing because `requirement` is not met."""
        unused = self.changed(*names)
        if unused and not met:
            raise InputError(
                f"{flag(unused[0])} does nothing without {requirement}. Add that, or leave it out."
            )


def refuse_unknown(keys: Iterable[str], known: Iterable[str]) -> None:
    """Raise for the first key that is not a known setting, and suggest the nearest."""
    known = list(known)
    for key in keys:
        if key not in known:
            raise InputError(f"unknown setting {key!r}.{suggest(key, known) or ' Remove it.'}")
