"""Cutting raw steps into episodes, and finding each step's next observation."""

import dataclasses
from typing import Any

import numpy as np

from offbeat.base.errors import count
from offbeat.data.episode_boundaries import drop_reset_observations, find_discontinuities
from offbeat.data.episodes import UNKNOWN, Episodes
from offbeat.data.raw_steps import RawSteps
from offbeat.data.validation import Locate, validate
from offbeat.spaces.kinds import as_actions


def to_episodes(given: RawSteps) -> Episodes:
    raw = validate(given)
    steps, notes, known = len(raw.actions), list(raw.origin.notes), raw.next_observation_rows
    dense = raw.next_observations is not None and known is None
    locate = raw.row_origins.locate if raw.row_origins else "row {}".format
    may_interleave = dense and raw.episode_ids is not None and not (raw.exact or raw.row_origins)
    if may_interleave and (joined := _join_fragments(raw)):
        raw = joined
        notes.append("Interleaved episodes were regrouped by id. Rows are counted in that order.")
    breaks = np.zeros(steps, bool)
    if dense:
        breaks = find_discontinuities(raw.observations, raw.next_observations)

    marked = raw.terminals | raw.timeouts
    marked[-1] = True
    if raw.episode_ids is None:
        notes += _cut_notes(breaks & ~marked, locate) + _flag_notes(raw.terminals, breaks, locate)
        ends = marked | breaks
    else:
        marked[:-1] |= raw.episode_ids[1:] != raw.episode_ids[:-1]
        notes += [] if raw.exact else _id_notes(raw, breaks & ~marked, locate)
        ends = marked

    successors = np.arange(1, steps + 1, dtype=np.int32)
    successors[ends] = UNKNOWN
    rows, extra = np.zeros(0, int), raw.observations[:0]
    if dense:
        rows = np.flatnonzero(ends | breaks)
        extra = raw.next_observations[rows]
    elif known is not None and raw.next_observations is not None:
        # Those that only repeat the next row need not be kept.
        following = raw.observations[np.minimum(known + 1, steps - 1)]
        needed = ends[known] | (raw.next_observations != following).any(axis=1)
        rows, extra = known[needed], raw.next_observations[needed]
    successors[rows] = steps + np.arange(len(rows))

    last_rows = np.flatnonzero(ends)
    lengths = np.diff(last_rows, prepend=-1)
    offsets = np.zeros_like(lengths)
    if raw.step_numbers is not None:
        offsets = raw.step_numbers[last_rows - lengths + 1].astype(offsets.dtype)
    assert raw.observation_space and raw.action_space
    data = Episodes(
        observations=raw.observations,
        actions=raw.actions,
        rewards=raw.rewards,
        episode_lengths=lengths,
        episode_offsets=offsets,
        episode_terminated=raw.terminals[last_rows],
        observation_space=raw.observation_space,
        action_space=as_actions(raw.action_space),
        successors=successors,
        extra_observations=extra.astype(raw.observations.dtype),
        origin=dataclasses.replace(raw.origin, notes=tuple(notes)),
        observation_source="file" if given.observation_space else "data",
        action_source="file" if given.action_space else "data",
        has_ids=raw.episode_ids is not None,
        has_timeouts=bool(raw.timeouts.any()),
        places=raw.row_origins,
    )
    data = _override(data, dict(raw.overrides))
    return data if raw.exact else drop_reset_observations(data, marked)


def _override(data: Episodes, fields: dict[str, Any]) -> Episodes:
    offsets = fields.pop("episode_offsets", None)
    if offsets and len(offsets) == data.num_episodes:
        fields["episode_offsets"] = np.array(offsets, data.episode_offsets.dtype)
    for name, dtype in fields.pop("dtypes", {}).items():
        if name in ("observations", "extra_observations", "actions", "rewards"):
            fields[name] = getattr(data, name).astype(dtype, copy=False)
    return dataclasses.replace(data, **fields)


def _join_fragments(raw: RawSteps) -> RawSteps | None:
    """The steps with each id's rows together, if they are interleaved parts of whole episodes.

    Parallel workers log fragments in turn. An id that is merely used twice does not join up.
    """
    ids = raw.episode_ids
    starts = np.flatnonzero(np.append(True, ids[1:] != ids[:-1]))
    ranks: dict[object, int] = {}
    order = [ranks.setdefault(name, len(ranks)) for name in ids[starts].tolist()]
    if len(ranks) == len(starts):
        return None
    rows = np.argsort(np.repeat(order, np.diff(starts, append=len(ids))), kind="stable")
    arrays: dict[str, Any] = {k: v[rows] for k, v in vars(raw).items() if isinstance(v, np.ndarray)}
    joined = dataclasses.replace(raw, **arrays)
    seams = (np.diff(rows) != 1) & (ids[rows[1:]] == ids[rows[:-1]])
    seams &= ~(joined.terminals | joined.timeouts)[:-1]
    broken = find_discontinuities(joined.observations, joined.next_observations)[:-1][seams]
    return joined if len(broken) and broken.mean() < 0.5 else None


def _rows(mask: np.ndarray, locate: Locate) -> str:
    return f"{count(int(mask.sum()), 'row')} (first at {locate(int(mask.argmax()))})"


def _cut_notes(unmarked_breaks: np.ndarray, locate: Locate) -> list[str]:
    if not (number := int(unmarked_breaks.sum())):
        return []
    if number > max(len(unmarked_breaks) / 2, 10):
        return [
            "Most next observations differ from the next row's observation, so the rows seem "
            "shuffled. They can be learned from, but episodes and returns mean little."
        ]
    return [
        f"Episodes were ended at {count(number, 'row')} without an end flag, where the next "
        f"observation is not the next row's (first at {locate(int(unmarked_breaks.argmax()))})."
    ]


def _flag_notes(terminals: np.ndarray, resets: np.ndarray, locate: Locate) -> list[str]:
    # A reset between two flags shows a real one-step episode.
    repeated = np.append(False, terminals[:-1] & terminals[1:] & ~resets[:-1])
    if not repeated.any() or terminals.all():
        return []
    return [
        f"Termination flags are consecutive at {_rows(repeated, locate)}, and each became a "
        "one-step episode. If the flag only means 'at the goal', keep the first of each run and "
        "remove the rows after it."
    ]


def _id_notes(raw: RawSteps, unmarked_breaks: np.ndarray, locate: Locate) -> list[str]:
    id_ends = np.append(raw.episode_ids[1:] != raw.episode_ids[:-1], True)
    notes = _flag_notes(raw.terminals, id_ends, locate)
    if returning := int(id_ends.sum()) - len(set(raw.episode_ids[id_ends].tolist())):
        notes.append(
            f"An episode id comes back after other episodes' rows {count(returning, 'time')}. Each "
            "stretch counts as an episode, so returns are understated. Sort the rows by episode."
        )
    if unmarked_breaks.any():
        notes.append(
            "Inside episodes, the next observation is not the next row's at "
            f"{_rows(unmarked_breaks, locate)}. The logged one is used."
        )
    return notes
