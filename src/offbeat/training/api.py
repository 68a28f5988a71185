"""Starting and resuming runs."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from offbeat.algorithms.registry import algorithm_class
from offbeat.base.errors import InputError, Interrupted, about, listing
from offbeat.base.files import as_path
from offbeat.base.settings import flag
from offbeat.base.signals import stop_requests
from offbeat.core.algorithm import Algorithm
from offbeat.data.dataset import Dataset
from offbeat.data.formats import stored
from offbeat.data.load import is_frame, load, load_dataset
from offbeat.data.options import DataOptions
from offbeat.envs.info import EnvInfo
from offbeat.envs.make import EnvSource, with_kwargs
from offbeat.envs.simulator import EnvironmentFailure
from offbeat.policy.policy import POLICY_FILE
from offbeat.policy.reward import REWARD_FILE, load_reward
from offbeat.policy.skills import SkillPolicy
from offbeat.runs import folder
from offbeat.runs.checkpoints import Checkpoint, load_latest
from offbeat.runs.config import Config, OnlineSettings, RunSettings, SkillSettings, refuse_idle
from offbeat.runs.folder import CONFIG_FILE, DATA_FILE, SKILLS, Run
from offbeat.training.discovery import DiscoveryLoop
from offbeat.training.family import discovery_config, given_skills
from offbeat.training.job import Job, prepare
from offbeat.training.logs import gather_logs, with_saved_reward
from offbeat.training.loop import Loop, resume_hint
from offbeat.training.meta import MetaLoop
from offbeat.training.offline import OfflineLoop
from offbeat.training.online import OnlineLoop
from offbeat.training.plan import learns_online

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]


def train(
    algorithm: Algorithm,
    *,
    out: PathLike,
    data: Any = None,
    env: EnvSource | None = None,
    steps: int | None = None,
    seed: int = RunSettings.seed,
    init_from: PathLike | None = None,
    reward_from: PathLike | None = None,
    env_kwargs: dict[str, Any] | None = None,
    eval_every: int = RunSettings.eval_every,
    eval_episodes: int | None = None,
    max_episode_steps: int | None = None,
    checkpoint_every: int = RunSettings.checkpoint_every,
    log_every: int = RunSettings.log_every,
    online_steps: int | None = None,
    logs_share: float | None = None,
    num_envs: int = OnlineSettings.num_envs,
    warmup_steps: int | None = None,
    updates_per_step: float = OnlineSettings.updates_per_step,
    update_every: int | None = None,
    replay_size: int = OnlineSettings.replay_size,
    history: int = 0,
    skills: PathLike | None = None,
    skill_steps: int | None = None,
    skill_env: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Run:
    """Learn a policy from logs, in a simulator or both, and write the run to the folder `out`.

    Args:
        algorithm: such as `offbeat.IQL(expectile=0.8)` or `offbeat.SAC()`.
        data: a dataset, or anything that `load_dataset` reads without options.
        env: a Gymnasium id or a factory. A run on logs alone takes only the action bounds, the
            time limit and its evaluations from it.
        steps: gradient updates on logs, or steps in `env` for a run that learns there from the
            start. By default 50,000, or 0 before fine-tuning.
        init_from: a run, a checkpoint or a CORL checkpoint whose weights to start from.
        reward_from: an airl run or a reward file, whose reward replaces that of `env` and `data`.
        env_kwargs: settings for the environment's constructor.
        online_steps: fine-tune for this many steps in `env`.
        skills: for Kant, a diayn run or policy file. Without it, DIAYN is trained first.
        overwrite: replace a run that `out` already holds.
        progress: show progress on standard error.

    The other arguments are the flags of `offbeat train`.

    Raises:
        InputError: before anything is compiled or written.
        DivergedError: when a loss turns NaN or infinite.
        KeyboardInterrupt: on Ctrl-C or SIGTERM, after a checkpoint.
    """
    if not isinstance(algorithm, Algorithm):
        raise InputError(f"algorithm must be an instance such as offbeat.IQL(), not {algorithm!r}.")
    if any(map(is_frame, data if isinstance(data, list | tuple) else [data])):
        data = load_dataset(data, env=with_kwargs(env, env_kwargs), progress=progress)
    values: dict[str, Any] = {
        "data": None if isinstance(data, Dataset) else data,
        "env": env if isinstance(env, str) else None,
        "steps": steps,
        "seed": seed,
        "init_from": init_from,
        "reward_from": reward_from,
        "env_kwargs": env_kwargs,
        "eval_every": eval_every,
        "eval_episodes": eval_episodes,
        "max_episode_steps": max_episode_steps,
        "checkpoint_every": checkpoint_every,
        "log_every": log_every,
    }
    chosen = frozenset(algorithm.changed(*algorithm.fields()))
    online = OnlineSettings(
        online_steps=online_steps,
        logs_share=logs_share,
        num_envs=num_envs,
        warmup_steps=warmup_steps,
        updates_per_step=updates_per_step,
        update_every=update_every,
        replay_size=replay_size,
    )
    origins: dict[str, Any] = {"skills": skills, "skill_steps": skill_steps, "skill_env": skill_env}
    config = Config(
        algorithm,
        RunSettings(**values),
        DataOptions(history=history),
        chosen,
        online,
        SkillSettings(**origins),
    )
    dataset = data if isinstance(data, Dataset) else None
    return start(
        config, as_path(out, "--out"), dataset, env, overwrite=overwrite, progress=progress
    )


def start(
    config: Config,
    out: Path,
    dataset: Dataset | None = None,
    env: EnvSource | None = None,
    notes: Sequence[str] = (),
    overwrite: bool = False,
    progress: bool = True,
) -> Run:
    """Run `config`. A `dataset` or `env` stands in for the config's own."""
    folder.check_free(out, overwrite)
    refuse_idle(config, has_logs=dataset is not None)
    given_env = config.run.env if env is None else env
    env = with_kwargs(given_env, config.run.env_kwargs)
    if env is None and config.run.max_episode_steps:
        raise InputError("--max-episode-steps is a simulator's limit. Give --env, or --time-limit.")
    config, reward = with_saved_reward(_with_whole_paths(config, out)), None
    if config.run.reward_from:
        with about("--reward-from"):
            reward = load_reward(config.run.reward_from)

    already_shown = dataset.warnings if dataset else []
    info = _describe(config, env)
    config, data = gather_logs(config, dataset, env, info, progress)
    refuse_idle(config, has_logs=False)  # again, since the logs may have brought options
    job = prepare(config, data, env, info, reward=reward, skills=given_skills(config))
    finds_skills = job.config.algorithm.picks_skills and not job.skills
    if finds_skills and (out / SKILLS).exists() and not folder.has_own_skills(out):
        raise InputError(
            f"{out / SKILLS} is in the way of the skills that this run would find. Give it with "
            "--skills, or give another --out."
        )
    job.warnings[:0] = notes
    for warning in job.warnings:
        if warning not in already_shown:
            logger.warning(warning)

    with stop_requests() as stop, folder.locked(out):
        folder.check_free(out, overwrite)  # again, now that no other process can be here
        folder.clear(out)
        if data and config.run.data == (DATA_FILE,):
            stored.write(data, out / DATA_FILE)
        del data  # the device has its own copy
        folder.write_config(out, job.config.to_dict())
        if reward:  # a copy, so that resuming does not depend on the other run
            reward.save(out / REWARD_FILE)
        run = Run(out)
        job = _with_found_skills(job, run, given_env, progress)
        _loop(job)(job, run, None).finish(stop, progress)
    return run


