"""Any policy as a controller in the plant model."""

import numpy as np
from jaxtyping import Int

from offbeat.dynamics.simulation import Act, Controller
from offbeat.dynamics.trajectories import Trajectories
from offbeat.estimation.matching import actions_at
from offbeat.policy.history import HistoryPolicy
from offbeat.policy.policy import Policy


def as_controller(policy: Policy, logs: Trajectories) -> Controller:
    """`logs` are aligned with the policy. It watches the logged steps before it takes over."""
    size, actions = policy.observation_space.size, slice(logs.observation_size, None)
    if not isinstance(policy, HistoryPolicy):
        return lambda starts: lambda observations: actions_at(policy, observations[:, :size])
    history = policy._history

    def start(starts: Int[np.ndarray, "runs"]) -> Act:
        begun = np.maximum(starts - history.steps, logs.first[starts])
        stacked = history.first(logs.table[begun, :size])
        for back in range(history.steps - 1, -1, -1):
            rows = np.maximum(starts - back, begun)
            applied = policy._action_transform.nearest(logs.table[rows - 1, actions])
            moved = history.next(stacked, applied, logs.table[rows, :size])
            stacked = np.where((rows > begun)[:, None], moved, stacked)
        last = None

        def act(observations: np.ndarray) -> np.ndarray:
            nonlocal stacked, last
            if last is None:
                stacked[:, :size] = observations[:, :size]
            else:
                stacked = history.next(stacked, last, observations[:, :size])
            last = actions_at(policy, stacked)
            return last

        return act

    return start
