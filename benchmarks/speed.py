"""Each algorithm through the real `offbeat train`, beside its peers and the machine's limit.

Run `make peers` first, and nothing else at the same time. The cases take turns, and each ratio is
the median over rounds, because a shared machine's speed drifts.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from common import PEERS, PLAIN_SAC, offbeat, print_table, random_logs, run_json

HERE = Path(__file__).parent.absolute()
LOGS, CHEETAH = "--data logs.npz", "HalfCheetah-v5"
SIZES = "--hidden", 256, 256, "--batch-size", 256  # the peers' too; some defaults are smaller
# With a warm-up, some of the steps would have no update.
ONLINE = "--warmup-steps 0 --eval-episodes 0 --env"
META = "--batch-size 16 --eval-episodes 0 --env offbeat/PointGoal-v0"  # 16 rows of 16 tasks
SAC = " ".join(map(str, PLAIN_SAC))
# Each takes a few seconds.
CASES = {
    "bc": f"bc {LOGS} --steps 5000",
    "iql": f"iql {LOGS} --steps 1500",
    "rebrac": f"rebrac {LOGS} --steps 1500 --layer-norm",
    "cql": f"cql {LOGS} --steps 300 --penalty-gradient sampled",
    "cql-exact": f"cql {LOGS} --steps 150 --penalty-gradient exact",
    "sac": f"{SAC} {ONLINE} {CHEETAH} --steps 1000",
    "sac-every-1": f"{SAC} {ONLINE} {CHEETAH} --steps 700 --update-every 1",
    "airl": f"airl {ONLINE} {CHEETAH} --steps 600 --data demos.npz",
    "decqn": f"decqn {ONLINE} knobs:Knobs6-v0 --steps 1600",
    "decqn-38": f"decqn {ONLINE} knobs:Knobs38-v0 --steps 1400",
    "revalued": f"revalued {ONLINE} knobs:Knobs6-v0 --steps 200",
    "diayn": f"diayn {ONLINE} offbeat/PointGoal-v0 --steps 800",
    "pearl": f"pearl {META} --steps 4400",
    "kant": f"kant {META} --steps 4400 --skills skills",
}
# For each: a name, an environment under .venv-peers, and a script that prints updates a second.
RIVALS = {
    "bc": [("d3rlpy", ".", "d3rlpy_speed.py logs.npz bc 1200")],
    "iql": [("d3rlpy", ".", "d3rlpy_speed.py logs.npz iql 300")],
    "rebrac": [("d3rlpy", ".", "d3rlpy_speed.py logs.npz rebrac 400")],
    "cql": [("d3rlpy", ".", "d3rlpy_speed.py logs.npz cql 50")],
    "sac": [
        ("SBX", "online", f"sb3_speed.py sbx {CHEETAH} 600 20"),
        ("Stable-Baselines3", "online", f"sb3_speed.py stable_baselines3 {CHEETAH} 300 1"),
    ],
    "sac-every-1": [("SBX", "online", f"sb3_speed.py sbx {CHEETAH} 600 1")],
}
RIVALS["cql-exact"] = RIVALS["cql"]
RIVALS["airl"] = RIVALS["sac"][1:]  # imitation's AIRL runs that SAC, and its discriminator too


def ours(case, *program):
    """Updates a second, the command's seconds outside training, and what it prints last."""
    name, *flags = CASES[case].split()
    words = "train", name, *SIZES, *flags, "--out", "run", "--overwrite", "--json"
    environment, started = os.environ | {"OFFBEAT_CACHE_DIR": case}, time.perf_counter()
    printed = run_json(sys.executable, *program, *words, environment=environment)
    seconds, summary = (
        time.perf_counter() - started,
        json.loads(Path("run/summary.json").read_text()),
    )
    return summary["updates_per_second"], seconds - summary["train_seconds"], printed


def theirs(place, script):
    file, *words = script.split()
    return run_json(PEERS / place / "bin/python", HERE / file, *words)


def limit():
    """The fastest library's operations a second. A pinned OpenBLAS kernel would understate it."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    pythons = {"numpy": sys.executable, "jax": sys.executable, "torch": PEERS / "bin/python"}
    return 1e9 * max(
        run_json(python, HERE / "matmul.py", library, environment=environment)
        for library, python in pythons.items()
    )


def lead(name, rates, peer_rates):
    ratios = np.divide(rates, peer_rates)
    spread = f"**{np.median(ratios):.1f}×** ({ratios.min():.1f} to {ratios.max():.1f})"
    return f"{name} {np.median(peer_rates):.0f}: {spread}"


def table(cases, rounds):
    np.savez("logs.npz", **random_logs(100_000))
    np.savez("demos.npz", **random_logs(4000))
    offbeat("train", *CASES["diayn"].split()[:-1], 200, *SIZES, "--out", "skills")
    first = {case: ours(case, HERE / "flops.py")[1:] for case in cases}  # with an empty cache
    runs, peers, limits = defaultdict(list), defaultdict(list), []
    for done in range(rounds):
        limits.append(limit())
        for case in cases:
            runs[case].append(ours(case, "-m", "offbeat")[:2])
            for _, *rival in RIVALS.get(case, ()):
                if len(peers[rival[1]]) == done:
                    peers[rival[1]].append(theirs(*rival))
    rows = []
    for case in cases:
        rates, others = np.transpose(runs[case])
        leads = "; ".join(lead(name, rates, peers[key]) for name, _, key in RIVALS.get(case, ()))
        cold, flops = first[case]
        share = f"{np.median(rates * flops / limits):.0%}"
        cells = f"{flops / 1e6:,.0f}", share, f"{cold:.1f}", f"{np.median(others):.1f}"
        rows.append([case, f"{np.median(rates):,.0f}", leads, *cells])
    header = "Updates a second", "Peer, and offbeat's lead", "MFLOP", "Of the limit"
    print_table(["", *header, "Other seconds, first run", "Cached"], rows)
    print(f"The limit is {np.median(limits) / 1e9:.0f} GFLOP/s.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    paths = str(HERE), os.environ.get("PYTHONPATH")  # for knobs.py
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        table(options.cases, options.rounds)


if __name__ == "__main__":
    main()
