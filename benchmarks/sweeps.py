"""The cost of seeds side by side, and the share of a sweep's time that is not spent training.

It needs the machine to itself. The part `ray` needs the ray extra.
"""

import json
import os
import shutil
import time

import numpy as np
from common import offbeat, print_table, random_logs, run_parts

ROUNDS = 3


def timed(*arguments, out):
    shutil.rmtree(out, ignore_errors=True)
    started = time.perf_counter()
    offbeat(*arguments, "--out", out)
    return time.perf_counter() - started


def logs(out):
    out.mkdir(parents=True, exist_ok=True)
    np.savez(out / "logs.npz", **random_logs(100_000))
    return (out / "logs.npz").absolute()


def seeds(out):
    command = "train", "iql", "--data", logs(out), "--action-bounds", -1, 1, "--steps"
    cases = (), ("--seeds", 0, 1), ("--seeds", 0, 1, "--seeds-by", "vmap")
    for flags in cases:  # fills the compilation cache
        timed(*command, 1, *flags, out=out / "run")
    rounds = [[timed(*command, 10_000, *c, out=out / "run") for c in cases] for _ in range(ROUNDS)]
    rows = [[f"{one:.1f}", *(f"{two / one:.2f}" for two in twos)] for one, *twos in rounds]
    print_table(["One seed, s", "Two, as processes", "Two, under vmap"], rows)


def overhead(out, *flags):
    base = {"algorithm": "iql", "data": str(logs(out)), "action_bounds": [-1, 1], "steps": 5000}
    sweep = {"base": base, "grid": {"expectile": [0.7, 0.9]}, "seeds": list(range(10))}
    (out / "sweep.yaml").write_text(json.dumps(sweep))
    os.environ["OFFBEAT_CACHE_DIR"] = str(out / "runs/cache")  # empty, as for a first sweep
    wall = timed("sweep", out / "sweep.yaml", *flags, out=out / "runs")
    del os.environ["OFFBEAT_CACHE_DIR"]
    summaries = [json.loads(file.read_text()) for file in out.glob("runs/*/*/summary.json")]
    training = [summary["train_seconds"] for summary in summaries]
    outside = 1 - sum(training) / (wall * len(os.sched_getaffinity(0)))
    row = len(training), f"{np.mean(training):.1f}", f"{wall:.0f}", f"{outside:.1%}"
    print_table(["Runs", "Training each, s", "Wall time, s", "Outside training"], [row])


def ray(out):
    overhead(out, "--ray", "local")


if __name__ == "__main__":
    run_parts(__doc__, "runs/sweeps", seeds, overhead, ray)
