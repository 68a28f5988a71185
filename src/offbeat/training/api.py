"""Starting and resuming runs."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from offbeat.algorithms.registry import algorithm_class
from offbeat.base.errors import InputError, about
from offbeat.base.files import as_path
from offbeat.base.settings import flag
from offbeat.core.algorithm import Algorithm
from offbeat.data.adapt import adapt
from offbeat.data.dataset import Dataset
from offbeat.data.formats import stored
from offbeat.data.load import load
from offbeat.data.options import DataOptions
from offbeat.envs.info import EnvInfo
from offbeat.envs.make import EnvSource
from offbeat.runs import folder
from offbeat.runs.checkpoints import Checkpoint, load_latest
from offbeat.runs.config import Config, RunSettings
from offbeat.runs.folder import CONFIG_FILE, DATA_FILE, Run
from offbeat.training.job import prepare
from offbeat.training.offline import OfflineLoop
from offbeat.training.signals import stop_requests

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]


def train(
    algorithm: Algorithm,
    *,
    data: Dataset | PathLike,
    out: PathLike,
    env: EnvSource | None = None,
    steps: int = RunSettings.steps,
    seed: int = RunSettings.seed,
    init_from: PathLike | None = None,
    eval_every: int = RunSettings.eval_every,
    eval_episodes: int = RunSettings.eval_episodes,
    max_episode_steps: int | None = None,
    checkpoint_every: int = RunSettings.checkpoint_every,
    log_every: int = RunSettings.log_every,
    overwrite: bool = False,
    progress: bool = True,
) -> Run:
    """Learn a policy from logs, and write the run to the folder `out`.

    Args:
        algorithm: such as `offbeat.IQL(expectile=0.8)`.
        data: a dataset, or a path for `load_dataset`.
        env: a Gymnasium id or a factory. It gives the action bounds and the time limit, and the
            policy is evaluated in it. Learning never uses it.
        steps: gradient updates.
        init_from: a run, a checkpoint or a CORL checkpoint whose weights to start from.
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
    values: dict[str, Any] = {
        "data": None if isinstance(data, Dataset) else data,
        "env": env if isinstance(env, str) else None,
        "steps": steps,
        "seed": seed,
        "init_from": init_from,
        "eval_every": eval_every,
        "eval_episodes": eval_episodes,
        "max_episode_steps": max_episode_steps,
        "checkpoint_every": checkpoint_every,
        "log_every": log_every,
    }
    chosen = frozenset(algorithm.changed(*algorithm.fields()))
    config = Config(algorithm, RunSettings(**values), DataOptions(), chosen)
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
    env = config.run.env if env is None else env
    if env is None and config.run.max_episode_steps:
        raise InputError("--max-episode-steps is a simulator's limit. Give --env, or --time-limit.")
    if config.run.init_from is not None:
        source = as_path(config.run.init_from, "--init-from").resolve()
        if source == out.resolve() or source.is_relative_to(out.resolve() / folder.CHECKPOINTS):
            raise InputError("--init-from is the run that would be replaced. Give another --out.")
        config = _with_run(config, init_from=str(source))

    already_shown = dataset.warnings if dataset else []
    config, data = _gather_data(config, dataset, env)
    job = prepare(config, data, env)
    job.warnings[:0] = notes
    for warning in job.warnings:
        if warning not in already_shown:
            logger.warning(warning)

    with stop_requests() as stop, folder.locked(out):
        folder.check_free(out, overwrite)  # again, now that no other process can be here
        folder.clear(out)
        if config.run.data == DATA_FILE:
            stored.write(data, out / DATA_FILE)
        del data  # the device has its own copy
        folder.write_config(out, job.config.to_dict())
        run = Run(out)
        OfflineLoop(job, run, None).finish(stop, progress)
    return run


def resume(run: PathLike, *, env: EnvSource | None = None, progress: bool = True) -> Run:
    """Finish an interrupted run, exactly as if it had never stopped. A finished one is left alone.

    Args:
        env: for a run that was started with an environment factory, which no file can hold.
            Without it, such a run goes on without evaluations.
    """
    run = Run(run)
    if run.finished:
        return run
    with stop_requests() as stop, folder.locked(run.path):
        values = run.config
        with about(run.path / CONFIG_FILE):
            config = Config.from_dict(algorithm_class(values.get("algorithm")), values)
        checkpoint = load_latest(run.path)
        env = config.run.env if env is None else env
        if not config.run.data:
            raise InputError(f"{run.path / CONFIG_FILE} names no data. Set `data` to the logs.")
        data = load(run.path / config.run.data, config.data, _describe(config, env))
        job = prepare(config, data, env, checkpoint.units if checkpoint else None)
        del data
        if checkpoint:
            _check_unchanged(checkpoint, job.config, job.data_facts["sha256"], run)
            if env is None and checkpoint.ledger.best_step is not None:
                logger.warning("Going on without evaluations: pass the factory to resume(env=...).")
        OfflineLoop(job, run, checkpoint).finish(stop, progress)
    return run


def _gather_data(
    config: Config, dataset: Dataset | None, env: EnvSource | None
) -> tuple[Config, Dataset]:
    """The data, and a config that finds it again: in its file if possible, else in the run."""
    info = _describe(config, env)
    if dataset is not None:
        data = adapt(dataset, DataOptions(), info)
    elif config.run.data:
        data = load(config.run.data, config.data, info)
    else:
        raise InputError(f"{config.algorithm.name} learns from logs. Give them with --data.")
    recipe = data.recipe
    # What a factory, or some other environment, said about the data cannot be asked again.
    if recipe and not callable(env) and recipe.env in (None, env):
        return dataclasses.replace(_with_run(config, data=recipe.path), data=recipe.options), data
    return dataclasses.replace(_with_run(config, data=DATA_FILE), data=DataOptions()), data


def _describe(config: Config, env: EnvSource | None) -> EnvInfo | None:
    if env is None:
        return None
    return dataclasses.replace(EnvInfo.probe(env), limit_override=config.run.max_episode_steps)


def _with_run(config: Config, **changes: Any) -> Config:
    return dataclasses.replace(config, run=dataclasses.replace(config.run, **changes))


def _check_unchanged(checkpoint: Checkpoint, config: Config, fingerprint: str, run: Run) -> None:
    if fingerprint != checkpoint.data_fingerprint:
        raise InputError(
            f"{config.run.data} has changed since the run began. Put the original back, or start "
            f"a new run from these weights with --init-from {run.path}."
        )
    now = config.to_dict()
    for key in ("steps", "seed", *config.algorithm.fields()):
        if now[key] != (then := checkpoint.config.get(key, now[key])):
            raise InputError(
                f"{run.path / CONFIG_FILE} has {key}: {now[key]}, but the run began with {then}. "
                f"Change it back, or start a new run with --init-from {run.path} {flag(key)} ..."
            )
