"""`offbeat train`."""

import argparse
import dataclasses
from typing import Any

from offbeat.algorithms.registry import ALGORITHMS, algorithm_class, reference
from offbeat.base.errors import InputError
from offbeat.base.files import as_path
from offbeat.base.settings import flag
from offbeat.cli.flags import Parser
from offbeat.cli.output import say
from offbeat.cli.summary import print_summary
from offbeat.data.options import DataOptions
from offbeat.envs import d4rl
from offbeat.importers import corl_config
from offbeat.importers.config_file import read_config
from offbeat.importers.imported_config import ImportedConfig
from offbeat.runs.config import LoggerSettings, OnlineSettings, RunSettings, SeedSettings

USAGE = "offbeat train ALGORITHM [--data DATA] [--env ID] --out RUN [flags]"


def run(arguments: list[str]) -> None:
    if not arguments or arguments[0].startswith("-"):
        if not {"-h", "--help"} & set(arguments):
            raise InputError(f"name an algorithm first ({', '.join(ALGORITHMS)}): {USAGE}")
        print(f"usage: {USAGE}\n\nalgorithms:")
        print("\n".join(f"  {name:<10}{line}" for name, (_, line) in ALGORITHMS.items()))
        print("\n`offbeat train ALGORITHM --help` lists its flags.")
        return
    from offbeat.training.configs import config_fields, config_from_dict  # these import JAX
    from offbeat.training.launch import start_run

    algorithm = algorithm_class(arguments[0])
    flags = make_parser(name := reference(algorithm)).read(arguments[1:])
    out, as_json, overwrite = flags.pop("out"), flags.pop("json"), flags.pop("overwrite")
    if "seed" in flags and "seeds" in flags:
        raise InputError("--seed does nothing with --seeds. Leave it out.")
    several = SeedSettings(**{key: flags.pop(key) for key in SeedSettings.fields() if key in flags})

    settings = ImportedConfig({})
    if (file := flags.pop("config", None)) is not None:
        settings = read_config(as_path(file, "--config"), name, config_fields(algorithm))
    _lay_flags_over(settings, flags, algorithm.name)
    config = config_from_dict(algorithm, settings.merged())
    config = dataclasses.replace(config, chosen=frozenset(settings.values))

    if several.seeds:
        from offbeat.cli.sweep import print_results
        from offbeat.sweeps.api import run_seeds

        for note in settings.notes:
            say("warning", note)
        return print_results(run_seeds(config, several, as_path(out, "--out"), overwrite), as_json)

    run = start_run(config, as_path(out, "--out"), notes=settings.notes, overwrite=overwrite)
    print_summary(run, as_json)


def make_parser(name: str) -> Parser:
    from offbeat.training.regimes.registry import regime_class

    algorithm = algorithm_class(name)
    parser = Parser(f"train {name}", algorithm.__doc__ or "")
    parser.usage = USAGE.replace("ALGORITHM", name)
    parser.add_required("out", "RUN", "The folder for the run.")
    parser.add_argument(
        "--config",
        metavar="FILE",
        help="A YAML file of settings: offbeat's, CORL's for iql or RLlib's for cql. Flags win.",
    )
    parser.add_switch("--overwrite", "Replace the run in --out.")
    parser.add_json()
    aliases = corl_config.RENAMED if name == "iql" else algorithm._aliases
    regime = regime_class(algorithm)
    parser.unlisted = regime.unused
    parser.add_settings("run", RunSettings.fields(), aliases)
    parser.add_settings("several seeds", SeedSettings.fields())
    parser.add_settings("learning in a simulator", OnlineSettings.fields(), aliases)
    parser.add_settings(regime.settings.title, regime.settings.fields())
    parser.add_settings("data", DataOptions.fields())
    parser.add_settings("loggers", LoggerSettings.fields())
    parser.add_settings(name, algorithm.fields(), aliases)
    if name == "iql":
        parser.add_argument(flag("normalize_reward"), nargs="?", help=argparse.SUPPRESS)
        for key in set(corl_config.IGNORED) - RunSettings.fields().keys():
            parser.add_argument(flag(key), help=argparse.SUPPRESS)
    return parser


def _lay_flags_over(settings: ImportedConfig, flags: dict[str, Any], algorithm: str) -> None:
    """Add the flags to the config file's settings, and translate those that are CORL's."""
    # CORL's devices have PyTorch's names, such as cuda:0.
    theirs = algorithm == "iql" and flags.get("device") not in ("auto", "cpu", "gpu")
    ignored = [key for key in corl_config.IGNORED if key != "device" or theirs]
    settings.ignore("CORL", [flag(key) for key in ignored if flags.pop(key, None)])
    if "normalize_reward" in flags:
        env = flags.get("env", settings.values.get("env"))
        reward = corl_config.translate_reward(flags.pop("normalize_reward"), env)
        settings.values |= {"reward_offset": 0.0} | reward.values
        settings.notes += reward.notes
    settings.values |= flags
    env = settings.values.get("env")
    if env and d4rl.is_dataset_name(env):
        if not settings.values.get("data"):
            raise InputError(f"offbeat does not download D4RL's {env}. Give its file with --data.")
        settings.values["env"], note = d4rl.simulator_for(env)
        settings.notes.append(note)
