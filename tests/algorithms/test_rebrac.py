import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import SMALL, assert_close, fit, linear, make_batch, tank_data

from offbeat import ReBRAC
from offbeat.learner.state import State
from offbeat.nn.actors import TanhActor

KEY = jax.random.key(0)


def hand_state():
    """The actors give (0.2, 0) and, the target, (0.6, 0) where s = 1.

    With a the first action, the critics are 2a - (5, 3), and their targets 4a + s + (0, -1).
    """
    networks = {
        "actor": TanhActor(linear([[np.arctanh(0.2), 0]])),
        "critics": (linear([0, 2, 0], bias=-5), linear([0, 2, 0], bias=-3)),
    }
    targets = {
        "actor": TanhActor(linear([[np.arctanh(0.6), 0]])),
        "critics": (linear([1, 4, 0], bias=0), linear([1, 4, 0], bias=-1)),
    }
    return dataclasses.replace(State.init(networks, 100), targets=targets)


def hand_batch(observation=0.0):
    ones = np.ones((4, 1))
    return make_batch(
        observation * ones,
        ones * [-0.3, 0.1],
        np.ones(4),
        ones,
        [0.5, 0.5, 0.5, 0.0],
        next_actions=ones * [0.5, -0.5],
        has_next_action=[True, True, False, True],
    )


def test_target_in_closed_form():
    noise = jnp.array([[10.0, 0], [-10.0, 0], [1.0, 0], [0.0, 0]])
    targets = ReBRAC(critic_beta=2).td_targets(hand_state(), hand_batch(), noise)
    expected = [
        1 + 0.5 * (4 * 1.0 - 2 * (0.5**2 + 0.5**2)),  # 0.6 + 0.5, clipped to the bound
        1 + 0.5 * (4 * 0.1 - 2 * (0.4**2 + 0.5**2)),  # noise clipped to -0.5
        1 + 0.5 * (4 * 0.8),  # no logged next action, so no penalty
        1,  # terminated
    ]
    assert_close(targets, np.array(expected))


@pytest.mark.parametrize(
    ("settings", "smoothing"),
    [
        ({"policy_noise": 0.1}, [0.1, -0.3]),
        ({"noise_clip": 0.25}, [0.2, -0.25]),
        ({"noise_clip": 1}, [0.2, -0.6]),
    ],
)
def test_the_targets_noise_is_scaled_and_then_clipped(settings, smoothing):
    noise = jnp.array([[1.0, 0], [-3.0, 0], [0, 0], [0, 0]])
    targets = ReBRAC(critic_beta=0, **settings).td_targets(hand_state(), hand_batch(), noise)
    assert_close(targets[:2], 1 + 0.5 * 4 * (0.6 + np.array(smoothing)))


def test_actor_loss_and_gradient_in_closed_form():
    networks = hand_state().networks
    (loss, _), gradient = jax.value_and_grad(ReBRAC(actor_beta=3).actor_loss, has_aux=True)(
        networks["actor"], networks["critics"], hand_batch(observation=1.0)
    )
    assert_close(loss, 3 * (0.5**2 + 0.1**2) + 1)
    # Q is -4.6 with slope 2. Were its size not held fixed, Q / |Q| would have no slope at all.
    expected = [(3 * 2 * 0.5 - 2 / 4.6) * (1 - 0.2**2), 3 * 2 * -0.1]
    assert_close(gradient.net.layers[0].bias, np.array(expected))


def test_critic_loss_in_closed_form():
    _, metrics = ReBRAC(critic_beta=0, policy_noise=0).update(hand_state(), hand_batch(), KEY)
    targets = np.array([2.2, 2.2, 2.2, 1])
    assert_close(metrics["critic_loss"], np.mean([(q - targets) ** 2 for q in (-5.6, -3.6)]))


def test_actor_and_targets_move_once_in_each_delay():
    update, state, moves = jax.jit(ReBRAC(policy_delay=3).update), hand_state(), []

    def moved(before, after):
        return not all(jax.tree.leaves(jax.tree.map(np.array_equal, before, after)))

    for _ in range(4):
        after = update(state, hand_batch(observation=1.0), KEY)[0].advance()
        parts = [
            (s.networks["critics"], s.networks["actor"], s.targets["actor"], s.targets["critics"])
            for s in (state, after)
        ]
        moves.append([moved(*pair) for pair in zip(*parts, strict=True)])
        state = after
    everything, critics_only = [True] * 4, [True, False, False, False]
    assert moves == [everything, critics_only, critics_only, everything]


def test_actor_beta_holds_the_policy_near_the_logs():
    loose, tight = (
        fit(ReBRAC(actor_beta=beta, **SMALL), tank_data(), 1000)[2]["action_distance"]
        for beta in (0.0, 100.0)
    )
    # Two uniform dimensions lie 2/3 from their mean. Updates without an actor step do not count.
    assert tight == pytest.approx(2 / 3, abs=0.06)
    assert loose > 1.5 * tight
