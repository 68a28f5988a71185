"""offbeat: turn experience into a deployable controller with off-policy reinforcement learning.

Names are imported on first use, so that running a policy needs only NumPy and safetensors.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from offbeat.algorithms.registry import ALGORITHMS as _ALGORITHMS
from offbeat.base.version import __version__

if TYPE_CHECKING:  # for editors and type checkers; `_NAMES` says the same
    from offbeat.algorithms.airl import AIRL as AIRL
    from offbeat.algorithms.bc import BC as BC
    from offbeat.algorithms.cql import CQL as CQL
    from offbeat.algorithms.decqn import DecQN as DecQN
    from offbeat.algorithms.diayn import DIAYN as DIAYN
    from offbeat.algorithms.dpc import DPC as DPC
    from offbeat.algorithms.iql import IQL as IQL
    from offbeat.algorithms.kant import Kant as Kant
    from offbeat.algorithms.pearl import PEARL as PEARL
    from offbeat.algorithms.rebrac import ReBRAC as ReBRAC
    from offbeat.algorithms.revalued import REValueD as REValueD
    from offbeat.algorithms.sac import SAC as SAC
    from offbeat.api.evaluate import evaluate as evaluate
    from offbeat.api.model import PlantModel as PlantModel
    from offbeat.api.model import fit_model as fit_model
    from offbeat.api.model import load_model as load_model
    from offbeat.base.errors import DivergedError as DivergedError
    from offbeat.base.errors import InputError as InputError
    from offbeat.base.errors import RunsFailedError as RunsFailedError
    from offbeat.data.dataset import Dataset as Dataset
    from offbeat.data.dataset import load_dataset as load_dataset
    from offbeat.envs.family import TaskFamily as TaskFamily
    from offbeat.evaluation.collect import collect as collect
    from offbeat.evaluation.ope.results import Estimate as Estimate
    from offbeat.evaluation.rollout import Evaluation as Evaluation
    from offbeat.evaluation.wrapper import LearnedRewardWrapper as LearnedRewardWrapper
    from offbeat.exporters.api import export as export
    from offbeat.learner.algorithm import Algorithm as Algorithm
    from offbeat.policy.adaptive import AdaptivePolicy as AdaptivePolicy
    from offbeat.policy.history import HistoryPolicy as HistoryPolicy
    from offbeat.policy.load import load_policy as load_policy
    from offbeat.policy.policy import Policy as Policy
    from offbeat.policy.reward import Reward as Reward
    from offbeat.policy.reward import load_reward as load_reward
    from offbeat.policy.skills import SkillPolicy as SkillPolicy
    from offbeat.replay.path_buffer import PathBuffer as PathBuffer
    from offbeat.reports.api import report as report
    from offbeat.runs.folder import Run as Run
    from offbeat.sweeps.api import sweep as sweep
    from offbeat.sweeps.api import train_seeds as train_seeds
    from offbeat.sweeps.recommendation import Recommendation as Recommendation
    from offbeat.sweeps.tune import tune as tune
    from offbeat.training.api import resume as resume
    from offbeat.training.api import train as train

_NAMES = {
    **{f"algorithms.{module}": name for module, (name, _) in _ALGORITHMS.items()},
    "api.evaluate": "evaluate",
    "api.model": "PlantModel fit_model load_model",
    "base.errors": "DivergedError InputError RunsFailedError",
    "data.dataset": "Dataset load_dataset",
    "envs.family": "TaskFamily",
    "evaluation.collect": "collect",
    "evaluation.ope.results": "Estimate",
    "evaluation.rollout": "Evaluation",
    "evaluation.wrapper": "LearnedRewardWrapper",
    "exporters.api": "export",
    "learner.algorithm": "Algorithm",
    "policy.adaptive": "AdaptivePolicy",
    "policy.history": "HistoryPolicy",
    "policy.load": "load_policy",
    "policy.policy": "Policy",
    "policy.reward": "Reward load_reward",
    "policy.skills": "SkillPolicy",
    "replay.path_buffer": "PathBuffer",
    "reports.api": "report",
    "runs.folder": "Run",
    "sweeps.api": "sweep train_seeds",
    "sweeps.recommendation": "Recommendation",
    "sweeps.tune": "tune",
    "training.api": "resume train",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = ["__version__", *sorted(_MODULES)]

# Importing Gymnasium for the sake of the offbeat/ ids would slow down every deployed policy.
if sys.modules.get("gymnasium"):
    importlib.import_module("offbeat.envs")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'offbeat' has no attribute {name!r}")
    return getattr(importlib.import_module(f"offbeat.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
