"""The parts for writing an algorithm of your own. Importing this imports JAX."""

from offbeat.base.settings import setting
from offbeat.learner.algorithm import (
    ActorAlgorithm,
    Algorithm,
    Spec,
    ValueAlgorithm,
    q_metrics,
    squared_td_errors,
)
from offbeat.learner.metrics import occasionally
from offbeat.learner.state import State
from offbeat.nn.actors import TanhActor
from offbeat.nn.critics import init_critics, lowest_q, q_values
from offbeat.nn.mlp import MLP
from offbeat.replay.transition import Transition as Batch

__all__ = [
    "MLP",
    "ActorAlgorithm",
    "Algorithm",
    "Batch",
    "Spec",
    "State",
    "TanhActor",
    "ValueAlgorithm",
    "init_critics",
    "lowest_q",
    "occasionally",
    "q_metrics",
    "q_values",
    "setting",
    "squared_td_errors",
]
