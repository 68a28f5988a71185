"""SBX's side of online_race.py, with its default settings.

python sbx_race.py ALGORITHM ENV SEED EVERY EPISODES TARGET LIMIT STARTED
Its clock stands still while it evaluates, which it does every EVERY seconds.
"""

import json
import sys
import time

import gymnasium as gym
import numpy as np
import sbx
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

algorithm, name = sys.argv[1:3]
seed, every, episodes, target, limit, started = map(json.loads, sys.argv[3:9])
env = DummyVecEnv([lambda: gym.make(name)])
if algorithm == "PPO":  # as Stable-Baselines3's documentation advises for it
    env = VecNormalize(env)
model, points = getattr(sbx, algorithm)("MlpPolicy", env, seed=seed), []


def score():
    """The episodes go side by side, since one action costs as much as many."""
    envs = [gym.make(name) for _ in range(episodes)]
    rows = np.array([one.reset(seed=1000 + number)[0] for number, one in enumerate(envs)])
    total, going = 0.0, set(range(episodes))
    while going:
        seen = env.normalize_obs(rows) if isinstance(env, VecNormalize) else rows
        actions = model.predict(seen, deterministic=True)[0]
        for index in sorted(going):
            rows[index], reward, *ends, _ = envs[index].step(actions[index])
            total += reward
            going -= {index} if any(ends) else set()
    return float(total / episodes)


def goes_on(*_):
    global started
    now = time.time()
    if now - started < every + (points[-1][0] if points else 0):
        return True
    points.append((now - started, score(), model.num_timesteps))
    started += time.time() - now
    return points[-1][1] < target and points[-1][0] < limit


model.learn(10**7, callback=goes_on)
print(json.dumps(points))
