"""Cutting checked columns into episodes, and finding each step's true successor."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from offbeat.base.errors import count
from offbeat.data.columns import Columns, check_columns
from offbeat.data.episodes import UNKNOWN, Episodes
from offbeat.data.log import Log
from offbeat.data.resets import drop_reset_observations, find_jumps

if TYPE_CHECKING:
    from jaxtyping import Bool, Int

Place = Callable[[int], str]


def build_dataset(log: Log) -> Episodes:
    columns = check_columns(log)
    steps, notes = len(columns.actions), list(log.origin.notes)
    known = log.next_observation_rows
    dense = columns.next_observations is not None and known is None
    place = log.places or "row {}".format
    fragments = dense and columns.episode_ids is not None and not (log.exact or log.places)
    if fragments and (joined := _join_fragments(columns)):
        columns = joined
        notes.append("Interleaved episodes were regrouped by id. Rows are counted in that order.")
    jumps = np.zeros(steps, bool)
    if dense and columns.next_observations is not None:
        jumps = find_jumps(columns.observations, columns.next_observations)

    marked = columns.terminals | columns.timeouts
    marked[-1] = True
    if columns.episode_ids is None:
        notes += _cut_notes(jumps, marked, place) + _flag_run_notes(columns.terminals, jumps, place)
        ends = marked | jumps
    else:
        marked[:-1] |= columns.episode_ids[1:] != columns.episode_ids[:-1]
        notes += [] if log.exact else _id_notes(columns, marked, jumps, place)
        ends = marked

    successors = np.arange(1, steps + 1, dtype=np.int32)
    successors[ends] = UNKNOWN
    extra = columns.observations[:0]
    if columns.next_observations is not None:
        rows = np.flatnonzero(ends | jumps) if known is None else known
        extra = columns.next_observations[rows] if dense else columns.next_observations
        if not dense:  # those that only repeat the next row need not be kept
            following = columns.observations[np.minimum(rows + 1, steps - 1)]
            needed = ends[rows] | (extra != following).any(axis=1)
            rows, extra = rows[needed], extra[needed]
        successors[rows] = steps + np.arange(len(rows))

    last_rows = np.flatnonzero(ends)
    lengths = np.diff(last_rows, prepend=-1)
    offsets = np.zeros_like(lengths)
    if columns.step_numbers is not None:
        offsets = columns.step_numbers[last_rows - lengths + 1].astype(offsets.dtype)
    data = Episodes(
        observations=columns.observations,
        actions=columns.actions,
        rewards=columns.rewards,
        episode_lengths=lengths,
        episode_offsets=offsets,
        episode_terminated=columns.terminals[last_rows],
        observation_space=columns.observation_space,
        action_space=columns.action_space,
        successors=successors,
        extra_observations=extra.astype(columns.observations.dtype),
        origin=dataclasses.replace(log.origin, notes=tuple(notes)),
        observation_source="file" if log.observation_space else "data",
        action_source="file" if log.action_space else "data",
        has_ids=columns.episode_ids is not None,
        has_timeouts=bool(columns.timeouts.any()),
        places=log.places,
    )
    data = _with_facts(data, dict(log.facts))
    return data if log.exact else drop_reset_observations(data, marked)


def _with_facts(data: Episodes, facts: dict[str, Any]) -> Episodes:
    offsets = facts.pop("episode_offsets", None)
    if offsets and len(offsets) == data.num_episodes:
        facts["episode_offsets"] = np.array(offsets, data.episode_offsets.dtype)
    for name, dtype in facts.pop("dtypes", {}).items():
        if name in ("observations", "extra_observations", "actions", "rewards"):
            facts[name] = getattr(data, name).astype(dtype, copy=False)
    return dataclasses.replace(data, **facts)


def _join_fragments(columns: Columns) -> Columns | None:
    """The steps with each id's rows together, if they are interleaved parts of whole episodes.

    Parallel workers log fragments in turn. An id that is merely used twice does not join up.
    """
    ids = columns.episode_ids
    assert ids is not None and columns.next_observations is not None
    starts = np.flatnonzero(np.append(True, ids[1:] != ids[:-1]))
    ranks: dict[object, int] = {}
    order = [ranks.setdefault(name, len(ranks)) for name in ids[starts].tolist()]
    if len(ranks) == len(starts):
        return None
    rows = np.argsort(np.repeat(order, np.diff(starts, append=len(ids))), kind="stable")
    joined = columns.take(rows)
    assert joined.next_observations is not None
    seams = (np.diff(rows) != 1) & (ids[rows[1:]] == ids[rows[:-1]])
    seams &= ~(joined.terminals | joined.timeouts)[:-1]
    broken = find_jumps(joined.observations, joined.next_observations)[:-1][seams]
    return joined if len(broken) and broken.mean() < 0.5 else None


def _cut_notes(
    jumps: Bool[np.ndarray, "steps"], ends: Bool[np.ndarray, "steps"], place: Place
) -> list[str]:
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
        f"observation is not the next row's (first at {place(int(unmarked[0]))})."
    ]


def _flag_run_notes(
    terminals: Bool[np.ndarray, "steps"], jumps: Bool[np.ndarray, "steps"], place: Place
) -> list[str]:
    # A jump between two flags shows a real reset, and so a real one-step episode.
    repeated = np.flatnonzero(terminals[:-1] & terminals[1:] & ~jumps[:-1]) + 1
    if not len(repeated) or terminals.all():
        return []
    return [
        f"Termination flags are consecutive at {count(len(repeated), 'row')} (first at "
        f"{place(int(repeated[0]))}), and each became a one-step episode. If the flag only means "
        "'at the goal', keep the first of each run and remove the rows after it."
    ]


def _id_notes(
    columns: Columns,
    ends: Bool[np.ndarray, "steps"],
    jumps: Bool[np.ndarray, "steps"],
    place: Place,
) -> list[str]:
    ids = columns.episode_ids
    assert ids is not None
    notes = []
    same_id = np.append(ids[1:] == ids[:-1], False)
    notes += _flag_run_notes(columns.terminals, ~same_id, place)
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
            f"{count(len(inside), 'row')} (first at {place(int(inside[0]))}). "
            "The logged one is used."
        )
    return notes
