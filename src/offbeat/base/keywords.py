"""Keyword arguments as people type them: KEY=VALUE words, a JSON object, or a mapping."""

import ast
import json
import math
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from offbeat.base.errors import InputError

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def parse_keywords(value: Any, name: str) -> dict[str, Any]:
    """Plain values by key, which a config file can hold. `name` is the flag's."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item, f"{name} {key}") for key, item in value.items()}
    result: dict[str, Any] = {}
    if value in (["none"], ["null"]):
        return result
    for word in value if isinstance(value, list | tuple) else [value]:
        pair = re.fullmatch(r"(\w+)=(.*)", str(word), re.DOTALL)
        found = {pair[1]: _value(pair[2], name)} if pair else _value(str(word), name)
        if not isinstance(found, dict):
            raise InputError(f"{name} takes KEY=VALUE words or a JSON object, not {word!r}.")
        if twice := result.keys() & found.keys():
            raise InputError(f"{name} sets {twice.pop()} twice. Keep one of them.")
        result |= parse_keywords(found, name)
    return result


def _value(text: str, name: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for parse in json.loads, _literal, _decimal:
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    if text.startswith(("(", "[")):
        raise InputError(f"{name} has {text!r}, which is not a list of plain values. Check it.")
    if re.search(r",\s*\w+=|\s\w+=", text):
        raise InputError(f"{name} has several settings in one word, {text!r}. Give each its own.")
    return text


def _literal(text: str) -> Any:
    return ast.literal_eval(re.sub(r"(?<=[(\[, -])inf\b", "1e999", text))


def _decimal(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


def _plain(value: Any, name: str) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item, name) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, name) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    # PyYAML reads 1e-3 as text.
    if isinstance(value, str) and re.fullmatch(r"[-+]?[0-9]*\.?[0-9]+[eE][-+]?[0-9]+", value):
        return float(value)
    if isinstance(value, float) and math.isnan(value):
        raise InputError(f"{name} is NaN. Give a number.")
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(
        f"{name} is a {type(value).__name__}, which a config file cannot hold. "
        "Pass env a function that makes the environment instead."
    )
