"""Making a run's config, whose keys depend on its algorithm's regime."""

from collections.abc import Mapping
from typing import Any

from offbeat.algorithms import advice
from offbeat.base.errors import InputError
from offbeat.base.settings import Field, flag, refuse_unknown
from offbeat.data.options import DataOptions
from offbeat.learner.algorithm import Algorithm
from offbeat.runs.config import Config, LoggerSettings, OnlineSettings, RunSettings
from offbeat.training.regimes.registry import regime_class

_SHARED = RunSettings, OnlineSettings, DataOptions, LoggerSettings


def config_fields(algorithm: type[Algorithm]) -> dict[str, Field]:
    groups = *_SHARED, regime_class(algorithm).settings, algorithm
    return {name: field for group in groups for name, field in group.fields().items()}


def make_config(algorithm: Algorithm, values: Mapping[str, Any], chosen: frozenset[str]) -> Config:
    run, online, data, loggers = (group.pick(values) for group in _SHARED)
    own = regime_class(algorithm).settings.pick(values)
    return Config(algorithm, run, data, chosen, online, loggers, own)  # type: ignore[arg-type]


def config_from_dict(algorithm: type[Algorithm], values: Mapping[str, Any]) -> Config:
    refuse_unknown(values, ["algorithm", *config_fields(algorithm)])
    return make_config(algorithm.pick(values), values, frozenset(values))


def refuse_unused(config: Config, *given: str) -> None:
    """Refuse the settings that can do nothing in the regime. `given` adds to the config's."""
    unused = sorted(regime_class(config.algorithm).unused)
    groups = config.run, config.online.chosen(), config.data, config.algorithm
    found = [name for name in given if name in unused]
    if found := found + [name for group in groups for name in group.changed(*unused)]:
        raise does_nothing(found[0], config.algorithm)


def does_nothing(name: str, algorithm: Algorithm) -> InputError:
    if name == "max_move":
        return InputError(
            f"{algorithm.name} cannot learn under a rate limit, since its policy does not see its "
            f"last action. Leave --max-move out, or train {advice.FOR_RATE_LIMITS}."
        )
    return InputError(f"{flag(name)} does nothing for {algorithm.name}. Leave it out.")
