import numpy as np
import pytest
from helpers import PLANT, SMALL, counting_logs, fit, flags, policy_of, tank_logs

from offbeat import IQL, Dataset, InputError
from offbeat.data.dataset import episodes_of
from offbeat.spaces.transforms import RewardTransform
from offbeat.training.problem import Problem
from offbeat.training.scalers import fit_scalers


def transformed(algorithm, **columns):
    data = Dataset.from_arrays(**counting_logs(4, **columns))
    return fit_scalers(algorithm, Problem.of_data(episodes_of(data))).reward(
        data.rewards, data.terminal_rows(), algorithm.discount
    )


def test_return_range_uses_the_real_episode_length():
    # Returns are 1 and 5, from episodes of two steps.
    iql = IQL(reward_normalization="return-range")
    assert transformed(iql, terminals=flags(4, 1, 3)).tolist() == [0, 0.5, 1, 1.5]
    assert transformed(iql, terminals=flags(4, 1, 3), time_limit=8).tolist() == [0, 2, 4, 6]
    with pytest.raises(InputError, match="all equal"):
        transformed(iql)


def test_scale_comes_before_offset():
    iql = IQL(reward_normalization="none", reward_scale=10, reward_offset=-5)
    assert transformed(iql).tolist() == [-5, 5, 15, 25]


def test_rewards_are_centred_only_where_nothing_terminates():
    assert transformed(IQL(), rewards=[7.0, 9, 7, 9]).tolist() == [-1, 1, -1, 1]
    ending = {"terminals": flags(4, 3)}
    assert transformed(IQL(), rewards=[0.0, 4, 0, 4], **ending).tolist() == [0, 2, 0, 2]
    assert transformed(IQL(), rewards=[1e6] * 4, **ending).tolist() == [4] * 4
    assert transformed(IQL(), rewards=[0.0] * 4).tolist() == [0] * 4


def test_centring_moves_the_value_of_every_episode_equally():
    transform = RewardTransform(center=3.0, scale=2.0)
    for length in 1, 4, 9:
        rewards, factors = np.arange(float(length)), 0.9 ** np.arange(length)
        value = transform(rewards, flags(length, length - 1), 0.9) @ factors
        assert value == pytest.approx(2 * (rewards @ factors - 3 / 0.1), rel=1e-5)


def test_observation_statistics():
    data = Dataset.from_arrays(**counting_logs(2, observations=[[1.0, 50, 0], [5.0, 50, 0]]))
    # A column that was constant stays a small input when it moves.
    assert fit_scalers(IQL(), Problem.of_data(episodes_of(data))).observation(
        np.array([7.0, 60, 0.5])
    ).tolist() == pytest.approx([2, 0.2, 0.5])
    corl = fit_scalers(
        IQL(observation_epsilon=1e-3), Problem.of_data(episodes_of(data))
    ).observation
    assert corl.scale.tolist() == [2.001, 0.001, 0.001]


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 0), (1, 1e5)])
def test_defaults_learn_the_same_policy_in_any_units(scale, offset):
    def actions(scale, offset):
        logs = tank_logs()
        for name in "observations", "next_observations", "rewards":
            logs[name] = (logs[name] + offset) * scale
        job, state, _ = fit(IQL(**SMALL), Dataset.from_arrays(**logs, env=PLANT), 100)
        return policy_of(job, state)(logs["observations"])

    np.testing.assert_allclose(actions(scale, offset), actions(1, 0), atol=0.02)
