"""offbeat: turn experience into a deployable controller with off-policy reinforcement learning.

Names are imported on first use, so that running a policy needs only NumPy and safetensors.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from offbeat.base.version import __version__

if TYPE_CHECKING:
    from offbeat.algorithms.airl import AIRL
    from offbeat.algorithms.bc import BC
    from offbeat.algorithms.cql import CQL
    from offbeat.algorithms.decqn import DecQN
    from offbeat.algorithms.diayn import DIAYN
    from offbeat.algorithms.dpc import DPC
    from offbeat.algorithms.iql import IQL
    from offbeat.algorithms.kant import Kant
    from offbeat.algorithms.pearl import PEARL
    from offbeat.algorithms.rebrac import ReBRAC
    from offbeat.algorithms.revalued import REValueD
    from offbeat.algorithms.sac import SAC
    from offbeat.api.evaluate import evaluate
    from offbeat.api.model import PlantModel, fit_model, load_model
    from offbeat.base.errors import DivergedError, InputError, RunsFailedError
    from offbeat.data.dataset import Dataset, load_dataset
    from offbeat.envs.family import TaskFamily
    from offbeat.evaluation.collect import collect
    from offbeat.evaluation.ope.results import Estimate
    from offbeat.evaluation.rollout import Evaluation
    from offbeat.evaluation.wrapper import LearnedRewardWrapper
    from offbeat.exporters.api import export
    from offbeat.learner.algorithm import Algorithm
    from offbeat.policy.adaptive import AdaptivePolicy
    from offbeat.policy.history import HistoryPolicy
    from offbeat.policy.load import load_policy
    from offbeat.policy.policy import Policy
    from offbeat.policy.reward import Reward, load_reward
    from offbeat.policy.skills import SkillPolicy
    from offbeat.replay.path_buffer import PathBuffer
    from offbeat.reports.api import report
    from offbeat.runs.folder import Run
    from offbeat.sweeps.api import sweep, train_seeds
    from offbeat.sweeps.recommendation import Recommendation
    from offbeat.sweeps.tune import tune
    from offbeat.training.api import resume, train

__all__ = [
    "AIRL",
    "BC",
    "CQL",
    "DIAYN",
    "DPC",
    "IQL",
    "PEARL",
    "SAC",
    "AdaptivePolicy",
    "Algorithm",
    "Dataset",
    "DecQN",
    "DivergedError",
    "Estimate",
    "Evaluation",
    "HistoryPolicy",
    "InputError",
    "Kant",
    "LearnedRewardWrapper",
    "PathBuffer",
    "PlantModel",
    "Policy",
    "REValueD",
    "ReBRAC",
    "Recommendation",
    "Reward",
    "Run",
    "RunsFailedError",
    "SkillPolicy",
    "TaskFamily",
    "__version__",
    "collect",
    "evaluate",
    "export",
    "fit_model",
    "load_dataset",
    "load_model",
    "load_policy",
    "load_reward",
    "report",
    "resume",
    "sweep",
    "train",
    "train_seeds",
    "tune",
]

_MODULES = {
    "BC": "algorithms.bc",
    "CQL": "algorithms.cql",
    "IQL": "algorithms.iql",
    "ReBRAC": "algorithms.rebrac",
    "SAC": "algorithms.sac",
    "DecQN": "algorithms.decqn",
    "REValueD": "algorithms.revalued",
    "DivergedError": "base.errors",
    "InputError": "base.errors",
    "RunsFailedError": "base.errors",
    "Dataset": "data.dataset",
    "load_dataset": "data.dataset",
    "Evaluation": "evaluation.rollout",
    "evaluate": "api.evaluate",
    "Estimate": "evaluation.ope.results",
    "collect": "evaluation.collect",
    "PathBuffer": "replay.path_buffer",
    "Policy": "policy.policy",
    "load_policy": "policy.load",
    "HistoryPolicy": "policy.history",
    "SkillPolicy": "policy.skills",
    "AdaptivePolicy": "policy.adaptive",
    "DIAYN": "algorithms.diayn",
    "Kant": "algorithms.kant",
    "PEARL": "algorithms.pearl",
    "TaskFamily": "envs.family",
    "AIRL": "algorithms.airl",
    "LearnedRewardWrapper": "evaluation.wrapper",
    "Reward": "policy.reward",
    "load_reward": "policy.reward",
    "Run": "runs.folder",
    "resume": "training.api",
    "train": "training.api",
    "Algorithm": "learner.algorithm",
    "Recommendation": "sweeps.recommendation",
    "tune": "sweeps.tune",
    "sweep": "sweeps.api",
    "train_seeds": "sweeps.api",
    "report": "reports.api",
    "export": "exporters.api",
    "DPC": "algorithms.dpc",
    "PlantModel": "api.model",
    "fit_model": "api.model",
    "load_model": "api.model",
}

# Importing Gymnasium for the sake of the offbeat/ ids would slow down every deployed policy.
if sys.modules.get("gymnasium"):
    importlib.import_module("offbeat.envs")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'offbeat' has no attribute {name!r}")
    return getattr(importlib.import_module(f"offbeat.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
