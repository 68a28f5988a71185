import numpy as np
import pytest

from offbeat import InputError
from offbeat.spaces.action_transforms import action_transform
from offbeat.spaces.kinds import Box, Discrete, action_space
from offbeat.spaces.rate_limit import RateLimit

MIXED = action_space([(0, 1), (), (0, 10, 20, 50)], [[0, 292, 0], [1, 302, 50]])
NAMES = "pump", "coolant", "fan"


@pytest.mark.parametrize(("low", "high", "move"), [(292, 302, 0.6), (-1, 1, 0.1), (0, 1e6, 0.7)])
def test_no_rounding_carries_a_move_past_the_limit(low, high, move):
    space, rng = Box((1,), (low,), (high,)), np.random.default_rng(0)
    last, wanted = rng.uniform(low, high, (2, 20_000, 1))
    found = RateLimit.of(space, [move], ["a"])(wanted.astype("f"), last)
    assert found.dtype == np.float32 and np.abs(found - last).max() <= move
    exact = np.clip(wanted, last - move, last + move)
    assert np.abs(found - exact).max() < 3 * np.spacing(np.float32(high))


@pytest.mark.parametrize(
    ("last", "wanted", "allowed"),
    [
        ([0, 300, 0], [1, 292, 50], [1, 299, 20]),
        ([1, 292, 50], [0, 292.5, 0], [0, 292.5, 20]),
        ([0, 302, 20], [0, 302, 50], [0, 302, 50]),
    ],
)
def test_a_discrete_action_goes_to_the_farthest_choice_in_reach(last, wanted, allowed):
    limit = RateLimit.of(MIXED, [1, 1, 30], NAMES)
    assert limit(np.array(wanted, "f"), np.array(last)) == pytest.approx(allowed, abs=1e-4)


def test_choices_a_limit_apart_are_in_reach_despite_rounding():
    space = Discrete((), ((0.1, 0.4, 0.7),))
    values = action_transform(space).to_env(np.array([[2], [0]]))
    assert RateLimit.of(space, [0.3], ["a"])(values, values[::-1]).tolist() == [[0.4], [0.4]]


def test_one_value_leaves_the_switches_of_a_mix_free():
    assert RateLimit.of(MIXED, [0.5], NAMES).moves == (1, 0.5, 50)


@pytest.mark.parametrize(
    ("moves", "words"),
    [
        ([1, 1], "2 values, but an action has 3"),
        ([1, 1, 20], "cannot be met by fan, which moves in steps of 30"),
        ([0.5, 1, 30], "cannot be met by pump"),
        ([1e-6], "cannot be met by coolant"),
    ],
)
def test_refusals(moves, words):
    with pytest.raises(InputError, match=words):
        RateLimit.of(MIXED, moves, NAMES)