def resume(run: PathLike, *, env: EnvSource | None = None, progress: bool = True) -> Run:
    """Finish an interrupted run as if it had never stopped. A finished one is left alone.

    Args:
        env: for a run that was started with an environment factory, which no file can hold.
            Without it, a run on logs alone goes on without evaluations.
    """
    run = Run(run)
    if run.finished:
        return run
    with stop_requests() as stop, folder.locked(run.path):
        values = run.config
        with about(run.path / CONFIG_FILE):
            config = Config.from_dict(algorithm_class(values.get("algorithm")), values)
        checkpoint = load_latest(run.path)
        given_env = config.run.env if env is None else env
        env = given_env and with_kwargs(given_env, config.run.env_kwargs)
        online = learns_online(config, has_logs=bool(config.run.data))
        if not online and not config.run.data:
            raise InputError(f"{run.path / CONFIG_FILE} names no data. Set `data` to the logs.")
        if online and env is None:
            raise InputError(
                f"{run.path} learns in an environment that a Python function made. Go on with "
                "offbeat.resume(run, env=that_function)."
            )
        info = _describe(config, env)
        paths = [run.path / name for name in config.run.data or ()]
        data = load(paths, config.data, info, progress) if paths else None
        reward = None
        if config.run.reward_from:
            if not (run.path / REWARD_FILE).exists():  # killed before it was copied
                load_reward(config.run.reward_from).save(run.path / REWARD_FILE)
            reward = load_reward(run.path)
        skills = getattr(checkpoint.policy, "_skills", None) if checkpoint else given_skills(config)
        units = checkpoint.units if checkpoint else None
        job = prepare(config, data, env, info, units, reward, skills)
        del data
        if checkpoint:
            _check_unchanged(checkpoint, job, run)
            if env is None and checkpoint.ledger.best_step is not None:
                logger.warning("Going on without evaluations: pass the factory to resume(env=...).")
        job = _with_found_skills(job, run, given_env, progress)
        _loop(job)(job, run, checkpoint).finish(stop, progress)
    return run


