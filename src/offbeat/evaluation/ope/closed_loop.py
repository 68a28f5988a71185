"""Any policy as a controller in the plant model."""

import numpy as np
from jaxtyping import Int

from offbeat.dynamics.simulation import Act, Controller
from offbeat.dynamics.trajectories import Trajectories, window_rows
from offbeat.policy.batch import actions_at
from offbeat.policy.policy import Policy, params_of


def as_controller(policy: Policy, logs: Trajectories) -> Controller:
    """`logs` are aligned with the policy. It watches the logged steps before it takes over."""
    size, actions = policy.observation_space.size, slice(logs.observation_size, None)
    if not (history := (params := params_of(policy)).history):
        return lambda starts: lambda observations: actions_at(params, observations[:, :size])

    def start(starts: Int[np.ndarray, "runs"]) -> Act:
        # The plant is taken to have stood still before a trajectory's first row. The present
        # controller starts so too, and neither suffers a bump that the other is spared.
        past = logs.table[window_rows(starts, logs.first, history.steps, np)]
        applied = params.as_applied(past[..., actions])
        stacked = np.concatenate([past[..., :size], applied], axis=-1).reshape(len(starts), -1)
        stacked = np.delete(stacked, size + np.arange(applied.shape[-1]), axis=1)
        last = None

        def act(observations: np.ndarray) -> np.ndarray:
            nonlocal stacked, last
            if last is None:
                stacked[:, :size] = observations[:, :size]
            else:
                stacked = history.next(stacked, last, observations[:, :size])
            last = actions_at(params, stacked)
            return last

        return act

    return start
