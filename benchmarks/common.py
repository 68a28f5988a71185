"""What the benchmarks share: made-up logs, real commands, and Markdown tables."""

import json
import os
import subprocess
import sys

import numpy as np

OBSERVATIONS, ACTIONS = 17, 6


def random_logs(steps):
    """HalfCheetah-sized arrays in D4RL's layout, in episodes of 1,000 steps."""
    rng = np.random.default_rng(0)
    return {
        "observations": rng.standard_normal((steps, OBSERVATIONS), np.float32),
        "actions": rng.random((steps, ACTIONS), np.float32) * 2 - 1,
        "rewards": rng.standard_normal(steps, np.float32),
        "terminals": np.arange(steps) % 1000 == 999,
    }


def run_json(*command, environment=None, core=None):
    """Run a command, pinned to one core if given, and parse its last line of output."""
    pin = ["taskset", "--cpu-list", core] if core is not None else []
    result = subprocess.run(
        [str(word) for word in (*pin, *command)],
        env=os.environ if environment is None else environment,
        capture_output=True,
        text=True,
    )
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stderr}")
    return json.loads(result.stdout.splitlines()[-1])


def offbeat(*arguments, **options):
    return run_json(sys.executable, "-m", "offbeat", *arguments, "--json", **options)


def print_table(header, rows):
    for row in header, ["---"] * len(header), *rows:
        print("| " + " | ".join(map(str, row)) + " |")
    print()
