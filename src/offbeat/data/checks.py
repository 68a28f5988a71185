"""Warnings about data that can be used, but may not be what its owner thinks."""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np

from offbeat.base.chunks import constant_columns
from offbeat.base.errors import TypedWarning, count, listing
from offbeat.data.episode_boundaries import find_jumps
from offbeat.data.episodes import Episodes
from offbeat.data.exploration import unexplained_variance
from offbeat.data.sensor_faults import find_frozen, find_sentinels
from offbeat.data.validation import logged_choices
from offbeat.envs.make import MODEL_ID
from offbeat.spaces.kinds import Box, Discrete, Mixed, column_choices, column_names, leaves

# So few different values in a column of actions suggest a switch, not a dial.
FEW_VALUES = 12
# The unexplained share of an action's variance under which it counts as fixed: noise of about an
# eighth of its standard deviation.
LEAST_EXPLORATION = 0.015
_FAINT = 1e-3  # a reward's range, as a share of its mean

# The checks pass over all the data, and several callers ask.
_found: WeakKeyDictionary[Episodes, list[str]] = WeakKeyDictionary()


class NoRewardsWarning(TypedWarning):
    """The data has no rewards."""


class InferredBoundsWarning(TypedWarning):
    """The action bounds are the data's own range."""


class FixedRuleWarning(TypedWarning):
    """The behaviour policy hardly explores."""


def find_warnings(data: Episodes) -> list[str]:
    columns = _assumed_spaces, _bounds, _constants, _sentinels, _frozen
    checks = *columns, _simulated, _episode_ends, _rewards, _jumps, _fixed_rule
    if data not in _found:
        _found[data] = [*data.origin.notes, *(found for check in checks for found in check(data))]
    return list(_found[data])


def _assumed_spaces(data: Episodes) -> Iterator[str]:
    parts = leaves(data.observation_space, "observations")
    discrete = [name for name, leaf in parts if isinstance(leaf, Discrete)]
    if discrete and data.observation_source == "data":
        yield (
            f"Assumed that {listing(discrete)} holds categories, because it is one integer a step. "
            "If it is a quantity, store it as floats, or give --env."
        )
    if isinstance(space := data.action_space, Mixed) and not space.structure:
        names = _names(data, "action")[list(map(bool, space.choices))]
        switches = [name for name in names if name not in data.labels]
        if switches and data.action_source in ("data", "flag"):
            yield (
                f"The actions are {space}: {listing(switches)} can only take its logged values. "
                "If all are continuous, give --action-type continuous."
            )
    if data.action_source != "data":
        return
    if isinstance(data.action_space, Discrete):
        yield (
            "Assumed that the actions are discrete, because they are stored as integers. "
            "If they are continuous, give --action-type continuous, or --action-bounds LOW HIGH."
        )
    else:
        few = (
            type(space) is Box
            and data.actions.dtype.kind == "f"
            and logged_choices(data.actions, FEW_VALUES)
        )
        if few and 1 < (most := max(map(len, few))) <= data.num_steps / FEW_VALUES:
            yield (
                "Assumed that the actions are continuous, because they are stored as floats, but "
                f"no column takes more than {most} values. If those are the only settings, give "
                "--action-type discrete."
            )
        yield InferredBoundsWarning(
            f"Action bounds that nothing gives are the data's own range: {data.action_space}. "
            "Give --action-bounds LOW HIGH, or an --env with finite bounds."
        )


def _simulated(data: Episodes) -> Iterator[str]:
    if data.origin.env_id == MODEL_ID:
        yield "These steps were collected in a plant model. What they show holds for the model."


def _bounds(data: Episodes) -> Iterator[str]:
    space = data.action_space
    if not isinstance(space, Box) or data.action_source == "data":
        return
    low, high = space.ends
    slack = 1e-5 * (high - low)
    outside = ((data.actions < low - slack) | (data.actions > high + slack)).any(axis=1)
    least, most = float(data.actions.min()), float(data.actions.max())
    if outside.any():
        yield (
            f"Actions lie outside the bounds at {count(int(outside.sum()), 'step')} (first at "
            f"{data.place(int(outside.argmax()))}; they range from {least:g} to {most:g}). They "
            "are clipped for learning. If the plant did not clip them, check --action-bounds."
        )
    unit_bounds = np.allclose(low, -1) and np.allclose(high, 1)
    if not unit_bounds and -1.0001 <= least < -0.9 and 0.9 < most <= 1.0001:
        yield (
            f"The actions fill [-1, 1], but the plant's are {space}. If the file stores "
            "normalised actions, as RLlib's often do, give --normalized-actions."
        )


