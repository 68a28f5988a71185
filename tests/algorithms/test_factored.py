"""DecQN and REValueD, against the authors' own numbers and against known answers."""

import dataclasses

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TESTS, assert_close, gradients_of, linear, make_batch
from plants import Knobs, Rooms

import offbeat
from offbeat import CQL, DecQN, REValueD
from offbeat.algorithms import factored
from offbeat.learner.algorithm import Spec
from offbeat.learner.state import State
from offbeat.nn.discrete import FactoredQEnsemble
from offbeat.nn.mlp import MLP, Linear
from offbeat.policy.policy import params_of
from offbeat.spaces.actions import Heads

RECORDED = np.load(TESTS / "oracle" / "factored.npz")
HEADS = Heads(tuple(RECORDED["sizes"].tolist()))
REAL = np.arange(5)[None] < RECORDED["sizes"][:, None]
KEY = jax.random.key(0)


def tables(*parts, members=4):
    """Networks that look up recorded tables: row i of part p is the output for one-hot 16p + i."""
    weights = np.concatenate([RECORDED[part][:, :members, REAL] for part in parts])
    weights = jnp.array(weights.transpose(1, 0, 2))
    return FactoredQEnsemble(MLP((Linear(weights, jnp.zeros((members, HEADS.width))),)), HEADS)


def state_of(online, target=None):
    state = State.init({"critics": online}, 1, ["critics"])
    return dataclasses.replace(state, targets={"critics": target or online})


def members_of(*rows, sizes):
    """Networks whose utilities are these rows, for the observation [1]."""
    nets = [linear([row]) for row in rows]
    return FactoredQEnsemble(jax.tree.map(lambda *x: jnp.stack(x), *nets), Heads(sizes))


def key_that_draws(pair):
    keys = (jax.random.key(seed) for seed in range(100))
    draws = ((key, jax.random.choice(key, 4, (2,), replace=False)) for key in keys)
    return next(key for key, drawn in draws if set(drawn.tolist()) == set(pair.tolist()))


@pytest.mark.parametrize("case", ["decqn", "mean", "redq", "independent"])
def test_matches_the_reference(case):
    members = 1 if case == "decqn" else 4
    algorithm = DecQN() if case == "decqn" else REValueD(members=4, target=case)
    key = key_that_draws(RECORDED["redq/members"]) if case == "redq" else KEY
    online = tables("utilities", "next_utilities", members=members)
    target = tables("utilities", "next_target_utilities", members=members)
    rows, rewards = np.eye(32), RECORDED["rewards"].ravel()
    discounts = 0.9**3 * (1 - RECORDED["terminals"].ravel())
    batch = make_batch(rows[:16], RECORDED["actions"], rewards, rows[16:], discounts)

    next_values = np.array(algorithm.next_values(online, target, batch.next_observations, key))
    assert_close((rewards + discounts * next_values).T, RECORDED[f"{case}/targets"])

    gradients, (_, metrics) = gradients_of(algorithm.update, state_of(online, target), batch, key)
    assert_close(metrics["q_loss"], RECORDED[f"{case}/loss"].reshape(()))
    gradient = np.array(gradients["critics"].nets.layers[0].weight)
    expected = RECORDED[f"{case}/gradient"].reshape(16, members, 3, 5)
    np.testing.assert_allclose(gradient[:, :16], expected[..., REAL].swapaxes(0, 1), atol=1e-7)
    assert not gradient[:, 16:].any() and not expected[..., ~REAL].any()

    if f"{case}/greedy" in RECORDED:
        greedy = online.export().act(rows[:16].astype(np.float32))
        np.testing.assert_array_equal(greedy, RECORDED[f"{case}/greedy"])


@pytest.mark.parametrize("sizes", [(4,), (3, 3, 3), (2, 5), (5, 1, 2, 5, 2)])
@pytest.mark.parametrize("xp", [np, jnp])
def test_heads_agree_with_a_loop_over_them(sizes, xp):
    heads = Heads(sizes)
    values = -1 - np.random.default_rng(0).random((2, 7, sum(sizes)), np.float32)
    parts = np.split(values, np.cumsum(sizes)[:-1], axis=-1)
    best = heads.best(xp.array(values), xp)
    np.testing.assert_array_equal(best, np.stack([p.argmax(-1) for p in parts], -1))
    marks = np.concatenate([p == p.max(-1, keepdims=True) for p in parts], -1)
    np.testing.assert_array_equal(heads.one_hot(best, xp), marks)


