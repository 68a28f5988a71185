"""Adam and ReLU's slope, which offbeat has its own forms of."""

import jax
import numpy as np
import optax
from helpers import assert_close

from offbeat.learner.adam import adam_step, init_adam
from offbeat.learner.state import to_arrays
from offbeat.nn.ops import JAX


def test_it_takes_optaxs_steps_and_keeps_the_same_arrays():
    rng, theirs = np.random.default_rng(0), optax.adam(0.01)
    ours = wanted = {"a": np.ones((2, 3), "f"), "b": np.zeros((), "f")}
    state, kept = init_adam(ours), theirs.init(ours)
    for size in np.geomspace(1e-9, 10, 12):
        gradient = {name: np.float32(size * rng.normal(size=x.shape)) for name, x in ours.items()}
        ours, state = adam_step(ours, gradient, state, 0.01)
        change, kept = theirs.update(gradient, kept)
        wanted = optax.apply_updates(wanted, change)
        assert_close((ours, state), (wanted, kept[0]), 1e-6)
    assert to_arrays(state).keys() == to_arrays(kept[0]).keys()


def test_relus_slope():
    x = np.float32([-np.inf, -2, 0, 1e-30, 0.5, 1, 7, np.inf])
    assert jax.vmap(jax.grad(JAX.relu))(x).tolist() == [0, 0, 0, 1, 1, 1, 1, 1]
    assert not jax.vmap(jax.grad(jax.grad(JAX.relu)))(x).any()
