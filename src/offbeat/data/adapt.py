"""Applying what the user or an environment knows about a dataset: spaces, bounds, time limit."""

import dataclasses

import numpy as np

from offbeat.base.errors import InputError, count
from offbeat.data.episode_boundaries import cut_after, cut_at_jumps, steps_in_episode
from offbeat.data.episodes import UNKNOWN, Episodes
from offbeat.data.options import DataOptions
from offbeat.data.subsets import shift_rewards
from offbeat.data.validation import MOST_INFERRED_CHOICES, check_choices, logged_choices
from offbeat.envs.info import EnvInfo
from offbeat.spaces.action_transforms import ContinuousActionTransform
from offbeat.spaces.kinds import Box, Discrete, Mixed, action_space, column_choices, covers

# The formats that record episodes, but not how they ended.
STABLE_BASELINES, AIRL_ARRAY = _WITHOUT_END_FLAGS = "stable-baselines-npz", "airl-npy"


def adapt(data: Episodes, options: DataOptions, env: EnvInfo | None) -> Episodes:
    """What the user has settled stays so when the result is adapted to an environment later."""
    if options.history:
        data = dataclasses.replace(data, history=options.history)
    if options.reward_shift:
        data = shift_rewards(data, "With --reward-shift")
    if env:
        data = _apply_env_spaces(data, env, bounds_given=options.action_bounds is not None)
    if options.action_bounds:
        data = _apply_action_bounds(data, options)
    if options.normalized_actions:
        data = _denormalize_actions(data)
    if options.action_type:
        data = _apply_action_type(data, options.action_type, env)
    space = data.action_space
    if isinstance(space, Box) and not space.bounded:
        seen = data.actions.min(axis=0), data.actions.max(axis=0)
        known = space.ends.reshape(2, -1)  # NaN where there are no bounds
        low, high = map(tuple, np.where(np.isfinite(known), known, seen).tolist())
        filled = dataclasses.replace(space, low=low, high=high)
        data = dataclasses.replace(data, action_space=filled, action_source="data")
    limit = options.time_limit or data.time_limit
    if env and not limit:
        longest = data.episode_lengths.max()
        fits = env.limit_override and env.time_limit != longest <= env.limit_override
        limit = env.limit_override if fits else env.time_limit
    if limit and data.origin.format in _WITHOUT_END_FLAGS and not data.time_limit:
        data = _infer_terminations(data, limit)
    if limit and limit != data.time_limit:
        data = _apply_time_limit(data, limit)
    return cut_at_jumps(data) if options.cut_at_jumps else data


def _apply_env_spaces(data: Episodes, env: EnvInfo, bounds_given: bool) -> Episodes:
    env.check_columns(data.observation_names, data.action_names, data.labels, "the data")
    if formulas := data.origin.formulas.keys() - env.formulas:
        raise InputError(
            f"the data's observations have the formula {min(formulas)!r}, which "
            f"{env.name} does not compute. Name the columns themselves, or leave --env out: "
            "offbeat evaluate can still run the policy there."
        )
    env.check_fit(data.observation_space, data.action_space, "the data")
    ours, theirs = data.action_space, env.action_space
    if bounds_given and isinstance(theirs, Discrete):
        raise InputError(f"{env.name} has discrete actions. Leave --action-bounds out.")
    # A few settings of a continuous actuator, which the user has asked to choose among.
    picked = data.action_source == "flag" and isinstance(ours, Discrete) and isinstance(theirs, Box)
    # What is discrete in a mix may be only a guess, and the environment's choices are checked.
    guessed = data.action_source == "data" or isinstance(ours, Mixed) or isinstance(theirs, Mixed)
    if type(ours) is not type(theirs) and not (picked or guessed):
        raise InputError(
            f"the data does not fit {env.name}: its actions are {ours}, and the environment's "
            f"are {theirs}. Check --env."
        )
    space = env.observation_space
    check_choices(data.observations, space, "observations", data.place)
    check_choices(data.extra_observations, space, "next_observations", "row {}".format)
    check_choices(data.actions, theirs, "actions", data.place)
    data = dataclasses.replace(data, observation_space=space, observation_source="environment")
    unbounded = isinstance(theirs, Box) and not theirs.bounded
    keeps_bounds = data.action_source == "flag" or (data.action_source == "file" and unbounded)
    if picked or (isinstance(ours, Box) and isinstance(theirs, Box) and keeps_bounds):
        choices = column_choices(ours if picked else theirs)
        return dataclasses.replace(data, action_space=action_space(choices, ours.ends, theirs))
    return dataclasses.replace(data, action_space=theirs, action_source="environment")


def _apply_action_bounds(data: Episodes, options: DataOptions) -> Episodes:
    space, bounds = data.action_space, options.action_bounds or ()
    if isinstance(space, Discrete) and data.action_source != "data":
        raise InputError(
            f"the actions are {space}, which has no bounds. Leave --action-bounds out."
        )
    guessed = data.action_source == "data" and not options.categorical
    if options.action_type == "continuous" and isinstance(space, Mixed):
        space = _all_continuous(data)
    bounded = with_bounds(space, bounds, guessed)
    return dataclasses.replace(data, action_space=bounded, action_source="flag")


