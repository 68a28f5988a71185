"""The built-in algorithms by name. Importing this does not import JAX."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from offbeat.base.errors import InputError, suggest

if TYPE_CHECKING:
    from offbeat.core.algorithm import Algorithm

# The name is also the module's. With each, its class and a line for `--help`.
ALGORITHMS = {
    "bc": ("BC", "behaviour cloning: imitate the logs, or their best episodes"),
    "iql": ("IQL", "implicit Q-learning: fast and steady; start here"),
    "cql": ("CQL", "conservative Q-learning, with Cal-QL as an option"),
    "rebrac": ("ReBRAC", "TD3 held near the logged actions"),
    "sac": ("SAC", "soft actor-critic: continuous actions, learned in a simulator"),
    "decqn": ("DecQN", "Q-learning for many discrete knobs, in a simulator or from logs"),
    "revalued": ("REValueD", "DecQN with an ensemble: steadier with very many knobs"),
    "airl": ("AIRL", "learn a reward and a policy from demonstrations, in a simulator"),
    "diayn": ("DIAYN", "find distinct skills in a simulator, with no reward"),
    "kant": ("Kant", "adapt to a new task in a few episodes, by picking among skills"),
    "pearl": ("PEARL", "the same without skills: it gives the motor actions itself"),
}


def algorithm_class(name: object) -> type[Algorithm]:
    key = str(name).lower()
    if key not in ALGORITHMS:
        raise InputError(
            f"unknown algorithm {name!r}.{suggest(key, ALGORITHMS)} "
            f"The algorithms are {', '.join(ALGORITHMS)}."
        )
    return getattr(importlib.import_module(f"offbeat.algorithms.{key}"), ALGORITHMS[key][0])
