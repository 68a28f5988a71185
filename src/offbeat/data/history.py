"""A dataset whose observations carry the steps before them."""

import dataclasses

import numpy as np

from offbeat.data import limits
from offbeat.data.episodes import Episodes
from offbeat.spaces.history import History


def stacked(data: Episodes, history: History, actions: np.ndarray) -> Episodes:
    """`actions` are the logged ones as the policy would have given them."""
    size, steps = data.observation_space.size, np.arange(data.num_steps)
    width = size + history.steps * (size + actions.shape[1])
    dtype = np.result_type(data.observations, np.float32)
    limits.check_size(data.num_steps, data.num_steps * width * (dtype.itemsize + 4))
    rows = np.empty((data.num_steps, width), dtype)
    rows[:, :size] = data.observations
    firsts = np.repeat(data.first_rows(), data.episode_lengths)
    for back, start in enumerate(range(size, width, size + actions.shape[1]), 1):
        earlier, begun = np.maximum(steps - back, firsts), (steps - back >= firsts)[:, None]
        rows[:, start : start + size] = data.observations[earlier]
        rows[:, start + size : start + size + actions.shape[1]] = np.where(
            begun, actions[earlier], history.rest
        )
    ending = np.flatnonzero(data.successors >= data.num_steps)
    successors = data.successors.copy()
    successors[ending] = data.num_steps + np.arange(len(ending))
    return dataclasses.replace(
        data,
        observations=rows,
        successors=successors,
        extra_observations=history.next(
            rows[ending], actions[ending], data.next_observations(ending)
        ),
    )
