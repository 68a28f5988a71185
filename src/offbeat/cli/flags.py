"""Flags made from settings, and a parser whose every complaint is one InputError."""

import argparse
import re
import typing
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NoReturn

from offbeat.base.errors import InputError, suggest
from offbeat.base.formatting import spelled
from offbeat.base.settings import Field, flag, parse_boolean


class Parser(argparse.ArgumentParser):
    """Only the flags that were given appear in the result, so they can be laid over a config."""

    def __init__(self, command: str, description: str) -> None:
        super().__init__(
            prog=f"offbeat {command}",
            description=description,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
        )
        # Before Python 3.14, argparse takes -1e-3 for a flag.
        self._negative_number_matcher = re.compile(r"-(\.?[0-9]|inf$)")
        self._required: list[tuple[str, str]] = []
        self.unlisted: Collection[str] = ()  # settings to leave out of the help

    def error(self, message: str) -> NoReturn:
        if re.search("required: (DATA|SRC|DST|POLICY|TABLE)", message):
            message += ". Put it first, since a flag of columns takes all the words after it"
        raise InputError(f"{message}. See: {self.prog} --help")

    def add_required(self, name: str, metavar: str, help: str) -> None:
        """A flag that must be given. It is missed only after any misspelt flag is named."""
        self.add_argument(flag(name), metavar=metavar, help=f"{help} Required.")
        self.require(name, metavar)

    def require(self, name: str, metavar: str) -> None:
        self._required.append((name, metavar))

    def add_switch(self, name: str, help: str) -> None:
        self.add_argument(name, action="store_true", default=False, help=help)

    def add_json(self) -> None:
        self.add_switch("--json", "Print one JSON object.")

    def add_settings(
        self, title: str, fields: Mapping[str, Field], aliases: Mapping[str, str] | None = None
    ) -> None:
        """A flag for each field. `aliases` maps other names to the fields' own."""
        group = self.add_argument_group(title)
        for name, field in fields.items():
            others = [flag(alias) for alias, own in (aliases or {}).items() if own == name]
            shown = "" if field.default is None else f" Default: {spelled(field.default)}."
            text = (field.help + shown).replace("%", "%%")
            text = argparse.SUPPRESS if name in self.unlisted else text
            group.add_argument(flag(name), *others, dest=name, help=text, **_shape(field))
            if field.kind is bool:
                negation = "--no-" + flag(name)[2:]
                group.add_argument(
                    negation, dest=name, action="store_false", help=argparse.SUPPRESS
                )

    def read(self, arguments: Sequence[str]) -> dict[str, Any]:
        arguments = [_with_dashes(argument) for argument in _join_formula(arguments)]
        known = self._option_string_actions
        for argument in arguments:
            name = argument.partition("=")[0]
            if name == "--":
                break
            if name.startswith("--") and name not in known:
                raise InputError(
                    f"unknown flag {name}.{suggest(name, known)} See: {self.prog} --help"
                )
        values = vars(self.parse_args(self._join_switches(arguments)))
        for name, metavar in self._required:
            if name not in values:
                self.error(f"{flag(name)} {metavar} is required")
        return values

    def _join_switches(self, arguments: list[str]) -> list[str]:
        """Let a switch take `true` or `false`, but never swallow a path that follows it."""
        result = []
        for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
            action = self._option_string_actions.get(argument)
            is_switch = action is not None and action.nargs == "?"
            bare = is_switch and parse_boolean(following) is None
            result.append(f"{argument}=true" if bare else argument)
        return result


def _join_formula(arguments: Sequence[str]) -> list[str]:
    """A reward such as -abs(error) is no flag."""
    result: list[str] = []
    for argument in arguments:
        if result[-1:] == ["--reward"] and not re.match("--[a-z]", argument):
            result[-1] += f"={argument}"
        else:
            result.append(argument)
    return result


def _with_dashes(argument: str) -> str:
    """--batch_size is --batch-size."""
    name, equals, value = argument.partition("=")
    return name.replace("_", "-") + equals + value if name.startswith("--") else argument


def _shape(field: Field) -> dict[str, Any]:
    if field.kind is bool:
        return {"nargs": "?", "metavar": "true|false"}
    if typing.get_origin(field.kind) is Literal:
        return {"metavar": "|".join(typing.get_args(field.kind))}
    if field.kind is dict:
        return {"nargs": "+", "metavar": "KEY=VALUE", "action": "extend"}
    metavar = {int: "N", float: "X"}.get(field.kind, field.name.upper())
    if field.many and field.kind is str:  # names: a flag that is given again adds to them
        return {
            "nargs": "+",
            "metavar": {"data": "DATA", "keep": "FORMULA"}.get(field.name, "COLUMN"),
            "action": _Names,
        }
    if field.many:
        return {"nargs": "+", "metavar": metavar, "action": _Values}
    return {"metavar": metavar}


class _Values(argparse.Action):
    """Several values, or the single word `none`."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        setattr(namespace, self.dest, values[0] if len(values) == 1 else values)


class _Names(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        earlier = getattr(namespace, self.dest, [])
        names = [*([earlier] if isinstance(earlier, str) else earlier), *values]
        setattr(namespace, self.dest, names[0] if len(names) == 1 else names)
