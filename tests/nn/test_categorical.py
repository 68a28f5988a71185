"""The categorical critic's labels and support."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from helpers import linear

from offbeat.nn.categorical import CategoricalCritic

FRESH = CategoricalCritic.of(linear(np.zeros((1, 11))))


def test_a_label_is_a_gaussian_about_its_target_and_q_is_the_mean():
    critic = dataclasses.replace(FRESH, ends=jnp.array([-10.0, 10]))
    labels, atoms = critic.labels(jnp.array([-3.3, 0, 4, 1e9])), np.arange(-10, 11, 2)
    np.testing.assert_allclose(critic.mean(jnp.log(labels))[:3], [-3.3, 0, 4], atol=1e-3)
    np.testing.assert_allclose(labels[1] @ atoms**2, (0.75 * 2) ** 2, rtol=1e-3)
    assert labels[3].argmax() == 10 and abs(critic(jnp.ones((1, 1)))) < 1e-5


def test_the_support_grows_gently_to_hold_a_target_that_came_once():
    first = FRESH.widened(jnp.array([-1.0, 3]))
    later = jax.lax.fori_loop(0, 2000, lambda _, critic: critic.widened(jnp.zeros(2)), first)
    np.testing.assert_allclose(first.ends, [-0.04, 0.06], atol=1e-6)
    np.testing.assert_allclose(later.ends, [-4, 6], atol=1e-3)  # three atoms beyond each
