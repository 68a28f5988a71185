"""A job: everything that a run needs, checked before anything is compiled or written."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from offbeat.algorithms.meta import MetaAlgorithm
from offbeat.base.errors import InputError, count
from offbeat.base.version import __version__
from offbeat.data.episodes import Episodes, Origin
from offbeat.data.limits import check_network
from offbeat.data.recut import thinned
from offbeat.dynamics.diagnosis import Diagnosis
from offbeat.dynamics.model import PlantModel
from offbeat.envs.family import overlap_warning
from offbeat.envs.info import EnvInfo
from offbeat.envs.make import EnvSource
from offbeat.learner.algorithm import Algorithm, Spec
from offbeat.learner.state import State
from offbeat.policy.adaptive import Adaptation, AdaptivePolicy
from offbeat.policy.history import HistoryPolicy
from offbeat.policy.policy import Policy
from offbeat.policy.reward import Reward
from offbeat.policy.skills import SkillPolicy
from offbeat.replay.buffer import OfflineBuffer
from offbeat.runs.config import Config
from offbeat.spaces.transforms import Scalers, first_part
from offbeat.training import labels, lessons, model_based
from offbeat.training.family import Tasks, with_skills
from offbeat.training.feed import streaming_warning
from offbeat.training.plan import Schedule, make_plan
from offbeat.training.task import Task
from offbeat.training.units import (
    SHORTEST_WARMUP,
    fit_units,
    needing_statistics,
    with_ending,
    with_history,
)
from offbeat.training.warm_start import Start, warm_start

_SAMPLED_STEPS = 100_000


@dataclass(frozen=True)
class Job:
    """Unless it is model-based, it holds no Dataset, so a file's arrays can be freed."""

    config: Config
    plan: Schedule
    spec: Spec
    units: Scalers
    unfitted: tuple[str, ...]  # the units that the warm-up in the simulator is yet to fit
    replay: OfflineBuffer | None  # the logs
    demos: Task | None  # kept, because the warm-up changes the units that they are held in
    weights: dict[str, np.ndarray]  # saved weights to start from
    env: EnvSource | None
    given_reward: Reward | None  # --reward-from's
    data_facts: dict[str, Any]
    column_names: tuple[tuple[str, ...] | None, tuple[str, ...] | None]
    labels: Mapping[str, tuple[str, ...]]
    value_range: tuple[float, float] | None  # of Q, in network units
    warnings: list[str]
    tasks: Tasks | None = None  # of meta-training
    skills: SkillPolicy | None = None  # Kant's, once it has them
    diagnosis: Diagnosis | None = None  # the logs of a model-based run
    model: PlantModel | None = None  # its model, unless that is yet to be fitted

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
        # What the user has settled about the columns holds for `evaluate` too.
        if self.diagnosis and self.config.model.changes():
            provenance["exogenous"] = self.diagnosis.exogenous or ["none"]
        algorithm, units = self.config.algorithm, self.units
        parts = algorithm.policy(state), units.observation, units.action
        if not isinstance(algorithm, MetaAlgorithm):
            named = *parts, *self.column_names, provenance, self.labels
            if units.history:
                return HistoryPolicy(*named, history=units.history)
            return (SkillPolicy if algorithm.given == "skill" else Policy)(*named)
        adaptation = Adaptation(
            units.reward.center,
            units.reward.scale / algorithm.reward_scale,
            algorithm.use_next_obs_in_context,
            getattr(algorithm, "skill_hold", 1),
        )
        provenance["tasks"] = self.tasks.marks if self.tasks else []
        return AdaptivePolicy(*parts, algorithm.encoder(state), adaptation, self.skills, provenance)

    def learned_reward(self, state: State) -> Reward | None:
        network = self.config.algorithm.reward(state)
        return Reward(network, self.units.observation, self.units.action) if network else None


