"""SAC's losses, in closed form."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import PLANT, assert_close, gradients_of, linear, make_batch

import offbeat
from offbeat import SAC
from offbeat.learner.state import State
from offbeat.nn.actors import SquashedActor
from offbeat.nn.critics import init_critics, lowest_q
from offbeat.nn.temperature import Temperature

KEY = jax.random.key(0)
BATCH = make_batch([[1], [1]], [[0.5], [0]], [1, 2], [[2], [2]], [0.5, 0], weights=[1.0, 0.5])
# Of N(0, 1) at 0, where tanh's slope is 1.
LOG_DENSITY = -0.5 * np.log(2 * np.pi)


def make_state(alpha=0.2):
    """π is tanh N(0, 1). The critics are s + a and 3s + a, and their targets 10 more."""
    critics = linear([1, 1]), linear([3, 1])
    networks = {"actor": SquashedActor(linear([[0, 0]])), "critics": critics}
    if alpha:
        networks["temperature"] = Temperature.init(alpha)
    targets = {"critics": (linear([1, 1], 10), linear([3, 1], 10))}
    return dataclasses.replace(State.init(networks, 10, ["critics"]), targets=targets)


def changed(before, after):
    def same(name):
        pairs = (jax.tree.leaves(state.networks[name]) for state in (before, after))
        return all(map(np.array_equal, *pairs))

    return {name for name in before.networks if not same(name)}


@pytest.mark.parametrize(("algorithm", "saved", "alpha"), [(SAC(), 0.2, 0.2), (SAC(alpha=3), 0, 3)])
def test_the_target_takes_the_lower_slow_critic_and_the_entropy(algorithm, saved, alpha):
    targets = algorithm.td_targets(make_state(saved), BATCH, jnp.zeros((2, 1)))
    assert_close(targets, np.array([1 + 0.5 * (12 - alpha * LOG_DENSITY), 2]))


def test_the_critics_loss_is_weighted_and_their_targets_follow():
    batch = dataclasses.replace(BATCH, discounts=jnp.zeros(2))
    state, metrics = SAC(tau=0.25, critic_lr=1e-9).update(make_state(), batch, KEY)
    assert_close(metrics["critic_loss"], ((0.25 + 0.5) / 2 + (6.25 + 0.5) / 2) / 2)
    assert_close(metrics["td_errors"], np.array([1.5, 1.0]))
    assert_close(state.targets["critics"][0].layers[0].bias, np.array([7.5]))


def test_the_actor_climbs_the_lower_critic_and_moves_nothing_else():
    before = make_state(alpha=0)
    gradients, (after, metrics) = gradients_of(
        SAC(alpha=0.2).move_actor, before, BATCH, jnp.zeros((2, 1))
    )
    assert_close(metrics["actor_loss"], 0.2 * LOG_DENSITY - 1)
    # d/dμ is -dQ/da, and d/d(log σ) is -α.
    assert_close(gradients["actor"].net.layers[0].bias, np.array([-1, -0.2]))
    assert changed(before, after) == {"actor"}


def test_the_actors_gradient_is_that_of_its_loss_where_q_is_curved():
    # A plain ReLU critic's slopes are constant, which would hide a gradient through them.
    critics, noise = init_critics(KEY, 1, 1, (4,), layer_norm=True), jnp.array([[0.5], [-1]])
    state = State.init({"actor": SquashedActor(linear([[0, 0]])), "critics": critics}, 10)

    def loss(actor):
        actions, log_densities = actor(BATCH.observations).sample(noise)
        return (0.2 * log_densities - lowest_q(critics, BATCH.observations, actions)).mean()

    gradients, _ = jax.jit(functools.partial(gradients_of, SAC(alpha=0.2).move_actor))(
        state, BATCH, noise
    )
    assert_close(gradients["actor"], jax.jit(jax.grad(loss))(state.networks["actor"]))


@pytest.mark.parametrize(("step", "pull"), [(0, 2), (5000, 1), (95_000, 0.1)])
def test_the_anchor_pulls_the_mean_to_the_batchs_actions_and_fades(step, pull):
    state = dataclasses.replace(make_state(alpha=0), step=jnp.int32(step))
    gradients, _ = gradients_of(SAC(alpha=0, anchor=4).move_actor, state, BATCH, jnp.zeros((2, 1)))
    # Q's slope is 1, and the batch's mean action 0.25.
    assert_close(gradients["actor"].net.layers[0].bias[0], -1 - pull)


def test_the_anchor_leaves_the_logs_actions_out():
    batch = dataclasses.replace(BATCH, extras={"logged": jnp.array([True, False])})
    gradients, _ = gradients_of(
        SAC(alpha=0, anchor=4).move_actor, make_state(alpha=0), batch, jnp.zeros((2, 1))
    )
    assert_close(gradients["actor"].net.layers[0].bias[0], -1)


@pytest.mark.parametrize(("target", "direction"), [(None, -1), (0.9, -1), (0.95, 1)])
def test_the_temperature_rises_while_entropy_is_under_its_target(target, direction):
    state, metrics = SAC(target_entropy=target).move_actor(make_state(), BATCH, jnp.zeros((2, 1)))
    assert_close(metrics["entropy"], -LOG_DENSITY)
    assert_close(state.networks["temperature"].log_alpha, np.log(0.2) + direction * 1e-3, 1e-6)


@pytest.mark.parametrize(
    ("settings", "moves"),
    [({"policy_delay": 3}, [0, 3]), ({"critic_warmup": 2}, [2, 3, 4]), ({}, [0, 1, 2, 3, 4])],
)
def test_the_actor_and_temperature_wait_their_turn(settings, moves):
    state, update = make_state(), jax.jit(SAC(**settings).update)
    for step in range(5):
        after = update(state, BATCH, KEY)[0].advance()
        assert changed(state, after) == {"critics", *(("actor", "temperature") * (step in moves))}
        state = after


def test_learns_the_tank_in_a_simulator(tmp_path):
    # Random pumps score about -11.5, and the best possible policy -2.2.
    algorithm = SAC(hidden=(32, 32), batch_size=64, discount=0.8, tau=0.02, initial_alpha=0.2)
    run = offbeat.train(algorithm, env=PLANT, steps=3000, num_envs=3, out=tmp_path, progress=False)
    assert offbeat.evaluate(run, env=PLANT, episodes=50).return_mean > -3


@pytest.mark.usefixtures("optimised")
@pytest.mark.slow
def test_swings_the_pendulum_up_with_default_settings(cli, tmp_path):
    result = cli("train", "sac", "--env", "Pendulum-v1", "--steps", 8000, "--out", tmp_path)
    assert "7,200 updates and 8,000 steps" in result.out
    assert offbeat.evaluate(tmp_path, env="Pendulum-v1", episodes=30).return_mean > -200
