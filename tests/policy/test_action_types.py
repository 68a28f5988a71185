import gymnasium as gym
import numpy as np
import pytest

import offbeat


@pytest.mark.parametrize(
    ("actions", "kind", "space"),
    [
        (np.linspace(0, 1, 9), np.ndarray, gym.spaces.Box(0, 1, ())),
        (np.arange(9) % 3, np.int64, gym.spaces.Discrete(3)),
    ],
)
def test_a_scalar_action_has_gymnasiums_own_type(actions, kind, space, tmp_path):
    class Plant(gym.Env):
        observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), space

    data = offbeat.Dataset.from_arrays(np.zeros((9, 1)), actions, env=Plant)
    run = offbeat.train(offbeat.BC(hidden=(4,)), data=data, steps=0, out=tmp_path, progress=False)
    action = run.policy([0.0])
    assert type(action) is kind and action.shape == () and space.contains(action)
