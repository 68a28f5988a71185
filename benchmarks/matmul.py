"""Prints the GFLOP/s of a large float32 product: python matmul.py numpy|jax|torch."""

import sys
import time

import numpy as np

SIZE = 2048
matrix = np.random.default_rng(0).standard_normal((SIZE, SIZE), np.float32)
if sys.argv[1] == "jax":
    import jax.numpy as jnp

    matrix = jnp.asarray(matrix)
elif sys.argv[1] == "torch":
    import torch

    matrix = torch.from_numpy(matrix)

seconds = []
for _ in range(12):
    started = time.perf_counter()
    float((matrix @ matrix)[0, 0])
    seconds.append(time.perf_counter() - started)
print(2 * SIZE**3 / np.median(seconds[2:]) / 1e9)
