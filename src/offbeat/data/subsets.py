"""Datasets made from some of another's steps or episodes."""

import dataclasses
from typing import Any

import numpy as np

from offbeat.base.errors import InputError, count
from offbeat.data.episode_boundaries import cut_after, steps_in_episode
from offbeat.data.episodes import UNKNOWN, Episodes


def select_episodes(data: Episodes, episodes: np.ndarray) -> Episodes:
    """`episodes` are in ascending order. Each keeps the observation that it ended in."""
    kept = np.repeat(np.isin(np.arange(data.num_episodes), episodes), data.episode_lengths)
    return _select(
        data, np.flatnonzero(kept), episodes, data.episode_lengths[episodes], recipe=None
    )


def split_episodes(data: Episodes, steps: int) -> Episodes:
    """Episodes cut every `steps` steps, with the remainder in the last. No transition is lost."""
    done = steps_in_episode(data)
    left = np.repeat(data.episode_lengths, data.episode_lengths) - done
    return cut_after(data, np.flatnonzero((done % steps == 0) & (left >= steps)), resets=False)


def sample_segments(data: Episodes, steps: int) -> Episodes:
    """About this many steps, in long segments from all over the data. Less data stays whole."""
    if data.num_steps <= steps:
        return data
    data = split_episodes(data, max(steps // 50, 1))
    order = np.random.default_rng(0).permutation(data.num_episodes)
    kept = np.searchsorted(np.cumsum(data.episode_lengths[order]), steps) + 1
    return select_episodes(data, np.sort(order[:kept]))


def shift_rewards(data: Episodes, reason: str) -> Episodes:
    """Give each step the next row's reward. An episode's last row is then only where it ended."""
    if data.rewards is None:
        raise InputError("--reward-shift does nothing, since there are no rewards. Leave it out.")
    rows, longer = np.delete(np.arange(data.num_steps), data.last_rows()), data.episode_lengths > 1
    if not len(rows):
        raise InputError("every episode has one row, so no step has a reward in the row after it.")
    note = (
        f"{reason}: each reward pays for the action of the row before, and each episode's last row "
        "is only its last observation."
    )
    if dropped := int(np.count_nonzero(data.rewards[data.first_rows()])):
        note += f" The first reward of {count(dropped, 'episode')} is not 0, and is dropped."
    shifted = _select(data, rows, longer, data.episode_lengths[longer] - 1)
    # A time limit may have counted the row that is no longer a step.
    offsets = shifted.episode_offsets + 1
    return shifted.with_note(note, rewards=data.rewards[rows + 1], episode_offsets=offsets)


def _select(
    data: Episodes, rows: np.ndarray, episodes: np.ndarray, lengths: np.ndarray, **changes: Any
) -> Episodes:
    """`rows` are the first `lengths` steps of each of the `episodes`."""
    inner = data.successors[rows] == rows + 1
    inner[np.cumsum(lengths) - 1] = False
    extra = ~inner & (data.successors[rows] != UNKNOWN)
    successors = np.where(inner, np.arange(len(rows)) + 1, len(rows) + np.cumsum(extra) - 1)
    return dataclasses.replace(
        data,
        observations=data.observations[rows],
        actions=data.actions[rows],
        rewards=None if data.rewards is None else data.rewards[rows],
        successors=np.where(inner | extra, successors, UNKNOWN).astype(np.int32),
        extra_observations=data.next_observations(rows[extra]),
        episode_lengths=lengths,
        episode_terminated=data.episode_terminated[episodes],
        episode_offsets=data.episode_offsets[episodes],
        places=data.places.take(rows) if data.places else None,
        **changes,
    )