def with_bounds(
    space: Box | Discrete, bounds: tuple[float, ...], guessed: bool = False
) -> Box | Discrete:
    """A box of the same shape, with the pairs of `--action-bounds`.

    In a mix, the discrete entries may go without. One that was only `guessed` to be discrete is
    continuous after all if it looks like a step test within its pair.
    """
    choices = list(space.choices) if isinstance(space, Mixed) else [()] * space.size
    free = [column for column, own in enumerate(choices) if not own]
    if len(bounds) not in (2, 2 * len(free), 2 * space.size):
        raise InputError(
            f"--action-bounds has {len(bounds) // 2} pairs, but an action has "
            f"{count(space.size, 'dimension')}. Give one pair, or a pair for each."
        )
    pairs = np.full((space.size, 2), np.nan)
    pairs[slice(None) if len(bounds) in (2, 2 * space.size) else free] = np.reshape(bounds, (-1, 2))
    for column, (own, (low, high)) in enumerate(zip(choices, pairs, strict=True)):
        inside = own and low <= own[0] and own[-1] <= high
        if guessed and inside and own not in ((low, high), tuple(range(len(own)))):
            choices[column] = ()
    return action_space(choices, pairs.T, like=space)


def _all_continuous(data: Episodes) -> Box:
    space = data.action_space
    if labelled := data.labels.keys() & set(data.action_names or ()):
        raise InputError(f"{min(labelled)!r} holds categories. Leave --action-type out.")
    if any(column_choices(space)) and data.action_source != "data":
        raise InputError(
            f"the {data.action_source.replace('flag', 'table')} says that the actions are "
            f"{space}. Leave --action-type out."
        )
    if isinstance(space, Discrete | Mixed):
        return Box(space.shape or (1,), structure=space.structure)
    return space


def _apply_action_type(data: Episodes, action_type: str, env: EnvInfo | None) -> Episodes:
    space, inferred = data.action_space, data.action_source == "data"
    if action_type == "continuous":
        return dataclasses.replace(data, action_space=_all_continuous(data))
    if isinstance(space, Discrete):
        return dataclasses.replace(data, action_source="flag") if inferred else data
    choices = logged_choices(data.actions)
    if choices is None:
        raise InputError(
            f"--action-type discrete: an action column takes over {MOST_INFERRED_CHOICES:,} "
            "different values. Leave it out; decqn's --bins N can round them to a few."
        )
    pairs = zip(column_choices(space), choices, strict=True)
    picked = Discrete(space.shape, tuple(a or b for a, b in pairs), structure=space.structure)
    if env and not covers(env.action_space, picked):
        raise InputError(
            f"--action-type discrete: some logged actions lie outside those of {env.name}, "
            f"{env.action_space}. Clip them, or leave it out."
        )
    return dataclasses.replace(data, action_space=picked, action_source="flag")


def _denormalize_actions(data: Episodes) -> Episodes:
    space = data.action_space
    if not isinstance(space, Box) or not space.bounded or data.action_source == "data":
        raise InputError(
            "--normalized-actions needs the plant's continuous action bounds. "
            "Give --action-bounds LOW HIGH, or --env."
        )
    transform = ContinuousActionTransform(space)
    raw = transform.center + transform.radius * data.actions
    if isinstance(space, Mixed):
        raw = np.where(list(map(bool, space.choices)), data.actions, raw)
    return dataclasses.replace(data, actions=raw)


def _infer_terminations(data: Episodes, limit: int) -> Episodes:
    early = data.episode_lengths < limit
    early[-1] &= data.origin.format != AIRL_ARRAY  # which may simply stop in mid-episode
    # Episodes that are all of one length met some other limit.
    if not early.any() or np.ptp(data.episode_lengths) == 0:
        return data
    return data.with_note(
        f"The file marks no terminations. {count(int(early.sum()), 'episode')} ended before the "
        f"time limit of {limit:,} steps, and so terminated. If the limit was another, give "
        "--time-limit.",
        episode_terminated=early,
    )


def _apply_time_limit(data: Episodes, limit: int) -> Episodes:
    lengths = data.episode_lengths
    if lengths.max() > limit and (data.has_ids or data.has_timeouts):
        data = data.with_note(
            f"{count(int((lengths > limit).sum()), 'episode')} ran past the time limit of {limit} "
            f"steps, up to {lengths.max()}. If the logs had another limit, give --time-limit."
        )
    elif lengths.max() > limit:
        # The file marks no time limits, so its long episodes are several, back to back.
        cuts = np.setdiff1d(np.flatnonzero(steps_in_episode(data) % limit == 0), data.last_rows())
        data = cut_after(data, cuts, resets=True).with_note(
            f"The data marks no time limits, so episodes were cut after {limit} steps at "
            f"{count(len(cuts), 'place')}. The step before each cut is not learned from."
        )
    lengths, terminated = data.episode_lengths, data.episode_terminated
    at_limit = terminated & ((lengths == limit) | (lengths + data.episode_offsets == limit))
    if at_limit.any():
        lost = (data.successors[data.last_rows()[at_limit]] == UNKNOWN).sum()
        data = data.with_note(
            f"Read {count(int(at_limit.sum()), 'termination flag')} at step {limit}, the time "
            "limit, as truncation."
            + (f" At {lost:,} of them the true next observation is unknown." if lost else "")
        )
    return dataclasses.replace(data, episode_terminated=terminated & ~at_limit, time_limit=limit)
