"""Checking, starting and resuming a run."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import jax

from offbeat.algorithms.registry import algorithm_class
from offbeat.base.errors import InputError, Interrupted, about, listing
from offbeat.base.files import as_path
from offbeat.base.settings import flag
from offbeat.base.signals import stop_requests
from offbeat.base.yaml_file import read_yaml
from offbeat.data.checks import find_warnings
from offbeat.data.episodes import Episodes
from offbeat.data.formats import stored
from offbeat.data.load import load
from offbeat.dynamics.model import PlantModel, load_model
from offbeat.dynamics.settings import MODEL_FILE
from offbeat.envs.info import EnvInfo
from offbeat.envs.make import EnvSource, with_kwargs
from offbeat.envs.simulator import EnvironmentFailure
from offbeat.learner.device import choose, unused_gpu_warning
from offbeat.policy.policy import POLICY_FILE
from offbeat.policy.reward import REWARD_FILE, load_reward
from offbeat.policy.skills import SkillPolicy
from offbeat.runs import folder
from offbeat.runs.checkpoints import Checkpoint, load_latest
from offbeat.runs.config import (
    OTHER_RUNS,
    Config,
    refuse_idle,
)
from offbeat.runs.folder import CONFIG_FILE, DATA_FILE, SKILLS, Run
from offbeat.runs.loggers import check_loggers
from offbeat.training.discovery import DiscoveryLoop
from offbeat.training.family import discovery_config, given_skills
from offbeat.training.host import RunContext
from offbeat.training.job import Job, prepare
from offbeat.training.logs import gather_logs, with_saved_reward
from offbeat.training.loop import Loop, resume_hint
from offbeat.training.meta import MetaLoop
from offbeat.training.model_loop import ModelLoop
from offbeat.training.offline import OfflineLoop
from offbeat.training.online import OnlineLoop
from offbeat.training.plan import learns_online
from offbeat.training.warm_start import reading_once

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Checked:
    config: Config  # as it was given, but with whole paths to the logs and any other runs
    job: Job
    data: Episodes | None


@reading_once()
def check(
    config: Config, out: Path, dataset: Episodes | None, env: EnvSource | None, progress: bool
) -> Checked:
    """All that can be refused without compiling or writing anything."""
    choose(config.run.device)
    notes = check_loggers(config.loggers) + unused_gpu_warning(config.run.device)
    refuse_idle(config, has_logs=dataset is not None)
    env = with_kwargs(config.run.env if env is None else env, config.run.env_kwargs)
    if env is None and config.run.max_episode_steps:
        raise InputError("--max-episode-steps is a simulator's limit. Give --env, or --time-limit.")
    config, reward = with_saved_reward(_with_whole_paths(config, out)), None
    if config.run.reward_from:
        with about("--reward-from"):
            reward = load_reward(config.run.reward_from)

    info = _describe(config, env)
    model = _given_model(config)
    config, data = gather_logs(config, dataset, env, info, progress, model)
    refuse_idle(config, has_logs=False)  # again, since the logs may have brought options
    job = prepare(config, data, env, info, reward=reward, skills=given_skills(config), model=model)
    finds_skills = job.config.algorithm.picks_skills and not job.skills
    if finds_skills and (out / SKILLS).exists() and not folder.has_own_skills(out):
        raise InputError(
            f"{out / SKILLS} is in the way of the skills that this run would find. Give it with "
            "--skills, or give another --out."
        )
    if job.diagnosis and (out / MODEL_FILE).exists() and not folder.has_own_model(out):
        raise InputError(f"{out / MODEL_FILE} is in the way of this run's own. Give another --out.")
    job.warnings[:0] = notes
    return Checked(config, job, data)


def start(
    config: Config,
    out: Path,
    dataset: Episodes | None = None,
    env: EnvSource | None = None,
    notes: Sequence[str] = (),
    overwrite: bool = False,
    host: RunContext = RunContext(),
) -> Run:
    """Run `config`. A `dataset` or `env` stands in for the config's own."""
    folder.check_free(out, overwrite)
    with jax.default_device(choose(config.run.device)):
        checked = check(config, out, dataset, env, host.progress)
        job = checked.job
        job.warnings[:0] = notes
        for warning in job.warnings:
            if not (dataset and warning in find_warnings(dataset)):  # loading it has shown those
                logger.warning(warning)

        with stop_requests() as stop, folder.locked(out):
            folder.check_free(out, overwrite)  # again, now that no other process can be here
            folder.clear(out)
            if checked.data and job.config.run.data == (DATA_FILE,):
                stored.write(checked.data, out / DATA_FILE)
            del checked  # the job has its own copy of the logs
            folder.write_config(out, job.config.to_dict())
            if job.given_reward:  # a copy, so that resuming does not depend on the other run
                job.given_reward.save(out / REWARD_FILE)
            run = Run(out)
            job = _with_found_skills(job, run, job.config.run.env if env is None else env, host)
            _loop(job)(job, run, None, host).finish(stop)
    return run


