"""From a table to raw steps, with their episode ends, next observations and spaces."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from offbeat.base.chunks import chunks
from offbeat.base.errors import InputError, count, listing
from offbeat.base.names import name_key
from offbeat.data import limits
from offbeat.data.episodes import Origin
from offbeat.data.options import DataOptions
from offbeat.data.raw_steps import RawSteps
from offbeat.data.tables.end_flags import drop_padding, end_flags
from offbeat.data.tables.literals import BLANKS, DOUBTFUL, MISSING
from offbeat.data.tables.missing import fill_missing, refuse_missing
from offbeat.data.tables.observation_formulas import add_formulas
from offbeat.data.tables.ordering import sort_rows
from offbeat.data.tables.rewards import compute_rewards
from offbeat.data.tables.roles import DONE
from offbeat.data.tables.table import Table
from offbeat.data.validation import (
    MOST_INFERRED_CHOICES,
    MOST_SWITCH_VALUES,
    logged_choices,
    switch_choices,
)
from offbeat.spaces import kinds
from offbeat.spaces.kinds import Box, Discrete, Space


def to_raw_steps(table: Table, options: DataOptions, env_limit: int | None = None) -> RawSteps:
    """It uses the table up, so that its columns are freed once they are joined."""
    roles = table.roles
    _match_next_labels(table)
    if options.missing == "error":
        refuse_missing(table)
    ends = sort_rows(table, options)
    terminals, timeouts = end_flags(table, options)
    stops = ends | terminals | timeouts
    if options.missing == "hold":
        fill_missing(table, np.roll(stops, 1))
    drop_padding(table, terminals | timeouts)
    declared, formulas = _declared_numbers(table), add_formulas(table)
    incomplete = table.missing(*roles.values)
    rewards, no_reward = compute_rewards(table, stops, terminals, incomplete)
    marked = bool(ends[:-1].any() or roles.episode or timeouts.any() or incomplete.any())
    limit = None if marked else options.time_limit or env_limit
    _check_formula(table, options, bool(limit and _step_numbers(stops).max() >= limit))

    # With categories among them, the observations are a dict, whose keys are sorted.
    is_dict = any(_is_category(table, name) for name in roles.observations)
    observed = sorted(roles.observations) if is_dict else roles.observations
    # A row that lacks only an action still shows where the step before it led.
    only_observed = incomplete & ~table.missing(*observed)
    has_next = ~stops & np.roll(only_observed, -1) & ~incomplete & ~no_reward
    following, step_numbers = _stack(table, observed, np.flatnonzero(has_next) + 1), None
    if incomplete.all():
        raise InputError("every row has a missing value. Leave out the columns that are empty.")
    if incomplete.any():
        table.notes.append(
            f"Dropped {count(int(incomplete.sum()), 'row')} with missing values, and ended "
            f"episodes there (first at {table.locate_first(incomplete)})."
        )
        # A flagged row with no action is the state that the episode ended in.
        no_action = np.all([table.missing(name) for name in roles.actions], axis=0)
        final, kept = ~stops & ~no_reward & np.roll(no_action, -1), np.flatnonzero(~incomplete)
        terminals, timeouts = ((x | (final & np.roll(x, -1)))[kept] for x in (terminals, timeouts))
        ends, step_numbers = (ends | np.roll(incomplete, -1))[kept], _step_numbers(stops)[kept]
        has_next, no_reward = has_next[kept], no_reward[kept]
        rewards = None if rewards is None else rewards[kept]
        table.keep(kept)

    labels = _labels(table)
    names = _flat_names(table, observed), _flat_names(table, roles.actions)
    space = _dict_space(table, observed) if is_dict else Box((len(names[0]),))
    actions, action_space = _actions(table)
    if roles.next:
        following = _stack(table, [roles.next[name] for name in observed])
        has_next = ~np.isnan(following).any(axis=1) & ~no_reward
        following = following if has_next.all() else following[has_next]
    observations = _stack(table, observed)
    table.values.clear()
    several, text = ends[:-1].any() or roles.episode, roles.reward.text if roles.reward else None
    origin = Origin(table.format, None, None, *names, tuple(table.notes), labels, None, text)
    origin = dataclasses.replace(origin, period=table.period, logged_period=table.logged_period)
    return RawSteps(
        observations=kinds.unflatten(space, observations),
        actions=actions,
        rewards=rewards,
        next_observations=kinds.unflatten(space, following) if has_next.any() else None,
        next_observation_rows=None if roles.next and has_next.all() else np.flatnonzero(has_next),
        terminals=terminals,
        timeouts=timeouts,
        step_numbers=step_numbers,
        episode_ids=np.cumsum(np.roll(ends, 1), dtype=np.int32) if several else None,
        terminals_include_timeouts=name_key(roles.terminated or "") in DONE,
        observation_space=space,
        action_space=action_space,
        origin=dataclasses.replace(origin, formulas=formulas, missing_values=declared),
        row_origins=table.origins,
        overrides={"action_source": "flag" if isinstance(action_space, Discrete) else "data"},
    )


def _step_numbers(stops: np.ndarray) -> np.ndarray:
    rows = np.arange(len(stops))
    return rows - np.maximum.accumulate(np.where(np.roll(stops, 1), rows, 0))


def _check_formula(table: Table, options: DataOptions, cut_at_limit: bool) -> None:
    """A formula is evaluated here, so it cannot know what is done to the rows afterwards."""
    formula = table.roles.reward
    if formula and formula.looks_ahead and options.reward_shift:
        raise InputError(
            "next() in --reward already reads the row after. Leave --reward-shift out."
        )
    if formula and formula.looks_back and (options.cut_at_jumps or cut_at_limit):
        raise InputError(
            "prev() in --reward would reach across the resets that "
            f"{'--cut-at-jumps' if options.cut_at_jumps else 'the time limit'} finds. Mark them in "
            "a column, and give it with --episode or --truncated."
        )


def _declared_numbers(table: Table) -> dict[str, list[float]]:
    """The observed columns' sentinels, which a policy is never to find familiar."""
    return {
        entry: numbers
        for name in table.roles.observed
        if table.labels(name) is None
        and (numbers := [*filter(math.isfinite, table.columns[name].declared.numbers)])
        for entry in _flat_names(table, [name])
    }


