import numpy as np
import pytest
from helpers import counting_logs, flags, pairs, warned
from hypothesis import given, settings
from hypothesis import strategies as st

from offbeat import Dataset


def build(steps=6, **columns):
    return Dataset.from_arrays(**counting_logs(steps, **columns))


def column(*values):
    return np.array(values, np.float32)[:, None]


def test_without_next_observations_a_truncated_last_step_is_not_a_transition():
    data = build(terminals=flags(6, 1), timeouts=flags(6, 3))
    assert data.episode_lengths.tolist() == [2, 2, 2]
    assert data.episode_returns.tolist() == [1, 5, 9]
    assert pairs(data) == [(0, 1), (1, "end"), (2, 3), (4, 5)]
    assert (data.num_steps, data.num_transitions) == (6, 4)


def test_logged_last_observations_are_used():
    data = build(4, next_observations=column(1, 20, 3, 40), timeouts=flags(4, 1))
    assert pairs(data) == [(0, 1), (1, 20), (2, 3), (3, 40)]


def test_a_new_id_ends_an_episode():
    assert pairs(build(4, episode_ids=["a", "a", "b", "b"])) == [(0, 1), (2, 3)]


def test_an_id_that_comes_back_is_a_new_episode_with_a_warning():
    data = build(episode_ids=[1, 1, 2, 2, 1, 1])
    assert data.num_episodes == 3 and warned(data, "comes back")


def test_a_jump_ends_an_episode_only_where_there_are_no_ids():
    following = column(1, 20, 3, 4)
    without, with_ids = (
        build(4, next_observations=following, episode_ids=i) for i in (None, [0] * 4)
    )
    assert without.episode_lengths.tolist() == [2, 2] and warned(without, "first at row 1")
    assert with_ids.num_episodes == 1 and warned(with_ids, "The logged one is used")
    assert pairs(without) == pairs(with_ids) == [(0, 1), (1, 20), (2, 3), (3, 4)]


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_rounding_is_no_jump_at_any_scale(scale):
    path = np.random.default_rng(0).normal(size=(101, 3))
    rounded = np.round(path[1:], 4) * scale
    rounded[40, 2] += 0.01 * scale
    logs = {"observations": (path[:-1] * scale).astype(np.float32), "next_observations": rounded}
    assert build(100, **logs).episode_lengths.tolist() == [41, 59]


def test_shuffled_rows_keep_their_own_successors():
    order = np.random.default_rng(0).permutation(50).astype(np.float32)[:, None]
    data = build(50, observations=order, next_observations=order + 0.5)
    assert all(after == before + 0.5 for before, after in pairs(data)) and len(pairs(data)) == 50
    assert warned(data, "shuffled")


def test_a_flag_exactly_at_the_time_limit_is_a_truncation():
    logs = {"terminals": flags(5, 2, 4), "next_observations": column(1, 2, 30, 4, 50)}
    assert pairs(build(5, **logs))[2] == (2, "end")
    limited = build(5, **logs, time_limit=3)
    assert pairs(limited) == [(0, 1), (1, 2), (2, 30), (3, 4), (4, "end")]
    assert warned(limited, "1 termination flag at step 3")


@pytest.mark.parametrize("last", [6, 0, 77])
@pytest.mark.parametrize("flag", ["terminals", "timeouts"])
def test_an_observation_logged_across_a_reset_is_never_learned_from(flag, last):
    # The last episode's cannot be checked, so it goes with the others.
    following = column(1, 2, 3, 4, 5, last)
    data = build(next_observations=following, **{flag: flags(6, 1, 3, 5)}, time_limit=2)
    assert pairs(data) == [(0, 1), (2, 3), (4, 5)]


def test_zeros_in_place_of_a_last_observation_are_not_learned_from():
    logs = {"observations": column(1, 2, 3, 4), "next_observations": column(2, 0, 4, 0)}
    assert pairs(build(4, **logs, timeouts=flags(4, 1, 3))) == [(1, 2), (3, 4)]


def test_a_time_limit_cuts_a_file_that_marks_none():
    data = build(9, terminals=flags(9, 1), time_limit=3)
    assert data.episode_lengths.tolist() == [2, 3, 3, 1]
    assert pairs(data) == [(0, 1), (1, "end"), (2, 3), (3, 4), (5, 6), (6, 7)]


def test_a_time_limit_does_not_cut_marked_episodes():
    data = build(timeouts=flags(6, 4), time_limit=3)
    assert data.episode_lengths.tolist() == [5, 1] and warned(data, "ran past the time limit")


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    episodes=st.lists(st.tuples(st.integers(1, 5), st.booleans()), min_size=1, max_size=6),
    marks=st.sets(st.sampled_from(["timeouts", "episode_ids", "next_observations"]), min_size=1),
)
def test_episodes_are_recovered_and_no_transition_crosses_a_reset(episodes, marks):
    rows = [
        (100.0 * (index + 1) + step, index, step == length - 1, terminated)
        for index, (length, terminated) in enumerate(episodes)
        for step in range(length)
    ]
    where, ids, last, terminated = map(np.array, zip(*rows, strict=True))
    optional = {"timeouts": last & ~terminated, "episode_ids": ids, "next_observations": where + 1}
    data = build(
        len(rows),
        observations=where,
        terminals=last & terminated,
        **{m: optional[m] for m in marks},
    )
    assert list(zip(data.episode_lengths, data.episode_terminated, strict=True)) == episodes
    assert all(after in ("end", before + 1) for before, after in pairs(data))
    lost = 0 if "next_observations" in marks else (last & ~terminated).sum()
    assert data.num_transitions == len(rows) - lost


@pytest.mark.parametrize("coarsen", [lambda x: x.round(2), lambda x: x.astype(np.float16)])
def test_coarse_rounding_is_no_jump_either(coarsen):
    path = np.random.default_rng(0).normal(size=(501, 3))
    following = coarsen(path[1:])
    following[40, 2] += 0.1
    data = build(500, observations=path[:-1], next_observations=following)
    assert data.episode_lengths.tolist() == [41, 459]


def test_reset_observations_are_found_when_parallel_environments_take_turns():
    # Each episode's last row shows the start of the episode after next.
    data = build(
        8, next_observations=column(1, 4, 3, 6, 5, 50, 7, 70), timeouts=flags(8, 1, 3, 5, 7)
    )
    assert pairs(data) == [(0, 1), (2, 3), (4, 5), (6, 7)]


def test_loose_transitions_stored_as_one_step_episodes_are_all_kept():
    assert (
        build(next_observations=column(1, 2, 3, 4, 5, 6), timeouts=np.ones(6)).num_transitions == 6
    )


def test_fragments_that_join_up_are_regrouped_and_a_reused_id_is_not():
    logs = {"observations": column(1, 2, 11, 12, 3, 4), "episode_ids": [7, 7, 5, 5, 7, 7]}
    data = build(
        **logs, next_observations=column(2, 3, 12, 13, 4, 5), terminals=flags(6, 5), time_limit=4
    )
    assert pairs(data) == [(1, 2), (2, 3), (3, 4), (4, 5), (11, 12), (12, 13)]
    assert data.episode_returns.tolist() == [10, 5] and warned(data, "regrouped")
    assert build(**logs, next_observations=column(2, 9, 12, 13, 4, 5)).num_episodes == 3
