"""What a run takes from its dataset: which steps, with which rewards, and any warnings."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from offbeat.algorithms import advice
from offbeat.base.chunks import chunks
from offbeat.base.errors import InputError, about
from offbeat.data.checks import FixedRuleWarning, NoRewardsWarning, find_warnings
from offbeat.data.episodes import Episodes
from offbeat.data.formats.stored import fingerprint
from offbeat.data.history import stacked
from offbeat.dynamics.hidden_state import hidden_state_of
from offbeat.learner.algorithm import Algorithm, ValueAlgorithm
from offbeat.learner.device import on_host
from offbeat.policy.reward import Reward, check_fit, of_rows, unfamiliar, unfamiliar_warning
from offbeat.replay.from_episodes import offline_buffer, value_range
from offbeat.replay.offline import OfflineBuffer
from offbeat.runs.config import Config
from offbeat.spaces.action_transforms import DiscreteActionTransform
from offbeat.spaces.kinds import Discrete
from offbeat.spaces.transforms import Scalers
from offbeat.training import limits
from offbeat.training.job import Job
from offbeat.training.problem import Problem

# Rows are labelled in chunks that allow for hidden layers this wide, or as many anchors.
_WIDTH = 512
NO_ENDING = (
    "Episodes terminate here, but the reward never learned what an ending is worth, so its sign "
    "decides whether ending pays. --reward-offset shifts that."
)


def relabelled(problem: Problem, reward: Reward, algorithm: Algorithm) -> Problem:
    """The problem, with any dataset paid by a learned reward in place of its own."""
    if not algorithm._needs_rewards:
        raise InputError(
            f"--reward-from does nothing, since {algorithm.name} uses no rewards. Leave it out."
        )
    with about("--reward-from"):
        check_fit(reward, problem.observation_space, problem.action_space, problem.owner)
        if algorithm._sampling.discount == 1 and reward.absorbing_reward:
            raise InputError("it pays for ever after a termination. Give a --discount below 1.")
    if (data := problem.data) is None:
        return problem
    rewards, terminated = np.empty(data.num_steps, np.float32), data.terminal_rows()
    far = np.empty(data.num_steps, bool)
    for rows in chunks(data.num_steps, _WIDTH):
        following = data.next_observations(np.arange(rows.start, rows.stop))
        steps = data.observations[rows], data.actions[rows], following, terminated[rows]
        rewards[rows], far[rows] = of_rows(reward, *steps), unfamiliar(reward, steps[0])
    if warning := unfamiliar_warning(far):
        data = data.with_note(warning)
    if terminated.any() and reward.absorbing_reward is None:
        data = data.with_note(NO_ENDING)
    if data.rewards is not None:
        data = data.with_note("The data's own rewards give way to --reward-from.")
    return dataclasses.replace(problem, data=dataclasses.replace(data, rewards=rewards))


def with_chosen_steps(problem: Problem, config: Config) -> Problem:
    """Refuse a dataset with nothing to learn from. Steps that are left out fit no scaler."""
    if problem.data is None:
        return problem
    chosen = _usable_steps(config, problem.data)
    subset = config.algorithm.changed("num_demos", "subsample")
    return dataclasses.replace(problem, rows=chosen) if subset else problem


@on_host()
def to_buffer(
    config: Config, data: Episodes, scalers: Scalers
) -> tuple[OfflineBuffer, tuple[float, float] | None]:
    """The dataset in network units, and the range of Q that its rewards allow."""
    algorithm, sampling = config.algorithm, config.algorithm._sampling
    chosen = _usable_steps(config, data)
    if scalers.history:
        data = stacked(data, scalers.history, scalers.action.nearest(data.actions))
    if scalers.rate_limit:
        data, chosen = limits.within_rate_limit(data, chosen, scalers, algorithm)
    if not (isinstance(algorithm, ValueAlgorithm) and algorithm._needs_rewards):
        return offline_buffer(data, scalers, chosen, discount=None), None
    buffer = offline_buffer(data, scalers, chosen, sampling.discount, sampling.with_returns)
    paid = data.paid_rows()
    rewards, terminated = np.asarray(buffer.rewards)[paid], data.terminal_rows()[paid]
    return buffer, value_range(rewards, terminated, sampling.discount)


def warnings(job: Job, data: Episodes, needs_exploration: bool) -> list[str]:
    """A fixed rule is just what cloning and imitation want."""
    if job.spec.warm and data.action_source == "data":
        # Saved weights bring their own bounds, so the warnings must be about those.
        space = job.scalers.action.space
        data = dataclasses.replace(data, action_space=space, action_source="file")
    ignored = NoRewardsWarning if needs_exploration else NoRewardsWarning | FixedRuleWarning
    found = [warning for warning in find_warnings(data) if not isinstance(warning, ignored)]
    return found + _rounding_warning(data, job.scalers)


def hidden_state_warning(job: Job, data: Episodes) -> list[str]:
    if not (hidden := hidden_state_of(data, job.config.data.history)):
        return []
    return [
        f"{hidden} {job.algorithm.name} cannot see that state, and its policy is often worse than "
        f"the present controller. Train {advice.FOR_HIDDEN_STATE}, which is made for such logs, or "
        f"give a longer --history, such as {job.config.data.history + 10}. Check the result "
        "with offbeat evaluate --data."
    ]


def _rounding_warning(data: Episodes, scalers: Scalers) -> list[str]:
    """Continuous logs are learned from as if each action had been its nearest choice."""
    if not isinstance(scalers.action, DiscreteActionTransform) or isinstance(
        data.action_space, Discrete
    ):
        return []
    logged = data.actions[:: -(-data.num_steps // 10_000)]
    nearest = scalers.action.nearest(logged)
    spans = np.ptp(scalers.action.space.ends, axis=0)
    moved = (np.abs(nearest - logged) > 0.01 * spans).any(axis=1)
    if not moved.any():
        return []
    return [
        f"{moved.mean():.0%} of the logged actions lie between the policy's choices, and are "
        "learned from as if they were the nearest. More --bins bring them closer."
    ]


def _usable_steps(config: Config, data: Episodes) -> np.ndarray:
    """Which steps the algorithm can learn from; an error if it can use none."""
    algorithm, drawn = config.algorithm, np.ones(data.num_steps, bool)
    if isinstance(algorithm, ValueAlgorithm):
        if data.rewards is None and algorithm._needs_rewards:
            raise InputError(
                f"{algorithm.name} needs rewards, and the data has none. Add them (for a table, "
                "with --reward FORMULA), label it with --reward-from, or train "
                f"{advice.FOR_DATA_WITHOUT_REWARDS}."
            )
        drawn = data.usable()
        if not drawn.any():
            raise InputError(
                "the data has no transitions: no step terminates or has a known next observation. "
                "Log next observations or longer episodes, or train "
                f"{advice.FOR_DATA_WITHOUT_TRANSITIONS}."
            )
    returns = None if data.rewards is None else data.episode_returns
    chosen = algorithm._choose_steps(data.episode_lengths, returns, config.run.seed)
    if chosen is not None and not (drawn := drawn & chosen).any():
        raise InputError(
            "no transition is left to learn from. Lower --subsample, or use more episodes."
        )
    return drawn


def facts(data: Episodes, config: Config) -> dict[str, Any]:
    scores, options = data.origin.reference_scores, config.data.to_dict()
    return {
        "sha256": fingerprint(data),
        "episodes": data.num_episodes,
        "steps": data.num_steps,
        "return_mean": None if data.rewards is None else float(data.episode_returns.mean()),
        "env": data.origin.env_id,
        "reference_scores": scores and list(scores),
        "time_limit": data.time_limit and int(data.time_limit),
        **({"logged_period": logged} if (logged := data.origin.logged_period) else {}),
        "files": [Path(name).name for name in config.run.data or ()],
        "options": {name: options[name] for name in config.data.changed(*options)},
    }
