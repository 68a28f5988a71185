"""Fitting a run's scalers to its dataset, or else to its warm-up in the environment."""

import dataclasses
from collections.abc import Collection

import numpy as np
from jaxtyping import Float

from offbeat.base.chunks import constant_columns
from offbeat.base.errors import InputError, listing
from offbeat.data.episodes import Episodes
from offbeat.data.limits import check_width
from offbeat.learner.algorithm import Algorithm, ValueAlgorithm
from offbeat.runs.config import Config
from offbeat.spaces.action_transforms import action_transform
from offbeat.spaces.history import History
from offbeat.spaces.kinds import Space, column_names
from offbeat.spaces.rate_limit import RateLimit
from offbeat.spaces.transforms import ObservationTransform, RewardTransform, Scalers
from offbeat.training.problem import Problem

# Where episodes terminate, a steady reward is a reason to survive and cannot be subtracted.
# Rewards are then scaled so that their mean stays within this size, and values within reach.
LARGEST_MEAN_REWARD = 4.0
# Statistics of fewer steps than this would do more harm than good.
SHORTEST_WARMUP = 100


def fit_scalers(
    algorithm: Algorithm, problem: Problem, history: int = 0, ignore_offsets: bool = False
) -> Scalers:
    """Without data, those that need statistics leave values as they are, until `fit_to_warmup`."""
    rows = problem.logs.observations[problem.rows] if problem.logs else None
    scalers = Scalers(
        _fit_observation(algorithm, problem.observation_space, rows, ignore_offsets),
        action_transform(problem.actions_for(algorithm)),
        fit_reward(algorithm, problem.logs),
    )
    return with_history(scalers, history) if history else scalers


def with_history(scalers: Scalers, steps: int) -> Scalers:
    """Earlier observations are standardised as the present one is, and actions by their range."""
    own, space = scalers.observation, scalers.action.space
    history = History.of(steps, space)
    low, high = space.ends
    mean = np.concatenate([own.mean, *[own.mean, (low + high) / 2] * steps])
    radius = np.where(constant_columns(space.ends), 1, (high - low) / 2)
    scale = np.concatenate([own.scale, *[own.scale, radius] * steps])
    check_width("with --history, the observation", len(mean))
    observation = ObservationTransform(history.space(own.space, space), mean, scale)
    return dataclasses.replace(scalers, observation=observation, history=history)


def with_rate_limit(scalers: Scalers, config: Config, problem: Problem) -> Scalers:
    """With `--max-move`, and a history of at least one step, which holds the last action."""
    if not config.run.max_move:
        return dataclasses.replace(scalers, rate_limit=None)
    space, logs = scalers.action.space, problem.logs
    names = problem.origin.action_names or column_names(space, "action")
    limit = RateLimit.of(space, config.run.max_move, names)
    for name, move in zip(names, limit.moves, strict=True):
        if move < len(labels := problem.origin.labels.get(name, ())) - 1:
            raise InputError(
                f"--max-move cannot limit {name}, whose labels ({listing(labels)}) have no order. "
                f"Give {len(labels) - 1} to leave it free, or log it as numbers."
            )
    if config.run.init_from and not scalers.history:
        raise InputError(
            "--max-move needs a policy that sees its last action, and that of --init-from has no "
            "history. Train anew, or start from a run with --history or --max-move."
        )
    if not config.run.init_from:
        scalers = scalers if scalers.history else with_history(scalers, 1)
        # A bound is often the action nearest to zero, and a poor place to creep away from.
        usual = logs.actions.mean(axis=0, dtype=float) if logs else space.ends.mean(axis=0)
        scalers = resting_at(scalers, usual)
    return dataclasses.replace(scalers, rate_limit=limit)


def resting_at(scalers: Scalers, action: Float[np.ndarray, "action"]) -> Scalers:
    """After a reset, the policy takes the plant to have had the allowed action nearest to this."""
    assert scalers.history is not None
    rest = tuple(map(float, scalers.action.nearest(action)))
    return dataclasses.replace(scalers, history=dataclasses.replace(scalers.history, rest=rest))


def needing_statistics(algorithm: Algorithm) -> tuple[str, ...]:
    """The names of the transforms in Scalers that are fitted to data."""
    needs = {
        "observation": algorithm.normalize_observations,
        "reward": isinstance(algorithm, ValueAlgorithm)
        and algorithm.reward_normalization != "none",
    }
    return tuple(name for name, needed in needs.items() if needed)


def fit_to_warmup(
    algorithm: Algorithm,
    scalers: Scalers,
    unfitted: Collection[str],
    observations: Float[np.ndarray, "steps columns"],
    rewards: Float[np.ndarray, "steps"],
    terminates: bool,
    ignore_offsets: bool = False,
) -> Scalers:
    if "observation" in unfitted:
        transform = _fit_observation(
            algorithm, scalers.observation.space, observations, ignore_offsets
        )
        scalers = dataclasses.replace(scalers, observation=transform)
    if "reward" in unfitted:
        assert isinstance(algorithm, ValueAlgorithm)
        reward = _standard_reward(algorithm, rewards, terminates)
        scalers = with_ending(dataclasses.replace(scalers, reward=reward), scalers.reward.after_end)
    return scalers


def with_ending(scalers: Scalers, after_end: float) -> Scalers:
    return dataclasses.replace(
        scalers, reward=dataclasses.replace(scalers.reward, after_end=after_end)
    )


def fit_reward(algorithm: Algorithm, data: Episodes | None) -> RewardTransform:
    if not isinstance(algorithm, ValueAlgorithm):
        return RewardTransform()
    factor = 1.0
    if algorithm.reward_normalization == "std" and data and data.rewards is not None:
        rewards = data.rewards[data.paid_rows()]
        return _standard_reward(algorithm, rewards, bool(data.episode_terminated.any()))
    if algorithm.reward_normalization == "return-range":
        span = float(np.ptp(data.episode_returns)) if data else 0
        if not data or span == 0:
            raise InputError(
                "--reward-normalization return-range needs episodes with different returns, and "
                f"{'these are all equal' if data else 'there are no logs'}. "
                "Use --reward-normalization std."
            )
        factor = (data.time_limit or int(data.episode_lengths.max())) / span
    return RewardTransform(0.0, factor * algorithm.reward_scale, algorithm.reward_offset)


def _fit_observation(
    algorithm: Algorithm,
    space: Space,
    rows: Float[np.ndarray, "steps columns"] | None,
    ignore_offsets: bool,
) -> ObservationTransform:
    if rows is None or not algorithm.normalize_observations:
        return ObservationTransform.identity(space)
    return ObservationTransform.fit(space, rows, algorithm.observation_epsilon, ignore_offsets)


def _standard_reward(
    algorithm: ValueAlgorithm, rewards: Float[np.ndarray, "steps"], terminates: bool
) -> RewardTransform:
    center, mean = 0.0, float(rewards.mean(dtype=np.float64))
    spread = float(rewards.std(dtype=np.float64))
    if terminates or constant_columns(rewards[:, None])[0]:
        spread = max(spread, abs(mean) / LARGEST_MEAN_REWARD)
    else:
        center = mean
    factor = 1 / (spread or 1.0)
    return RewardTransform(center, factor * algorithm.reward_scale, algorithm.reward_offset)
