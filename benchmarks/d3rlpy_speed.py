"""Prints d3rlpy's updates a second: python d3rlpy_speed.py LOGS.npz ALGORITHM UPDATES."""

import sys
import time

import d3rlpy
import numpy as np
from d3rlpy.models import VectorEncoderFactory

path, name, updates = sys.argv[1], sys.argv[2], int(sys.argv[3])
plain, normed = (VectorEncoderFactory([256, 256], use_layer_norm=norm) for norm in (False, True))
shared = {"batch_size": 256, "actor_encoder_factory": plain}
configs = {
    "bc": d3rlpy.algos.BCConfig(batch_size=256, encoder_factory=plain),
    "iql": d3rlpy.algos.IQLConfig(
        critic_encoder_factory=plain, value_encoder_factory=plain, **shared
    ),
    # offbeat's default has no Lagrange multiplier, so d3rlpy's is turned off too.
    "cql": d3rlpy.algos.CQLConfig(
        critic_encoder_factory=plain, n_action_samples=10, alpha_learning_rate=0.0, **shared
    ),
    "rebrac": d3rlpy.algos.ReBRACConfig(critic_encoder_factory=normed, **shared),
}
dataset = d3rlpy.dataset.MDPDataset(**np.load(path))
algorithm = configs[name].create(device="cpu")


def fit(steps):
    quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
    algorithm.fit(dataset, n_steps=steps, n_steps_per_epoch=steps, **quiet)


fit(10)  # builds the networks
started = time.perf_counter()
fit(updates)
print(updates / (time.perf_counter() - started))
