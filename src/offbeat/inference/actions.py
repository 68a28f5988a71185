"""A policy's action for each row of a table."""

import dataclasses
import re

import numpy as np
import polars as pl

from offbeat.base.errors import InputError, listing
from offbeat.base.names import name_key
from offbeat.data.options import DataOptions
from offbeat.data.tables.gather import Given, Table, gather
from offbeat.data.tables.ordering import arrange, held, hole_error
from offbeat.data.tables.roles import Roles, index_of, named_columns, usual_columns, usual_role
from offbeat.data.tables.source import Decimal
from offbeat.policy.batch import actions_at, familiar_at
from offbeat.policy.history import HistoryPolicy
from offbeat.policy.params import PolicyParams
from offbeat.policy.policy import Policy, params_of
from offbeat.spaces.kinds import Box, column_choices, column_names


@dataclasses.dataclass(frozen=True)
class Answers:
    rows: np.ndarray  # the table's rows that have one, as its user numbers them
    columns: list[pl.Series]  # the actions, and `familiar` if the policy can tell
    notes: list[str]
    decimal: Decimal | None


def answer(policy: Policy, given: Given, columns: list[str], options: DataOptions) -> Answers:
    remembers = isinstance(policy, HistoryPolicy)
    roles = _roles(policy, columns, options, remembers)
    # The names help to find the header again.
    table = gather(
        [given], dataclasses.replace(options, observations=tuple(roles.observations)), True, roles
    )
    starts = np.arange(len(table)) == 0
    if remembers:  # the order of the rows matters only then
        ends = arrange(table, options)
        for name in table.roles.flags:
            ends |= table.values[name] == 1
        starts = np.roll(ends, 1)
    space, notes = policy.observation_space, table.notes
    rows = _numbers(
        table, policy, table.roles.observations, policy.observation_names, options, starts
    )
    if rows.shape[1] != space.size:
        raise InputError(
            f"{listing(map(repr, table.roles.observations))} hold {rows.shape[1]} values, and the "
            f"policy takes {space.size}: {space}. Name its columns with --observations."
        )
    whole = ~np.isnan(rows).any(axis=1)
    for column, choices in enumerate(column_choices(space)):
        if choices and len(wrong := np.flatnonzero(whole & ~np.isin(rows[:, column], choices))):
            name = (policy.observation_names or column_names(space, "observation"))[column]
            raise InputError(
                f"{table.places(int(wrong[0]))}, column {name!r}: {rows[wrong[0], column]:g} "
                f"is not one of {listing(choices)}. Mend it."
            )
    if not whole.all():
        notes.append(f"{(~whole).sum():,} of the rows lack an observation, and so get no action.")
    if isinstance(policy, HistoryPolicy):
        applied = np.full((len(rows), policy.action_space.size), np.nan)
        if table.roles.actions:
            lenient = dataclasses.replace(options, missing="split")
            applied = _numbers(
                table, policy, table.roles.actions, policy.action_names, lenient, starts
            )
            if options.normalized_actions and isinstance(policy.action_space, Box):
                applied = params_of(policy).action.to_env(applied)
        past = "the table's own" if table.roles.actions else "the policy's own"
        notes.append(f"The history that the policy sees holds {past} earlier actions.")
        actions = _in_turn(
            params_of(policy), rows[whole], applied[whole], (starts | np.roll(~whole, 1))[whole]
        )
    else:
        actions = actions_at(params_of(policy), rows[whole])
    return Answers(
        table.places.numbers[whole], _columns(policy, rows[whole], actions), notes, table.decimal
    )


