"""Finding a run's logs, and a way for the run to find them again."""

import dataclasses
from pathlib import Path

from offbeat.base.errors import InputError
from offbeat.data.adapt import adapt
from offbeat.data.dataset import Dataset
from offbeat.data.load import load
from offbeat.data.options import DataOptions
from offbeat.envs.info import EnvInfo
from offbeat.envs.make import EnvSource
from offbeat.runs.config import Config
from offbeat.runs.folder import DATA_FILE
from offbeat.training.warm_start import saved_checkpoint


def gather_logs(
    config: Config, dataset: Dataset | None, env: EnvSource | None, info: EnvInfo | None
) -> tuple[Config, Dataset | None]:
    """Any logs, and a config that finds them again: in their file if possible, else in the run."""
    algorithm = config.algorithm
    fine_tuning = config.run.init_from and config.online.online_steps is not None
    if fine_tuning and dataset is None and not config.run.data:
        config = _with_saved_logs(config)
    if dataset is not None:
        data = adapt(dataset, DataOptions(), info)
    elif config.run.data:
        data = load(config.run.data, config.data, info)
    elif algorithm.learns_from == "logs" and not fine_tuning:
        raise InputError(f"{algorithm.name} learns from logs. Give them with --data.")
    elif algorithm.learns_from == "either" and env is None:
        raise InputError(f"{algorithm.name} needs a simulator or logs. Give --env or --data.")
    else:
        return config, None
    recipe = data.recipe
    # What a factory, or some other environment, said about the data cannot be asked again.
    if recipe and not callable(env) and recipe.env in (None, env):
        return dataclasses.replace(config.with_run(data=recipe.path), data=recipe.options), data
    return dataclasses.replace(config.with_run(data=DATA_FILE), data=DataOptions()), data


def _with_saved_logs(config: Config) -> Config:
    """The config with the logs of the `--init-from` run, read as that run read them."""
    source = Path(str(config.run.init_from))
    if config.online.logs_share == 0 and not config.run.steps:
        return config
    checkpoint = saved_checkpoint(str(source))
    if checkpoint is None or not checkpoint.config["data"]:
        return config
    path = (source if source.is_dir() else source.parent.parent) / checkpoint.config["data"]
    if not path.exists():
        raise InputError(
            f"--init-from {source} learned from {path}, which is gone. Give the logs with --data, "
            "or fine-tune without them with --logs-share 0."
        )
    given = {
        name: getattr(config.data, name) for name in config.data.changed(*DataOptions.fields())
    }
    options = DataOptions.pick(checkpoint.config | given)
    return dataclasses.replace(config.with_run(data=str(path)), data=options)
