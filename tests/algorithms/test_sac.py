"""SAC's losses, in closed form."""

import dataclasses
import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import PLANT, assert_close, gradients_of, linear, make_batch, set_up_run, tank_data

import offbeat
from offbeat import SAC
from offbeat.learner.algorithm import Spec
from offbeat.learner.state import State
from offbeat.nn.actors import SquashedActor
from offbeat.nn.critics import init_critics, lowest_q
from offbeat.nn.running_statistics import RunningStatistics
from offbeat.nn.temperature import Temperature
from offbeat.training.configs import make_config
from offbeat.training.setup import set_up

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
    state, update = make_state(), jax.jit(SAC(**{"policy_delay": 1} | settings).update)
    for step in range(5):
        after = update(state, BATCH, KEY)[0].advance()
        assert changed(state, after) == {"critics", *(("actor", "temperature") * (step in moves))}
        state = after


def test_running_normalisation_is_an_update_on_standardised_observations():
    algorithm = SAC(hidden=(4,), atoms=9, running_normalization=True, policy_delay=1)
    plain = algorithm.init(KEY, Spec(1, 1, 10))
    statistics = RunningStatistics(jnp.array([10.0]), jnp.array([16.0]))
    networks, targets = statistics.fold((plain.networks, plain.targets))
    parts = {"networks": networks, "targets": targets, "statistics": statistics}
    before = dataclasses.replace(plain, **parts).advance()
    # The batch has these statistics, and so leaves them as they are.
    batch = dataclasses.replace(BATCH, observations=jnp.array([[-1.0], [1]]))
    rows = {name: 10 + 4 * getattr(batch, name) for name in ("observations", "next_observations")}
    update = jax.jit(algorithm.update)
    wanted, _ = update(dataclasses.replace(plain, statistics=None).advance(), batch, KEY)
    found, _ = update(before, dataclasses.replace(batch, **rows), KEY)
    for pair in zip(
        *map(jax.tree.leaves, (statistics.unfold(found.networks), wanted.networks)), strict=True
    ):
        np.testing.assert_allclose(*pair, atol=1e-5)
    # Whatever its statistics, the first batch leaves a saved actor as it is.
    still = dataclasses.replace(algorithm, actor_lr=1e-12)
    first, _ = jax.jit(still.update)(plain, dataclasses.replace(batch, **rows), KEY)
    assert first.statistics == statistics
    assert_close(*(s.networks["actor"].net(rows["observations"]) for s in (first, plain)))


def test_categorical_critics_learn_the_mean_of_rewards_of_any_size():
    algorithm = SAC(hidden=(16,), atoms=21, alpha=0, critic_lr=0.01)
    # The first two rows differ only in their rewards, and the first has three times the weight.
    rows, weights = [[1], [1], [-1]], [1.5, 0.5, 1]

    @jax.jit
    def learned(size):
        batch = make_batch(rows, [[0]] * 3, [0, 4, -2], rows, [0] * 3, weights=weights)
        batch = dataclasses.replace(batch, rewards=size * batch.rewards)
        step = lambda _, state: algorithm.update(state, batch, KEY)[0].advance()  # noqa: E731
        state = jax.lax.fori_loop(0, 1500, step, algorithm.init(KEY, Spec(1, 1, 10)))
        return lowest_q(state.targets["critics"], batch.observations, batch.actions) / size

    for size in 1e-4, 1e6:
        np.testing.assert_allclose(learned(size), [1, 1, -2], atol=0.02)


class Own(SAC):
    pass


@pytest.mark.parametrize(
    ("algorithm", "start", "wanted"),
    [
        (SAC(), {}, (51, True, 5)),
        (SAC(discount=0.97, normalize_observations=False), {}, (51, False, 3)),
        (SAC(discount=0.5, atoms=0), {}, (0, True, 1)),
        (SAC(n_step=1, running_normalization=False), {}, (51, False, 1)),
        (SAC(), {"warm": True, "warm_critics": True}, (0, False, 1)),
        (Own(), {}, (0, False, 1)),
    ],
)
def test_the_defaults_that_follow_the_run(algorithm, start, wanted):
    found = algorithm._resolved(Spec(1, 1, 10, **start))
    assert (found.atoms, found.running_normalization, found.n_step) == wanted


@pytest.mark.parametrize(
    ("algorithm", "start", "half_life"),
    [
        (SAC(), {}, 0.06),
        (SAC(), {"env_steps": 50_000}, 0),
        (SAC(replay_half_life=0), {}, 0),
        (SAC(prioritized_replay=True), {}, 0),
        (SAC(), {"fine_tuning": True}, 0),
        (SAC(), {"warm": True}, 0),
        (SAC(replay_half_life=0.5), {"warm": True}, 0.5),
        (Own(), {}, 0),
    ],
)
def test_which_runs_sample_recent_steps_more_often(algorithm, start, half_life):
    spec = Spec(1, 1, 10, **{"env_steps": 50_001} | start)
    assert algorithm._resolved(spec)._sampling.half_life == half_life


def test_a_run_samples_by_its_half_life(tmp_path):
    def learned(half_life):
        algorithm = SAC(hidden=(8,), batch_size=8, replay_half_life=half_life)
        options = {"steps": 150, "warmup_steps": 100, "eval_episodes": 0, "progress": False}
        run = offbeat.train(algorithm, env=PLANT, out=tmp_path / str(half_life), **options)
        return run.metrics[-1]["mean_q"]

    assert learned(0.01) != learned(0)


@pytest.mark.parametrize(
    ("steps", "given", "ratio"),
    [(50_000, None, 1), (100_000, None, 0.5), (10**6, None, 0.25), (10**6, 1, 1)],
)
def test_a_long_run_makes_fewer_updates_in_a_step(steps, given, ratio):
    config = make_config(SAC(), {"steps": steps, "updates_per_step": given}, frozenset())
    job = set_up(config, Path("unwritten"), None, PLANT).job
    assert job.config.online.updates_per_step == ratio
    assert job.schedule.updates == ratio * (steps - 5000)


def test_stored_values_that_do_nothing_are_not_refused():
    assert SAC(alpha=0.2, initial_alpha=1.0).alpha == 0.2
    assert not set_up_run(offbeat.BC(), tank_data(), updates_per_step=1.0).job.schedule.online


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
