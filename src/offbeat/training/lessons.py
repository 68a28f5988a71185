"""What a run takes from its logs: which steps, with which rewards, and what to say about them."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from offbeat.base.errors import InputError
from offbeat.data.checks import FixedRuleWarning, NoRewardsWarning, find_warnings
from offbeat.data.episodes import Episodes
from offbeat.data.formats.stored import fingerprint
from offbeat.data.history import stacked
from offbeat.dynamics.hidden_state import hidden_state_of
from offbeat.envs.info import EnvInfo
from offbeat.learner.algorithm import Algorithm, ValueAlgorithm
from offbeat.learner.device import on_host
from offbeat.policy.reward import Reward
from offbeat.replay.buffer import OfflineBuffer
from offbeat.replay.from_episodes import offline_buffer, value_range
from offbeat.runs.config import Config
from offbeat.spaces.kinds import Discrete
from offbeat.spaces.transforms import DiscreteActionTransform, Scalers
from offbeat.training import labels
from offbeat.training.demos import as_demonstrations
from offbeat.training.task import Task


def ready(task: Task, config: Config, info: EnvInfo | None, reward: Reward | None) -> Task:
    """The task, with its logs as the algorithm will see them."""
    algorithm, data = config.algorithm, task.data
    if data is None:
        return task
    if reward:
        data = labels.labelled(data, reward)
    if algorithm.imitates:
        assumed = (None, info.time_limit, info.limit_override) if info else (None,)
        given = bool(config.data.time_limit) or data.time_limit not in assumed
        data = as_demonstrations(data, limit_given=given)
    drawn = drawn_steps(algorithm, data, config.run.seed)
    subset = algorithm.changed("num_demos", "subsample")
    return dataclasses.replace(task, data=data, rows=drawn if subset else task.rows)


def warnings(algorithm: Algorithm, data: Episodes, units: Scalers, warm: bool) -> list[str]:
    if warm and data.action_source == "data":
        # Saved weights bring their own bounds, so the warnings must be about those.
        data = dataclasses.replace(data, action_space=units.action.space, action_source="file")
    # A fixed rule is just what cloning and imitation want.
    # A model learns from set-point changes under any rule, and tests its own excitation.
    explores = algorithm.needs_rewards and not algorithm.model_based
    idle = (NoRewardsWarning,) if explores else (NoRewardsWarning, FixedRuleWarning)
    found = [w for w in find_warnings(data) if not isinstance(w, idle)] + _rounding_warning(
        data, units
    )
    return found + _hidden_state_warning(algorithm, data, units)


def _hidden_state_warning(algorithm: Algorithm, data: Episodes, units: Scalers) -> list[str]:
    if algorithm.model_based or algorithm.imitates:
        return []
    hidden = hidden_state_of(data, units.history.steps if units.history else 0)
    if not hidden:
        return []
    longer = f"a longer --history, such as {(units.history.steps if units.history else 0) + 10}"
    mend = (
        f"Give {longer}"
        if units.action.heads
        else f"Train dpc, which is made for such logs, or give {longer}"
    )
    return [
        f"{hidden} {algorithm.name} cannot see that state, and its policy is often worse than the "
        f"present controller. {mend}. Check the result with offbeat evaluate --data."
    ]


@on_host()
def fill(
    algorithm: Algorithm, data: Episodes, units: Scalers, drawn: np.ndarray
) -> tuple[OfflineBuffer, tuple[float, float] | None]:
    """The logs in network units, and the range of Q that their rewards allow."""
    if units.history:
        data = stacked(data, units.history, units.action.nearest(data.actions))
    if not isinstance(algorithm, ValueAlgorithm) or algorithm.imitates:
        return offline_buffer(data, units, drawn, discount=None), None
    replay = offline_buffer(data, units, drawn, algorithm.discount, algorithm.needs_returns)
    paid = data.paid_rows()
    rewards, terminated = np.asarray(replay.rewards)[paid], data.terminal_rows()[paid]
    return replay, value_range(rewards, terminated, algorithm.discount)


def _rounding_warning(data: Episodes, units: Scalers) -> list[str]:
    """Continuous logs are learned from as if each action had been its nearest choice."""
    if not isinstance(units.action, DiscreteActionTransform) or isinstance(
        data.action_space, Discrete
    ):
        return []
    logged = data.actions[:: -(-data.num_steps // 10_000)]
    nearest = units.action.to_env(units.action.to_network(logged).astype(int))
    spans = np.ptp(units.action.space.ends, axis=0)
    moved = (np.abs(nearest.reshape(logged.shape) - logged) > 0.01 * spans).any(axis=1)
    if not moved.any():
        return []
    return [
        f"{moved.mean():.0%} of the logged actions lie between the policy's choices, and are "
        "learned from as if they were the nearest. More --bins bring them closer."
    ]


def drawn_steps(algorithm: Algorithm, data: Episodes, seed: int) -> np.ndarray:
    """Which steps the algorithm can learn from; an error if it can use none."""
    drawn = np.ones(data.num_steps, bool)
    if isinstance(algorithm, ValueAlgorithm):
        if data.rewards is None and algorithm.needs_rewards:
            raise InputError(
                f"{algorithm.name} needs rewards, and the data has none. Add them (for a table, "
                "with --reward FORMULA), label it with --reward-from, or train bc or airl."
            )
        drawn = data.usable()
        if not drawn.any():
            raise InputError(
                "the data has no transitions: no step terminates or has a known next observation. "
                "Log next observations or longer episodes, or train bc."
            )
    returns = None if data.rewards is None else data.episode_returns
    chosen = algorithm.choose_steps(data.episode_lengths, returns, seed)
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
        "files": [Path(name).name for name in config.run.data or ()],
        "options": {name: options[name] for name in config.data.changed(*options)},
    }
