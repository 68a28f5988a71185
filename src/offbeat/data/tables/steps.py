"""From a table in order to a log of steps: holes, rewards, successors and spaces."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from offbeat.base.chunks import chunks
from offbeat.base.errors import InputError, count, listing
from offbeat.base.names import name_key
from offbeat.data import limits
from offbeat.data.columns import MOST_INFERRED_CHOICES, logged_choices
from offbeat.data.episodes import Origin
from offbeat.data.log import Log
from offbeat.data.options import DataOptions
from offbeat.data.tables.expression import keeping_holes
from offbeat.data.tables.gather import Table
from offbeat.data.tables.ordering import arrange, held, hole_error
from offbeat.spaces import kinds
from offbeat.spaces.kinds import Box, Discrete, Space

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

# Whole numbers with more values than this are a dial's, such as a heater's 0 to 100.
MOST_SWITCH_VALUES = 20


def to_log(table: Table, options: DataOptions, env_limit: int | None = None) -> Log:
    """It uses the table up, so that its columns are freed as they are joined."""
    roles, notes = table.roles, table.notes
    _match_next_labels(table)
    if options.missing == "error":
        _refuse_holes(table)
    ends = arrange(table, options)
    terminals, timeouts = (_flags(table, name) for name in (roles.terminated, roles.truncated))
    stops = ends | terminals | timeouts
    if options.missing == "hold":
        _hold(table, np.roll(stops, 1))
    broken = _holes(table, roles.values)
    rewards, unpaid = _rewards(table, stops, terminals, broken)
    marked = bool(ends[:-1].any() or roles.episode or timeouts.any() or broken.any())
    limit = None if marked else options.time_limit or env_limit
    _check_reach(table, options, bool(limit and _step_numbers(stops).max() >= limit))

    # A row that lacks only an action still shows where the step before it led.
    leads_on = ~stops & np.roll(broken & ~_holes(table, roles.observations), -1) & ~broken & ~unpaid
    finals = _joined(table, _in_order(table), np.flatnonzero(leads_on) + 1)
    numbers = None
    if broken.any():
        if broken.all():
            raise InputError("every row has a missing value. Leave out the columns that are empty.")
        notes.append(
            f"Dropped {count(int(broken.sum()), 'row')} with missing values, and ended episodes "
            f"there (first at {table.places(int(broken.argmax()))})."
        )
        # A flagged row with no action is the state that the episode ended in.
        final = ~stops & ~unpaid & np.roll(_without_action(table), -1)
        terminals, timeouts = (x | (final & np.roll(x, -1)) for x in (terminals, timeouts))
        ends, kept = ends | np.roll(broken, -1), np.flatnonzero(~broken)
        numbers = _step_numbers(stops)[kept]
        table.keep(kept)
        ends, terminals, timeouts, leads_on = (
            x[kept] for x in (ends, terminals, timeouts, leads_on)
        )
        rewards, unpaid = None if rewards is None else rewards[kept], unpaid[kept]

    order, labels = _in_order(table), _labels(table)
    observation_space = _observation_space(table, order)
    names = _flat_names(table, order), _flat_names(table, roles.actions)
    actions, action_space = _actions(table)
    following, known = (finals, np.flatnonzero(leads_on)) if leads_on.any() else (None, None)
    if roles.next_observations:
        pairs = dict(zip(roles.observations, roles.next_observations, strict=True))
        following = _joined(table, [pairs[name] for name in order])
        whole = ~np.isnan(following).any(axis=1) & ~unpaid
        known = None if whole.all() else np.flatnonzero(whole)
        following = following if known is None else following[known]
    observations = _joined(table, order)
    table.values.clear()
    several, text = ends[:-1].any() or roles.episode, roles.reward.text if roles.reward else None
    return Log(
        observations=kinds.unflatten(observation_space, observations),
        actions=actions,
        rewards=rewards,
        next_observations=None
        if following is None
        else kinds.unflatten(observation_space, following),
        next_observation_rows=known,
        terminals=terminals,
        timeouts=timeouts,
        step_numbers=numbers,
        episode_ids=np.cumsum(np.roll(ends, 1), dtype=np.int32) if several else None,
        terminals_include_timeouts=name_key(roles.terminated or "") in ("done", "dones"),
        observation_space=observation_space,
        action_space=action_space,
        origin=Origin(table.format, None, None, *names, tuple(notes), labels, reward_formula=text),
        places=table.places,
        facts={"action_source": "flag" if action_space else "data"},
    )


def _holes(table: Table, names: Sequence[str]) -> Bool[np.ndarray, "rows"]:
    holes = np.zeros(len(table), bool)
    for name in names:
        holes |= np.isnan(table.values[name]).reshape(len(holes), -1).any(axis=1)
    return holes


def _without_action(table: Table) -> Bool[np.ndarray, "rows"]:
    return np.logical_and.reduce([_holes(table, [name]) for name in table.roles.actions])


def _step_numbers(stops: Bool[np.ndarray, "rows"]) -> Int[np.ndarray, "rows"]:
    rows = np.arange(len(stops))
    return rows - np.maximum.accumulate(np.where(np.roll(stops, 1), rows, 0))


def _check_reach(table: Table, options: DataOptions, cut_at_limit: bool) -> None:
    """A formula is worked out here, so it cannot know what is done to the rows afterwards."""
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


def _refuse_holes(table: Table) -> None:
    if (holes := _holes(table, table.roles.values)).any():
        row = int(holes.argmax())
        name = next(n for n in table.roles.values if np.isnan(table.values[n][row]).any())
        raise hole_error(table, row, name, _holes(table, [name]))


def _hold(table: Table, firsts: Bool[np.ndarray, "rows"]) -> None:
    roles, filled = table.roles, {}
    # A measurement stays as it was, but a payment is not made again.
    paid = roles.reward and roles.reward.is_column
    for name in [*roles.observations, *roles.actions] if paid else roles.values:
        if before := int(np.isnan(table.values[name]).sum()):
            table.values[name] = held(table.values[name], firsts)
            filled[name] = before - int(np.isnan(table.values[name]).sum())
    if found := [f"{number:,} in {name}" for name, number in filled.items() if number]:
        table.notes.append(f"Missing values repeat the one before: {listing(found)}.")


def _flags(table: Table, name: str | None) -> Bool[np.ndarray, "rows"]:
    if name is None:
        return np.zeros(len(table), bool)
    if empty := int(np.isnan(table.values[name]).sum()):
        table.notes.append(f"Read {count(empty, 'empty cell')} in {name!r} as false.")
    return table.values[name] == 1


def _match_next_labels(table: Table) -> None:
    """Give an observation and its next value the same codes. A goal may be only in the latter."""
    for names in zip(table.roles.observations, table.roles.next_observations, strict=False):
        columns = [table.columns[name] for name in names]
        if len({(column.labels is None, column.width) for column in columns}) > 1:
            raise InputError(
                f"{names[1]!r} does not hold what {names[0]!r} does. Rename or mend it."
            )
        merged = list(dict.fromkeys(label for column in columns for label in column.labels or ()))
        for column in columns if merged else ():
            codes = np.array([*map(merged.index, column.labels or ()), np.nan])
            table.values[column.name] = codes[
                np.nan_to_num(table.values[column.name], nan=-1).astype(int)
            ]
            column.labels = {label: code for code, label in enumerate(merged)}


@dataclass(frozen=True)
class _Rows:
    table: Table
    stops: Bool[np.ndarray, "rows"]
    terminals: Bool[np.ndarray, "rows"]
    apply = staticmethod(keeping_holes)

    def labels(self, column: str) -> list[str] | None:
        return list(self.table.columns[column].labels or ()) or None

    def values(self, column: str, shift: int) -> Float[np.ndarray, "rows *width"]:
        own, roles = self.table.values[column], self.table.roles
        if not shift:
            return own
        moved = np.roll(own, -shift, axis=0)
        if shift < 0:  # at the start of an episode, nothing has changed yet
            moved[np.roll(self.stops, 1)] = np.nan
            return np.where(np.isnan(moved), own, moved)
        moved[self.stops] = np.nan
        if roles.next_observations and column in roles.observations:
            moved = self.table.values[
                roles.next_observations[roles.observations.index(column)]
            ].copy()
        moved[self.terminals] = np.where(np.isnan(moved), own, moved)[self.terminals]
        return moved


def _rewards(
    table: Table,
    stops: Bool[np.ndarray, "rows"],
    terminals: Bool[np.ndarray, "rows"],
    broken: Bool[np.ndarray, "rows"],
) -> tuple[Float[np.ndarray, "rows"] | None, Bool[np.ndarray, "rows"]]:
    """The rewards, and the rows that have none because there is no next row to work it out from."""
    formula, unpaid = table.roles.reward, np.zeros(len(table), bool)
    if formula is None:
        return None, unpaid
    rewards = np.array(np.broadcast_to(formula(_Rows(table, stops, terminals)), len(table)))
    if formula.looks_ahead:
        unpaid = np.isnan(rewards) & (stops | np.roll(broken, -1)) & ~terminals
        if number := int((unpaid & ~broken).sum()):
            table.notes.append(
                f"On {count(number, 'row')} with no next one, the reward is 0 and is not learned."
            )
        if terminals.any() and not table.roles.next_observations:
            table.notes.append("A terminal row has no next one, so there next() is the row itself.")
    rewards[unpaid | broken] = 0
    if not (finite := np.isfinite(rewards)).all():
        row = int(finite.argmin())
        raise InputError(
            f"{table.places(row)}: --reward {formula.text!r:.100} is {rewards[row]}. Keep it from "
            "dividing by zero, overflowing, or taking the root or logarithm of a negative number."
        )
    return rewards, unpaid


def _is_category(table: Table, name: str) -> bool:
    return table.columns[name].labels is not None or name in table.roles.categorical


def _in_order(table: Table) -> list[str]:
    """The observations. With categories among them they are a dict, whose keys are sorted."""
    names = table.roles.observations
    return sorted(names) if any(_is_category(table, name) for name in names) else names


def _flat_names(table: Table, names: Sequence[str]) -> tuple[str, ...]:
    widths = {name: table.columns[name].width for name in names}
    return tuple(
        f"{name}[{index}]" if width else name
        for name, width in widths.items()
        for index in range(width or 1)
    )


def _joined(
    table: Table, names: Sequence[str], rows: np.ndarray | slice = slice(None)
) -> Float[np.ndarray, "rows columns"]:
    columns = [table.values[name][rows] for name in names]
    width = len(_flat_names(table, names))
    limits.check_width("the table", width)
    joined = np.empty((len(columns[0]), width))
    for some in chunks(len(joined), 8 * width):  # short stretches stay in the cache
        joined[some] = np.column_stack([column[some] for column in columns])
    return joined


def _labels(table: Table) -> dict[str, tuple[str, ...]]:
    labels = {}
    for name in *table.roles.observations, *table.roles.actions:
        if (column := table.columns[name]).labels:
            labels[name] = tuple(column.labels or ())
            table.notes.append(f"{name!r} holds categories: {listing(map(repr, labels[name]))}.")
            if twins := column.near_twins():
                table.notes.append(
                    f"In {name!r}, {' and '.join(map(repr, twins[:2]))} are different categories. "
                    "If they mean the same, spell them alike."
                )
    return labels


def _choices(table: Table, name: str) -> tuple[tuple[float, ...], ...]:
    if (labels := table.columns[name].labels) is not None:
        return (tuple(range(len(labels))),)
    values = table.values[name].reshape(len(table), -1)
    if name in table.roles.observations and table.roles.next_observations:
        following = table.values[
            table.roles.next_observations[table.roles.observations.index(name)]
        ]
        following = following.reshape(values.shape)
        values = np.concatenate([values, following[~np.isnan(following).any(axis=1)]])
    whole = (values % 1 == 0).all() and np.abs(values).max() < 2**53
    choices = logged_choices(values.astype(np.int64) if whole else values, MOST_INFERRED_CHOICES)
    if choices is None:
        raise InputError(
            f"{name!r} takes over {MOST_INFERRED_CHOICES:,} values, too many for a category. "
            + (
                "Actions are all continuous or all discrete: round it to a few settings, or leave "
                "the labelled actions out."
                if name not in table.roles.categorical
                else "Leave it out of --categorical."
            )
        )
    return choices


def _observation_space(table: Table, names: Sequence[str]) -> Space:
    if not any(_is_category(table, name) for name in names):
        return Box((len(_flat_names(table, names)),))
    parts: dict[str, Space] = {}
    for name in names:
        shape = table.values[name].shape[1:]
        parts[name] = (
            Discrete(shape, _choices(table, name)) if _is_category(table, name) else Box(shape)
        )
    return kinds.group(parts) if len(names) > 1 else parts[names[0]]


def _actions(table: Table) -> tuple[np.ndarray, Discrete | None]:
    """With a space if there are categories. Otherwise their type will decide, as in any log."""
    names = table.roles.actions
    actions = _joined(table, names)
    shaped = actions[:, 0] if actions.shape[1] == 1 else actions
    if any(_is_category(table, name) for name in names):
        if numeric := [name for name in names if not _is_category(table, name)]:
            table.notes.append(
                f"Beside categories, {listing(map(repr, numeric))} can only take its logged values."
            )
        choices = tuple(knob for name in names for knob in _choices(table, name))
        return shaped, Discrete(shaped.shape[1:], choices)
    whole = all(table.columns[name].whole for name in names) and (actions % 1 == 0).all()
    if whole and np.abs(actions).max() < 2**53 and logged_choices(actions, MOST_SWITCH_VALUES):
        return shaped.astype(np.int64), None
    return actions, None
