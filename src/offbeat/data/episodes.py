"""Cutting checked columns into episodes, and finding each step's true successor."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from offbeat.base.chunks import chunks, mean_and_std
from offbeat.base.errors import count
from offbeat.data.columns import Columns, check_columns
from offbeat.data.dataset import UNKNOWN, Dataset
from offbeat.data.log import Log
from offbeat.spaces.kinds import column_choices

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

# Two observations are the same if they differ by less than this share of a column's spread
# (rounded text), plus two units in float32's last place (a change of type).
ROUNDING = 2e-4


def build_dataset(log: Log) -> Dataset:
    columns = check_columns(log)
    steps = len(columns.actions)
    known = log.next_observation_rows
    dense = columns.next_observations is not None and known is None
    jumps = _jumps(columns) if dense else np.zeros(steps, bool)

    ends = columns.terminals | columns.timeouts
    ends[-1] = True
    notes = list(log.origin.notes)
    if columns.episode_ids is None:
        notes += _cut_notes(jumps, ends) + _flag_run_notes(columns.terminals, jumps)
        ends |= jumps
    else:
        ends[:-1] |= columns.episode_ids[1:] != columns.episode_ids[:-1]
        notes += _id_notes(columns, ends, jumps)

    successors = np.arange(1, steps + 1, dtype=np.int32)
    successors[ends] = UNKNOWN
    extra = columns.observations[:0]
    if columns.next_observations is not None:
        rows = np.flatnonzero(ends | jumps) if known is None else known
        extra = columns.next_observations[rows] if dense else columns.next_observations
        successors[rows] = steps + np.arange(len(rows))

    last_rows = np.flatnonzero(ends)
    data = Dataset(
        observations=columns.observations,
        actions=columns.actions,
        rewards=columns.rewards,
        episode_lengths=np.diff(last_rows, prepend=-1),
        episode_terminated=columns.terminals[last_rows],
        observation_space=columns.observation_space,
        action_space=columns.action_space,
        successors=successors,
        extra_observations=extra.astype(columns.observations.dtype),
        origin=dataclasses.replace(log.origin, notes=tuple(notes)),
        observation_source="file" if log.observation_space else "data",
        action_source="file" if log.action_space else "data",
        marks_every_end=columns.episode_ids is not None or bool(columns.timeouts.any()),
    )
    return _drop_reset_observations(data)


def _drop_reset_observations(data: Dataset) -> Dataset:
    """Forget last observations that were really logged after the reset.

    Vector environments reset by themselves, so many logs hold the next episode's first
    observation there, or zeros. A logger that does so does it everywhere, also where it cannot
    be seen. So if half of the ends that can be checked show it, none is trusted.
    """
    rows = data.last_rows()
    rows = rows[data.successors[rows] != UNKNOWN]
    if not len(rows):
        return data
    finals = data.extra_observations[data.successors[rows] - data.num_steps]
    has_next = rows + 1 < data.num_steps
    suspect = np.zeros(len(rows), bool)
    suspect[has_next] = ~_differ(
        finals[has_next], data.observations[rows[has_next] + 1], _spread(data.observations)
    )
    zeros = ~finals.any(axis=1)
    if zeros.any() and data.observations.any(axis=1).all():
        suspect |= zeros
    habit = suspect.any() and 2 * suspect.sum() >= has_next.sum()
    # Among a few discrete states, an episode may well end where the next one starts.
    by_chance = all(column_choices(data.observation_space))
    dropped = rows if habit else rows[:0] if by_chance else rows[suspect]
    if not len(dropped):
        return data
    successors = data.successors.copy()
    successors[dropped] = UNKNOWN
    data = dataclasses.replace(data, successors=successors)
    # A terminal step needs no next observation.
    lost = int((~data.terminal_rows()[dropped]).sum())
    note = (
        f"The next observation at the end of {count(lost, 'truncated episode')} seems to have "
        "been logged after the reset. Those last steps are not learned from."
    )
    return data.with_note(note) if lost else data


def _jumps(columns: Columns) -> Bool[np.ndarray, "steps"]:
    """Steps whose logged next observation is not the next row's observation."""
    assert columns.next_observations is not None
    logged, following = columns.next_observations[:-1], columns.observations[1:]
    spread = _spread(columns.observations)
    jumps = np.zeros(len(columns.observations), bool)
    for rows in chunks(*logged.shape):
        jumps[rows] = _differ(logged[rows], following[rows], spread)
    return jumps


def _spread(observations: Float[np.ndarray, "steps columns"]) -> Float[np.ndarray, "columns"]:
    std = mean_and_std(observations)[1]
    return np.where(std > 0, std, 0.01)


def _differ(
    first: Float[np.ndarray, "rows columns"],
    second: Float[np.ndarray, "rows columns"],
    spread: Float[np.ndarray, "columns"],
) -> Bool[np.ndarray, "rows"]:
    tolerance = ROUNDING * spread + 2 * np.finfo(np.float32).eps * np.abs(second)
    return (np.abs(first - second) > tolerance).any(axis=1)


def _cut_notes(jumps: Bool[np.ndarray, "steps"], ends: Bool[np.ndarray, "steps"]) -> list[str]:
    unmarked = np.flatnonzero(jumps & ~ends)
    if not len(unmarked):
        return []
    if len(unmarked) > max(len(jumps) / 2, 10):
        return [
            "Most next observations differ from the next row's observation, so the rows seem "
            "shuffled. They can be learned from, but episodes and returns mean little."
        ]
    return [
        f"Episodes were ended at {count(len(unmarked), 'row')} without an end flag, where the next "
        f"observation is not the next row's (first at row {unmarked[0]})."
    ]


def _flag_run_notes(
    terminals: Bool[np.ndarray, "steps"], jumps: Bool[np.ndarray, "steps"]
) -> list[str]:
    # A jump between two flags shows a real reset, and so a real one-step episode.
    repeated = np.flatnonzero(terminals[:-1] & terminals[1:] & ~jumps[:-1]) + 1
    if not len(repeated) or terminals.all():
        return []
    return [
        f"Termination flags are consecutive at {count(len(repeated), 'row')} (first at row "
        f"{repeated[0]}), and each became a one-step episode. If the flag only means 'at the "
        "goal', keep the first of each run and remove the rows after it."
    ]


def _id_notes(
    columns: Columns, ends: Bool[np.ndarray, "steps"], jumps: Bool[np.ndarray, "steps"]
) -> list[str]:
    ids = columns.episode_ids
    assert ids is not None
    notes = []
    same_id = np.append(ids[1:] == ids[:-1], False)
    notes += _flag_run_notes(columns.terminals, ~same_id)
    run_ends: Int[np.ndarray, "runs"] = np.flatnonzero(~same_id)
    returning = len(run_ends) - len(set(ids[run_ends].tolist()))
    if returning:
        notes.append(
            f"An episode id comes back after other episodes' rows {count(returning, 'time')}. Each "
            "stretch counts as an episode, so returns are understated. Sort the rows by episode."
        )
    inside = np.flatnonzero(jumps & ~ends)
    if len(inside):
        notes.append(
            f"Inside episodes, the next observation is not the next row's at "
            f"{count(len(inside), 'row')} (first at row {inside[0]}). The logged one is used."
        )
    return notes
