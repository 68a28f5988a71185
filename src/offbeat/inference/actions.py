"""A policy's action for each row of a table."""

import dataclasses
import re
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from offbeat.base.errors import InputError, listing
from offbeat.base.names import name_key
from offbeat.data.formats.detect import Input
from offbeat.data.options import DataOptions
from offbeat.data.tables.intervals import even_interval
from offbeat.data.tables.literals import DOUBTFUL
from offbeat.data.tables.missing import forward_fill, missing_error
from offbeat.data.tables.names import index_of, named_columns, quoted
from offbeat.data.tables.observation_formulas import add_formulas
from offbeat.data.tables.ordering import sort_rows
from offbeat.data.tables.reading import read_table
from offbeat.data.tables.roles import (
    Roles,
    find_observations,
    usual_columns,
    usual_role,
)
from offbeat.data.tables.table import TIMES, Table
from offbeat.policy.batch import actions_at, familiar_at
from offbeat.policy.history import HistoryPolicy
from offbeat.policy.load import without_formulas
from offbeat.policy.params import PolicyParams
from offbeat.policy.policy import Policy, params_of
from offbeat.spaces.kinds import Mixed, column_choices, column_names


@dataclasses.dataclass(frozen=True)
class Predictions:
    table: Table
    labels: dict[str, list[str]]  # of the codes in its columns
    whole: np.ndarray  # the rows that have one
    columns: list[pl.Series]  # the actions, and `familiar` if the policy can tell


def predict(policy: Policy, inputs: Sequence[Input], options: DataOptions) -> Predictions:
    # The names help to find the header again. A sentinel is unfamiliar, and no error.
    names = options.observations or policy.observation_names
    hinted = dataclasses.replace(options, observations=names, check_sentinels=False)
    table = read_table(
        inputs, hinted, True, lambda c, _, settled: _roles(policy, c, options, settled)
    )
    policy, roles = without_formulas(policy), table.roles
    for name in table.roles.observed if options.missing == "error" else ():
        if (lacking := table.undeclared(name)).any():
            raise missing_error(table, name, lacking)
    starts = np.arange(len(table)) == 0
    # The order of the rows matters only then.
    if isinstance(policy, HistoryPolicy) or table.joined:
        starts = np.roll(sort_rows(table, options) | table.flagged(), 1)
    elif TIMES in table.values:
        table.logged_period = even_interval(np.sort(table.values[TIMES]))
    for name in table.roles.observed if options.missing == "hold" else ():
        table.values[name] = forward_fill(table.values[name], starts)
    add_formulas(table)
    labels = {name: list(column.labels) for name, column in table.columns.items() if column.labels}
    space, notes = policy.observation_space, table.notes
    rows = _encode(table, policy, "observation", options.missing, starts)
    if rows.shape[1] != space.size:
        raise InputError(
            f"{listing(map(repr, roles.observations))} hold {rows.shape[1]} values, and the "
            f"policy takes {space.size}: {space}. Name its columns with --observations."
        )
    whole = ~np.isnan(rows).any(axis=1)
    for column, choices in enumerate(column_choices(space)):
        if choices and len(wrong := np.flatnonzero(whole & ~np.isin(rows[:, column], choices))):
            name = (policy.observation_names or column_names(space, "observation"))[column]
            raise InputError(
                f"{table.origins.locate(int(wrong[0]))}, column {name!r}: "
                f"{rows[wrong[0], column]:g} is not one of {listing(choices)}. Mend it."
            )
    if not whole.all():
        notes.append(f"{(~whole).sum():,} of the rows lack an observation, and so get no action.")
    if isinstance(policy, HistoryPolicy):
        applied = np.full((len(rows), policy.action_space.size), np.nan)
        if roles.actions:
            applied = _encode(table, policy, "action", "split", starts)
            if options.normalized_actions and not params_of(policy).action.spec.heads:
                applied = params_of(policy).action.to_env(applied)
        past = "the table's own" if roles.actions else "the policy's own"
        notes.append(f"The history that the policy sees holds {past} earlier actions.")
        if not roles.actions and len(needed := _stems(policy.action_names)) > 1:
            notes[-1] += f" For the table's own, it needs all of {listing(map(repr, needed))}."
        actions = _in_turn(
            params_of(policy), rows[whole], applied[whole], (starts | np.roll(~whole, 1))[whole]
        )
    else:
        actions = actions_at(params_of(policy), rows[whole])
    return Predictions(table, labels, whole, _columns(policy, rows[whole], actions))


