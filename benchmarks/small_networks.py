"""Where overhead counts: a command's fixed costs, SAC beside RLtools, and simulators in JAX.

Run `make peers plants` first, and nothing else at the same time. The cases take turns, and each
ratio is the median over rounds, because a shared machine's speed drifts.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from closed_loop import data_flags
from common import (
    PEERS,
    PLAIN_SAC,
    evaluate,
    offbeat,
    print_table,
    random_logs,
    run_json,
    run_parts,
)

HERE, PEER = Path(__file__).parent.absolute(), PEERS / "small/bin/python"
CORE = min(os.sched_getaffinity(0))
# RLtools' default settings.
SAC = (
    *PLAIN_SAC,
    "--hidden",
    64,
    64,
    "--batch-size",
    100,
    "--warmup-steps",
    100,
    "--eval-episodes",
    0,
)


def timed(function, *arguments, **options):
    started = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - started


def spread(values, digits=2):
    low, middle, high = (f"{x:,.{digits}f}" for x in np.quantile(values, [0, 0.5, 1]))
    return f"**{middle}** ({low} to {high})"


def trained(out, *flags, core=CORE):
    """The summary, and the seconds of the whole command."""
    paths = os.pathsep.join(filter(None, (str(HERE), os.environ.get("PYTHONPATH"))))
    environment = os.environ | {"OFFBEAT_CACHE_DIR": str(out / "cache"), "PYTHONPATH": paths}
    shutil.rmtree(out / "run", ignore_errors=True)
    return timed(offbeat, "train", *flags, "--out", out / "run", core=core, environment=environment)


def startup(out):
    out.mkdir(parents=True, exist_ok=True)
    np.savez(out / "logs.npz", **random_logs(10_000))
    flags, rounds = ("iql", "--data", out / "logs.npz", "--steps", 1), []
    for _ in range(5):
        shutil.rmtree(out / "cache", ignore_errors=True)
        first, cached = (trained(out, *flags, core=None)[1] for _ in range(2))
        bare = "import equinox, jax, os; jax.devices(); os._exit(0)"
        rounds.append((first, cached, timed(subprocess.run, [sys.executable, "-c", bare])[1]))
    print_table(["The first time", "Cached", "Importing JAX"], [map(spread, np.transpose(rounds))])


def rltools(out):
    steps, envs = 10_000, ("Pendulum-v1", "gymnax/Pendulum-v1")
    command = PEER, HERE / "rltools_speed.py"
    run_json(*command, 0, steps, 0)
    for env in envs:
        trained(out, *SAC, "--env", env, "--steps", steps)
    found = {name: [] for name in ("RLtools", *envs)}
    for seed in range(5):
        theirs, seconds = timed(run_json, *command, seed, steps, 0, core=CORE)
        score = run_json(*command, seed, steps, 50, core=CORE)["return_mean"]
        found["RLtools"].append((theirs["train_seconds"], seconds, score))
        for env in envs:
            ours, seconds = trained(out, *SAC, "--env", env, "--steps", steps, "--seed", seed)
            found[env].append((ours["train_seconds"], seconds, evaluate(out / "run", envs[0], 50)))
    rows, theirs = [], np.array(found["RLtools"])[:, 0]
    for name, own in found.items():
        training, whole, scores = np.transpose(own)
        cells = spread(training, 1), spread(theirs / training), spread(whole, 1), spread(scores, 0)
        rows.append([name, *cells])
    print_table(["", "Training", "Speed, of RLtools'", "Whole command", "Return"], rows)


def jax_envs(out):
    if not (model := out / "model").exists():
        offbeat("model", *data_flags(out, "tank"), "--out", model)
    wrapped = "wrapped_model:WrappedModel-v0", "--env-kwargs", f"model={model}"
    pairs = {
        "Pendulum": (("Pendulum-v1",), ("gymnax/Pendulum-v1",)),
        "the four tanks' model": (wrapped, (model,)),
    }
    # The model would choose these, but not through a wrapper.
    same = "--history", 0, "--discount", 0.99, "--reward-normalization", "none"

    def rate(env, envs, steps):
        flags = "--updates-per-step", 0.1, "--num-envs", envs, "--steps", steps, *same
        return trained(out, *SAC, *flags, "--env", *env)[0]["env_steps_per_second"]

    rows = []
    for name, (outside, inside) in pairs.items():
        for envs in 1, 10:
            rounds = [(rate(outside, envs, 10_000), rate(inside, envs, 40_000)) for _ in range(3)]
            slow, quick = np.transpose(rounds)
            rows.append([name, envs, spread(slow, 0), spread(quick, 0), spread(quick / slow, 1)])
    print_table(["Simulator", "Environments", "Through Gymnasium", "In JAX", "Ratio"], rows)
    command = PEER, HERE / "rejax_speed.py", 40_000, 100
    rounds = [
        (
            run_json(*command, core=CORE)["env_steps_per_second"],
            rate(pairs["Pendulum"][1], 10, 40_000),
        )
        for _ in range(3)
    ]
    theirs, ours = np.transpose(rounds)
    row = spread(theirs, 0), spread(ours, 0), spread(ours / theirs)
    print_table(["rejax", "offbeat", "Ratio"], [row])


if __name__ == "__main__":
    run_parts(__doc__, "runs/small_networks", startup, rltools, jax_envs)
