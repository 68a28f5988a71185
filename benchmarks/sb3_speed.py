"""Prints a peer's SAC steps a second: python sb3_speed.py stable_baselines3|sbx ENV STEPS ROUND."""

import importlib
import sys
import time

library, env, steps, every = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
model = importlib.import_module(library).SAC(
    "MlpPolicy",
    env,
    batch_size=256,
    policy_kwargs={"net_arch": [256, 256]},
    learning_starts=100,
    train_freq=every,
    gradient_steps=every,
)
model.learn(200)  # the warm-up, and any compiling
started = time.perf_counter()
model.learn(steps, reset_num_timesteps=False)
print(steps / (time.perf_counter() - started))
