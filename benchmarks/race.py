"""Wall time from the command to a policy that reaches a target: IQL here and in d3rlpy.

It needs the public datasets (OFFBEAT_PUBLIC_DATA), `make peers`, and the machine to itself for
half an hour. Each run has one core, and offbeat an empty cache. Finished runs in --out are kept.
"""

import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from common import PEERS, on_cores, pinned_to, print_table, run_json, run_parts
from pool import data_flags, write_for_d3rlpy
from scores import DATASETS, SEEDS

from offbeat import evaluate, load_policy

TARGETS = {"pendulum": (-250, -200), "hopper": (2000, 3000)}
UPDATES, EVERY, EPISODES = 20_000, 500, 20
PEER_NAMES = "d3rlpy", "d3rlpy, scaled"
RUNNERS = *PEER_NAMES, "offbeat"


def ours(dataset, seed, place, core):
    """Keeps each checkpoint of the default command as it appears, and scores them afterwards."""
    flags = *data_flags(dataset), "--seed", seed, "--checkpoint-every", EVERY
    command = sys.executable, "-m", "offbeat", "train", "iql", *flags, "--out", place / "run"
    environment = os.environ | {"OFFBEAT_CACHE_DIR": str(place / "cache")}
    started, kept, points = time.time(), {}, []
    with subprocess.Popen(
        pinned_to(core, command), env=environment, stderr=subprocess.DEVNULL
    ) as process:
        while len(kept) <= UPDATES // EVERY and process.poll() is None:
            for file in set(place.glob("run/checkpoints/step-*.safetensors")) - set(kept):
                with suppress(FileNotFoundError):
                    kept[file] = shutil.copy2(file, place)
            time.sleep(0.1)
        process.terminate()
    for _, copy in sorted(kept.items()):
        result = evaluate(load_policy(copy), env=DATASETS[dataset][0], episodes=EPISODES, seed=1000)
        points.append((Path(copy).stat().st_mtime - started, result.return_mean))
        if result.return_mean >= max(TARGETS[dataset]):
            break
    return {"points": points}


def theirs(dataset, seed, place, core, scaled, every=EVERY, episodes=EPISODES):
    logs = write_for_d3rlpy(dataset, place, unit_actions=True)
    script = PEERS / "bin/python", Path(__file__).parent / "d3rlpy_race.py"
    numbers = seed, UPDATES, every, episodes, max(TARGETS[dataset]), time.time()
    return run_json(*script, logs, DATASETS[dataset][0], *numbers, *["scaled"] * scaled, core=core)


def race(out):
    def run(case, core):
        runner, dataset, seed = case
        note = out / f"{runner}-{dataset}-{seed}.json"
        if not note.exists():
            with tempfile.TemporaryDirectory() as name:
                given = dataset, seed, Path(name), core
                found = ours(*given) if runner == "offbeat" else theirs(*given, "scaled" in runner)
            note.write_text(json.dumps(found))
        return json.loads(note.read_text())

    def seconds(runner, dataset, target):
        """The median, and then each seed's. One that never gets there has the time it ran for."""
        cells = []
        for seed in SEEDS:
            points = results[runner, dataset, seed]["points"]
            reached = [moment for moment, score in points if score >= target]
            cells.append((not reached, reached[0] if reached else points[-1][0]))
        words = {cell: f"{'over ' * cell[0]}{cell[1]:.0f}" for cell in cells}
        middle = sorted(cells)[len(cells) // 2]
        return middle, f"**{words[middle]}** ({', '.join(map(words.get, cells))})"

    out.mkdir(parents=True, exist_ok=True)
    cases = [(r, dataset, seed) for r in RUNNERS for dataset in DATASETS for seed in SEEDS]
    results, rows = on_cores(run, cases), []
    for dataset in DATASETS:
        for target in TARGETS[dataset]:
            (_, own), own_cell = seconds("offbeat", dataset, target)
            cells = [
                f"{cell}: {'over ' * never}{moment / own:.0f}×"
                for (never, moment), cell in (seconds(r, dataset, target) for r in PEER_NAMES)
            ]
            rows.append([f"{dataset}, {target}", own_cell, *cells])
    print_table(["Seconds to", "offbeat", *PEER_NAMES], rows)


def peer_scores(_):
    """d3rlpy's final return on one seed, scored as in scores.py."""

    def run(case, core):
        runner, dataset = case
        with tempfile.TemporaryDirectory() as name:
            found = theirs(dataset, SEEDS[0], Path(name), core, "scaled" in runner, UPDATES, 50)
        return f"{found['points'][-1][1]:.0f}"

    finals = on_cores(run, itertools.product(PEER_NAMES, DATASETS))
    rows = [[runner, *(finals[runner, dataset] for dataset in DATASETS)] for runner in PEER_NAMES]
    print_table([f"After {UPDATES:,} updates", *DATASETS], rows)


if __name__ == "__main__":
    run_parts(__doc__, "runs", race, peer_scores)
