import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, linear

from offbeat.nn.actors import SquashedActor
from offbeat.nn.distributions import SquashedGaussian
from offbeat.nn.temperature import Temperature


def distribution(rows, mean=0.4, log_std=-0.5):
    return SquashedGaussian(jnp.full((rows, 1), mean), jnp.full((rows, 1), log_std))


def test_density_integrates_to_one():
    grid = jnp.linspace(-1, 1, 20_001)[:, None]
    density = np.exp(distribution(len(grid)).log_density(grid))
    assert np.trapezoid(density, grid[:, 0]) == pytest.approx(1, abs=1e-3)


def test_a_draw_has_the_density_of_its_action():
    actions, log_densities = distribution(5).sample(jnp.linspace(-2, 2, 5)[:, None])
    assert_close(distribution(5).log_density(actions), log_densities)


def test_finite_far_out_and_on_the_bounds():
    assert np.isfinite(distribution(1, mean=50.0).sample(jnp.zeros((1, 1)))[1]).all()
    bounds = jnp.array([[-1.0], [1.0]])
    value, gradient = jax.value_and_grad(lambda d: d.log_density(bounds).sum())(distribution(2))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((value, gradient)))


def test_log_std_is_clipped():
    policy = SquashedActor(linear([[0, 100]]))(jnp.array([[1.0], [-1.0]]))
    assert policy.log_std[:, 0].tolist() == [2, -20]


@pytest.mark.parametrize(("entropy", "rises"), [(-3.0, True), (0.0, False)])
def test_alpha_rises_while_entropy_is_under_its_target(entropy, rises):
    gradient = jax.grad(Temperature.loss)(Temperature.init(1.0), jnp.full(4, -entropy), -2.0)
    assert (gradient.log_alpha < 0) == rises
