import numpy as np

from offbeat.spaces.actions import ActionSpec, Heads

MIXED = ActionSpec(continuous=1, heads=Heads((2, 3)))


def test_a_network_sees_the_continuous_part_and_then_each_choice_one_hot():
    assert (MIXED.size, MIXED.width) == (3, 6)
    assert MIXED.encode(np.array([[-0.5, 1, 2]]), np).tolist() == [[-0.5, 0, 1, 0, 0, 1]]


def test_only_the_continuous_part_is_clipped():
    assert MIXED.clip(np.array([[7.0, 1, 2]])).tolist() == [[1, 1, 2]]


def test_uniform_actions_cover_each_part():
    continuous, first, second = MIXED.uniform(np.random.default_rng(0), 500).T
    assert -1 <= continuous.min() < -0.9 and 0.9 < continuous.max() <= 1
    assert (set(first), set(second)) == ({0, 1}, {0, 1, 2})