def _roles(
    policy: Policy, columns: list[str], options: DataOptions, settled: Collection[str]
) -> Roles:
    params = params_of(policy)

    def own(names: tuple[str, ...] | None, role: str) -> list[str]:
        """The columns of these names, where each entry of a list has the list's."""
        found = []
        for name in names or ():
            index = index_of(name, columns)
            index = index_of(_stems((name,))[0], columns) if index is None else index
            if index is None and role == "actions":
                return []
            if index is None:
                raise InputError(
                    f"it has no column {name!r}, which the policy needs. Its columns are "
                    f"{quoted(columns)}. Add it, or name the policy's columns in their order with "
                    "--observations."
                )
            found.append(columns[index])
        return list(dict.fromkeys(found)) if names else usual_columns(role, columns)

    def one(role: str) -> str | None:
        if role in settled:
            return None
        word = getattr(options, role)
        usual = [column for column in columns if usual_role(column) == role]
        return next(iter(named_columns(role, [word], columns) if word else usual), None)

    observations, formulas = find_observations(options.observations or (), columns)
    # The policy may hold its own columns in another order than its run's flag had them.
    stems, given = (
        _stems(params.observation_names, params.formulas),
        set(map(name_key, observations)),
    )
    if not given or given in (
        set(map(name_key, names)) for names in (stems, _stems(params.input_names))
    ):
        observations = own(params.input_names, "observations")
        if params.formulas:
            observations, formulas = find_observations(stems, columns)
    elif len(formulas) < len(params.formulas):
        raise InputError(
            f"the policy's observations are {listing(map(repr, stems))}. Give --observations "
            "those formulas too, with this table's names."
        )
    if not observations:
        raise InputError(
            "nothing says which columns are the observations. Give --observations COLUMN... The "
            f"columns are {quoted(columns)}."
        )
    actions, episode, terminated, truncated = list[str](), None, None, None
    if isinstance(policy, HistoryPolicy):
        actions = own(policy.action_names, "actions")
        episode, terminated, truncated = map(one, ("episode", "terminated", "truncated"))
    time = [] if "time" in settled else named_columns("time", options.time, columns)
    pairs = [*zip(observations, stems, strict=False)]
    pairs += zip(actions, _stems(policy.action_names), strict=False)
    labelled = [column for column, name in pairs if name in policy.labels]
    singles = episode, terminated, truncated
    return Roles(
        observations, actions, *singles, time, labelled=labelled, formulas=formulas, partial=True
    )


def _stems(names: Sequence[str] | None, formulas: Collection[str] = ()) -> list[str]:
    stems = (n if n in formulas else re.sub(r"\[[0-9]+\]$", "", n) for n in names or ())
    return list(dict.fromkeys(stems))


def _encode(
    table: Table, policy: Policy, role: str, missing: str, starts: np.ndarray
) -> np.ndarray:
    """A role's columns side by side, with the policy's codes for labels and NaN where missing."""
    parts, stems = [], iter(_stems(getattr(policy, f"{role}_names")))
    for name in getattr(table.roles, f"{role}s"):
        values, labels = table.values[name], table.labels(name)
        known = policy.labels.get(next(stems, ""), ())
        for label, code in (labels or {}).items():
            excused = missing != "error" and label.lower() in DOUBTFUL
            if label not in known and not excused and (wrong := values == code).any():
                wanted = f"one of {listing(map(repr, known))}" if known else "a number"
                raise InputError(
                    f"{table.locate_first(wrong)}, column {name!r}: {label!r:.60} is not {wanted}. "
                    "Mend it."
                )
        values = values if labels is None else table.columns[name].relabel(values, known)
        parts.append(forward_fill(values, starts) if missing == "hold" else values)
    return np.column_stack(parts)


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
        stacked = history.next(stacked, params.as_applied(taken), rows[at])
    return actions


def _columns(policy: Policy, rows: np.ndarray, actions: np.ndarray) -> list[pl.Series]:
    size, params = policy.action_space.size, params_of(policy)
    names = policy.action_names or (
        ["action"] if size == 1 else [f"action_{n}" for n in range(size)]
    )
    columns = []
    rest = actions.astype(params.action.dtype).T, column_choices(policy.action_space)
    for name, values, choices in zip(names, *rest, strict=True):
        if choices and not np.any(np.mod(choices, 1)) and isinstance(policy.action_space, Mixed):
            values = values.astype(np.int64)
        labels = policy.labels.get(name)
        columns.append(
            pl.Series(name, labels).gather(values) if labels else pl.Series(name, values)
        )
    if params.ood:
        columns.append(pl.Series("familiar", familiar_at(params, rows)))
    return columns