def _constants(data: Episodes) -> Iterator[str]:
    for role, effect in (
        ("observation", "The policy cannot learn what to do when it changes."),
        ("action", "The logs cannot show what another value would do."),
    ):
        constant = _names(data, role)[constant_columns(getattr(data, f"{role}s"))]
        if len(constant) and data.num_steps > 1:
            yield f"Constant in all of the data: {listing(constant)}. {effect}"


def _names(data: Episodes, role: str) -> np.ndarray:
    space, given = getattr(data, f"{role}_space"), getattr(data, f"{role}_names")
    return np.array(given or column_names(space, f"{role}s"), object)


def _sentinels(data: Episodes) -> Iterator[str]:
    """A table's surest ones have been refused already."""
    found = []
    for role in "observation", "action":
        table, space = getattr(data, f"{role}s"), getattr(data, f"{role}_space")
        names, choices = _names(data, role), column_choices(space)
        for column, value, _ in find_sentinels(table):
            if not choices[column]:
                rows = table[:, column] == value
                where = f"{count(int(rows.sum()), 'row')} (first at {data.place(rows.argmax())})"
                found.append(f"{names[column]} is {value:.10g} in {where}")
    if found:
        yield (
            f"A value lies far from all others, as a sentinel for no reading does: "
            f"{listing(found, 3)}. If it is one, remove those rows, or for a table give "
            "--missing-values COLUMN=VALUE."
        )


def _frozen(data: Episodes) -> Iterator[str]:
    names = _names(data, "observation")
    found = [
        f"{names[column]} for {count(length, 'row')} from {data.place(start)}"
        for column, start, length in find_frozen(data.observations)
    ]
    if found:
        yield (
            f"A sensor seems frozen, since it stays the same where it usually moves: "
            f"{listing(found, 5)}. If so, empty those cells and give --missing split, or the "
            "policy will learn that its actions do nothing there."
        )


def _episode_ends(data: Episodes) -> Iterator[str]:
    lengths, terminated = data.episode_lengths, data.episode_terminated
    ended = terminated[0] or data.has_timeouts or data.time_limit == data.num_steps
    if data.num_episodes == 1 and not ended:
        yield (
            "The data has no episode ends: it is one unbroken episode. If the plant was reset in "
            "it, mark those rows, or give --time-limit for resets after a fixed number of steps."
        )
    if not terminated.any():
        return
    counts = np.bincount(lengths[terminated])
    # A limit either takes nearly all the terminations, or many that nothing outlasts.
    for length, share in (len(counts) - 1, 0.25), (int(counts.argmax()), 0.9):
        if length > 1 and counts[length] >= max(2, share * terminated.sum()):
            yield (
                f"{counts[length]:,} of {count(int(terminated.sum()), 'termination')} fall at step "
                f"{length}, which is probably a time limit. If so, give --time-limit {length}, or "
                "values will be learned as if the task ended there."
            )
            return


def _rewards(data: Episodes) -> Iterator[str]:
    if data.rewards is None:
        yield NoRewardsWarning(
            "The data has no rewards, so only bc and airl can learn from it without --reward-from."
        )
        return
    paid, terminates = data.rewards[data.paid_rows()], data.episode_terminated.any()
    if len(paid) < 2:
        return
    if constant_columns(paid[:, None])[0]:
        if not terminates:
            yield "The reward is constant and no episode terminates, so every action is as good."
    elif terminates and np.ptp(paid) < _FAINT * abs(mean := paid.mean(dtype=float)):
        yield (
            f"The reward varies by only {np.ptp(paid):.3g} around {mean:.3g}. Episodes terminate, "
            "so that offset pays for going on and cannot be subtracted, and the rest is too small "
            "beside it to be learned. Make the offset smaller."
        )


def _jumps(data: Episodes) -> Iterator[str]:
    if len(rows := find_jumps(data)):
        first = listing((data.place(int(row) + 1) for row in rows[:5]), 5)
        yield (
            f"The observations jump at {count(len(rows), 'place')} with no episode end, as they do "
            f"at an unmarked reset: {first}{', ...' * (len(rows) > 5)}. If they are resets, give "
            "--cut-at-jumps, or the policy will learn that its actions cause them."
        )


def _fixed_rule(data: Episodes) -> Iterator[str]:
    unexplained = unexplained_variance(data)
    varies = ~constant_columns(data.actions)
    if unexplained is None or not (fixed := varies & (unexplained < LEAST_EXPLORATION)).any():
        return
    which = "" if (fixed == varies).all() else f" in {listing(_names(data, 'action')[fixed])}"
    yield FixedRuleWarning(
        f"The actions are almost a fixed function of the observations{which}, which predict "
        f"{1 - unexplained[fixed].max():.1%} of their variance. "
        "The logs never show what another action would have done, so iql, cql and rebrac have "
        "nothing to learn from, and can at best copy that rule. Log with some noise on the "
        "actions, or under several controllers or settings. If set points change, dpc can learn "
        "from those."
    )
