"""Finding an algorithm's regime. Only the one that is used is imported."""

import importlib

from offbeat.learner.algorithm import Algorithm
from offbeat.training.regimes.base import Regime


def regime_class(algorithm: Algorithm | type[Algorithm], online: bool = False) -> type[Regime]:
    """The class NameRegime in the module `name`. Most algorithms can learn offline and online."""
    name = algorithm._regime or ("online" if online else "offline")
    module = importlib.import_module(f"offbeat.training.regimes.{name}")
    return getattr(module, f"{name.title().replace('_', '')}Regime")
