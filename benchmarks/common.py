"""What the benchmarks share: made-up logs, real commands, and Markdown tables."""

import argparse
import json
import os
import queue
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

OBSERVATIONS, ACTIONS = 17, 6
# SAC as its paper has it, which is what the peers run.
PLAIN_SAC = (
    *("sac", "--atoms", 0, "--no-running-normalization", "--n-step", 1, "--policy-delay", 1),
    *("--critic-lr", 1e-3, "--tau", 0.005, "--initial-alpha", 1),
    *("--updates-per-step", 1, "--batch-size", 256, "--replay-half-life", 0),
)
PEERS = Path(__file__).absolute().parent.parent / ".venv-peers"


def random_logs(steps):
    """HalfCheetah-sized arrays in D4RL's layout, in episodes of 1,000 steps."""
    rng = np.random.default_rng(0)
    return {
        "observations": rng.standard_normal((steps, OBSERVATIONS), np.float32),
        "actions": rng.random((steps, ACTIONS), np.float32) * 2 - 1,
        "rewards": rng.standard_normal(steps, np.float32),
        "terminals": np.arange(steps) % 1000 == 999,
    }


def pinned_to(core, command):
    pin = ["taskset", "--cpu-list", core] if core is not None else []
    return [str(word) for word in (*pin, *command)]


def run_json(*command, environment=None, core=None):
    """Run a command, pinned to one core if given, and parse its last line of output."""
    result = subprocess.run(
        pinned_to(core, command),
        env=os.environ if environment is None else environment,
        capture_output=True,
        text=True,
    )
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stderr}")
    return json.loads(result.stdout.splitlines()[-1])


def offbeat(*arguments, **options):
    return run_json(sys.executable, "-m", "offbeat", *arguments, "--json", **options)


def train(run, *arguments, core=None):
    """Train, or go on with what an interrupted benchmark left in the folder `run`."""
    if (run / "config.yaml").exists():
        return offbeat("resume", run, core=core)
    return offbeat("train", *arguments, "--out", run, core=core)


def on_cores(function, cases):
    """`function(case, core)` for each case, one to a core, as a dict by case."""
    cores = queue.Queue()
    for core in os.sched_getaffinity(0) if shutil.which("taskset") else [None]:
        cores.put(core)

    def pinned(case):
        core = cores.get()
        try:
            return function(case, core)
        finally:
            cores.put(core)

    cases = list(cases)
    with ThreadPoolExecutor(cores.qsize()) as pool:
        return dict(zip(cases, pool.map(pinned, cases), strict=True))


def over_seeds(values, digits=0):
    """A table's cell: the mean in bold, and then each value."""
    return f"**{np.mean(values):.{digits}f}** ({', '.join(f'{v:.{digits}f}' for v in values)})"


def curve(run, key="return_mean"):
    """A metric of a run, by step."""
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return {row["step"]: row[key] for row in rows if key in row}


def evaluate(run, env, episodes, core=None):
    flags = "--env", env, "--episodes", episodes, "--seed", 1000
    return offbeat("evaluate", run, *flags, core=core)["return_mean"]


def print_curves(curves, steps):
    rows = [[name, *(f"{points[step]:.0f}" for step in steps)] for name, points in curves.items()]
    print_table(["Steps", *(f"{step:,}" for step in steps)], rows)


def run_parts(description, out, *functions):
    """The command line of a benchmark whose parts each take a folder for their runs."""
    parts = {function.__name__: function for function in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--out", type=Path, default=Path(out))
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options.out / name)


def print_table(header, rows):
    for row in header, ["---"] * len(header), *rows:
        print("| " + " | ".join(map(str, row)) + " |")
    print()
