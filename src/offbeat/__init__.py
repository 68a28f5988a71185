"""offbeat: turn logs into a deployable controller with off-policy reinforcement learning.

Names are imported on first use, so that running a policy needs only NumPy and safetensors.
"""

import importlib
from typing import TYPE_CHECKING, Any

from offbeat.base.version import __version__

if TYPE_CHECKING:
    from offbeat.algorithms.bc import BC
    from offbeat.algorithms.cql import CQL
    from offbeat.algorithms.iql import IQL
    from offbeat.algorithms.rebrac import ReBRAC
    from offbeat.base.errors import DivergedError, InputError
    from offbeat.data.dataset import Dataset
    from offbeat.data.load import load_dataset
    from offbeat.evaluation.rollout import Evaluation, evaluate
    from offbeat.policy.policy import Policy, load_policy
    from offbeat.runs.folder import Run
    from offbeat.training.api import resume, train

__all__ = [
    "BC",
    "CQL",
    "IQL",
    "Dataset",
    "DivergedError",
    "Evaluation",
    "InputError",
    "Policy",
    "ReBRAC",
    "Run",
    "__version__",
    "evaluate",
    "load_dataset",
    "load_policy",
    "resume",
    "train",
]

_MODULES = {
    "BC": "algorithms.bc",
    "CQL": "algorithms.cql",
    "IQL": "algorithms.iql",
    "ReBRAC": "algorithms.rebrac",
    "DivergedError": "base.errors",
    "InputError": "base.errors",
    "Dataset": "data.dataset",
    "load_dataset": "data.load",
    "Evaluation": "evaluation.rollout",
    "evaluate": "evaluation.rollout",
    "Policy": "policy.policy",
    "load_policy": "policy.policy",
    "Run": "runs.folder",
    "resume": "training.api",
    "train": "training.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'offbeat' has no attribute {name!r}")
    return getattr(importlib.import_module(f"offbeat.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
