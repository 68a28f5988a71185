"""A job: everything that a run needs, checked before anything is compiled or written."""

import dataclasses
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from offbeat.base.errors import InputError, count
from offbeat.base.version import __version__
from offbeat.core.algorithm import Algorithm, Spec, ValueAlgorithm
from offbeat.core.state import State
from offbeat.data.checks import NO_REWARDS
from offbeat.data.dataset import Dataset
from offbeat.data.formats.stored import fingerprint
from offbeat.envs.info import EnvInfo
from offbeat.envs.make import EnvSource
from offbeat.policy.policy import Policy
from offbeat.policy.reward import Reward
from offbeat.replay.buffer import Replay
from offbeat.replay.fill import fill_replay, value_range
from offbeat.runs.config import Config
from offbeat.spaces.kinds import Discrete
from offbeat.spaces.transforms import ChoiceTransform, Units
from offbeat.training import labels
from offbeat.training.demos import as_demonstrations
from offbeat.training.plan import Plan, make_plan
from offbeat.training.task import Task
from offbeat.training.units import SHORTEST_WARMUP, fit_units, needing_statistics, with_ending
from offbeat.training.warm_start import Start, warm_start


@dataclass(frozen=True)
class Job:
    """It holds no Dataset, so a file's arrays can be freed once they are on the device."""

    config: Config
    plan: Plan
    spec: Spec
    units: Units
    unfitted: tuple[str, ...]  # the units that the warm-up in the simulator is yet to fit
    replay: Replay | None  # the logs
    weights: dict[str, np.ndarray]  # saved weights to start from
    env: EnvSource | None
    given_reward: Reward | None  # --reward-from's
    data_facts: dict[str, Any]
    column_names: tuple[tuple[str, ...] | None, tuple[str, ...] | None]
    value_range: tuple[float, float] | None  # of Q, in network units
    warnings: list[str]

    def policy(self, state: State, env_steps: int = 0) -> Policy:
        provenance = {
            "offbeat_version": __version__,
            "algorithm": self.config.algorithm.name,
            "steps": int(state.step),
            "env_steps": env_steps,
            "seed": self.config.run.seed,
            "env": self.config.run.env,
            "hyperparameters": self.config.algorithm.to_dict(),
            "data": self.data_facts,
        }
        actor, units = self.config.algorithm.policy(state), self.units
        return Policy(actor, units.observation, units.action, *self.column_names, provenance)

    def learned_reward(self, state: State) -> Reward | None:
        network = self.config.algorithm.reward(state)
        return Reward(network, self.units.observation, self.units.action) if network else None


def prepare(
    config: Config,
    data: Dataset | None,
    env: EnvSource | None,
    info: EnvInfo | None = None,
    units: Units | None = None,
    reward: Reward | None = None,
) -> Job:
    """Check the job and put any logs on the device. A resumed run brings its own `units`."""
    config, plan = make_plan(config, has_logs=data is not None)
    if plan.online and info is None:
        raise InputError(
            f"{config.algorithm.name} needs a simulator to learn in. Give one with --env."
        )
    logs, task = data, Task.of_data(data) if data else Task.of_env(cast(EnvInfo, info), config.data)
    if reward:
        labels.check_use(reward, config.algorithm, task)
    if data:
        if reward:
            data = labels.labelled(data, reward)
        if config.algorithm.imitates:
            assumed = (None, info.time_limit, info.limit_override) if info else (None,)
            given = bool(config.data.time_limit) or data.time_limit not in assumed
            data = as_demonstrations(data, limit_given=given)
        drawn = _drawn_steps(config.algorithm, data, config.run.seed)
        subset = config.algorithm.changed("num_demos", "subsample")
        task = dataclasses.replace(task, data=data, rows=drawn if subset else task.rows)
    start = Start(config.algorithm, units) if units else _start(config, task, plan)
    units = with_ending(start.units, (reward and reward.absorbing_reward) or 0.0)
    warm = bool(config.run.init_from)
    if info:
        info.check_policy(units.observation.space, units.action.space, "the policy")
    spec = Spec(
        observation_size=units.observation.size,
        action_size=units.action.space.size,
        steps=plan.updates,
        warm=warm,
        warm_critics=any(name.startswith("networks/critics") for name in start.weights),
        heads=units.action.heads,
        env_steps=plan.env_steps,
        mixed=plan.from_logs > 0 and not config.algorithm.imitates,
        offline_steps=plan.offline_steps,
    )
    algorithm = start.algorithm.resolved(spec)

    replay, bounds, warnings = None, None, []
    if data:
        # Again, because saved weights may have brought a --subsample of their own.
        drawn = _drawn_steps(algorithm, data, config.run.seed)
        replay, bounds = _fill(algorithm, data, units, drawn)
        if warm and data.action_source == "data":
            # Saved weights bring their own bounds, so the warnings must be about those.
            data = dataclasses.replace(data, action_space=units.action.space, action_source="file")
        warnings = [w for w in data.warnings if w != NO_REWARDS] + _rounding_warning(data, units)
    if plan.online and info:
        warnings += info.bounds_warning(units.action.space)
    if getattr(algorithm, "needs_returns", False) and not (plan.offline_steps or plan.from_logs):
        warnings.append("--cal-ql bounds values on logged steps only, and this run draws none.")
    if plan.env_steps and plan.updates == plan.offline_steps:
        warnings.append(
            f"No update falls in the {plan.env_steps:,} steps in the simulator. Lower "
            "--warmup-steps, or raise --updates-per-step or the number of steps."
        )
    return Job(
        config=dataclasses.replace(config, algorithm=algorithm),
        plan=plan,
        spec=spec,
        units=units,
        unfitted=start.unfitted,
        replay=replay,
        weights=start.weights,
        env=env,
        given_reward=reward,
        data_facts=_facts(logs) if logs else {},
        column_names=(data.origin.observation_names, data.origin.action_names)
        if data
        else (None, None),
        # A simulator can pay more than the logs ever did.
        value_range=None if plan.online else bounds,
        warnings=[*warnings, *start.notes, *algorithm.cautions(spec)],
    )


