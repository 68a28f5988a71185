"""Actors that are a weighted product of Gaussians."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import PLANT, SMALL, assert_close, final_arrays

import offbeat
from offbeat import SAC, InputError
from offbeat.base.ops import NUMPY
from offbeat.learner.algorithm import Spec
from offbeat.nn.ops import JAX
from offbeat.policy.actors import multiply_gaussians


def test_one_primitive_is_itself():
    product = multiply_gaussians(NUMPY, np.array([0.3, -2, -1, 0.5]), np.array([7.0]), True)
    assert_close(product, (np.array([0.3, -2]), np.array([-1, 0.5])))


def test_two_unit_gaussians_at_full_weight():
    mean, log_std = multiply_gaussians(NUMPY, np.array([0.0, 0, 2, 0]), np.array([50.0, 50]), False)
    assert_close([mean[0], np.exp(2 * log_std[0])], [1, 0.5])


@pytest.mark.parametrize("softmax", [True, False])
def test_the_product_agrees_with_numerical_integration(softmax):
    means, stds, gate = np.array([-1, 0.5, 2]), np.array([0.4, 1.5, 0.8]), np.array([0.2, 1, -1])
    weights = np.exp(gate) / np.exp(gate).sum() if softmax else 1 / (1 + np.exp(-gate))
    x = np.linspace(-12, 12, 20_001)
    density = np.prod(np.exp(-(((x[:, None] - means) / stds) ** 2) / 2) ** weights, axis=1)
    mean = np.average(x, weights=density)
    variance = np.average((x - mean) ** 2, weights=density)
    found = multiply_gaussians(NUMPY, np.column_stack([means, np.log(stds)]).ravel(), gate, softmax)
    assert_close([found[0][0], np.exp(2 * found[1][0])], [mean, variance])


@pytest.mark.parametrize("softmax", [True, False])
def test_extreme_spreads_and_gates_give_finite_values_and_gradients(softmax):
    def total(primitives, gate):
        return sum(part.sum() for part in multiply_gaussians(JAX, primitives, gate, softmax))

    arguments = jnp.array([1.0, -500, 2, 500]), jnp.array([-1e4, -9e3])
    found = jax.value_and_grad(total, (0, 1))(*arguments)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(found))


@pytest.mark.parametrize(("actor", "primitives"), [("mcp", 8), ("mcp2", 4)])
def test_the_numpy_actor_is_the_trained_one(actor, primitives):
    state = SAC(**SMALL, actor=actor).init(jax.random.key(0), Spec(3, 2, 1))
    inputs = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
    gaussian, exported = state.networks["actor"](inputs), state.networks["actor"].export()
    assert len(exported.gate[-1][1]) == primitives
    assert_close(exported.act(inputs), np.tanh(gaussian.mean))
    noise = np.random.default_rng(1).standard_normal((5, 2))
    assert_close(exported.sample(inputs, np.random.default_rng(1)), gaussian.sample(noise)[0])


def test_learns_runs_from_its_file_and_can_train_the_gate_alone(tmp_path):
    algorithm = SAC(
        hidden=(32, 32), batch_size=64, discount=0.8, tau=0.02, actor="mcp", initial_alpha=0.2
    )
    settings = {"env": PLANT, "eval_episodes": 0, "progress": False}
    run = offbeat.train(algorithm, steps=2500, out=tmp_path / "a", **settings)
    assert offbeat.evaluate(tmp_path / "a", env=PLANT, episodes=50).return_mean > -3

    frozen = SAC(freeze_primitives=True)
    offbeat.train(frozen, steps=50, init_from=run, out=tmp_path / "b", **settings)
    before, after = final_arrays(tmp_path / "a"), final_arrays(tmp_path / "b")
    actor = [name for name in before if name.startswith("state/networks/actor/")]
    moved = {name for name in actor if not np.array_equal(before[name], after[name])}
    assert moved == {name for name in actor if "/gate/" in name} != set(actor)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"primitives": 3}, "`actor` mcp"),
        ({"actor": "mcp", "freeze_primitives": True}, "`init_from`"),
    ],
)
def test_settings_with_nothing_to_act_on_are_refused(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        offbeat.train(SAC(**settings), env=PLANT, out=tmp_path)