def _match_next_labels(table: Table) -> None:
    """Give an observation and its next value the same codes. A goal may be only in the latter."""
    for name, following in table.roles.next.items():
        columns = table.columns[name], table.columns[following]
        if len({(column.labels is None, column.width) for column in columns}) > 1:
            raise InputError(f"{following!r} does not hold what {name!r} does. Rename or mend it.")
        merged = list(dict.fromkeys(label for column in columns for label in column.labels or ()))
        for column in columns if merged else ():
            table.values[column.name] = column.relabel(table.values[column.name], merged)


def _is_category(table: Table, name: str) -> bool:
    return table.labels(name) is not None or name in table.roles.categorical


def _flat_names(table: Table, names: Sequence[str]) -> tuple[str, ...]:
    widths = {name: table.width(name) for name in names}
    return tuple(
        f"{n}[{i}]" if width else n for n, width in widths.items() for i in range(width or 1)
    )


def _stack(
    table: Table, names: Sequence[str], rows: np.ndarray | slice = slice(None)
) -> np.ndarray:
    columns = [table.values[name][rows] for name in names]
    width = len(_flat_names(table, names))
    limits.check_width("the table", width)
    stacked = np.empty((len(columns[0]), width))
    for chunk in chunks(len(stacked), min(8 * width, 1000)):  # short chunks stay in the cache
        stacked[chunk] = np.column_stack([column[chunk] for column in columns])
    return stacked


def _labels(table: Table) -> dict[str, tuple[str, ...]]:
    labels = {}
    for name in *table.roles.observations, *table.roles.actions:
        if table.labels(name):
            column = table.columns[name]
            labels[name] = tuple(column.labels or ())
            table.notes.append(f"{name!r} holds categories: {listing(map(repr, labels[name]))}.")
            if doubtful := [
                label for label in labels[name] if label.lower() in (MISSING | DOUBTFUL) - BLANKS
            ]:
                table.notes.append(
                    f"In {name!r}, {doubtful[0]!r} is a category. If it marks an outage, give "
                    f"--missing-values {doubtful[0]!r}."
                )
            if alike := column.near_duplicates():
                table.notes.append(
                    f"In {name!r}, {' and '.join(map(repr, alike[:2]))} are different categories. "
                    "If they mean the same, spell them alike."
                )
    return labels


def _choices(table: Table, name: str) -> tuple[tuple[float, ...], ...]:
    if (labels := table.columns[name].labels) is not None:
        return (tuple(range(len(labels))),)
    values = table.values[name].reshape(len(table), -1)
    if following := table.roles.next.get(name):
        later = table.values[following].reshape(values.shape)
        values = np.concatenate([values, later[~table.missing(following)]])
    if choices := logged_choices(values.astype(np.int64) if _is_whole(values) else values):
        return choices
    raise InputError(
        f"{name!r} takes over {MOST_INFERRED_CHOICES:,} values, too many for a category. Leave it "
        "out of --categorical."
    )


def _is_whole(values: np.ndarray) -> bool:
    return (values % 1 == 0).all() and np.abs(values).max() < 2**53


def _dict_space(table: Table, names: Sequence[str]) -> Space:
    parts: dict[str, Space] = {}
    for name in names:
        shape, discrete = table.values[name].shape[1:], _is_category(table, name)
        parts[name] = Discrete(shape, _choices(table, name)) if discrete else Box(shape)
    return kinds.group(parts) if len(names) > 1 else parts[names[0]]


def _actions(table: Table) -> tuple[np.ndarray, Box | Discrete | None]:
    """With a space if some are categories or switches. Otherwise their type will decide."""
    names = table.roles.actions
    actions = _stack(table, names)
    shaped = actions[:, 0] if actions.shape[1] == 1 else actions
    owners = [name for name in names for _ in range(table.width(name) or 1)]
    whole = [table.columns[name].whole for name in owners]
    if any(_is_category(table, name) for name in names):
        numeric = [name for name in names if not _is_category(table, name)]
        values = {name: table.values[name].reshape(len(table), -1) for name in numeric}
        dials = [name for name in numeric if not logged_choices(values[name], MOST_SWITCH_VALUES)]
        if few := [name for name in numeric if name not in dials]:
            table.notes.append(
                f"Beside categories, {listing(map(repr, few))} can only take its logged values."
            )
        choices = [
            own
            for name in names
            for own in ([()] * owners.count(name) if name in dials else _choices(table, name))
        ]
        return shaped, kinds.action_space(choices, like=Box(shaped.shape[1:]))
    if all(whole) and _is_whole(actions) and logged_choices(actions, MOST_SWITCH_VALUES):
        return shaped.astype(np.int64), None
    switches = switch_choices(actions, whole)
    return actions, kinds.action_space(switches) if any(switches) else None
