"""Judging policies from logs: ranks against the simulator's, `tune`'s pick, and one action's time.

It needs the public datasets (OFFBEAT_PUBLIC_DATA) and the mujoco extra. `peer` and `action` need
`make peers`, and `action` the machine to itself. Finished runs in --out are kept.
"""

import timeit
from pathlib import Path

import numpy as np
from common import PEERS, offbeat, on_cores, print_table, random_logs, run_json, run_parts
from pool import data_flags, pool, true_return, write_for_d3rlpy
from scipy.stats import spearmanr
from scores import DATASETS

from offbeat import IQL, Dataset, train

PEER = PEERS / "bin/python", Path(__file__).parent / "d3rlpy_estimate.py"
DISCOUNTS = {"pendulum": 0.99, "hopper": 0.997}  # those that `tune` would judge with


def rank(out):
    for dataset in DATASETS:
        returns = pool(out.parent / "pool", dataset, seed=0)
        flags = *data_flags(dataset), "--discount", DISCOUNTS[dataset]
        found = on_cores(
            lambda run, core, f=flags: offbeat("evaluate", run, *f, core=core), returns
        )
        rows = []
        for run in sorted(returns, key=returns.get):
            value, trusted = found[run]["value"], found[run]["trusted"]
            cells = "none" if value is None else f"{value:.0f}", f"{found[run]['unsupported']:.0%}"
            rows.append([run.name, f"{returns[run]:.0f}", *cells, "yes" if trusted else "no"])
        print_table([dataset, "Return", "Estimate", "Unsupported", "Trusted"], rows)
        for name, runs in (
            ("all", returns),
            ("trusted", [r for r in returns if found[r]["trusted"]]),
        ):
            values = [-np.inf if found[r]["value"] is None else found[r]["value"] for r in runs]
            correlation = spearmanr([returns[run] for run in runs], values).statistic
            print(f"Rank correlation over {name} ({len(runs)}): {correlation:.2f}")
        print()


def peer(out):
    returns = pool(out.parent / "pool", "pendulum", seed=0)
    logs = write_for_d3rlpy("pendulum", out)
    found = on_cores(lambda run, core: run_json(*PEER, "value", logs, run, core=core), returns)
    correlation = spearmanr(list(returns.values()), list(found.values())).statistic
    print(f"d3rlpy's FQE: {correlation:.2f}", np.round(list(found.values())), flush=True)


def tune(out, seed=0):
    for dataset in DATASETS:
        place, flags = out / dataset, data_flags(dataset)
        found = offbeat("tune", *flags, "--out", place, "--seed", seed)
        logged = offbeat("inspect", *flags[1:])["return_mean"]
        rows, returns = [], {}
        for row in found["candidates"]:
            name, low = row["candidate"], row["gain_low"]
            returns[name] = true_return(place / name, dataset)
            gain = "none" if low is None else f"{low:.0f}"
            rows.append([name, gain, row["why"].partition(":")[0], f"{returns[name]:.0f}"])
        print_table([dataset, "Low end of the gain", "", "Return"], rows)
        share = (returns[found["recommended"]] - logged) / (max(returns.values()) - logged)
        print(f"The logs: {logged:.0f}. The pick has {share:.0%} of the best gain.\n", flush=True)


def action(out):
    data = Dataset.from_arrays(**random_logs(2000), action_bounds=(-1, 1))
    policy = train(IQL(hidden=(256, 256)), data=data, steps=0, out=out, overwrite=True).policy
    row, rounds = np.ones(17, np.float32), []
    for _ in range(5):
        ours = min(timeit.repeat(lambda: policy(row), number=1000, repeat=5)) / 1000
        rounds.append((1e6 * ours, 1e6 * (theirs := run_json(*PEER, "predict")), theirs / ours))
    print_table(["offbeat, µs", "d3rlpy, µs", "Ratio"], np.round(rounds, 1))


if __name__ == "__main__":
    run_parts(__doc__, "runs/estimates", rank, peer, tune, action)
