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
from offbeat.spaces.kinds import Box, Discrete, covers
from offbeat.spaces.transforms import ContinuousActionTransform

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
        data = _apply_action_bounds(data, options.action_bounds)
    if options.normalized_actions:
        data = _denormalize_actions(data)
    if options.action_type:
        data = _apply_action_type(data, options.action_type, env)
    space = data.action_space
    if isinstance(space, Box) and not space.bounded:
        seen = data.actions.min(axis=0), data.actions.max(axis=0)
        known = space.ends.reshape(2, -1)  # NaN where there are no bounds
        filled = Box(space.shape, *map(tuple, np.where(np.isfinite(known), known, seen).tolist()))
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
    env.refuse_labels(data.labels, "the data")
    if formulas := data.origin.formulas:
        raise InputError(
            f"the data's observations have the formula {next(iter(formulas))!r}, which "
            f"{env.name} does not compute. Name the columns themselves, or leave --env out: "
            "offbeat evaluate can still run the policy there."
        )
    env.check_fit(data.observation_space, data.action_space, "the data")
    ours, theirs = data.action_space, env.action_space
    if bounds_given and isinstance(theirs, Discrete):
        raise InputError(f"{env.name} has discrete actions. Leave --action-bounds out.")
    # A few settings of a continuous actuator, which the user has asked to choose among.
    picked = data.action_source == "flag" and isinstance(ours, Discrete) and isinstance(theirs, Box)
    if data.action_source != "data" and type(ours) is not type(theirs) and not picked:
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
    if picked or (isinstance(ours, Box) and keeps_bounds):
        return dataclasses.replace(data, action_space=dataclasses.replace(ours, shape=theirs.shape))
    return dataclasses.replace(data, action_space=theirs, action_source="environment")


def _apply_action_bounds(data: Episodes, bounds: tuple[float, ...]) -> Episodes:
    space = data.action_space
    if isinstance(space, Discrete) and data.action_source != "data":
        raise InputError(
            f"the actions are {space}, which has no bounds. Leave --action-bounds out."
        )
    return dataclasses.replace(data, action_space=with_bounds(space, bounds), action_source="flag")


def with_bounds(space: Box | Discrete, bounds: tuple[float, ...]) -> Box:
    """A box of the same shape, with the pairs of `--action-bounds`."""
    if len(bounds) not in (2, 2 * space.size):
        raise InputError(
            f"--action-bounds has {len(bounds) // 2} pairs, but an action has "
            f"{count(space.size, 'dimension')}. Give one pair, or a pair for each."
        )
    shape = space.shape if isinstance(space, Box) else space.shape or (1,)
    pairs = np.broadcast_to(np.reshape(bounds, (-1, 2)), (space.size, 2))
    return Box(shape, tuple(pairs[:, 0].tolist()), tuple(pairs[:, 1].tolist()))


def _apply_action_type(data: Episodes, action_type: str, env: EnvInfo | None) -> Episodes:
    space, inferred = data.action_space, data.action_source == "data"
    if action_type == "continuous":
        if isinstance(space, Discrete) and not inferred:
            raise InputError(
                f"the {data.action_source.replace('flag', 'table')} says that the actions are "
                f"{space}. Leave --action-type out."
            )
        box = space if isinstance(space, Box) else Box(space.shape or (1,))
        return dataclasses.replace(data, action_space=box)
    if isinstance(space, Discrete):
        return dataclasses.replace(data, action_source="flag") if inferred else data
    choices = logged_choices(data.actions)
    if choices is None:
        raise InputError(
            f"--action-type discrete: an action column takes over {MOST_INFERRED_CHOICES:,} "
            "different values. Leave it out; decqn's --bins N can round them to a few."
        )
    picked = Discrete(space.shape, choices)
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
    return dataclasses.replace(data, actions=transform.center + transform.radius * data.actions)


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
