"""Test vectors for a policy in C: a run of steps, with what the NumPy policy does in each."""

import copy
import dataclasses
from typing import NamedTuple

import numpy as np

from offbeat.exporters.verify import ROWS, random_inputs
from offbeat.policy.adaptive import AdaptivePolicy, begin_episode, observe_rows
from offbeat.policy.guard import UNREADABLE
from offbeat.policy.load import make_policy
from offbeat.policy.params import PolicyParams
from offbeat.policy.policy import Policy
from offbeat.spaces.kinds import column_choices, unflatten

_EPISODES, _STEPS = 8, 8
_NUDGE = 1e-4  # of the way to another row. A choice that this changes may fall either way.


class Vector(NamedTuple):
    starts: bool  # an episode
    observation: np.ndarray
    action: np.ndarray
    status: int
    applied: np.ndarray  # before the step
    # For a policy that adapts: an episode's draw, and the reward that it observes after the step.
    noise: np.ndarray
    reward: float


def draw_vectors(params: PolicyParams, familiar: bool) -> list[Vector]:
    """Each episode drifts slowly, since wild moves would pin an incremental actor at its bounds."""
    params = dataclasses.replace(params, labels={}, ood=params.ood if familiar else None)
    policy, drawn = make_policy(params), random_inputs(params, np.random.default_rng(1))
    rows, vectors = drawn["observation"], list[Vector]()
    noises = drawn.get("noise", np.zeros((ROWS, 1)))
    moves = np.array([not choices for choices in column_choices(params.input_space)])
    # Actions that lie further apart come from different choices.
    apart = np.array([0 if own else np.inf for own in column_choices(params.action.space)])
    apart = 0.01 * np.ptp(params.action.space.ends, axis=0) if params.skills else apart
    for episode in range(_EPISODES):
        if isinstance(policy, AdaptivePolicy):
            begin_episode(policy, policy.belief.draw(noises[episode]))
        else:
            policy.reset()
        applied, starts = drawn["action"][episode].astype(float), True
        for step in range(_STEPS):
            number = _EPISODES + episode * _STEPS + step
            towards = moves * (rows[number] - rows[episode])
            row = rows[episode] + towards * (0.03 if params.history else 1)
            if step == episode:
                row[episode % len(row)] = (np.nan, np.inf)[episode % 2]
            elif step == _STEPS - 1 and episode % 2:
                row = row + 30 * towards
            policy.applied(applied.reshape(params.action.space.shape))
            near = [_step(copy.copy(policy), row + way * _NUDGE * towards) for way in (-1, 1)]
            action, status = _step(after := copy.copy(policy), row)
            if any(s != status or (np.abs(a - action) > apart).any() for a, s in near):
                continue
            reward = float(drawn["reward"][number, 0])
            vectors.append(Vector(starts, row, action, status, applied, noises[episode], reward))
            policy, applied, starts = after, action, False
            if isinstance(policy, AdaptivePolicy) and status != UNREADABLE:
                seen = {
                    "observation": row,
                    "action": action,
                    "next_observation": row,
                    "reward": [reward],
                }
                observe_rows(policy, {key: np.array([value]) for key, value in seen.items()})
    return vectors


def _step(policy: Policy, row: np.ndarray) -> tuple[np.ndarray, int]:
    action, status = policy.step(unflatten(policy.observation_space, row))
    return policy.action_space.flatten(action, "action").astype(float), status