def test_the_networks_size_is_the_sum_of_the_heads():
    spec = Spec(4, 38, 1, heads=Heads((1000, *[2] * 37)))
    critics = jax.eval_shape(lambda: DecQN().init(KEY, spec)).networks["critics"]
    assert jax.eval_shape(lambda c: c(jnp.zeros((8, 4))), critics).shape == (1, 8, 1074)


def test_with_one_head_it_is_double_dqn():
    online, target = members_of([1, 5, 2], sizes=(3,)), members_of([9, 4, 7], sizes=(3,))
    batch = make_batch([[1]], [[2]], [3], [[1]], [0.5])
    metrics = DecQN().update(state_of(online, target), batch, KEY)[1]
    # The online network picks action 1, which the target values at 4: y = 5, and Q = 2.
    assert_close([metrics["mean_td_error"], metrics["q_loss"]], [3, 2.5])


def test_importance_weights_weigh_the_loss():
    batch = make_batch([[1], [1]], [[0], [1]], [0, 0], [[1], [1]], [0, 0], weights=[1.0, 0.25])
    metrics = DecQN().update(state_of(members_of([1, 5], sizes=(2,))), batch, KEY)[1]
    assert_close(metrics["q_loss"], (0.5 + 0.25 * 4.5) / 2)


def test_the_penalty_is_the_mean_over_heads():
    utilities = members_of([0, 0, 0, np.log(2), np.log(5)], sizes=(2, 3))
    batch = make_batch([[1]], [[0, 1]], [0], [[1]], [0])
    gap = (np.log(2) + np.log(8 / 2)) / 2
    for algorithm in DecQN(min_q_weight=2), CQL(min_q_weight=2):
        assert_close(algorithm.update(state_of(utilities), batch, KEY)[1]["cql_loss"], 2 * gap)
    cold = factored.soft_value(utilities.heads, utilities(jnp.ones((1, 1)))[0], 1e-3)
    assert_close(cold, np.array([np.log(5) / 2]), 1e-3)


@pytest.mark.parametrize("weight", [0, 0.5, 2])
def test_decqns_penalty_raises_the_logged_choice_and_lowers_the_other(weight):
    # Q is right on target, so all of the gradient is the penalty's.
    state, batch = (
        state_of(members_of([0, 0], sizes=(2,))),
        make_batch([[1]], [[0]], [0], [[1]], [0]),
    )
    gradients, _ = gradients_of(DecQN(min_q_weight=weight).update, state, batch, KEY)
    assert_close(gradients["critics"].nets.layers[0].weight[0, 0], weight * np.array([-0.5, 0.5]))


def test_discrete_cql_is_double_dqn_with_squared_errors():
    online, target = members_of([1, 5, 2], sizes=(3,)), members_of([9, 4, 7], sizes=(3,))
    batch = make_batch([[1]], [[2]], [3], [[1]], [0.5])
    metrics = CQL(min_q_weight=0).update(state_of(online, target), batch, KEY)[1]
    assert_close(metrics["critic_loss"], 9)


@pytest.mark.parametrize(("schedule", "step"), [("cosine", 0.05), ("constant", 0.1)])
def test_discrete_cqls_rate_follows_the_actors_schedule(schedule, step):
    state = state_of(members_of([1, 5], sizes=(2,)))
    halfway = dataclasses.replace(state, step=jnp.int32(5), steps=jnp.int32(10))
    batch = make_batch([[1]], [[0]], [9], [[1]], [0])
    after, _ = CQL(critic_lr=0.1, actor_schedule=schedule).update(halfway, batch, KEY)
    assert_close(after.networks["critics"].nets.layers[0].weight[0, 0, 0], 1 + step)


def test_the_regularizer_holds_doubtful_heads_near_their_slow_copies():
    online = members_of([1, 0, 0, 3], sizes=(2, 2))
    target = members_of([1.5, 0, 0, 0], sizes=(2, 2))
    batch = make_batch([[1]], [[0, 1]], [2], [[1]], [0])
    algorithm = REValueD(members=1, regularizer=0.5)
    gradients, (_, metrics) = gradients_of(algorithm.update, state_of(online, target), batch, KEY)
    # Q is right on target, and each head is 1 away from it, and 0.5 and 3 from its slow copy.
    doubt = 1 - np.exp(-1)
    assert_close([metrics["q_loss"], metrics["regularizer_loss"]], [0, 0.5 * doubt * 2.625])
    gradient = gradients["critics"].nets.layers[0].weight[0, 0]
    assert_close(gradient, 0.5 * doubt * np.array([-0.5, 0, 0, 1]))


