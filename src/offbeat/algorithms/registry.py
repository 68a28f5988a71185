"""The built-in algorithms by name. Importing this does not import JAX."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from offbeat.base.errors import InputError, suggest

if TYPE_CHECKING:
    from offbeat.learner.algorithm import Algorithm

# The name is also the module's. With each, its class and a line for `--help`.
ALGORITHMS = {
    "bc": ("BC", "behaviour cloning: imitate the logs, or their best episodes"),
    "iql": ("IQL", "implicit Q-learning: start here for varied logs of whole episodes"),
    "cql": ("CQL", "conservative Q-learning, with Cal-QL as an option"),
    "rebrac": ("ReBRAC", "TD3 held near the logged actions"),
    "dpc": ("DPC", "through a plant model: start here for logs of a PI, a rule or step tests"),
    "sac": ("SAC", "soft actor-critic: continuous actions, learned in a simulator"),
    "decqn": ("DecQN", "Q-learning for many discrete actions, in a simulator or from logs"),
    "revalued": ("REValueD", "DecQN with an ensemble: steadier with very many action dimensions"),
    "airl": ("AIRL", "learn a reward and a policy from demonstrations, in a simulator"),
    "diayn": ("DIAYN", "find distinct skills in a simulator, with no reward"),
    "kant": ("Kant", "adapt to a new task in a few episodes, by picking among skills"),
    "pearl": ("PEARL", "the same without skills: it gives the motor actions itself"),
}


def algorithm_class(name: object) -> type[Algorithm]:
    """A built-in algorithm by its name, or anyone's as MODULE:CLASS."""
    key = str(name).lower()
    if ":" in key:
        return _own_class(str(name))
    if key not in ALGORITHMS:
        raise InputError(
            f"unknown algorithm {name!r}.{suggest(key, ALGORITHMS)} "
            f"The algorithms are {', '.join(ALGORITHMS)}; for one of your own, write MODULE:CLASS."
        )
    return getattr(importlib.import_module(f"offbeat.algorithms.{key}"), ALGORITHMS[key][0])


def reference(algorithm: type[Algorithm]) -> str:
    """What `algorithm_class` finds it by."""
    built_in = algorithm.__module__ == f"offbeat.algorithms.{algorithm.name}"
    return algorithm.name if built_in else f"{algorithm.__module__}:{algorithm.__name__}"


def _own_class(name: str) -> type[Algorithm]:
    from offbeat.learner.algorithm import Algorithm

    def loaded(base: Any) -> list[type[Algorithm]]:
        found = [base] if f"{base.__module__}:{base.__name__}" == name else []
        return found + [one for subclass in base.__subclasses__() for one in loaded(subclass)]

    # A class from a script or a notebook cannot be imported, but may be here already.
    module = name.partition(":")[0]
    try:
        found = loaded(Algorithm) or (importlib.import_module(module) and loaded(Algorithm))
    except (ImportError, ValueError, TypeError) as error:
        raise InputError(f"cannot import {module!r} for {name}: {error}. Set PYTHONPATH.") from None
    if not found:
        raise InputError(
            f"{name} is no algorithm. Name a subclass of offbeat.Algorithm by the module that "
            "defines it. For one from a script, call offbeat.resume from that script."
        )
    return found[-1]
