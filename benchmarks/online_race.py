"""Wall time from the command to a policy that reaches a return: SAC here, and SBX's algorithms.

It needs `make peers`, and the machine to itself. Each run has one core and default settings, and
offbeat an empty cache. Finished runs in --out are kept.
"""

import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import PEERS, on_cores, pinned_to, print_table, run_json, run_parts

from offbeat import evaluate, load_policy

ENVS, SEEDS, TARGET, EPISODES = ("Hopper-v5", "Walker2d-v5"), (0, 1, 2), 2500, 5
STEPS, CHECKPOINT_STEPS = 300_000, 10_000
EVERY, LIMIT = 8, 360  # in seconds, for SBX; offbeat's checkpoints are about as far apart


def ours(env, seed, core):
    """Stops the command at each checkpoint, and scores that off the clock."""
    with tempfile.TemporaryDirectory() as name:
        place, points, scored = Path(name), [], set()
        flags = "--env", env, "--steps", STEPS, "--seed", seed, "--out", place / "run"
        flags += "--checkpoint-every", CHECKPOINT_STEPS, "--eval-episodes", 0
        command = pinned_to(core, (sys.executable, "-m", "offbeat", "train", "sac", *flags))
        environment = os.environ | {"OFFBEAT_CACHE_DIR": str(place / "cache")}
        started = time.time()
        with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
            while not points or (points[-1][1] < TARGET and points[-1][2] < STEPS):
                assert not process.poll()
                time.sleep(0.2)
                for file in sorted(set(place.glob("run/checkpoints/step-*.safetensors")) - scored):
                    process.send_signal(signal.SIGSTOP)
                    now, step = time.time(), int(file.stem.removeprefix("step-"))
                    result = evaluate(load_policy(file), env=env, episodes=EPISODES, seed=1000)
                    points.append((now - started, result.return_mean, step))
                    scored.add(file)
                    started += time.time() - now
                    process.send_signal(signal.SIGCONT)
            process.kill()
    return points


def theirs(algorithm, env, seed, core):
    script = PEERS / "online/bin/python", Path(__file__).parent / "sbx_race.py"
    numbers = seed, EVERY, EPISODES, TARGET, LIMIT, time.time()
    return run_json(*script, algorithm, env, *numbers, core=core)


def race(out, runners, seeds):
    def run(case, core):
        runner, env, seed = case
        if not (note := out / f"{runner}-{env}-{seed}.json").exists():
            points = ours(env, seed, core) if runner == "offbeat" else theirs(*case, core)
            note.write_text(json.dumps(points))
        return json.loads(note.read_text())

    def cell(points):
        (seconds, score, steps), best = points[-1], max(point[1] for point in points)
        missed = f"not in {seconds:.0f} s, at best {best:.0f}"
        return f"{f'{seconds:.0f} s' if score >= TARGET else missed} ({steps:,} steps)"

    out.mkdir(parents=True, exist_ok=True)
    found = on_cores(run, itertools.product(runners, ENVS, seeds))
    cases = itertools.product(runners, seeds)
    rows = [[name, seed, *(cell(found[name, env, seed]) for env in ENVS)] for name, seed in cases]
    print_table([f"To {TARGET:,}", "Seed", *ENVS], rows)


def offbeat(out):
    race(out, ["offbeat"], SEEDS)


def on_policy(out):
    race(out, ["PPO"], SEEDS)


def off_policy(out):
    """One seed, since these take too few steps in the time to come near."""
    race(out, ["SAC", "CrossQ"], SEEDS[:1])


if __name__ == "__main__":
    run_parts(__doc__, "runs/online_race", offbeat, on_policy, off_policy)
