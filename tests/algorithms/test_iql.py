import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TESTS, assert_close, fit, make_batch, policy_of, recorded_network

from offbeat import BC, IQL, Dataset
from offbeat.algorithms.iql import advantage_weights, expectile_costs
from offbeat.learner.algorithm import Spec
from offbeat.learner.state import State
from offbeat.nn.actors import TanhActor

KEY = jax.random.key(0)


def recorded_weights(recorded, when):
    def network(name):
        return recorded_network(recorded, f"{when}/{name}")

    log_std = recorded.get(f"{when}/actor/log_std")
    networks = {
        "actor": TanhActor(network("actor"), None if log_std is None else jnp.array(log_std)),
        "critics": (network("q1"), network("q2")),
        "value": network("v"),
    }
    return networks, (network("target_q1"), network("target_q2"))


def recorded_batch(recorded, index):
    names = "observations", "actions", "rewards", "next_observations"
    columns = [recorded[f"batch/{name}"][index] for name in names]
    return make_batch(*columns, 0.9 * (1 - recorded["batch/terminals"][index]))


@pytest.mark.parametrize("actor", ["gaussian", "deterministic"])
def test_five_updates_match_corl(actor):
    recorded = np.load(TESTS / "oracle" / f"iql_{actor}.npz")
    iql = IQL(expectile=0.8, beta=10, tau=0.1, actor_lr=3e-3, critic_lr=2e-3, value_lr=1e-3)
    networks, targets = recorded_weights(recorded, "before")
    state = State.init(networks, 8)
    state = dataclasses.replace(state, targets=state.targets | {"critics": targets})
    update = jax.jit(iql.update)
    for index in range(5):
        state, metrics = update(state, recorded_batch(recorded, index), KEY)
        state = state.advance()
        for name in "value_loss", "q_loss", "actor_loss":
            assert_close(metrics[name], recorded[name][index])
    assert_close((state.networks, state.targets["critics"]), recorded_weights(recorded, "after"))


def test_half_expectile_is_half_the_squared_error():
    assert_close(expectile_costs(jnp.array([-2.0, 3.0]), 0.5), np.array([2.0, 4.5]))


def test_weights_are_capped_without_overflow():
    weights = advantage_weights(jnp.array([-1e6, 0.0, 1.0, 1e6]), beta=2.0)
    assert_close(weights, np.array([0, 1, np.e**2, 100]))


def test_value_learns_the_expectile_of_zero_and_one():
    actions = np.tile([[-1.0], [1.0]], (50, 1))
    data = Dataset.from_arrays(
        np.zeros((100, 1)), actions, (actions[:, 0] + 1) / 2, terminals=np.ones(100)
    )
    iql = IQL(expectile=0.8, hidden=(16,), tau=0.05, reward_normalization="none")
    job, state, _ = fit(iql, data, 2000)
    assert float(state.networks["value"](jnp.zeros((1, 1)))[0, 0]) == pytest.approx(0.8, abs=0.03)
    assert policy_of(job, state)([0.0])[0] > 0.7


@pytest.mark.parametrize("deterministic", [True, False])
def test_actor_without_beta_is_bc(deterministic):
    batch = recorded_batch(np.load(TESTS / "oracle" / "iql_gaussian.npz"), 0)
    shared = {"hidden": (8,), "deterministic": deterministic, "actor_dropout": 0.2}
    iql, bc = IQL(beta=0, **shared), BC(**shared)
    state = jax.jit(iql.init, static_argnums=1)(KEY, Spec(5, 3, 10))
    (ours, our_metrics), (theirs, their_metrics) = (
        jax.jit(algorithm.update)(state, batch, KEY) for algorithm in (iql, bc)
    )
    assert_close(ours.networks["actor"], theirs.networks["actor"], 1e-6)
    assert_close(our_metrics["actor_loss"], their_metrics["actor_loss"], 1e-6)


@pytest.mark.parametrize(("flag", "value"), [("terminals", 1.0), ("timeouts", 2.0)])
def test_values_look_past_a_time_limit_but_not_a_termination(flag, value):
    # Every step pays 1 and is flagged. At γ = 0.5, going on for ever is worth 2.
    rng = np.random.default_rng(0)
    data = Dataset.from_arrays(
        rng.normal(size=(200, 1)),
        rng.uniform(-1, 1, (200, 1)),
        np.ones(200),
        next_observations=rng.normal(size=(200, 1)),
        **{flag: np.ones(200)},
    )
    iql = IQL(hidden=(16,), batch_size=64, discount=0.5, tau=0.05, reward_normalization="none")
    assert fit(iql, data, 1500)[2]["mean_q"] == pytest.approx(value, abs=0.05)


def test_importance_weights_reach_all_three_losses():
    recorded = np.load(TESTS / "oracle" / "iql_gaussian.npz")
    batch, iql = recorded_batch(recorded, 0), IQL(hidden=(8,))
    state, update = iql.init(KEY, Spec(5, 3, 10)), jax.jit(iql.update)
    halved = dataclasses.replace(batch, weights=batch.weights / 2)
    for name in "value_loss", "q_loss", "actor_loss":
        assert_close(2 * update(state, halved, KEY)[1][name], update(state, batch, KEY)[1][name])
