"""Fitted Q evaluation against values that are known."""

import jax
import numpy as np
import pytest
from helpers import linear, make_batch, with_rewards
from mdps import (
    chain_logs,
    chain_value,
    constant_actor,
    constant_chooser,
    drift_logs,
    drift_value,
)

import offbeat
from offbeat.algorithms.fqe import FQE, QNetwork
from offbeat.data.dataset import episodes_of
from offbeat.data.subsets import select_episodes, split_episodes
from offbeat.evaluation.ope.support import Neighbourhoods
from offbeat.learner.state import State
from offbeat.spaces.actions import ActionSpec

QUICK = {"steps": 2000, "hidden": (16, 16), "batch_size": 64, "progress": False}


def test_the_update_in_closed_form():
    # Q = s + 2a for the logs as they are, and 0 for one resampling.
    state = State.init({"q": QNetwork(linear([[1, 0], [2, 0]]), ActionSpec(1))}, 10, targets=["q"])
    batch = make_batch(
        [[1], [0], [0]], [[0], [1], [0]], [1, 1, 1], [[2], [9], [90]], [0.5, 0, 0.5],
        next_actions=np.ones((3, 1), np.float32),
        counts=[[1.0, 2], [1, 0], [1, 3]], bounds=[-10.0, 10],
    )  # fmt: skip
    moved, metrics = FQE(critic_lr=0.1, tau=0.5).update(state, batch, jax.random.key(0))
    # The targets are 1 + 4/2, 1 after a termination, and 1 + 10/2 since 92 is impossible.
    assert metrics["q_loss"] == pytest.approx((2**2 + 1**2 + 6**2 + 2 * 1 + 0 + 3 * 1) / 6)
    assert metrics["impossible"] == pytest.approx(1 / 3)
    np.testing.assert_allclose(moved.networks["q"].net.layers[0].weight[:, 0], [1.1, 1.9], 1e-5)
    np.testing.assert_allclose(moved.targets["q"].net.layers[0].weight[:, 0], [1.05, 1.95], 1e-5)


@pytest.mark.parametrize(
    ("choices", "ending"), [((1,), False), ((1,), True), ((1, 0), False), ((1, 1), False)]
)
def test_a_chain_with_discrete_and_factored_actions(choices, ending):
    # The limit cuts off a third of the value, and two knobs act only together.
    data = chain_logs(600, limit=10, knobs=len(choices), ending=ending)
    found = offbeat.evaluate(constant_chooser(*choices), data=data, discount=0.9, **QUICK)
    assert found.value == pytest.approx(chain_value(sum(choices) % 2, 0.9, ending), rel=0.05)
    assert found.logged_value == pytest.approx(chain_value(0.5, 0.9, ending), rel=0.05)
    assert found.interval[0] < found.value < found.interval[1] and found.trusted
    assert np.mean(found.gain_interval) == pytest.approx(found.value - found.logged_value)


def test_continuous_actions():
    found = offbeat.evaluate(constant_actor(0.5), data=drift_logs(), discount=0.9, **QUICK)
    assert found.value == pytest.approx(drift_value(0.5, 0.9), rel=0.05)
    assert abs(found.logged_value) < 1 < found.gain_interval[0] and found.unsupported < 0.1


def test_the_interval_covers_the_truth_about_as_often_as_it_says():
    truth, covered, widths = chain_value(1, 0.7), [], []
    for seed in range(20):
        data = chain_logs(30, limit=20, seed=seed)
        low, high = offbeat.evaluate(
            constant_chooser(1), data=data, discount=0.7, seed=seed, **QUICK | {"steps": 600}
        ).interval
        covered.append(low < truth < high)
        widths.append(high - low)
    assert sum(covered) >= 17 and np.mean(widths) < 0.25 * truth


def test_actions_that_the_logs_never_tried_are_not_trusted():
    data = drift_logs(actions=(-1, -0.5))
    inside, outside = (
        offbeat.evaluate(constant_actor(push), data=data, discount=0.5, **QUICK)
        for push in (-0.7, 0.5)
    )
    assert inside.trusted and inside.unsupported == 0
    assert not outside.trusted and outside.unsupported == 1
    assert outside.action_gap == pytest.approx(0.5, abs=0.03) and outside.logged_action_gap < 0.02
    assert any("Do not trust" in warning for warning in outside.warnings)


def test_an_estimate_that_runs_away_is_withheld():
    # The reward is the action, which the logs hardly vary, so Q climbs steeply beyond them.
    data = drift_logs(actions=(0, 0.2))
    data = with_rewards(data, data.actions[:, 0])
    found = offbeat.evaluate(constant_actor(0.4), data=data, discount=0, **QUICK)
    assert found.value <= 0.2  # with no next step there is nothing to run away
    found = offbeat.evaluate(constant_actor(0.4), data=data, discount=0.1, **QUICK)
    assert (found.value, found.interval, found.gain_interval) == (None, None, None)
    assert not found.trusted and any("diverged" in warning for warning in found.warnings)


@pytest.mark.parametrize("steps", [10, 2000])  # it has hardly begun to move, or still moves
def test_too_few_updates_are_noticed(steps):
    found = offbeat.evaluate(
        constant_actor(0.5), data=drift_logs(), discount=0.99, **QUICK | {"steps": steps}
    )
    assert not found.trusted and any("not settled" in warning for warning in found.warnings)


def test_one_long_log_is_cut_into_stretches():
    policy, data = constant_actor(0.5), drift_logs(episodes=1, steps=2000)
    for stretch, episodes in (None, 50), (20, 100):
        cut = offbeat.evaluate(policy, data=data, discount=0.9, stretch=stretch, **QUICK)
        assert cut.episodes == episodes and cut.interval[0] > 0
        assert cut.value == pytest.approx(drift_value(0.5, 0.9), rel=0.1)
    whole = offbeat.evaluate(policy, data=data, discount=0.999, **QUICK | {"steps": 10})
    assert whole.interval is None and not whole.trusted and "--stretch" in whole.warnings[-1]


def test_stretches_and_subsets_keep_their_transitions():
    data = chain_logs(9, limit=10, ending=True)
    cut = split_episodes(episodes_of(data), 3)
    assert cut.num_episodes > 9 and cut.episode_terminated.sum() == data.episode_terminated.sum()
    parts = [
        offbeat.Dataset(select_episodes(cut, episodes))
        for episodes in np.split(np.arange(cut.num_episodes), [5])
    ]
    for name, whole in data.transitions().items():
        np.testing.assert_array_equal(np.concatenate([p.transitions()[name] for p in parts]), whole)


def test_a_choice_that_was_never_logged_is_unsupported_however_the_logs_explore():
    rng = np.random.default_rng(0)
    actions = np.where(rng.random(3000) < 0.3, rng.integers(9, size=3000), 0)
    actions[0] = 9
    near = Neighbourhoods(offbeat.Dataset.from_arrays(rng.normal(size=(3000, 2)), actions))
    usual, unseen = (near.support(lambda s, a=a: np.full((len(s), 1), a)) for a in (0, 9))
    assert usual.unsupported == 0 and unseen.unsupported > 0.9
