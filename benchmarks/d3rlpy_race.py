"""d3rlpy's side of race.py. It stops at the target, and its clock stands still while it evaluates.

python d3rlpy_race.py LOGS.npz ENV SEED UPDATES EVERY EPISODES TARGET STARTED [scaled]
"""

import json
import sys
import time

import d3rlpy
import gymnasium as gym
import numpy as np
from d3rlpy import preprocessing

path, name = sys.argv[1:3]
seed, updates, every, episodes, target, started = map(json.loads, sys.argv[3:9])
scalers = {
    "observation_scaler": preprocessing.StandardObservationScaler(),
    "reward_scaler": preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),  # as IQL's paper
}
d3rlpy.seed(seed)
algorithm = d3rlpy.algos.IQLConfig(**(scalers if sys.argv[9:] else {})).create(device="cpu")
points = []


def score(episodes):
    """The episodes go side by side, since one action costs as much as many."""
    envs = [gym.make(name) for _ in range(episodes)]
    rows = {env: env.reset(seed=1000 + number)[0] for number, env in enumerate(envs)}
    total = 0.0
    while rows:
        actions = algorithm.predict(np.array(list(rows.values()), np.float32))
        for env, action in zip(list(rows), actions, strict=True):
            rows[env], reward, *ends, _ = env.step(action * env.action_space.high)
            total += reward
            if any(ends):
                del rows[env]
    return float(total / episodes)


quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
dataset = d3rlpy.dataset.MDPDataset(**np.load(path))
for _ in algorithm.fitter(dataset, n_steps=updates, n_steps_per_epoch=every, **quiet):
    now = time.time()
    points.append((now - started, score(episodes)))
    started += time.time() - now
    if points[-1][1] >= target:
        break
print(json.dumps({"points": points}))
