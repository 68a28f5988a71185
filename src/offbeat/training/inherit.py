"""The settings that come with saved weights."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from offbeat.base.errors import InputError
from offbeat.base.settings import flag
from offbeat.learner.algorithm import Algorithm
from offbeat.runs.config import Config

_OBSERVATION_SETTINGS = "normalize_observations", "observation_epsilon"
REWARD_SETTINGS = "reward_normalization", "reward_scale", "reward_offset"


def inherit(
    config: Config, saved: Mapping[str, Any], whole: bool, carrying_on: bool = False
) -> tuple[Algorithm, list[str]]:
    """Fill the settings that the user left open with those that the saved weights assume.

    A run that is `carrying_on` in a simulator takes the rest of its settings too.
    """
    algorithm, fields = config.algorithm, config.algorithm.fields()
    binding = (*algorithm._actor_architecture, *_OBSERVATION_SETTINGS)
    if whole:
        binding = (*binding, *algorithm._critic_architecture)
    assumed = (*binding, *((*REWARD_SETTINGS, "discount") if whole else ()))
    others = (*assumed, *algorithm._start_settings)
    rest = [name for name in fields if carrying_on and name not in others]
    taken: dict[str, Any] = {}
    for name in (*assumed, *rest):
        if name not in saved or name not in fields:
            continue
        value = fields[name].convert(saved[name])
        normalizing = taken.get("normalize_observations", algorithm.normalize_observations)
        if name == "observation_epsilon" and not normalizing:
            value = 0.0
        if value == getattr(algorithm, name):
            continue
        if name in rest and not _allowed(algorithm, taken | {name: value}):
            continue  # it gives way to what the user chose, as a saved --tau to --target-period
        if name not in config.chosen:
            taken[name] = value
        elif name in binding:
            raise InputError(
                f"it was trained with {name} {saved[name]}, not {algorithm.to_dict()[name]}. "
                f"Leave {flag(name)} out."
            )
    settings = ", ".join(f"{name} {value}" for name, value in taken.items())
    notes = [f"Taken from the saved weights: {settings}."] if taken else []
    return dataclasses.replace(algorithm, **taken), notes


def _allowed(algorithm: Algorithm, changes: Mapping[str, Any]) -> bool:
    try:
        dataclasses.replace(algorithm, **changes)
    except InputError:
        return False
    return True
