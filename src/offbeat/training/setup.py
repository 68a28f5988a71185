"""Setting a run up, to start it or to resume it. It compiles nothing and writes nothing."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from offbeat.base.errors import InputError, about, listing
from offbeat.base.files import as_path
from offbeat.base.settings import flag
from offbeat.data.episodes import Episodes
from offbeat.data.limits import check_network, check_replay
from offbeat.data.load import load
from offbeat.envs.info import EnvInfo
from offbeat.envs.make import EnvSource, resolved, with_kwargs
from offbeat.learner.algorithm import Spec
from offbeat.learner.device import check_precision, choose, unused_gpu_warning
from offbeat.policy.reward import REWARD_FILE, Reward, load_reward
from offbeat.runs import folder
from offbeat.runs.checkpoints import Checkpoint
from offbeat.runs.config import OTHER_RUNS, Config
from offbeat.runs.loggers import check_loggers
from offbeat.training import datasets
from offbeat.training.configs import refuse_unused
from offbeat.training.context import SetupInputs
from offbeat.training.device_loader import streaming_warning
from offbeat.training.in_model import refuse_unrewarded, with_model_defaults
from offbeat.training.job import Job
from offbeat.training.problem import Problem
from offbeat.training.regimes.base import Regime
from offbeat.training.regimes.registry import regime_class
from offbeat.training.scalers import with_ending, with_rate_limit
from offbeat.training.schedule import learns_online
from offbeat.training.warm_start import Initialization, reading_once, saved_checkpoint


@dataclass(frozen=True)
class Setup:
    config: Config  # as it was given, but with whole paths to the dataset and any other runs
    data: Episodes | None
    regime: Regime
    job: Job
    warnings: list[str]


@reading_once()
def set_up(
    config: Config,
    out: Path,
    data: Episodes | None = None,
    env: EnvSource | None = None,
    progress: bool = False,
    resuming: bool = False,
    checkpoint: Checkpoint | None = None,
) -> Setup:
    """`data` and `env` stand in for the config's own. A resumed run's config is complete."""
    check_precision()
    choose(config.run.device)
    notes, env = unused_gpu_warning(config.run.device), config.run.env if env is None else env
    env = resolved(env)
    online = learns_online(config, has_data=bool(data or config.run.data))
    if resuming:
        _check_resumable(config, out, env, online)
    else:
        notes[:0] = check_loggers(config.loggers)
        refuse_unused(config, *["data"] * bool(data))
        if env is None and config.run.max_episode_steps:
            raise InputError(
                "--max-episode-steps is a simulator's limit. Give --env, or --time-limit."
            )
        config = _with_saved_limits(_with_whole_paths(config, out))

    configured = None if resuming and not env else with_kwargs(env, config.run.env_kwargs)
    limit = config.run.max_episode_steps
    info = (
        dataclasses.replace(EnvInfo.probe(configured), limit_override=limit) if configured else None
    )
    if info and info.model and not resuming:
        config, taken = with_model_defaults(config, info, online)
        notes += taken
    inputs = SetupInputs(out, env, configured, info, progress, resuming, checkpoint)
    regime = regime_class(config.algorithm, online)(config, inputs)
    reward = _given_reward(config, inputs)  # before the dataset, which is slow to read
    if not resuming:
        config, data = regime.find_dataset(config, data)
        refuse_unused(config)  # again, since the dataset may have brought options
    elif data is None and config.run.data:
        data = load([out / name for name in config.run.data], config.data, info, progress)

    job, warnings = _make_job(config, data, reward or _given_reward(config, inputs), regime)
    if checkpoint:
        _check_unchanged(checkpoint, job, out)
    return Setup(config, data, regime, job, notes + warnings)


def _make_job(
    config: Config, data: Episodes | None, reward: Reward | None, regime: Regime
) -> tuple[Job, list[str]]:
    inputs, info = regime.inputs, regime.inputs.info
    schedule = regime.schedule(config, has_data=data is not None)
    if schedule.online and info is None:
        raise InputError(
            f"{config.algorithm.name} needs a simulator to learn in. Give one with --env."
        )
    problem = Problem.of_data(data) if data else Problem.of_env(cast(EnvInfo, info), config.data)
    model = info.model if info else None
    if model and schedule.online and model.logs.rewards is None and not reward:
        refuse_unrewarded(config.algorithm)
    if reward:
        problem = datasets.relabelled(problem, reward, config.algorithm)
    algorithm, problem = regime.check(config, problem)
    config = dataclasses.replace(config, algorithm=algorithm)
    if inputs.checkpoint:
        start = Initialization(algorithm, inputs.checkpoint.scalers)
    else:
        start = regime.initialize(config, problem, schedule)
        # The dataset's share is of the batch size, which a saved run may just have decided.
        inherited = dataclasses.replace(config, algorithm=start.algorithm)
        schedule = regime.schedule(inherited, has_data=data is not None)
        start = dataclasses.replace(start, scalers=with_rate_limit(start.scalers, config, problem))
    scalers = with_ending(start.scalers, (reward and reward.absorbing_reward) or 0.0)
    if info:
        info.check_policy(scalers.own_observation.space, scalers.action.space, "the policy")

    spec = Spec(
        observation_size=scalers.observation.size,
        action_size=scalers.action.spec.size,
        steps=schedule.updates,
        warm=bool(config.run.init_from),
        warm_critics=any(name.startswith("networks/critics") for name in start.weights),
        heads=scalers.action.spec.heads,
        env_steps=schedule.env_steps,
        fine_tuning=bool(config.run.init_from) and schedule.fine_tunes,
        offline_steps=schedule.offline_steps,
        columns=scalers.observation.widths,
        time_limit=(info.limit_override or info.time_limit) if info else None,
        limits=len(set(config.run.keep or ())),
    )
    algorithm, episodes = start.algorithm._resolved(spec), config.run.eval_episodes
    check_network(algorithm.widths(spec), algorithm._sampling.batch_size)
    check_replay(regime.replay_bytes(config, schedule, spec))
    config = dataclasses.replace(config, algorithm=algorithm).with_values(
        **schedule.settings,
        history=scalers.history.steps if scalers.history else config.data.history,  # or a saved one
        eval_episodes=algorithm._usual_episodes if episodes is None else episodes,
    )

    buffer, value_range = None, None
    if problem.data:
        buffer, value_range = regime.offline_buffer(config, problem.data, scalers)
    elif config.run.device_memory:
        raise InputError("--device-memory is about logs, and there is no --data. Leave it out.")
    job = Job(
        config,
        schedule,
        spec,
        scalers,
        start.unfitted,
        start.weights,
        inputs.env,
        reward,
        buffer,
        problem.origin,
        datasets.facts(data, config) if data else model.reading if model else {},
        None if schedule.online else value_range,  # a simulator can pay more than the logs did
        in_model=bool(info and info.is_model),
    )
    warnings = regime.warnings(job, problem.data) + streaming_warning(config, buffer)
    if schedule.online and info:
        warnings += info.bounds_warning(scalers.action.space)
    warnings += model.warnings if model else []
    return job, [
        *warnings,
        *regime.limit_warnings(job, problem),
        *start.notes,
        *algorithm._cautions(spec),
    ]


def _with_saved_limits(config: Config) -> Config:
    """The limits of the `--init-from` run hold on, unless others are given."""
    saved = saved_checkpoint(config.run.init_from) if config.run.init_from else None
    open_ = {"max_move", "keep"} - {*config.chosen, *config.run.changes()}
    return config.with_values(**{n: saved.config.get(n) for n in open_}) if saved else config


def _given_reward(config: Config, inputs: SetupInputs) -> Reward | None:
    """A run keeps a copy, unless it was killed before it could."""
    if not config.run.reward_from:
        return None
    copied = inputs.resuming and (inputs.out / REWARD_FILE).exists()
    with about("--reward-from"):
        return load_reward(inputs.out if copied else config.run.reward_from)


def _with_whole_paths(config: Config, out: Path) -> Config:
    """The config with absolute paths to other runs, none of which the new run would replace."""
    values = config.to_dict()
    paths = {
        n: as_path(values[n], flag(n)).resolve() for n in OTHER_RUNS if values.get(n) is not None
    }
    if config.run.env and (model := Path(resolved(config.run.env))).is_absolute():
        paths["env"] = model
    for name, path in paths.items():
        if folder.would_replace(out, path):
            raise InputError(f"{flag(name)} is the run that would be replaced. Give another --out.")
    return config.with_values(**{name: str(path) for name, path in paths.items()})


def _check_resumable(config: Config, out: Path, env: EnvSource | None, online: bool) -> None:
    if not online and not config.run.data:
        raise InputError(f"{out / folder.CONFIG_FILE} names no data. Set `data` to the logs.")
    if online and env is None:
        raise InputError(
            f"{out} learns in an environment that a Python function made. Go on with "
            "offbeat.resume(run, env=that_function)."
        )


def _check_unchanged(checkpoint: Checkpoint, job: Job, out: Path) -> None:
    config, now = job.config, job.config.to_dict()
    keys = ["steps", "seed", "history", "max_move", "keep"]
    keys += [*config.online.fields(), *config.algorithm.fields()]
    if other_data := job.data_facts.get("sha256", "") != checkpoint.data_fingerprint:
        keys += [*config.data.fields(), "env", "env_kwargs", "max_episode_steps"]  # they shape it
    for key in keys:
        if now.get(key) != (then := checkpoint.config.get(key, now.get(key))):
            raise InputError(
                f"{out / folder.CONFIG_FILE} has {key}: {now.get(key)}, but the run began with "
                f"{then}. Change it back, or start a new run with --init-from {out} "
                f"{flag(key)} ..."
            )
    if other_data:
        older = "check_sentinels" not in checkpoint.config
        misread = ", or the offbeat of that time misread it" * older
        raise InputError(
            f"{listing(config.run.data or ())} has changed since the run began{misread}. Put the "
            f"original back, or start a new run from these weights with --init-from {out}."
        )