def _start(config: Config, task: Task, plan: Plan) -> Start:
    algorithm = config.algorithm
    if config.run.init_from:
        start = warm_start(config, task)
    else:
        unfitted = () if task.data else needing_statistics(algorithm)
        start = Start(algorithm, fit_units(algorithm, task), unfitted=unfitted)
    if not start.unfitted or plan.warmup >= SHORTEST_WARMUP:
        return start
    note = (
        f"A warm-up of {count(plan.warmup, 'step')} is too short to measure the spread of "
        f"{' and '.join(f'{name}s' for name in start.unfitted)}, so they are not standardised. "
        f"Give --warmup-steps {SHORTEST_WARMUP} or more if they are far from ±1."
    )
    return dataclasses.replace(start, unfitted=(), notes=[*start.notes, note])


def _fill(
    algorithm: Algorithm, data: Dataset, units: Units, drawn: np.ndarray
) -> tuple[Replay, tuple[float, float] | None]:
    """The logs on the device, and the range of Q that their rewards allow."""
    if not isinstance(algorithm, ValueAlgorithm) or algorithm.imitates:
        return fill_replay(data, units, drawn, discount=None), None
    replay = fill_replay(data, units, drawn, algorithm.discount, algorithm.needs_returns)
    return replay, value_range(np.asarray(replay.rewards), data.terminal_rows(), algorithm.discount)


def _rounding_warning(data: Dataset, units: Units) -> list[str]:
    """Continuous logs are learned from as if each action had been its nearest choice."""
    if not isinstance(units.action, ChoiceTransform) or isinstance(data.action_space, Discrete):
        return []
    logged = data.actions[:: -(-data.num_steps // 10_000)]
    nearest = units.action.to_plant(units.action.to_network(logged).astype(int))
    spans = np.array([choices[-1] - choices[0] for choices in units.action.space.choices])
    moved = (np.abs(nearest.reshape(logged.shape) - logged) > 0.01 * spans).any(axis=1)
    if not moved.any():
        return []
    return [
        f"{moved.mean():.0%} of the logged actions lie between the policy's choices, and are "
        "learned from as if they were the nearest. More --bins bring them closer."
    ]


def _drawn_steps(algorithm: Algorithm, data: Dataset, seed: int) -> np.ndarray:
    """Which steps the algorithm can learn from; an error if it can use none."""
    drawn = np.ones(data.num_steps, bool)
    if isinstance(algorithm, ValueAlgorithm):
        if data.rewards is None and algorithm.needs_rewards:
            raise InputError(
                f"{algorithm.name} needs rewards, and the data has none. Add them, label it with "
                "--reward-from, or train bc or airl."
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


def _facts(data: Dataset) -> dict[str, Any]:
    scores = data.origin.reference_scores
    return {
        "sha256": fingerprint(data),
        "episodes": data.num_episodes,
        "steps": data.num_steps,
        "return_mean": None if data.rewards is None else float(data.episode_returns.mean()),
        "env": data.origin.env_id,
        "reference_scores": scores and list(scores),
    }
