"""What a run is to control: the spaces, from the logs or else from the simulator."""

from dataclasses import dataclass, field

import numpy as np

from offbeat.algorithms import advice
from offbeat.base.errors import InputError
from offbeat.base.settings import flag
from offbeat.data.adapt import with_bounds
from offbeat.data.episodes import Episodes, Origin
from offbeat.data.options import DataOptions
from offbeat.envs.info import EnvInfo
from offbeat.learner.algorithm import Algorithm
from offbeat.spaces.kinds import Box, Discrete, Mixed, Space


@dataclass(frozen=True)
class Problem:
    observation_space: Space
    action_space: Box | Discrete
    action_source: str  # as in Dataset
    owner: str  # whose spaces they are, for messages
    data: Episodes | None
    # The logged steps that the scalers are fitted to. Demonstrations left out must not help.
    rows: np.ndarray | slice = field(default_factory=lambda: slice(None))
    model_logs: Episodes | None = None  # without data, those of a simulator that is a plant model

    @property
    def logs(self) -> Episodes | None:
        """What gives the policy its names and its scaling."""
        return self.data or self.model_logs

    @property
    def origin(self) -> Origin:
        return self.logs.origin if self.logs else Origin()

    @classmethod
    def of_data(cls, data: Episodes) -> "Problem":
        return cls(data.observation_space, data.action_space, data.action_source, "the data", data)

    @classmethod
    def of_env(cls, env: EnvInfo, options: DataOptions) -> "Problem":
        if unused := options.changed(
            *sorted(options.fields().keys() - {"action_bounds", "history"})
        ):
            instead = " A simulator's is --max-episode-steps." if unused[0] == "time_limit" else ""
            raise InputError(f"{flag(unused[0])} is about logs, and there is no --data.{instead}")
        actions, source = env.action_space, "environment"
        if options.action_bounds:
            if isinstance(actions, Discrete):
                raise InputError(f"{env.name} has discrete actions. Leave --action-bounds out.")
            actions, source = with_bounds(actions, options.action_bounds), "flag"
        if isinstance(actions, Box) and not actions.bounded:
            raise InputError(
                f"the actions of {env.name} are unbounded: {actions}. Give the range to use with "
                "--action-bounds LOW HIGH."
            )
        logs = env.model.logs if env.model else None
        return cls(env.observation_space, actions, source, env.name, None, model_logs=logs)

    def actions_for(self, algorithm: Algorithm) -> Box | Discrete:
        """The actions that the algorithm will choose among; an error if it can learn none."""
        space = algorithm._actions_for(self.action_space)
        if can_learn(algorithm, space):
            return space
        if isinstance(space, Mixed):
            mend = f"Train {advice.FOR_MIXED_ACTIONS}."
            if self.data and self.action_source != "environment" and algorithm.continuous:
                mend += " If all are continuous, give --action-type continuous."
            raise InputError(
                f"{algorithm.name} cannot learn continuous and discrete actions together, and "
                f"those of {self.owner} are {space}. {mend}"
            )
        if isinstance(space, Box):
            mend = "Cut them into N values each with --bins N"
            if self.data:
                mend += ", or give --action-type discrete if they take only a few values"
            mend += f", or train {advice.for_continuous_actions(bool(self.data))}."
            kind = "discrete"
        else:
            kind, mend = "continuous", advice.for_discrete_actions(algorithm, bool(self.data))
            if self.action_source == "data":
                mend += " If they are continuous, give --action-type continuous."
        raise InputError(
            f"{algorithm.name} learns {kind} actions, but those of {self.owner} are {space}. {mend}"
        )


def can_learn(algorithm: Algorithm, space: Box | Discrete) -> bool:
    if isinstance(space, Mixed):
        return algorithm.mixed
    return algorithm.continuous if isinstance(space, Box) else algorithm.discrete
