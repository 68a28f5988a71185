"""RLtools' SAC on Gymnasium's Pendulum, with its default settings. It runs among the peers."""

import json
import sys
import time

import gymnasium as gym
import numpy as np
from rltools import SAC

seed, steps, episodes = map(int, sys.argv[1:])


def make():
    env = gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), -1, 1)
    env.reset(seed=seed)
    return env


state = SAC(make, STEP_LIMIT=steps, enable_evaluation=False).State(seed)
started = time.perf_counter()
while not state.step():
    pass
seconds, env, returns = time.perf_counter() - started, make(), np.zeros(episodes)
for episode in range(episodes):
    observation, over = env.reset(seed=1000 + episode)[0], False
    while not over:
        observation, reward, _, over, _ = env.step(np.asarray(state.action(observation)))
        returns[episode] += reward
print(json.dumps({"train_seconds": seconds, "return_mean": returns.sum() / max(episodes, 1)}))
