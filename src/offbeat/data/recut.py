"""A dataset cut anew: for late rewards, unmarked resets, stretches, or some episodes alone."""

import dataclasses

import numpy as np

from offbeat.base.errors import InputError, count
from offbeat.data.episodes import UNKNOWN, Episodes
from offbeat.data.jumps import find_reset_rows


def shift_rewards(data: Episodes, reason: str) -> Episodes:
    """Give each step the next row's reward. An episode's last row is then only where it ended."""
    if data.rewards is None:
        raise InputError("--reward-shift does nothing, since there are no rewards. Leave it out.")
    kept, longer = np.delete(np.arange(data.num_steps), data.last_rows()), data.episode_lengths > 1
    if not len(kept):
        raise InputError("every episode has one row, so no step has a reward in the row after it.")
    old = data.successors[kept]
    inner = np.isin(old, kept)
    successors = np.where(inner, np.arange(len(kept)) + 1, len(kept) + np.cumsum(~inner) - 1)
    note = (
        f"{reason}: each reward pays for the action of the row before, and each episode's last row "
        "is only its last observation."
    )
    if unpaid := int(np.count_nonzero(data.rewards[data.first_rows()])):
        note += f" The first reward of {count(unpaid, 'episode')} is not 0, and is dropped."
    return data.with_note(
        note,
        observations=data.observations[kept],
        actions=data.actions[kept],
        rewards=data.rewards[kept + 1],
        successors=successors.astype(np.int32),
        extra_observations=data.next_observations(kept[~inner]),
        episode_lengths=data.episode_lengths[longer] - 1,
        episode_terminated=data.episode_terminated[longer],
        # A time limit may have counted the row that is no longer a step.
        episode_offsets=data.episode_offsets[longer] + 1,
        places=data.places.take(kept) if data.places else None,
    )


def cut_at_jumps(data: Episodes) -> Episodes:
    cuts = find_reset_rows(data)
    if not len(cuts):
        return data.with_note("--cut-at-jumps found no jump to cut at.")
    ends, successors = np.union1d(data.last_rows(), cuts), data.successors.copy()
    successors[cuts] = UNKNOWN
    lengths, offsets = np.diff(ends, prepend=-1), np.zeros(len(ends), int)
    offsets[np.searchsorted(ends, data.first_rows())] = data.episode_offsets
    return data.with_note(
        f"Episodes were ended at {count(len(cuts), 'jump')} in the observations (first after "
        f"{data.place(int(cuts[0]))}). The step before each is not learned from.",
        successors=successors,
        episode_lengths=lengths,
        episode_offsets=offsets,
        episode_terminated=data.terminal_rows()[ends],
    )


def in_pieces(
    data: Episodes, steps: int, pieces: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The lengths and terminations of each episode's `pieces`, and which pieces end an episode."""
    final = np.cumsum(pieces) - 1
    lengths, terminated = np.full(pieces.sum(), steps), np.zeros(pieces.sum(), bool)
    lengths[final] = data.episode_lengths - (pieces - 1) * steps
    terminated[final] = data.episode_terminated
    return lengths, terminated, final


def in_stretches(data: Episodes, steps: int) -> Episodes:
    """Episodes cut every `steps` steps, with the remainder in the last. No transition is lost."""
    lengths, terminated, _ = in_pieces(data, steps, np.maximum(data.episode_lengths // steps, 1))
    return dataclasses.replace(
        data,
        episode_lengths=lengths,
        episode_terminated=terminated,
        episode_offsets=np.zeros_like(lengths),
    )


def only_episodes(data: Episodes, episodes: np.ndarray) -> Episodes:
    """`episodes` are in ascending order. Each keeps the observation that it ended in."""
    kept = np.repeat(np.isin(np.arange(data.num_episodes), episodes), data.episode_lengths)
    rows, lengths = np.flatnonzero(kept), data.episode_lengths[episodes]
    old = data.successors[rows]
    inner = (old == rows + 1) & ~np.isin(rows, data.last_rows())
    outer = ~inner & (old != UNKNOWN)
    successors = np.where(inner, np.arange(len(rows)) + 1, len(rows) + np.cumsum(outer) - 1)
    return dataclasses.replace(
        data,
        observations=data.observations[rows],
        actions=data.actions[rows],
        rewards=None if data.rewards is None else data.rewards[rows],
        successors=np.where(inner | outer, successors, UNKNOWN).astype(np.int32),
        extra_observations=data.next_observations(rows[outer]),
        episode_lengths=lengths,
        episode_terminated=data.episode_terminated[episodes],
        episode_offsets=data.episode_offsets[episodes],
        places=data.places.take(rows) if data.places else None,
        recipe=None,
    )


def thinned(data: Episodes, steps: int) -> Episodes:
    """About this many steps, in long stretches from all over the logs. Shorter logs stay whole."""
    if data.num_steps <= steps:
        return data
    data = in_stretches(data, max(steps // 50, 1))
    order = np.random.default_rng(0).permutation(data.num_episodes)
    kept = np.searchsorted(np.cumsum(data.episode_lengths[order]), steps) + 1
    return only_episodes(data, np.sort(order[:kept]))
