"""What `--max-move` and `--keep` mean for a run's dataset."""

import dataclasses

import numpy as np
from jaxtyping import Bool

from offbeat.algorithms import advice
from offbeat.base.errors import InputError, listing
from offbeat.data.episodes import Episodes
from offbeat.dynamics.diagnosis import Diagnosis
from offbeat.dynamics.limits import logged_warnings, safety_limits
from offbeat.learner.algorithm import Algorithm, ValueAlgorithm
from offbeat.spaces.kinds import column_names
from offbeat.spaces.rate_limit import RateLimit
from offbeat.spaces.transforms import Scalers
from offbeat.training.job import Job
from offbeat.training.problem import Problem

_MOSTLY, _OFTEN = 0.5, 0.01  # shares of the logged steps


def within_rate_limit(
    data: Episodes, chosen: Bool[np.ndarray, "steps"], scalers: Scalers, algorithm: Algorithm
) -> tuple[Episodes, Bool[np.ndarray, "steps"]]:
    """The data, which has its history, and the steps of it to learn from.

    Cloning learns the nearest allowed action. A value must not count on a move that the policy
    cannot make, and what the nearest would have led to is unknown, so such steps are left out.
    """
    assert scalers.rate_limit is not None
    limit, start = scalers.rate_limit, 2 * scalers.own_observation.space.size
    if not isinstance(algorithm, ValueAlgorithm):
        last = data.observations[:, start : start + limit.space.size]
        first = np.isin(np.arange(data.num_steps), data.first_rows())[:, None]
        actions = np.where(first, data.actions, limit(scalers.action.nearest(data.actions), last))
        return dataclasses.replace(data, actions=actions), chosen
    allowed = chosen & ~_too_fast(data, limit).any(axis=1)
    if allowed.sum() < _OFTEN * chosen.sum() + data.num_episodes and (allowed != chosen).any():
        raise InputError(
            f"the logs break --max-move in nearly every step, so {algorithm.name} has nothing to "
            f"learn from. Raise it, or train {advice.FOR_LIMITS}."
        )
    return data, allowed


def rate_warnings(job: Job, problem: Problem) -> list[str]:
    if not ((limit := job.scalers.rate_limit) and (logs := problem.logs)):
        return []
    fast, warnings = _too_fast(logs, limit), []
    names = np.array(logs.action_names or column_names(limit.space, "action"))
    if (share := fast.any(axis=1).mean()) > _MOSTLY:
        warnings.append(
            f"The logs themselves break --max-move in {share:.0%} of their steps, with "
            f"{listing(names[fast.mean(axis=0) > _OFTEN])}. It is in the action's own units for "
            "one step. If it is right, expect slower control than the present one."
        )
    if share > _OFTEN and problem.data and isinstance(job.algorithm, ValueAlgorithm):
        warnings.append(
            f"{share:.0%} of the logged steps move further than --max-move allows, and are not "
            f"learned from. {advice.FOR_LIMITS} learns from them all."
        )
    return warnings


def unlearned_warnings(job: Job, problem: Problem) -> list[str]:
    """For an algorithm that only hands `--keep` on to `evaluate`."""
    if not (keep := job.config.run.keep):
        return []
    if problem.logs is None:
        raise InputError(
            f"--keep needs logs or a plant model, and {job.algorithm.name} has neither. Put the "
            "limit into the environment's reward, or leave it out."
        )
    diagnosis = Diagnosis.of(problem.logs)
    return [
        f"{job.algorithm.name} does not learn to respect --keep; only {advice.FOR_LIMITS} does. "
        "offbeat evaluate --data will forecast how often its policy breaks it.",
        *logged_warnings(safety_limits(keep, diagnosis), diagnosis.logs, to_learn=False),
    ]


def _too_fast(data: Episodes, limit: RateLimit) -> Bool[np.ndarray, "steps action"]:
    """What came before an episode's first step is unknown, so that step passes."""
    actions = np.clip(data.actions, *limit.space.ends)
    fast = ~limit.allows(np.diff(actions, axis=0, prepend=actions[:1]))
    fast[data.first_rows()] = False
    return fast
