"""Today's public surface, as lines. `python tests/surface.py` adds the new ones to surface.txt."""

import importlib
import inspect
import json
import pkgutil
import re
import tempfile
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import gymnasium as gym
from helpers import PLANT, SMALL_FLAGS, TESTS, tank_file

import offbeat
from offbeat import kit
from offbeat.algorithms.registry import ALGORITHMS
from offbeat.cli import train
from offbeat.cli.main import COMMANDS, main

SNAPSHOT = TESTS / "surface.txt"


def names():
    """What the reference pages list, with each argument, and its place if it has one."""
    text = "".join(page.read_text() for page in (TESTS.parent / "docs/reference").glob("*.md"))
    listed = dict(re.findall(r"::: (\S+)\n(?:.*\[(.*)\])?", text))
    public = {f"{module.__name__}.{name}" for module in (offbeat, kit) for name in module.__all__}
    assert listed.keys() == public - {"offbeat.__version__"}
    for name, members in listed.items():
        owner = pkgutil.resolve_name(name)
        yield name
        if inspect.isfunction(owner) or (not members and not issubclass(owner, Exception)):
            yield from _arguments(name, owner)
        for member in re.findall(r"\w+", members):
            yield f"{name}.{member}"
            if callable(getattr(owner, member, None)):
                yield from _arguments(f"{name}.{member}", getattr(owner, member))
            elif not hasattr(owner, member):
                assert re.search(rf"(self\.| {{4}}){member}(:| =)", inspect.getsource(owner)), (
                    member
                )


def _arguments(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(parameters):
        place = "" if parameter.kind is parameter.KEYWORD_ONLY else f"{place}: "
        optional = "" if parameter.default is parameter.empty else "=..."
        yield f"{name}({place}{parameter.name}{optional})"


def flags():
    parsers = {f"train {name}": train.make_parser(name) for name in ALGORITHMS} | {
        name: importlib.import_module(f"offbeat.cli.{name}").make_parser()
        for name in COMMANDS
        if name != "train"
    }
    known = {name: set(parser._option_string_actions) for name, parser in parsers.items()}
    shared = set.intersection(*(known[f"train {name}"] for name in ALGORITHMS))
    yield from (f"train {flag}" for flag in shared)
    for name, own in known.items():
        yield from (f"{name} {flag}" for flag in own - (shared if "train" in name else set()))


def keys(folder):
    """Those that --json prints. tests/sweeps/test_tune.py has tune's, which take long to get."""
    data, run, sweep = tank_file(folder), folder / "run", folder / "sweep.yaml"
    sweep.write_text(f"base: {{algorithm: iql, data: {data}, env: '{PLANT}', steps: 0}}")
    (table := folder / "rows.csv").write_text("obs_0,obs_1\n1000,0\n")
    seeds = "--seeds", 0, "--seeds-by", "vmap", "--out", folder / "seeds"
    training = "train", "iql", "--data", data, "--env", PLANT, "--steps", 2, *SMALL_FLAGS
    dpc = "--steps", 0, "--hidden", 4, "--batch-size", 6, "--horizon", 2, "--out", folder / "dpc"
    for name, words in {
        "inspect": ("inspect", data),
        "convert": ("convert", data, folder / "copy.npz"),
        "train": (*training, "--out", run),
        "train --seeds": (*training, *seeds),
        "model": ("model", "--data", data, "--steps", 0, "--out", folder / "model"),
        "train dpc": ("train", "dpc", "--model", folder / "model", *dpc),
        "resume": ("resume", run),
        "evaluate --env": ("evaluate", run, "--env", PLANT),
        "evaluate --data": ("evaluate", run, "--data", data, "--steps", 10, *SMALL_FLAGS),
        "sweep --dry-run": ("sweep", sweep, "--dry-run"),
        "report": ("report", run),
        "export": ("export", run, folder / "policy.onnx"),
        "act": ("act", run, table),
        "collect": ("collect", run, "--env", PLANT, "--steps", 10, "--out", folder / "new.npz"),
    }.items():
        with redirect_stdout(StringIO()) as out:
            assert main([*map(str, words), "--json"]) == 0, name
        for key, value in json.loads(out.getvalue()).items():
            rows = (
                value if isinstance(value, list) and value and isinstance(value[0], dict) else [{}]
            )
            yield from (
                f"{name} --json: {key}{f'[].{inner}' * bool(inner)}" for inner in ["", *rows[0]]
            )


def environments():
    importlib.import_module("offbeat.envs")
    return (f"--env {name}" for name in gym.registry if name.startswith("offbeat/"))


def today(folder):
    return {*names(), *flags(), *keys(folder), *environments()}


def promised():
    return set(SNAPSHOT.read_text().splitlines())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        SNAPSHOT.write_text("\n".join(sorted(today(Path(name)) | promised())) + "\n")