def prepare(
    config: Config,
    data: Episodes | None,
    env: EnvSource | None,
    info: EnvInfo | None = None,
    units: Scalers | None = None,
    reward: Reward | None = None,
    skills: SkillPolicy | None = None,
    model: PlantModel | None = None,
) -> Job:
    """Check the job and convert any logs. A resumed run brings its own `units`."""
    config, plan = make_plan(config, has_logs=data is not None)
    if plan.online and info is None:
        raise InputError(
            f"{config.algorithm.name} needs a simulator to learn in. Give one with --env."
        )
    task = Task.of_data(data) if data else Task.of_env(cast(EnvInfo, info), config.data)
    if reward:
        labels.check_use(reward, config.algorithm, task)
    tasks = None
    if isinstance(config.algorithm, MetaAlgorithm):
        tasks = Tasks.draw(config.algorithm, cast(EnvSource, env), config.run.seed)
    if config.algorithm.picks_skills:
        config = with_skills(config, task, skills)
    task = lessons.ready(task, config, info, reward)
    diagnosis = model_based.diagnose(config, task, model) if config.algorithm.model_based else None
    start = Start(config.algorithm, units) if units else _start(config, task, plan)
    if diagnosis and not (units or config.run.init_from):
        start = Start(start.algorithm, model_based.with_memory(start.units, diagnosis))
    units = with_ending(start.units, (reward and reward.absorbing_reward) or 0.0)
    warm = bool(config.run.init_from)
    fine_tuning = config.online.online_steps is not None or plan.from_logs > 0
    if info:
        plain = (
            first_part(units.observation)
            if start.algorithm.given == "skill" or units.history
            else None
        )
        info.check_policy((plain or units.observation).space, units.action.space, "the policy")
    spec = Spec(
        observation_size=units.observation.size,
        action_size=units.action.space.size,
        steps=plan.updates,
        warm=warm,
        warm_critics=any(name.startswith("networks/critics") for name in start.weights),
        heads=units.action.heads,
        env_steps=plan.env_steps,
        fine_tuning=warm and fine_tuning and not config.algorithm.imitates,
        offline_steps=plan.offline_steps,
        columns=units.observation.widths,
        time_limit=(info.limit_override or info.time_limit) if info else None,
    )
    algorithm = start.algorithm.resolved(spec)
    check_network(algorithm.widths(spec), algorithm.batch_rows)
    if units.history:  # saved weights may have brought it
        config = dataclasses.replace(
            config, data=dataclasses.replace(config.data, history=units.history.steps)
        )
    if config.run.eval_episodes is None:
        config = config.with_run(eval_episodes=algorithm.usual_episodes)

    replay, bounds, warnings = None, None, _online_warnings(algorithm, plan, units, info)
    if task.data and diagnosis:
        # Its batches come from the model. A sample of the logs serves `is_familiar` and the report.
        sample = thinned(task.data, _SAMPLED_STEPS)
        replay, _ = lessons.fill(algorithm, sample, units, np.ones(sample.num_steps, bool))
        warnings[:0] = lessons.warnings(algorithm, task.data, units, warm)
        warnings += [
            *diagnosis.notes,
            *(model._validation.problems if model else diagnosis.obstacles),
        ]
    elif task.data:
        # Drawn again, because saved weights may have brought a --subsample of their own.
        drawn = lessons.drawn_steps(algorithm, task.data, config.run.seed)
        replay, bounds = lessons.fill(algorithm, task.data, units, drawn)
        warnings[:0] = lessons.warnings(algorithm, task.data, units, warm)
        warnings += streaming_warning(config, replay)
    elif config.run.device_memory:
        raise InputError("--device-memory is about logs, and there is no --data. Leave it out.")
    if algorithm.given and not spec.time_limit:
        warnings.append(
            f"The environment has no time limit, and the {algorithm.given} changes only between "
            "episodes. Unless they end by themselves, give --max-episode-steps."
        )
    if tasks and 0 < plan.steps <= len(tasks.training) * getattr(algorithm, "num_initial_steps", 0):
        warnings.append(
            "The random steps at the start use up the run, so the controller never acts. Raise "
            "--steps, or lower --num-train-tasks or --num-initial-steps."
        )
    if tasks and config.run.eval_episodes:
        warnings += overlap_warning(tasks.validation, tasks.marks)
    origin = data.origin if data else Origin()
    return Job(
        config=dataclasses.replace(config, algorithm=algorithm),
        plan=plan,
        spec=spec,
        units=units,
        unfitted=start.unfitted,
        replay=replay,
        demos=task if algorithm.imitates else None,
        weights=start.weights,
        env=env,
        given_reward=reward,
        data_facts=lessons.facts(data, config) if data else {},
        column_names=(origin.observation_names, origin.action_names),
        labels=origin.labels,
        # A simulator can pay more than the logs ever did.
        value_range=None if plan.online else bounds,
        warnings=[*warnings, *start.notes, *algorithm.cautions(spec)],
        tasks=tasks,
        skills=skills,
        diagnosis=diagnosis,
        model=model,
    )


def _start(config: Config, task: Task, plan: Schedule) -> Start:
    algorithm = config.algorithm
    if config.run.init_from:
        start = warm_start(config, task)
    else:
        # A discriminator sees the policy's states too, which spread far beyond an expert's.
        pooled = algorithm.imitates and plan.warmup >= SHORTEST_WARMUP
        unfitted = needing_statistics(algorithm) if pooled or not task.data else ()
        units, steps = fit_units(algorithm, task), config.data.history
        start = Start(algorithm, with_history(units, steps) if steps else units, unfitted=unfitted)
    if not start.unfitted or plan.epochs or plan.warmup >= SHORTEST_WARMUP:
        return start
    note = (
        f"A warm-up of {count(plan.warmup, 'step')} is too short to measure the spread of "
        f"{' and '.join(f'{name}s' for name in start.unfitted)}, so they are not standardised. "
        f"Give --warmup-steps {SHORTEST_WARMUP} or more if they are far from ±1."
    )
    return dataclasses.replace(start, unfitted=(), notes=[*start.notes, note])


def _online_warnings(
    algorithm: Algorithm, plan: Schedule, units: Scalers, info: EnvInfo | None
) -> list[str]:
    if not plan.online or info is None:
        return []
    warnings = info.bounds_warning(units.action.space)
    if getattr(algorithm, "needs_returns", False) and not (plan.offline_steps or plan.from_logs):
        warnings.append("--cal-ql bounds values on logged steps only, and this run draws none.")
    if plan.env_steps and plan.updates == plan.offline_steps:
        warnings.append(
            f"No update falls in the {plan.env_steps:,} steps in the simulator. Lower "
            "--warmup-steps, or raise --updates-per-step or the number of steps."
        )
    return warnings
