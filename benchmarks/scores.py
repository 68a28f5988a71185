"""The final policy's return with default settings, over three training seeds.

Needs the public datasets (OFFBEAT_PUBLIC_DATA) and the mujoco extra. Runs go one to a core.
Finished runs in --out are kept, so an interrupted benchmark goes on where it stopped.
"""

import argparse
import itertools
import os
from pathlib import Path

from common import offbeat, on_cores, over_seeds, print_table, train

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


def score(case, dataset, seed, out, core):
    arguments, steps = CASES[case]
    env, file, flags = DATASETS[dataset]
    run, data = out / f"{case}-{dataset}-{seed}", Path(os.environ["OFFBEAT_PUBLIC_DATA"], file)
    train(
        run,
        *(*arguments, "--data", data, *flags, "--env", env, "--eval-episodes", 0, "--seed", seed),
        *("--steps", steps[list(DATASETS).index(dataset)]),
        core=core,
    )
    return offbeat("evaluate", run, "--env", env, *EVALUATION, core=core)["return_mean"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--out", type=Path, default=Path("runs/scores"))
    options = parser.parse_args()

    cases = itertools.product(options.cases, DATASETS, SEEDS)
    scores = on_cores(lambda case, core: score(*case, options.out, core), cases)
    rows = [
        [case, *(over_seeds([scores[case, name, seed] for seed in SEEDS]) for name in DATASETS)]
        for case in options.cases
    ]
    print_table(["", *DATASETS], rows)


if __name__ == "__main__":
    main()
