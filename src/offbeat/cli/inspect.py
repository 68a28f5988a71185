"""`offbeat inspect`."""

from offbeat.cli.flags import Parser
from offbeat.cli.output import number, print_json, print_table, say
from offbeat.data.load import load
from offbeat.data.options import DataOptions
from offbeat.data.summary import summarize
from offbeat.envs.info import EnvInfo
from offbeat.envs.make import with_kwargs
from offbeat.evaluation.rollout import RolloutSettings


def run(arguments: list[str]) -> None:
    parser = Parser("inspect", "Show what a dataset holds, what was assumed and what looks wrong.")
    parser.add_argument("data", metavar="DATA", help="A file, a folder or a local Minari id.")
    parser.add_argument("--env", metavar="ID", help="Check against, and take bounds from, this.")
    parser.add_json()
    kwargs = RolloutSettings.fields()["env_kwargs"]
    parser.add_settings("environment", {kwargs.name: kwargs})
    parser.add_settings("data", DataOptions.fields())
    values = parser.read(arguments)

    options = DataOptions.pick(values)
    env = with_kwargs(values.get("env"), kwargs.convert(values.get("env_kwargs")))
    data = load(values["data"], options, None if env is None else EnvInfo.probe(env))
    summary = summarize(data)
    if values["json"]:
        print_json(summary)
    else:
        lengths, returns = data.episode_lengths, None
        if data.rewards is not None:
            low, high = number(data.episode_returns.min()), number(data.episode_returns.max())
            returns = f"mean {number(summary['return_mean'])}, from {low} to {high}"
        print_table(
            {
                "format": summary["format"],
                "episodes": f"{len(lengths):,}, of {lengths.min():,} to {lengths.max():,} steps",
                "terminations": f"{summary['terminations']:,}",
                "steps": f"{summary['steps']:,}",
                "transitions": f"{summary['transitions']:,}",
                "return": returns,
                "observations": data.observation_space,
                "actions": data.action_space,
                "recorded in": data.origin.env_id,
            }
        )
    for warning in data.warnings:
        say("warning", warning)
