"""Updates a second through the real `offbeat train`, beside d3rlpy's `fit`.

Run `make peers` first, and nothing else at the same time. The two libraries take turns, and each
ratio is the median over rounds, because a shared machine's speed drifts.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import ACTIONS, OBSERVATIONS, offbeat, print_table, random_logs, run_json

HERE = Path(__file__).parent
WIDTH = BATCH = 256
# For each: offbeat's arguments and updates, and d3rlpy's updates. Each takes a few seconds.
CASES = {
    "iql": (["iql"], 2000, 400),
    "cql-exact": (["cql", "--penalty-gradient", "exact"], 200, 70),
    "cql-sampled": (["cql", "--penalty-gradient", "sampled"], 400, 70),
    "rebrac": (["rebrac", "--layer-norm"], 2000, 500),
}


def iql_flops():
    """The matrix products of one IQL update: forward, and backward where a network learns."""

    def forward(inputs, outputs):
        return 2 * BATCH * WIDTH * (inputs + WIDTH + outputs)

    def learning(inputs, outputs):
        # No gradient is needed for the first layer's input.
        return 3 * forward(inputs, outputs) - 2 * BATCH * WIDTH * inputs

    critic, value, actor = (OBSERVATIONS + ACTIONS, 1), (OBSERVATIONS, 1), (OBSERVATIONS, ACTIONS)
    targets = 2 * forward(*critic) + forward(*value)
    return targets + 2 * learning(*critic) + learning(*value) + learning(*actor)


def matmul_limit(peer_python):
    # A pinned OpenBLAS kernel would understate what the machine can do.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    pythons = {"numpy": sys.executable, "jax": sys.executable, "torch": peer_python}
    return {
        library: run_json(python, HERE / "matmul.py", library, environment=environment)
        for library, python in pythons.items()
    }


def measure(case, folder, peer_python, rounds):
    arguments, updates, peer_updates = CASES[case]
    environment = os.environ | {"OFFBEAT_CACHE_DIR": str(folder / f"cache-{case}")}
    ours, theirs, compiles, limits = [], [], [], []
    for _ in range(rounds):
        summary = offbeat(
            *("train", *arguments, "--data", folder / "logs.npz", "--steps", updates),
            *(
                "--hidden",
                WIDTH,
                WIDTH,
                "--batch-size",
                BATCH,
                "--out",
                folder / "run",
                "--overwrite",
            ),
            environment=environment,
        )
        ours.append(summary["updates_per_second"])
        compiles.append(summary["compile_seconds"])
        if case == "iql":
            limits.append(matmul_limit(peer_python))
        peer = HERE / "d3rlpy_speed.py", folder / "logs.npz", arguments[0], peer_updates
        theirs.append(run_json(peer_python, *peer))
    for library in limits[0] if limits else ():
        gflops = np.array([limit[library] for limit in limits])
        share = np.median(np.array(ours) * iql_flops() / 1e9 / gflops)
        print(f"IQL reaches {share:.0%} of {library}'s {np.median(gflops):.0f} GFLOP/s")
    return np.array(ours), np.array(theirs), compiles


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=5, help="at least 2")
    parser.add_argument("--peer-python", default=HERE.parent / ".venv-peers/bin/python")
    options = parser.parse_args()

    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "logs.npz", **random_logs(100_000))
        for case in options.cases:
            ours, theirs, compiles = measure(case, folder, options.peer_python, options.rounds)
            ratios = ours / theirs
            ratio = f"{np.median(ratios):.1f}× ({ratios.min():.1f} to {ratios.max():.1f})"
            times = f"{compiles[0]:.1f} s", f"{np.median(compiles[1:]):.1f} s"
            rows.append([case, f"{np.median(ours):.0f}", f"{np.median(theirs):.0f}", ratio, *times])
    print_table(["", "offbeat", "d3rlpy", "Ratio", "First compile", "Cached"], rows)


if __name__ == "__main__":
    main()
