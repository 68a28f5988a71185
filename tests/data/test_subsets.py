import numpy as np
from helpers import counting_logs, flags, pairs

from offbeat import Dataset
from offbeat.data.dataset import episodes_of
from offbeat.data.subsets import select_episodes, split_episodes

# Episodes of seven steps and of two. Only the first terminates.
DATA = Dataset.from_arrays(**counting_logs(9, terminals=flags(9, 6)))


def test_splitting_keeps_every_transition_and_leaves_the_remainder_in_the_last_part():
    split = Dataset(split_episodes(episodes_of(DATA), 3))
    assert split.episode_lengths.tolist() == [3, 4, 2]
    assert split.episode_terminated.tolist() == [False, True, False]
    assert pairs(split) == pairs(DATA)


def test_a_selected_episode_keeps_the_observation_that_it_ended_in():
    chosen = select_episodes(split_episodes(episodes_of(DATA), 3), np.array([0, 2]))
    assert pairs(Dataset(chosen)) == [(0, 1), (1, 2), (2, 3), (7, 8)]
