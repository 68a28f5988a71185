"""Small problems whose values can be worked out, and policies with chosen weights."""

import numpy as np

from offbeat import Dataset, Policy
from offbeat.policy.actors import ContinuousActor, DiscreteActor
from offbeat.policy.params import PolicyParams
from offbeat.spaces.action_transforms import action_transform
from offbeat.spaces.kinds import Box, discrete
from offbeat.spaces.transforms import ObservationTransform

STATES, SLIP = 5, 0.2
REWARDS = np.array([0.5, 0.5, 1, 2, 4])


def moves(forward, ending):
    """A chain's transition matrix, if each state goes forward with this probability."""
    chance = forward * (1 - SLIP) + (1 - forward) * SLIP
    matrix = np.zeros((STATES, STATES))
    for state in range(STATES):
        matrix[state, min(state + 1, STATES - 1)] += chance
        matrix[state, max(state - 1, 0)] += 1 - chance
    matrix[-1] *= not ending
    return matrix


def chain_value(forward, discount, ending=False):
    return np.linalg.solve(np.eye(STATES) - discount * moves(forward, ending), REWARDS)[0]


def chain_logs(episodes, limit, knobs=1, ending=False, seed=0):
    """Random play from state 0. It goes forward if an odd number of knobs is on."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(episodes):
        state = 0
        for step in range(limit):
            action = rng.integers(2, size=knobs)
            forward = (action.sum() % 2 == 1) != (rng.random() < SLIP)
            following = np.clip(state + (1 if forward else -1), 0, STATES - 1)
            ended = ending and state == STATES - 1
            rows.append((state, action, REWARDS[state], following, ended, step == limit - 1))
            state = following
            if ended:
                break
    names = "observations", "actions", "rewards", "next_observations", "terminals", "timeouts"
    return Dataset.from_arrays(
        **dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    )


def constant_chooser(*choices):
    space = discrete([2] * len(choices))
    bias = np.eye(2, dtype=np.float32)[list(choices)].reshape(1, -1)
    units = action_transform(space)
    layers = ((np.zeros((1, STATES, bias.size), np.float32), bias),)
    chooser = DiscreteActor("categorical", units.spec.heads, layers, ())
    return Policy(PolicyParams(chooser, ObservationTransform.identity(discrete(STATES)), units))


def drift_logs(episodes=100, steps=20, actions=(-1, 1)):
    """x' = x / 2 + a, which pays x."""
    rng = np.random.default_rng(0)
    pushes, states = rng.uniform(*actions, (episodes, steps)), np.zeros((episodes, steps + 1))
    for step in range(steps):
        states[:, step + 1] = states[:, step] / 2 + pushes[:, step]
    return Dataset.from_arrays(
        states[:, :-1].reshape(-1, 1),
        pushes.reshape(-1, 1),
        states[:, :-1].ravel(),
        next_observations=states[:, 1:].reshape(-1, 1),
        timeouts=np.arange(episodes * steps) % steps == steps - 1,
        action_bounds=(-1, 1),
    )


def drift_value(push, discount):
    return 2 * push * (1 / (1 - discount) - 1 / (1 - discount / 2))


def constant_actor(push):
    layers = ((np.zeros((1, 1), np.float32), np.arctanh([push], dtype=np.float32)),)
    units = action_transform(Box((1,), (-1,), (1,)))
    return Policy(
        PolicyParams(
            ContinuousActor("deterministic", layers),
            ObservationTransform.identity(Box((1,))),
            units,
        )
    )
