"""Finding a new run's dataset, and a way for the run to find it again."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from offbeat.base.errors import InputError, listing
from offbeat.base.settings import flag
from offbeat.data.adapt import adapt
from offbeat.data.episodes import Episodes
from offbeat.data.load import load
from offbeat.data.options import TABLE_OPTIONS, DataOptions, UnknownRolesError
from offbeat.policy.reward import REWARD_FILE
from offbeat.runs.config import Config, RunSettings
from offbeat.runs.folder import DATA_FILE
from offbeat.training.context import SetupInputs
from offbeat.training.warm_start import run_of, saved_checkpoint

logger = logging.getLogger(__name__)


def find_dataset(
    config: Config,
    data: Episodes | None,
    inputs: SetupInputs,
    saved_options: Mapping[str, Any] | None = None,
) -> tuple[Config, Episodes | None]:
    """Any dataset, and a config that finds it again: in its files if possible, else in the run.

    `saved_options` are those that an earlier command read the same table with.
    """
    algorithm, env = config.algorithm, inputs.env
    fine_tuning = config.run.init_from and config.online.online_steps is not None
    if data is not None:
        data = adapt(data, DataOptions(history=config.data.history), inputs.info)
    elif config.run.data:
        data = _load(config, inputs, saved_options)
    elif algorithm.learns_from == "logs" and not fine_tuning:
        raise InputError(f"{algorithm.name} learns from logs. Give them with --data.")
    elif algorithm.learns_from == "either" and env is None:
        raise InputError(f"{algorithm.name} needs a simulator or logs. Give --env or --data.")
    else:
        return config, None
    recipe = data.recipe
    read_with = recipe.options if recipe else DataOptions.pick(saved_options or {})
    options = dataclasses.replace(read_with, history=data.history)
    # What a factory, or some other environment, said about the data cannot be asked again.
    if recipe and recipe.paths and not callable(env) and recipe.env in (None, env):
        return dataclasses.replace(config.with_values(data=recipe.paths), data=options), data
    # The copy has had all of them applied. Those for tables stay on record, and do nothing to it.
    options = DataOptions.pick(
        {name: getattr(options, name) for name in (*TABLE_OPTIONS, "history")}
    )
    return dataclasses.replace(config.with_values(data=DATA_FILE), data=options), data


def _load(config: Config, inputs: SetupInputs, saved: Mapping[str, Any] | None) -> Episodes:
    """A table whose columns nothing names is read as an earlier command read its own."""
    try:
        return load(config.run.data, config.data, inputs.info, inputs.progress)
    except UnknownRolesError:
        if saved is None and config.run.init_from:
            checkpoint = saved_checkpoint(config.run.init_from)
            saved = checkpoint.config if checkpoint else None
        if not saved:
            raise
    return load(config.run.data, _with_options(config, saved).data, inputs.info, inputs.progress)


def with_saved_reward(config: Config) -> Config:
    """Fine-tuning goes on with the learned reward that the `--init-from` run was given, if any."""
    run, checkpoint = config.run, saved_checkpoint(str(config.run.init_from))
    if run.reward_from or not checkpoint or not checkpoint.config.get("reward_from"):
        return config
    return config.with_values(reward_from=str(run_of(Path(str(run.init_from))) / REWARD_FILE))


def with_saved_dataset(config: Config, demonstrations: bool = False) -> Config:
    """The config with the dataset of the `--init-from` run, read as that run read it."""
    if config.run.data:
        return _read_as_before(config)
    source = Path(str(config.run.init_from))
    if config.online.logs_share == 0 and not config.run.steps:
        return config
    checkpoint = saved_checkpoint(str(source))
    if checkpoint is None or not checkpoint.config["data"]:
        return config
    # Demonstrations are not logs to learn values from, nor the other way round.
    if demonstrations != bool(checkpoint.reward):
        return config
    rewarded = checkpoint.policy.provenance["data"]["return_mean"] is not None
    if config.algorithm._needs_rewards and not (rewarded or config.run.reward_from):
        return config
    paths = [run_of(source) / name for name in _paths(checkpoint.config)]
    if gone := [path for path in paths if not path.exists()]:
        raise InputError(
            f"--init-from {source} learned from {gone[0]}, which is gone. Give the logs with "
            "--data, or fine-tune without them with --logs-share 0."
        )
    return _with_options(config.with_values(data=paths), checkpoint.config)


def _read_as_before(config: Config) -> Config:
    """If `--data` names the saved run's logs again, perhaps in a new place, read them as it did."""
    checkpoint = saved_checkpoint(str(config.run.init_from))
    saved = checkpoint.config if checkpoint else {}
    if [Path(p).name for p in _paths(saved)] == [Path(p).name for p in config.run.data or ()]:
        return _with_options(config, saved)
    options = DataOptions.pick(saved)
    if lost := [n for n in options.changes() if n != "history" and not config.data.changed(n)]:
        logger.warning(
            f"The saved run read its logs with {listing(map(flag, lost))}. Give that again if "
            "these logs need it too."
        )
    return config


def _paths(saved: Mapping[str, Any]) -> tuple[str, ...]:
    return RunSettings(data=saved.get("data")).data or ()


def _with_options(config: Config, saved: Mapping[str, Any]) -> Config:
    return dataclasses.replace(config, data=DataOptions.pick({**saved, **config.data.changes()}))
