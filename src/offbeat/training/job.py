"""A job: everything that a run needs, checked before anything is compiled or written."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from offbeat.base.version import __version__
from offbeat.data.episodes import Origin
from offbeat.envs.make import EnvSource
from offbeat.learner.algorithm import Algorithm, Spec
from offbeat.learner.state import State
from offbeat.policy.params import PolicyParams
from offbeat.policy.reward import Reward
from offbeat.replay.offline import OfflineBuffer
from offbeat.runs.config import Config
from offbeat.spaces.transforms import Scalers
from offbeat.training.schedule import Schedule


@dataclass(frozen=True)
class Job:
    """It holds no episodes, so that a file's arrays can be freed."""

    config: Config  # with nothing left open
    schedule: Schedule
    spec: Spec
    scalers: Scalers  # as the run starts
    unfitted: tuple[str, ...]  # those of them that its first steps in the environment are to fit
    weights: dict[str, np.ndarray]  # saved weights to start from
    env: EnvSource | None
    given_reward: Reward | None  # --reward-from's
    dataset: OfflineBuffer | None
    origin: Origin  # of the dataset
    data_facts: Mapping[str, Any]
    value_range: tuple[float, float] | None  # of Q, in network units
    in_model: bool = False  # its environment is a plant model

    @property
    def algorithm(self) -> Algorithm:
        return self.config.algorithm

    def policy(self, state: State, scalers: Scalers, env_steps: int = 0) -> PolicyParams:
        return PolicyParams(
            self.algorithm.policy(state),
            scalers.observation,
            scalers.action,
            scalers.history,
            scalers.num_skills,
            observation_names=self.origin.observation_names,
            action_names=self.origin.action_names,
            labels=self.origin.labels,
            period=self.origin.period,
            formulas=self.origin.formulas,
            missing_values=self.origin.missing_values,
            rate_limit=scalers.rate_limit,
            provenance={
                "offbeat_version": __version__,
                "algorithm": self.algorithm.name,
                "steps": int(state.step),
                "env_steps": env_steps,
                "seed": self.config.run.seed,
                "env": self.config.run.env,
                "hyperparameters": self.algorithm.to_dict(),
                "data": self.data_facts,
                **({"keep": list(keep)} if (keep := self.config.run.keep) else {}),
                **({"in_model": True} if self.in_model and env_steps else {}),
            },
        )