def resume_run(
    run: Run,
    env: EnvSource | None,
    device: str | None,
    host: RunContext,
    data: Episodes | None = None,
    checkpoint_every: int | None = None,
) -> Run:
    """Finish the run. `data` is the logs that its config names, if they are read already."""
    if run.finished:
        return run
    with about(run.path / CONFIG_FILE):
        values = read_yaml(run.path / CONFIG_FILE)
        config = Config.from_dict(algorithm_class(values.get("algorithm")), values)
    config = config.with_run(device=device or config.run.device)
    if checkpoint_every is not None:
        config = config.with_run(checkpoint_every=checkpoint_every)
    chosen = choose(config.run.device)
    with stop_requests() as stop, folder.locked(run.path), jax.default_device(chosen):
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
        if data is None and (paths := [run.path / name for name in config.run.data or ()]):
            data = load(paths, config.data, info, host.progress)
        reward = None
        if config.run.reward_from:
            if not (run.path / REWARD_FILE).exists():  # killed before it was copied
                load_reward(config.run.reward_from).save(run.path / REWARD_FILE)
            reward = load_reward(run.path)
        skills = getattr(checkpoint.policy, "_skills", None) if checkpoint else given_skills(config)
        units = checkpoint.units if checkpoint else None
        model = load_model(run.path) if (run.path / MODEL_FILE).exists() else _given_model(config)
        job = prepare(config, data, env, info, units, reward, skills, model)
        del data
        for warning in unused_gpu_warning(config.run.device):
            logger.warning(warning)
        if checkpoint:
            _check_unchanged(checkpoint, job, run)
            if env is None and checkpoint.ledger.best_step is not None:
                logger.warning("Going on without evaluations: pass the factory to resume(env=...).")
        job = _with_found_skills(job, run, given_env, host)
        _loop(job)(job, run, checkpoint, host).finish(stop)
    return run


def _with_whole_paths(config: Config, out: Path) -> Config:
    """The config with absolute paths to other runs, none of which the new run would replace."""
    run_path = out.resolve()
    replaced = [run_path / folder.CHECKPOINTS, *[run_path / SKILLS] * folder.has_own_skills(out)]
    for part, name in zip(("run", "run", "skills", "model"), OTHER_RUNS, strict=True):
        settings = getattr(config, part)
        if (given := getattr(settings, name)) is not None:
            source = as_path(given, flag(name)).resolve()
            own = source in (
                run_path,
                run_path / REWARD_FILE,
                run_path / POLICY_FILE,
                run_path / MODEL_FILE,
            )
            if own or any(map(source.is_relative_to, replaced)):
                raise InputError(
                    f"{flag(name)} is the run that would be replaced. Give another --out."
                )
            settings = dataclasses.replace(settings, **{name: str(source)})
            config = dataclasses.replace(config, **{part: settings})
    return config


def _with_found_skills(job: Job, run: Run, env: EnvSource | None, host: RunContext) -> Job:
    """If Kant was given no skills, start or finish the DIAYN run inside its folder."""
    if job.skills or not job.config.algorithm.picks_skills:
        return job
    place, env = run.path / SKILLS, job.config.skills.skill_env or env
    hint, host = resume_hint(job, run), dataclasses.replace(host, callback=None)
    try:
        if (place / CONFIG_FILE).exists():
            found = resume_run(Run(place), env, job.config.run.device, host)
        else:
            found = start(discovery_config(job.config), place, env=env, host=host)
    except Interrupted:
        raise Interrupted(f"Stopped while finding skills. {hint}") from None
    except EnvironmentFailure as error:
        what = str(error).rpartition(" Go on with")[0] or f"{error}."
        raise EnvironmentFailure(f"finding skills, {what} {hint}") from error.__cause__
    return dataclasses.replace(job, skills=cast(SkillPolicy, found.policy))


def _given_model(config: Config) -> PlantModel | None:
    with about("--model"):
        return load_model(config.model.model) if config.model.model else None


def _loop(job: Job) -> type[Loop]:
    if job.config.algorithm.model_based:
        return ModelLoop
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
