"""The final policy's return with default settings, over three training seeds.

Needs the public datasets (OFFBEAT_PUBLIC_DATA) and the mujoco extra. Runs go one to a core.
Finished runs in --out are kept, so an interrupted benchmark goes on where it stopped.
"""

import argparse
import os
import queue
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from common import offbeat, print_table

SEEDS = 0, 1, 2
EVALUATION = "--episodes", 50, "--seed", 1000
DATASETS = {
    "pendulum": (
        "Pendulum-v1",
        "rllib-pendulum-zip/pendulum_medium_sac_50eps.zip",
        ["--normalized-actions"],
    ),
    "hopper": ("Hopper-v5", "hopper-mixed/hopper-mixed.hdf5", []),
}
# For each: its arguments, and its updates on each dataset.
CASES = {
    "bc": (["bc"], (20_000, 50_000)),
    "bc-best-10%": (["bc", "--best-fraction", 0.1], (20_000, 50_000)),
    "iql": (["iql"], (20_000, 50_000)),
    "rebrac": (["rebrac"], (20_000, 30_000)),
    "cql-sampled": (["cql", "--penalty-gradient", "sampled"], (20_000, 30_000)),
    "cql-exact": (["cql", "--penalty-gradient", "exact"], (20_000, 30_000)),
}


def score(case, dataset, seed, out, cores):
    arguments, steps = CASES[case]
    env, file, flags = DATASETS[dataset]
    run, core = out / f"{case}-{dataset}-{seed}", cores.get()
    try:
        if (run / "config.yaml").exists():
            offbeat("resume", run, core=core)
        else:
            offbeat(
                *(
                    "train",
                    *arguments,
                    "--data",
                    Path(os.environ["OFFBEAT_PUBLIC_DATA"], file),
                    *flags,
                ),
                *("--env", env, "--eval-episodes", 0, "--seed", seed, "--out", run),
                *("--steps", steps[list(DATASETS).index(dataset)]),
                core=core,
            )
        return offbeat("evaluate", run, "--env", env, *EVALUATION, core=core)["return_mean"]
    finally:
        cores.put(core)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--out", type=Path, default=Path("runs/scores"))
    options = parser.parse_args()

    cores = queue.Queue()
    for core in os.sched_getaffinity(0) if shutil.which("taskset") else [None]:
        cores.put(core)
    with ThreadPoolExecutor(cores.qsize()) as pool:
        jobs = {
            (case, dataset): [
                pool.submit(score, case, dataset, s, options.out, cores) for s in SEEDS
            ]
            for case in options.cases
            for dataset in DATASETS
        }

    def cell(futures):
        returns = [future.result() for future in futures]
        return f"**{np.mean(returns):.0f}** ({', '.join(f'{r:.0f}' for r in returns)})"

    rows = [[case, *(cell(jobs[case, name]) for name in DATASETS)] for case in options.cases]
    print_table(["", *DATASETS], rows)


if __name__ == "__main__":
    main()
