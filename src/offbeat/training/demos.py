"""Readying demonstrations for a discriminator, which would learn any artefact in them."""

import numpy as np

from offbeat.base.errors import count
from offbeat.data.episodes import Episodes
from offbeat.spaces.kinds import Box


def as_demonstrations(data: Episodes, limit_given: bool) -> Episodes:
    lengths, terminated = data.episode_lengths, data.episode_terminated
    # A time limit taken for an ending would teach the policy to end its episodes. The simulator's
    # own limit has been allowed for, but the demonstrations may have had another.
    longest = int(lengths.max())
    alike = terminated & (lengths == longest)
    many = alike.sum() >= max(2, terminated.sum() / 4) and longest > 1
    if many and not data.has_timeouts and not limit_given:
        data = data.with_note(
            f"{alike.sum():,} terminations fall at step {longest:,}, which no episode outlasts, so "
            "they are taken for a time limit. If the task really ends there, give --time-limit "
            f"{longest + 1}.",
            episode_terminated=terminated & ~alike,
        )
    space = data.action_space
    if isinstance(space, Box):
        on_bounds = np.isclose(data.actions, space.low or 0) | np.isclose(
            data.actions, space.high or 0
        )
        if on_bounds.any():
            data = data.with_note(
                f"Actions lie on a bound at {count(int(on_bounds.any(axis=1).sum()), 'step')}. "
                "They are clipped to just inside it, where the policy has a density."
            )
    return data
