"""A table's names and labels, on the way into a policy and out of it."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from offbeat.base.errors import InputError, listing
from offbeat.base.names import name_key
from offbeat.base.shapes import Float, Real

_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


@dataclass(frozen=True)
class Names:
    observations: tuple[str, ...] | None = None
    actions: tuple[str, ...] | None = None
    # For each column of categories, the labels of its codes 0, 1, ...
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def rows(self, named: Any, strict: bool = True) -> Float[np.ndarray, "*batch columns"]:
        """The flat rows of a mapping or frame with the observations' names among its keys.

        Unless it is `strict`, an unknown label becomes NaN.
        """
        assert self.observations is not None
        keys = list(named.columns if hasattr(named, "columns") else named.keys())
        columns = [self._column(n, _look_up(named, keys, n), strict) for n in self.observations]
        try:
            return np.stack(np.broadcast_arrays(*columns), axis=-1)
        except ValueError:
            raise InputError("the columns have different lengths. Make them equal.") from None

    def labelled(self, action: Real[np.ndarray, "*batch *action"], single: bool) -> Any:
        """The action with labels for codes. It has no last axis if it is a `single` value."""
        if not any(name in self.labels for name in self.actions or ()):
            return action
        dimensions = np.asarray(action)[..., None] if single else np.asarray(action)
        result = dimensions.astype(object)
        for index, name in enumerate(self.actions or ()):
            if name in self.labels:
                result[..., index] = np.array(self.labels[name], object)[
                    dimensions[..., index].astype(int)
                ]
        return result[..., 0][()] if single else result

    def action_codes(self, action: Any) -> Any:
        """The other way round."""
        names = self.actions or ()
        if not any(name in self.labels for name in names):
            return action
        dimensions = np.asarray(action, object)
        if len(names) == 1:
            return self._column(names[0], dimensions)
        if dimensions.shape[-1:] != (len(names),):
            raise InputError(f"an action has a value for each of {listing(names)}. Give them all.")
        return np.stack([self._column(n, dimensions[..., i]) for i, n in enumerate(names)], axis=-1)

    def _column(self, name: str, values: Any, strict: bool = True) -> Float[np.ndarray, "*batch"]:
        array, labels = np.asarray(values), self.labels.get(name)
        if labels is None and array.dtype.kind in "biuf":
            return array.astype(float)
        codes = np.full(array.shape, np.nan)
        for index, value in np.ndenumerate(array):
            text = unicodedata.normalize("NFC", str(value).strip())
            try:
                codes[index] = (
                    labels.index(text) if labels else float(_TRUTHS.get(text.lower(), text))
                )
            except ValueError:
                if not strict:
                    continue
                wanted = f"one of {listing(map(repr, labels))}" if labels else "a number"
                raise InputError(f"{name} is {text!r:.60}, but must be {wanted}.") from None
        return codes


def is_named(value: Any) -> bool:
    """Whether it is a mapping, a pandas row or a frame."""
    return not isinstance(value, np.ndarray) and (
        hasattr(value, "keys") or hasattr(value, "columns")
    )


def _look_up(named: Any, keys: list[Any], name: str) -> Any:
    if name in keys:
        return named[name]
    wanted = name_key(name)
    for key in keys:
        if name_key(str(key)) == wanted:
            return named[key]
    # An entry of a list, as in position[2].
    entry = re.fullmatch(r"(.+)\[([0-9]+)\]", name)
    if entry and any(name_key(str(key)) == name_key(entry[1]) for key in keys):
        lists = _look_up(named, keys, entry[1])
        try:
            return np.array(lists.to_list() if hasattr(lists, "to_list") else lists, float)[
                ..., int(entry[2])
            ]
        except (ValueError, TypeError, IndexError):
            raise InputError(
                f"{entry[1]} must be a list of numbers with an entry {entry[2]}."
            ) from None
    raise InputError(f"the observation has no {name!r}, only {listing(map(repr, keys))}. Add it.")
