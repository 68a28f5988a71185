"""Bad arrays are refused, doubtful ones get a warning, and ordinary ones neither."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import HIGH, LOW, PLANT, counting_logs, flags, tank_logs, warned

from offbeat import Dataset, InputError
from offbeat.spaces.kinds import Box, Discrete


def spoiled(name, index, value):
    array = tank_logs()[name].astype(float)
    array[index] = value
    return {name: array}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (spoiled("observations", (7, 1), np.nan), r"observations\[1\] is NaN or missing at row 7"),
        (
            spoiled("next_observations", (3, 0), np.inf),
            r"next_observations\[0\] is infinite at row 3",
        ),
        (spoiled("actions", (299, 0), -np.inf), r"actions\[0\] is infinite at row 299"),
        (spoiled("rewards", 0, np.nan), "rewards is NaN or missing at row 0"),
        (spoiled("terminals", 5, 2), "terminals is 2 at row 5"),
        ({"rewards": [1.0, None] * 150}, "rewards is NaN or missing at row 1"),
        ({"rewards": np.zeros(299)}, "observations has 300 rows, but rewards has 299"),
        ({"episode_ids": np.zeros(2)}, "episode_ids has 2"),
        ({"rewards": np.zeros((300, 2))}, "one value a row"),
        ({"next_observations": np.zeros((300, 3))}, r"should have \(2,\)"),
        ({"observations": [[1.0], [1.0, 2.0]] * 150}, "same number of values"),
        ({"actions": ["left"] * 300}, "Give numbers"),
        ({"actions": None}, "no actions"),
        ({"rewards": {"a": np.zeros(300)}}, "one array"),
        ({"actions": np.zeros((300, 0))}, "no columns"),
        ({"rewards": 1.0}, "single value"),
        ({name: array[:0] for name, array in tank_logs().items()}, "empty"),
        ({"observation_names": ["level"]}, "2 columns, but 1 different names"),
        ({"action_bounds": (0, 1, 2)}, "pairs"),
        ({"action_bounds": (0, 1) * 3}, "3 pairs, but an action has 2 dimensions"),
        ({"action_bounds": (1, 1)}, "low bound before"),
        ({"action_bounds": (0, np.inf)}, "`action_bounds` must be a number"),
        ({"normalized_actions": True}, "needs the plant's"),
        ({"time_limit": 0}, "`time_limit`"),
        (
            {"env": "Pendulum-v1"},
            r"does not fit Pendulum-v1: its observations are continuous \[2\]",
        ),
        ({"env": "Pendlum-v1"}, "Did you mean"),
        ({"env": "no_such_module:Thing-v0"}, "not installed"),
        ({"env": gym.make("Tank-v0")}, "lambda"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        Dataset.from_arrays(**tank_logs() | changes)


def test_errors_use_the_columns_names():
    logs = tank_logs() | spoiled("observations", (7, 1), np.nan)
    with pytest.raises(InputError, match="flow is NaN"):
        Dataset.from_arrays(**logs, observation_names=["level", "flow"])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            {"observations": np.c_[np.arange(8.0), np.ones(8)]},
            "Constant in all of the data: observations[1]",
        ),
        ({"actions": np.ones(8)}, "Constant in all of the data: actions[0]"),
        ({"action_bounds": (0, 5)}, "outside the bounds at 2 steps (first at row 6"),
        ({"action_bounds": None}, "the data's own range: continuous [1] in [0, 7]"),
        ({"actions": np.linspace(-1, 1, 8), "action_bounds": (-2, 2)}, "--normalized-actions"),
        ({"terminals": None}, "no episode ends"),
        ({"terminals": flags(8, 3, 7)}, "2 of 2 terminations fall at step 4"),
        ({"terminals": flags(8, 2, 3, 7)}, "consecutive at 1 row (first at row 3)"),
        ({"rewards": None}, "no rewards"),
        ({"rewards": np.ones(8), "terminals": None, "timeouts": flags(8, 2)}, "reward is constant"),
        ({"actions": np.arange(8), "action_bounds": None}, "Assumed that the actions are discrete"),
        ({"observations": np.arange(8)}, "holds categories"),
    ],
)
def test_doubtful_data_gets_one_warning(changes, words, caplog):
    ordinary = counting_logs(8, terminals=flags(8, 2, 7), action_bounds=(0, 7))
    data = Dataset.from_arrays(**ordinary | changes)
    assert len(data.warnings) == 1 and warned(data, words)
    assert caplog.messages == data.warnings


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"terminals": np.ones(8)},
        {"terminals": flags(8, 2, 3, 7), "episode_ids": [0, 0, 0, 1, 2, 2, 2, 2]},
        {"observations": np.arange(8, dtype=np.float64), "actions": np.arange(8, dtype=np.float64)},
        {"actions": np.arange(8)},
        {"rewards": np.arange(8)[:, None], "terminals": flags(8, 2, 7).astype(float)[:, None]},
    ],
)
def test_ordinary_data_gets_no_warning(changes):
    ordinary = counting_logs(8, terminals=flags(8, 2, 7), action_bounds=(0, 7))
    data = Dataset.from_arrays(**ordinary | changes)
    assert data.warnings == [] and data.num_transitions == 8
    assert data.action_space == Box((1,), (0.0,), (7.0,))


def test_whole_numbered_floats_are_continuous_and_integers_discrete():
    assert isinstance(Dataset.from_arrays(**counting_logs()).action_space, Box)
    integers = Dataset.from_arrays(**counting_logs(4, actions=np.array([5, -1, 5, 2])))
    assert integers.action_space == Discrete((), ((-1, 2, 5),))


def test_bounds_come_from_the_flag_then_the_environment_then_the_data():
    logs = tank_logs()
    assert Dataset.from_arrays(**logs, env=PLANT, action_bounds=(-50, 50)).action_space.low == (
        -50,
        -50,
    )
    assert Dataset.from_arrays(**logs, env=PLANT).action_space == Box((2,), tuple(LOW), tuple(HIGH))
    assert Dataset.from_arrays(**logs).action_space.high == tuple(logs["actions"].max(axis=0))


def test_normalized_actions_are_put_in_the_plants_units():
    logs = counting_logs(2, actions=[[-1.0, 0.0], [1.0, 0.5]])
    data = Dataset.from_arrays(**logs, action_bounds=[(0, 10), (-3, 1)], normalized_actions=True)
    assert data.actions.tolist() == [[0, -1], [10, 0]]


def test_an_environment_decides_what_is_discrete_and_gives_its_time_limit():
    logs = counting_logs(100, observations=np.zeros(100), actions=np.arange(100.0) % 4)
    data = Dataset.from_arrays(**logs, terminals=flags(100, 99), env="FrozenLake-v1")
    assert len(data.observation_space.choices[0]) == 16 and data.action_space.shape == ()
    assert not data.episode_terminated.any()
    with pytest.raises(InputError, match=r"actions is 0\.5 at row 0"):
        Dataset.from_arrays(**logs | {"actions": logs["actions"] + 0.5}, env="FrozenLake-v1")


def test_the_callers_arrays_are_left_alone():
    logs = tank_logs()
    data = Dataset.from_arrays(**logs, env=PLANT)
    assert logs["rewards"].flags.writeable and not data.rewards.flags.writeable


def test_bounds_as_two_arrays_are_the_lows_and_the_highs():
    bounds = np.array([-2, -1]), np.array([1, 2])
    space = Dataset.from_arrays(**tank_logs(), action_bounds=bounds).action_space
    assert (space.low, space.high) == ((-2, -1), (1, 2))


def test_the_data_fills_in_only_the_bounds_that_are_infinite():
    def half_open():
        env = gym.make("Tank-v0")
        env.action_space = gym.spaces.Box(LOW, np.array([0.1, np.inf]), dtype=np.float64)
        return env

    data = Dataset.from_arrays(**tank_logs(), env=half_open)
    assert data.action_space == Box((2,), tuple(LOW), (0.1, data.actions[:, 1].max()))
    assert warned(data, "the data's own range")


def test_a_state_seen_only_as_a_next_observation_is_part_of_the_space():
    states = np.arange(4)
    data = Dataset.from_arrays(
        **counting_logs(4, observations=states, next_observations=states + 1)
    )
    assert data.observation_space.choices == ((0, 1, 2, 3, 4),)


@pytest.mark.parametrize(
    "row",
    [lambda i: (np.array([i, 0.5]), 7), lambda i: [[i, 0.5], 7], lambda i: {"a": [i, 0.5], "b": 7}],
)
def test_observations_with_parts_may_come_row_by_row(row):
    data = Dataset.from_arrays(**counting_logs(2, observations=[row(0), row(1)]))
    assert data.observations.tolist() == [[0, 0.5, 7], [1, 0.5, 7]]


def test_warnings_about_ends_allow_for_an_odd_last_episode():
    data = Dataset.from_arrays(**counting_logs(12, terminals=flags(12, 1, 3, 5)))
    assert warned(data, "3 of 3 terminations fall at step 2")
    assert not warned(Dataset.from_arrays(**counting_logs(timeouts=flags(6, 5))), "no episode ends")