def _roles(policy: Policy, columns: list[str], options: DataOptions, remembers: bool) -> Roles:
    def own(names: tuple[str, ...] | None, role: str) -> list[str]:
        """The columns of these names, where each entry of a list has the list's."""
        found = []
        for name in names or ():
            index = index_of(name, columns)
            index = index_of(re.sub(r"\[[0-9]+\]$", "", name), columns) if index is None else index
            if index is None and role == "actions":
                return []
            if index is None:
                raise InputError(
                    f"it has no column {name!r}, which the policy needs. Its columns are "
                    f"{listing(map(repr, filter(None, columns)), 30)}. Add it, or name the "
                    "policy's columns in their order with --observations."
                )
            found.append(columns[index])
        return list(dict.fromkeys(found)) if names else usual_columns(role, columns)

    def one(role: str) -> str | None:
        word = getattr(options, role)
        usual = [column for column in columns if usual_role(column) == role]
        return next(iter(named_columns(role, [word], columns, ()) if word else usual), None)

    observations = named_columns("observations", options.observations or (), columns, ())
    # The policy may hold its own columns in another order than its run's flag had them.
    if set(map(name_key, observations)) in (
        set(),
        set(map(name_key, _stems(policy.observation_names))),
    ):
        observations = own(policy.observation_names, "observations")
    if not observations:
        raise InputError(
            "nothing says which columns are the observations. Give --observations COLUMN... The "
            f"columns are {listing(map(repr, filter(None, columns)), 30)}."
        )
    actions = own(policy.action_names, "actions") if remembers else []
    episode, terminated, truncated = (
        one(role) if remembers else None for role in ("episode", "terminated", "truncated")
    )
    time = named_columns("time", options.time or (), columns, ())
    labelled = [
        column
        for chosen, names in (
            (observations, policy.observation_names),
            (actions, policy.action_names),
        )
        for column, name in zip(chosen, _stems(names), strict=False)
        if name in policy.labels
    ]
    return Roles(
        observations, actions, [], None, episode, terminated, truncated, time, [], [], labelled
    )


def _stems(names: tuple[str, ...] | None) -> list[str]:
    return list(dict.fromkeys(re.sub(r"\[[0-9]+\]$", "", name) for name in names or ()))


def _numbers(
    table: Table,
    policy: Policy,
    chosen: list[str],
    names: tuple[str, ...] | None,
    options: DataOptions,
    starts: np.ndarray,
) -> np.ndarray:
    """The columns side by side, with the policy's codes for labels and NaN for holes."""
    parts = []
    for index, name in enumerate(chosen):
        values, found = table.values[name], table.columns[name].labels
        if found is not None:
            known = policy.labels.get("".join(_stems(names)[index : index + 1]), ())
            for label, code in found.items():
                if label not in known and (values == code).any():
                    wanted = f"one of {listing(map(repr, known))}" if known else "a number"
                    place = table.places(int((values == code).argmax()))
                    raise InputError(
                        f"{place}, column {name!r}: {label!r:.60} is not {wanted}. Mend it."
                    )
            codes = [known.index(label) if label in known else np.nan for label in found]
            values = np.array([*codes, np.nan])[np.nan_to_num(values, nan=-1).astype(int)]
        values = (held(values, starts) if options.missing == "hold" else values).reshape(
            len(table), -1
        )
        if options.missing == "error" and (holes := np.isnan(values).any(axis=1)).any():
            raise hole_error(table, int(holes.argmax()), name, holes)
        parts.append(values)
    return np.concatenate(parts, axis=1)


def _in_turn(
    params: PolicyParams, rows: np.ndarray, applied: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """All episodes side by side. Where `applied` has a hole, the policy's own action counts."""
    assert params.history is not None
    history, actions = params.history, np.empty(applied.shape)
    at, goes_on = np.flatnonzero(starts), np.append(~starts[1:], False)
    stacked = history.first(rows[at])
    while len(at):
        actions[at] = actions_at(params, stacked)
        taken = np.where(np.isnan(applied[at]), actions[at], applied[at])
        taken, stacked, at = taken[goes_on[at]], stacked[goes_on[at]], at[goes_on[at]] + 1
        stacked = history.next(stacked, params.action.nearest(taken), rows[at])
    return actions


def _columns(policy: Policy, rows: np.ndarray, actions: np.ndarray) -> list[pl.Series]:
    size, params = policy.action_space.size, params_of(policy)
    names = policy.action_names or (
        ["action"] if size == 1 else [f"action_{n}" for n in range(size)]
    )
    columns = []
    for name, values in zip(names, actions.astype(params.action.dtype).T, strict=True):
        labels = policy.labels.get(name)
        columns.append(
            pl.Series(name, labels).gather(values) if labels else pl.Series(name, values)
        )
    if params.ood:
        columns.append(pl.Series("familiar", familiar_at(params, rows)))
    return columns
