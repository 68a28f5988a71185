"""The flags of the commands that read a dataset without a run."""

from typing import Any

from offbeat.cli.flags import Parser
from offbeat.data.episodes import Episodes
from offbeat.data.load import load
from offbeat.data.options import DataOptions
from offbeat.envs.info import EnvInfo
from offbeat.envs.make import with_kwargs
from offbeat.evaluation.rollout import RolloutSettings

DATA_HELP = "Files, folders, glob patterns or Minari ids. Several are combined into one dataset."


def add_data_flags(parser: Parser) -> None:
    parser.add_argument("--env", metavar="ID", help="The environment that gives the spaces.")
    parser.add_json()
    parser.add_settings("environment", {"env_kwargs": RolloutSettings.fields()["env_kwargs"]})
    parser.add_settings("data", DataOptions.fields())


def read_data(values: dict[str, Any]) -> Episodes:
    kwargs = RolloutSettings.fields()["env_kwargs"].convert(values.get("env_kwargs"))
    env, options = with_kwargs(values.get("env"), kwargs), DataOptions.pick(values)
    return load(values["data"], options, None if env is None else EnvInfo.probe(env), progress=True)
