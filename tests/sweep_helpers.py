"""Sweep files, and watching the processes that run their trials."""

import csv
import io
import time
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import yaml
from helpers import PLANT, Result, finish, tank_file

from offbeat.cli.main import main
from offbeat.runs.folder import read_metrics

BASE = {"algorithm": "bc", "data": "tank.npz", "env": PLANT, "hidden": [16, 16], "batch_size": 32}
BASE |= {"steps": 60, "eval_episodes": 2, "eval_every": 0}


def command(*arguments):
    """The `cli` fixture's work, for a fixture that outlives one test."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main([str(argument) for argument in arguments])
    return Result(status, out.getvalue(), err.getvalue())


def sweep_file(folder, base=(), **sections):
    tank_file(folder)
    text = yaml.safe_dump({"base": BASE | dict(base), **sections}, sort_keys=False)
    (folder / "sweep.yaml").write_text(text)
    return folder / "sweep.yaml"


def results(out):
    with (out / "results.csv").open() as file:
        return list(csv.DictReader(file))


def finish_times(out):
    return {file: file.stat().st_mtime_ns for file in out.rglob("summary.json")}


def wait_until(condition, process=None):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None, finish(process).err
        time.sleep(0.01)
    return found


def under_way(out, step=1):
    """The runs that have a checkpoint at this step or later, and have not finished."""
    saved = (file for file in out.rglob("step-*.safetensors") if int(file.stem[5:]) >= step)
    with suppress(FileNotFoundError):
        runs = {file.parents[1] for file in saved}
        return [run for run in runs if read_metrics(run) and not (run / "summary.json").exists()]
    return []


def descendants(pid):
    found = []
    for file in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            found += map(int, file.read_text().split())
    return found + [inner for child in found for inner in descendants(child)]


def is_alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False
