"""rejax's SAC on Gymnax's Pendulum, with one update in ten steps. It runs among the peers."""

import json
import sys
import time

import jax
from rejax import SAC

steps, batch_size = map(int, sys.argv[1:])
algorithm = SAC.create(
    env="Pendulum-v1",
    total_timesteps=steps,
    eval_freq=steps,
    num_envs=10,
    num_epochs=1,
    batch_size=batch_size,
    buffer_size=steps,
    fill_buffer=100,
    hidden_layer_sizes=(64, 64),
    agent_kwargs={"activation": "relu"},
).replace(eval_callback=lambda *_: ())
key = jax.random.PRNGKey(0)
train = jax.jit(algorithm.train).lower(key).compile()
started = time.perf_counter()
jax.block_until_ready(train(key))
print(json.dumps({"env_steps_per_second": steps / (time.perf_counter() - started)}))