def _with_whole_paths(config: Config, out: Path) -> Config:
    """The config with absolute paths to other runs, none of which the new run would replace."""
    run_path = out.resolve()
    replaced = [run_path / folder.CHECKPOINTS, *[run_path / SKILLS] * folder.has_own_skills(out)]
    for part, name in ("run", "init_from"), ("run", "reward_from"), ("skills", "skills"):
        settings = getattr(config, part)
        if (given := getattr(settings, name)) is not None:
            source = as_path(given, flag(name)).resolve()
            own = source in (run_path, run_path / REWARD_FILE, run_path / POLICY_FILE)
            if own or any(map(source.is_relative_to, replaced)):
                raise InputError(
                    f"{flag(name)} is the run that would be replaced. Give another --out."
                )
            settings = dataclasses.replace(settings, **{name: str(source)})
            config = dataclasses.replace(config, **{part: settings})
    return config


def _with_found_skills(job: Job, run: Run, env: EnvSource | None, progress: bool) -> Job:
    """If Kant was given no skills, start or finish the DIAYN run inside its folder."""
    if job.skills or not job.config.algorithm.picks_skills:
        return job
    place, env = run.path / SKILLS, job.config.skills.skill_env or env
    hint = resume_hint(job, run)
    try:
        if (place / CONFIG_FILE).exists():
            found = resume(place, env=env, progress=progress)
        else:
            found = start(discovery_config(job.config), place, env=env, progress=progress)
    except Interrupted:
        raise Interrupted(f"Stopped while finding skills. {hint}") from None
    except EnvironmentFailure as error:
        what = str(error).rpartition(" Go on with")[0] or f"{error}."
        raise EnvironmentFailure(f"finding skills, {what} {hint}") from error.__cause__
    return dataclasses.replace(job, skills=cast(SkillPolicy, found.policy))


def _loop(job: Job) -> type[Loop]:
    if job.config.algorithm.given:
        return MetaLoop if job.plan.epochs else DiscoveryLoop
    return OnlineLoop if job.plan.online else OfflineLoop


def _describe(config: Config, env: EnvSource | None) -> EnvInfo | None:
    if env is None:
        return None
    return dataclasses.replace(EnvInfo.probe(env), limit_override=config.run.max_episode_steps)


def _check_unchanged(checkpoint: Checkpoint, job: Job, run: Run) -> None:
    config = job.config
    if job.data_facts.get("sha256", "") != checkpoint.data_fingerprint:
        raise InputError(
            f"{listing(config.run.data or ())} has changed since the run began. Put the original "
            "back, or start "
            f"a new run from these weights with --init-from {run.path}."
        )
    now = config.to_dict()
    for key in ("steps", "seed", "history", *config.online.fields(), *config.algorithm.fields()):
        if now.get(key) != (then := checkpoint.config.get(key, now.get(key))):
            raise InputError(
                f"{run.path / CONFIG_FILE} has {key}: {now.get(key)}, but the run began with "
                f"{then}. Change it back, or start a new run with --init-from {run.path} "
                f"{flag(key)} ..."
            )
    if job.tasks and job.tasks.marks != checkpoint.policy.provenance["tasks"]:
        raise InputError(
            "the family gives other training tasks than when the run began. Have draw_tasks use "
            f"only the generator that it is given, or start anew with --init-from {run.path}."
        )