def test_a_hard_target_is_copied_once_in_its_period():
    algorithm, state = DecQN(target_period=3), state_of(members_of([1, 5], sizes=(2,)))
    batch, same = make_batch([[1]], [[0]], [9], [[1]], [0]), []
    for _ in range(6):
        before = state.targets["critics"].nets.layers[0].weight
        state = algorithm.update(state, batch, KEY)[0].advance()
        online, target = (
            x["critics"].nets.layers[0].weight for x in (state.networks, state.targets)
        )
        same.append(bool((online == target).all()))
        assert same[-1] or (target == before).all()
    assert same == [False, False, True, False, False, True]


def test_exploring_follows_one_member_at_a_time_or_draws_all_heads():
    # The members' best actions are (0, 0) and (1, 1), and their mean's is (0, 1).
    actor = members_of([9, 0, 1, 0, 0], [0, 1, 0, 9, 0], sizes=(2, 3)).export()
    inputs, rng = np.ones((6000, 1), np.float32), np.random.default_rng(0)
    algorithm = REValueD(epsilon=0, epsilon_steps=100)

    def shares(step):
        actions = algorithm.explore(actor, inputs, step, rng)
        return np.bincount(actions[:, 0] * 3 + actions[:, 1], minlength=6) / len(inputs)

    guided, uniform = np.array([0.5, 0, 0, 0, 0.5, 0]), np.full(6, 1 / 6)
    assert actor.act(inputs[0]).tolist() == [0, 1]
    np.testing.assert_array_equal(shares(100) > 0, guided > 0)
    for step, expected in (0, uniform), (50, (uniform + guided) / 2), (10_000, guided):
        np.testing.assert_allclose(shares(step), expected, atol=0.025)


@pytest.mark.parametrize("algorithm", [DecQN, REValueD])
def test_values_converge_to_q_star_though_episodes_are_cut_after_two_steps(algorithm, tmp_path):
    extra = {"members": 2} if algorithm is REValueD else {}
    learner = algorithm(hidden=(32,), batch_size=64, discount=0.8, tau=0.05, epsilon=1, **extra)
    run = offbeat.train(
        learner, env="plants:Rooms-v0", steps=4000, eval_episodes=0, out=tmp_path, progress=False
    )
    utilities = params_of(run.policy).actor.scores(np.eye(3, dtype=np.float32))
    q, optimal = (utilities[:, :2, None] + utilities[:, None, 2:]) / 2, Rooms.optimal_q(0.8)
    # Taking the time limit for an ending would leave every value under 2.6.
    assert optimal.min() > 4
    np.testing.assert_allclose(q, optimal, atol=0.1)


@pytest.mark.parametrize(
    ("space", "wanted", "bins"),
    [
        (gym.spaces.MultiDiscrete([3] * 38), np.arange(38) % 3, None),
        (
            gym.spaces.MultiDiscrete([[2, 5], [3, 2]], start=[[0, -9], [4, 1]]),
            [[1, -6], [4, 2]],
            None,
        ),
        (gym.spaces.MultiBinary(3), [1, 0, 1], None),
        (gym.spaces.Discrete(4, start=-1), 2, None),
        (gym.spaces.Box(np.float32([0, -30]), np.float32([0.1, 10])), np.float32([0.1, -20]), 5),
    ],
    ids=["38-knobs", "uneven", "binary", "discrete", "box"],
)
def test_finds_each_knobs_best_setting_in_the_plants_units(space, wanted, bins, tmp_path):
    algorithm = DecQN(hidden=(16,), batch_size=64, bins=bins, epsilon=0.5)
    run = offbeat.train(
        algorithm, env=lambda: Knobs(space, wanted), steps=2500, out=tmp_path, progress=False
    )
    action = offbeat.load_policy(tmp_path)(np.zeros(1))
    np.testing.assert_array_equal(action, wanted)
    assert np.shape(action) == space.shape and run.summary["return_mean"] == -1
