"""Logs as a policy sees them: its columns, in its order, with its codes for the labels."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from offbeat.base.errors import InputError, listing
from offbeat.base.names import name_key
from offbeat.base.shapes import Real
from offbeat.data.episodes import Episodes, same_period
from offbeat.data.history import stacked
from offbeat.data.validation import check_choices
from offbeat.policy.adaptive import AdaptivePolicy
from offbeat.policy.policy import Policy, params_of
from offbeat.policy.skills import SkillPolicy
from offbeat.spaces.kinds import (
    Box,
    Discrete,
    Space,
    action_space,
    column_choices,
    group,
    same_layout,
)

Names = tuple[str, ...] | None
Labels = Mapping[str, tuple[str, ...]]


def check_is_fixed(policy: Policy) -> None:
    if isinstance(policy, AdaptivePolicy):
        raise InputError(
            "a policy that adapts acts on its own earlier episodes, which logs do not hold. "
            "Run it with: offbeat evaluate POLICY --env FAMILY"
        )
    if isinstance(policy, SkillPolicy):
        raise InputError(
            f"the policy has skills. Name one with --skill, from 0 to {policy.num_skills - 1}."
        )


def check_period(policy: Policy, period: float | None) -> None:
    """A policy's actions suit only steps of the length that it learned from."""
    if policy.period and period and not same_period(policy.period, period):
        raise InputError(
            f"the policy's period is {policy.period:g}, and that of the data is {period:g}. Give "
            f"logs with the same, or resample them with --period {policy.period:g}."
        )


def matched(policy: Policy, data: Episodes) -> Episodes:
    """The observations are in the policy's space, with any history. See `_shared` for actions."""
    data = aligned(policy, data, with_others=False)
    if history := (params := params_of(policy)).history:
        data = stacked(data, history, params.action.nearest(data.actions))
        return dataclasses.replace(data, observation_space=params.observation.space)
    return data


def aligned(policy: Policy, data: Episodes, with_others: bool = True) -> Episodes:
    """The policy's own observations come first, and then any others that the logs have."""
    columns = _order(
        "observations",
        (policy.observation_space, policy.observation_names),
        (data.observation_space, data.observation_names),
    )
    dimensions = _order(
        "actions",
        (policy.action_space, policy.action_names),
        (data.action_space, data.action_names),
    )

    def recoded(table: np.ndarray, order: list[int], ours: Names, theirs: Names) -> np.ndarray:
        pairs = [
            (ours[at] if ours else None, theirs[column] if theirs else None)
            for at, column in enumerate(order)
        ]
        return _recoded(table, order, pairs, policy.labels, data.labels)

    observations, extra = (
        recoded(table, columns, policy.observation_names, data.observation_names)
        for table in (data.observations, data.extra_observations)
    )
    check_choices(observations, policy.observation_space, "observations", data.place)
    check_choices(extra, policy.observation_space, "next_observations", "row {}".format)
    actions = recoded(data.actions, dimensions, policy.action_names, data.action_names)
    discrete = [bool(column_choices(data.action_space)[column]) for column in dimensions]
    space, names, labels = policy.observation_space, policy.observation_names, policy.labels
    if others := [
        c for c in range(data.observation_space.size) if with_others and c not in columns
    ]:
        observations = np.hstack([observations, data.observations[:, others]])
        extra = np.hstack([extra, data.extra_observations[:, others]])
        space, labels = group([space, Box((len(others),))]), data.labels | labels
        names = (*(names or ()), *((data.observation_names or ())[c] for c in others))
    return dataclasses.replace(
        data,
        observations=observations,
        extra_observations=extra,
        actions=actions,
        observation_space=space,
        action_space=_shared(policy.action_space, actions, discrete),
        origin=dataclasses.replace(
            data.origin,
            observation_names=names or data.observation_names,
            action_names=policy.action_names or data.action_names,
            labels=labels,
        ),
    )


def _order(what: str, ours: tuple[Space, Names], theirs: tuple[Space, Names]) -> list[int]:
    """For each of the policy's columns, that of the logs."""
    (space, names), (logged_space, logged_names) = ours, theirs
    if not (names and logged_names):
        if not same_layout(space, logged_space):
            raise InputError(
                f"the policy's {what} are {space}, and those of the data are {logged_space}. "
                "Give logs of the plant that it was trained for."
            )
        return list(range(space.size))
    found = {name_key(name): column for column, name in enumerate(logged_names)}
    # An actuator that the policy does not set would be a hidden cause of the rewards.
    spare = what == "actions" and len(logged_names) > len(names)
    if spare or any(name_key(name) not in found for name in names):
        raise InputError(
            f"the policy's {what} are {listing(map(repr, names))}, and those of the data are "
            f"{listing(map(repr, logged_names))}. Give the same columns, with --{what}."
        )
    return [found[name_key(name)] for name in names]


def _recoded(
    table: Real[np.ndarray, "rows logged"],
    order: list[int],
    names: list[tuple[str | None, str | None]],
    ours: Labels,
    theirs: Labels,
) -> Real[np.ndarray, "rows columns"]:
    if order != list(range(table.shape[1])) or ours != theirs:
        table = table[:, order]
    for column, (name, logged_name) in enumerate(names if ours != theirs else ()):
        known, logged = ours.get(name or ""), theirs.get(logged_name or "")
        if known is None and logged is None:
            continue
        if known is None or logged is None:
            raise InputError(
                f"{name or logged_name!r} holds {'labels' if known else 'numbers'} for the policy, "
                "but not in the data. Give logs like those that it was trained on."
            )
        if unknown := [label for label in logged if label not in known]:
            raise InputError(
                f"{name!r} is {unknown[0]!r} in the data, and the policy knows only "
                f"{listing(map(repr, known))}. Leave those rows out, or train on them too."
            )
        codes = np.array([known.index(label) for label in logged])
        table[:, column] = codes[table[:, column].astype(int)]
    return table


def _shared(
    space: Box | Discrete, logged: Real[np.ndarray, "steps action"], logged_discrete: list[bool]
) -> Box | Discrete:
    """A space that holds both the policy's actions and the logged ones, none of them rounded."""
    choices = column_choices(space)
    for index, (own, column) in enumerate(zip(choices, logged.T, strict=True)):
        if own and not np.isin(column, own).all():
            choices[index] = tuple(np.union1d(own, column).tolist()) * logged_discrete[index]
    ends = (
        np.minimum(space.ends[0], logged.min(axis=0)),
        np.maximum(space.ends[1], logged.max(axis=0)),
    )
    return action_space(choices, ends, like=space)
