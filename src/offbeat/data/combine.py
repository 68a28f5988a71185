"""Several datasets as one, with their episodes one after another."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from offbeat.base.errors import InputError
from offbeat.data.episodes import UNKNOWN, Episodes, Origin, same_period
from offbeat.data.row_origins import InputFile, RowOrigins
from offbeat.spaces.kinds import Box, Group, Space, action_space, column_choices, same_layout

_AGREED = "env_id", "env_spec", "reference_scores", "observation_names", "action_names"


def combine(named: Sequence[tuple[str, Episodes]]) -> Episodes:
    parts = [data for _, data in named]
    for index, (name, data) in enumerate(named):
        for earlier_name, earlier in named[:index]:
            if problem := _mismatch(earlier, data):
                raise InputError(f"{earlier_name} and {name} cannot be combined: {problem}")
    arrays: Any = {n: np.concatenate([p.arrays()[n] for p in parts]) for n in parts[0].arrays()}
    steps, successors, first, extra = len(arrays["actions"]), [], 0, 0
    for part in parts:
        own = part.successors
        moved = np.where(own >= part.num_steps, own - part.num_steps + steps + extra, own + first)
        successors.append(np.where(own == UNKNOWN, UNKNOWN, moved).astype(np.int32))
        first, extra = first + part.num_steps, extra + len(part.extra_observations)

    # Bounds that someone has declared hold for all. A range that was only seen may widen.
    declared = [p for p in parts if p.action_source != "data" and isinstance(p.action_space, Box)]
    origins = [
        data.places or RowOrigins.of_file(InputFile(name, "array"), np.arange(data.num_steps))
        for name, data in named
    ]
    return dataclasses.replace(
        parts[0],
        **arrays | {"successors": np.concatenate(successors)},
        observation_space=_union([part.observation_space for part in parts]),
        action_space=_union([part.action_space for part in declared or parts]),
        origin=_origin(named),
        action_source=(declared or parts)[0].action_source,
        has_ids=True,
        has_timeouts=any(part.has_timeouts for part in parts),
        time_limit=_shared([part.time_limit for part in parts]),
        places=RowOrigins.concatenate(origins),
    )


def _mismatch(first: Episodes, second: Episodes) -> str | None:
    for what, one, other, mend in (
        ("observations", first.observation_space, second.observation_space, "--env"),
        ("actions", first.action_space, second.action_space, "--action-type or --env"),
    ):
        if not same_layout(one, other):
            return f"their {what} are {one} and {other}. Give logs of one plant."
        if _space_types(one) != _space_types(other):
            return f"their {what} are {one} and {other}. Settle that with {mend}."
    one, other = first.action_space, second.action_space
    declared = "data" not in (first.action_source, second.action_source)
    if declared and isinstance(one, Box) and one != other:
        return f"their actions are {one} and {other}. Give --action-bounds."
    if (first.rewards is None) != (second.rewards is None):
        return "only one of them has rewards. Give them to both."
    for field in "observation_names", "action_names":
        ours, theirs = getattr(first.origin, field), getattr(second.origin, field)
        if ours and theirs and ours != theirs:
            return f"their columns are {ours} and {theirs}. Give the same, in order."
    if first.period and second.period and not same_period(first.period, second.period):
        return f"their steps are {first.period:g} and {second.period:g} apart. Give one period."
    if first.origin.labels != second.origin.labels:
        return "their categories have different labels. Give the tables that they were read from."
    return None


def _space_types(space: Space) -> list[bool]:
    return list(map(bool, column_choices(space)))


def _union(spaces: Sequence[Any]) -> Any:
    first = spaces[0]
    if isinstance(first, Group):
        parts = [dict(space.parts) for space in spaces]
        return Group(tuple((key, _union([p[key] for p in parts])) for key in parts[0]))
    if any(isinstance(space, Box) and space.low is None for space in spaces):
        return Box(first.shape)
    heads = zip(*map(column_choices, spaces), strict=True)
    lows, highs = np.stack([space.ends for space in spaces], axis=1)
    ends = lows.min(axis=0), highs.max(axis=0)
    return action_space([tuple(sorted(set().union(*head))) for head in heads], ends, like=first)


def _shared(values: Sequence[Any]) -> Any:
    return values[0] if len(set(values)) == 1 else None


def _origin(named: Sequence[tuple[str, Episodes]]) -> Origin:
    origins = [data.origin for _, data in named]
    agreed = {
        field: _shared([value for origin in origins if (value := getattr(origin, field))])
        for field in (*_AGREED, "reward_formula")
    }
    return dataclasses.replace(
        origins[0],
        **agreed,
        period=next((origin.period for origin in origins if origin.period), None),
        formulas={name: one for origin in origins for name, one in origin.formulas.items()},
        missing_values={
            name: sorted({x for other in origins for x in other.missing_values.get(name, ())})
            for origin in origins
            for name in origin.missing_values
        },
        format="+".join(dict.fromkeys(origin.format for origin in origins)),
        notes=tuple(f"{name}: {note}" for name, data in named for note in data.origin.notes),
    )
