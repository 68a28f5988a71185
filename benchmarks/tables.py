"""Loading large tables, learning from d3rlpy's CartPole logs, and the heater tutorial.

`speed` writes a file of 2 GB, and needs the machine to itself. `cartpole` needs the public
datasets (OFFBEAT_PUBLIC_DATA).
"""

import itertools
import os
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import polars as pl
from common import offbeat, on_cores, over_seeds, print_table, run_json, run_parts, train

SEEDS, ROUNDS, MILLION = (0, 1, 2), 3, 1_000_000
# Each runs in a new process, after its imports.
READERS = {
    "Polars": "size = polars.read_csv(sys.argv[1]).estimated_size()",
    "offbeat": "data = load_dataset(sys.argv[1])._episodes\n"
    "size = sum(array.nbytes for array in data.arrays().values())",
}
LONG_READERS = {
    "Polars": "size = len(polars.read_csv(sys.argv[1]).pivot('tag', index='time', values='value'))",
    "offbeat": "size = load_dataset(sys.argv[1], long=['tag', 'value'], time='time', "
    "observations='*', actions='*000').num_steps",
}
MEASURED = """
import json, resource, sys, time, polars
from offbeat import load_dataset
started = time.perf_counter()
{}
seconds = time.perf_counter() - started
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
print(json.dumps(dict(seconds=seconds, peak=peak, size=size)))
"""


def write_log(path, millions):
    """18 drifting observations, 4 actions, a reward, a flag and an id, to six decimals."""
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for part in range(10 * millions):
            steps = np.arange(MILLION // 10) + part * MILLION // 10
            walks = np.cumsum(rng.normal(size=(18, len(steps) // 1000, 1000)), axis=2)
            columns = {f"obs_{i}": walk.ravel() for i, walk in enumerate(walks)}
            columns |= {f"action_{i}": rng.uniform(-1, 1, len(steps)) for i in range(4)}
            columns |= {"reward": rng.normal(size=len(steps)), "episode": steps // 1000}
            frame = pl.DataFrame(columns | {"done": steps % 3000 == 2999})
            frame.write_csv(file, include_header=not part, float_precision=6)


def speed(out):
    out.mkdir(parents=True, exist_ok=True)
    rows = []
    for millions in 1, 10:
        write_log(path := out / "log.csv", millions)
        runs = {name: [] for name in READERS}
        for _, name in itertools.product(range(ROUNDS), READERS):
            runs[name].append(run_json(sys.executable, "-c", MEASURED.format(READERS[name]), path))
        theirs, ours = (np.median([run["seconds"] for run in runs[name]]) for name in READERS)
        peak, size = (max(run[key] for run in runs["offbeat"]) for key in ("peak", "size"))
        cells = f"{theirs:.2f}", f"{ours:.2f}", f"{size / 1e6:,.0f}", f"{peak / size:.2f}"
        rows.append([f"{millions * MILLION:,}", f"{path.stat().st_size / 1e6:,.0f}", *cells])
        path.unlink()
    print_table(
        ["Rows", "File, MB", "Polars, s", "offbeat, s", "Arrays, MB", "Peak / arrays"], rows
    )


def timed(readers, path):
    """Each reader's median seconds, and its highest peak of memory."""
    runs = {name: [] for name in readers}
    for _, name in itertools.product(range(ROUNDS), readers):
        runs[name].append(run_json(sys.executable, "-c", MEASURED.format(readers[name]), path))
    return [
        (np.median([r["seconds"] for r in own]), max(r["peak"] for r in own))
        for own in runs.values()
    ]


def long(out):
    """100 tags that share their times, as a historian exports them."""
    out.mkdir(parents=True, exist_ok=True)
    rng, rows, path = np.random.default_rng(0), [], out / "long.csv"
    for millions, order in (1, "time"), (10, "time"), (10, "tag"):
        steps = millions * MILLION // 100
        times = np.datetime64("2026-01-01", "ms") + np.arange(steps) * np.timedelta64(15, "s")
        walks = {f"Plant.Tag{i:03}": rng.normal(size=steps).cumsum() for i in range(100)}
        frame = pl.DataFrame({"time": times} | walks).unpivot(index="time", variable_name="tag")
        frame = frame.sort(order, maintain_order=True)
        frame.write_csv(path, float_precision=4, datetime_format="%F %T")
        (theirs, _), (ours, peak) = timed(LONG_READERS, path)
        cells = f"{theirs:.2f}", f"{ours:.2f}", f"{ours / theirs:.1f}", f"{peak / 1e6:,.0f}"
        rows.append([f"{len(frame):,}", order, *cells])
        path.unlink()
    print_table(["Rows", "Sorted by", "Polars, s", "offbeat, s", "Ratio", "Peak, MB"], rows)


def columns(out):
    out.mkdir(parents=True, exist_ok=True)
    names = [*(f"obs_{i}" for i in range(3999)), "action"]
    values = np.random.default_rng(0).normal(size=(200, len(names)))
    pl.DataFrame(values, names).write_csv(path := out / "wide.csv", float_precision=4)
    (theirs, _), (ours, _) = timed(READERS, path)
    print_table(
        ["Columns", "Rows", "Polars, s", "offbeat, s"],
        [["4,000", 200, f"{theirs:.2f}", f"{ours:.2f}"]],
    )


def scores(out, cases, env, *flags):
    def score(case, core):
        name, seed = case
        run = out / f"{name.replace(' ', '')}-{seed}"
        train(run, *cases[name], "--seed", seed, core=core)
        episodes = "--env", env, "--episodes", 50, "--seed", 1000, *flags
        return offbeat("evaluate", run, *episodes, core=core)["return_mean"]

    results = on_cores(score, itertools.product(cases, SEEDS))
    print_table(["", env], [[n, over_seeds([results[n, seed] for seed in SEEDS])] for n in cases])


def cartpole(out):
    data = "--data", Path(os.environ["OFFBEAT_PUBLIC_DATA"], "d3rlpy-v1/cartpole_v1.1.0.h5")
    cases = {name: (name, *data) for name in ("bc", "iql", "cql")}
    scores(out, cases, "CartPole-v1", "--max-episode-steps", 200)


def heater(out):
    out.mkdir(parents=True, exist_ok=True)
    writer = Path(__file__).parent.parent / "examples/heater_log.py"
    subprocess.run([sys.executable, writer, out / "heater.csv"], check=True)
    data = out / "heater.csv", "--time", "Timestamp", "--missing", "hold", "--action-bounds", 0, 100
    data += "--observations", "Temperature", "Set Point", "--actions", "Heater Power"
    data += "--reward", "-abs(next(Temperature) - Set Point)"
    print(f"The logs' return is {offbeat('inspect', *data)['return_mean']:.0f}.")
    iql = "iql", "--data", *data, "--discount", 0.9, "--steps", 20_000
    cases = {"dpc": ("dpc", "--data", *data)}
    cases |= {f"iql-history-{steps}": (*iql, "--history", steps) for steps in (0, 5)}
    scores(out, cases, "offbeat/Heater-v0")

    kind = runpy.run_path(str(writer))["PI"]  # which also registers the heater
    env, total = gym.make("offbeat/Heater-v0"), 0
    for seed in range(1000, 1050):
        (observation, _), controller, over = env.reset(seed=seed), kind(), False
        while not over:
            observation, reward, _, over, _ = env.step([controller(*observation)])
            total += reward
    print(f"The logging controller without its operator scores {total / 50:.0f}.")


if __name__ == "__main__":
    run_parts(__doc__, "runs/tables", speed, long, columns, cartpole, heater)
