"""Simulator steps a second through the real `offbeat train`, with one update for each step.

SAC runs beside Stable-Baselines3 and SBX, AIRL beside SAC, and REValueD and many heads beside
plain DecQN. Run `make peers` first, and nothing else at the same time. The cases take turns, and
each ratio is the median over rounds, because a shared machine's speed drifts.
"""

import argparse
import os
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
from common import offbeat, print_table, random_logs, run_json

HERE = Path(__file__).parent
PARTS = "sac", "decqn", "airl"
SAC_ENV = "HalfCheetah-v5"


class Knobs(gym.Env):
    """As many observations as walker-walk and three settings a knob, at almost no cost."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (24,), np.float64)

    def __init__(self, knobs):
        self.action_space = gym.spaces.MultiDiscrete([3] * knobs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.normal(size=24), {}

    def step(self, action):
        return self.np_random.normal(size=24), action.mean(), False, False, {}


def ours(algorithm, env, steps, *flags):
    with tempfile.TemporaryDirectory() as folder:
        return offbeat(
            *("train", algorithm, "--env", env, "--steps", steps, "--out", folder, *flags),
            *("--hidden", 256, 256, "--batch-size", 256),
            # With a warm-up, some of the steps counted would have no update.
            *("--warmup-steps", 0, "--eval-episodes", 0),
            environment=os.environ | {"PYTHONPATH": str(HERE)},
        )["env_steps_per_second"]


def compare(cases, rounds, header):
    """A table of each case's rate, and of the first case's rate divided by it."""
    rates = np.array([[measure() for measure in cases.values()] for _ in range(rounds)])
    rows = []
    for name, column in zip(cases, rates.T, strict=True):
        ratios = rates[:, 0] / column
        spread = f"{np.median(ratios):.2f}× ({ratios.min():.2f} to {ratios.max():.2f})"
        rows.append([name, f"{np.median(column):.0f}", spread if rows else ""])
    print_table(["", "Steps a second", header], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peer-python", default=HERE.parent / ".venv-peers/online/bin/python")
    options = parser.parse_args()

    def peer(library, steps, every):
        return run_json(options.peer_python, HERE / "sb3_speed.py", library, SAC_ENV, steps, every)

    sac = {
        "offbeat": lambda: ours("sac", SAC_ENV, 1600),
        "offbeat, --update-every 1": lambda: ours("sac", SAC_ENV, 1000, "--update-every", 1),
        "Stable-Baselines3": lambda: peer("stable_baselines3", 500, 1),
        "SBX": lambda: peer("sbx", 800, 1),
        "SBX, 20 steps and then 20 updates": lambda: peer("sbx", 800, 20),
    }
    decqn = {
        "DecQN, 6 heads": lambda: ours("decqn", "online_speed:Knobs6-v0", 2500),
        "DecQN, 38 heads": lambda: ours("decqn", "online_speed:Knobs38-v0", 2000),
        "REValueD, 6 heads": lambda: ours("revalued", "online_speed:Knobs6-v0", 300),
    }
    if "sac" in options.parts:
        compare(sac, options.rounds, "offbeat's lead")
    if "decqn" in options.parts:
        compare(decqn, options.rounds, "Cost")
    if "airl" in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            demos = Path(folder, "demos.npz")
            np.savez(demos, **random_logs(4000))
            airl = {
                "SAC": sac["offbeat"],
                "AIRL": lambda: ours("airl", SAC_ENV, 1000, "--data", demos),
            }
            compare(airl, options.rounds, "Cost")


for knobs in 6, 38:
    gym.register(f"Knobs{knobs}-v0", Knobs, max_episode_steps=1000, kwargs={"knobs": knobs})

if __name__ == "__main__":
    main()
