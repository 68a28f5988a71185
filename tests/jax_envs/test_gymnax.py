"""Gymnax's environments behind Gymnasium's interface."""

import gymnasium as gym
import numpy as np
import pytest

from offbeat import InputError
from offbeat.envs.info import EnvInfo
from offbeat.envs.make import make_env, with_kwargs

pytest.importorskip("gymnax")


@pytest.mark.parametrize("keywords", [{}, {"g": 3.0}])
def test_its_pendulum_swings_as_gymnasiums_does(keywords):
    ours = make_env(with_kwargs("gymnax/Pendulum-v1", keywords), 20)
    theirs = gym.make("Pendulum-v1", max_episode_steps=20, **keywords)
    cosine, sine, speed = first = ours.reset(seed=3)[0]
    theirs.reset()
    theirs.unwrapped.state = np.array([np.arctan2(sine, cosine), speed])
    for action in np.random.default_rng(0).uniform(-2, 2, (20, 1)).astype("f"):
        found, wanted = (np.r_[env.step(action)[:4]] for env in (ours, theirs))
        np.testing.assert_allclose(found, wanted, atol=1e-3)
    assert found[-1] and EnvInfo.of(ours).time_limit == 20
    assert ours.reset(seed=3)[0].tolist() == first.tolist() != ours.reset(seed=4)[0].tolist()


def test_the_parts_of_an_observation_keep_their_names():
    env = make_env("jax_plants:gymnax/Faulty-v0")
    assert env.reset(seed=0)[0] == {"mode": 2, "level": 0.5}
    assert env.step(np.array([20.0]))[0] == {"mode": 1, "level": 0.25}


def test_refusals():
    with pytest.raises(InputError, match=r"no environment Pendulum-v2.*Pendulum-v1"):
        make_env("gymnax/Pendulum-v2")
    with pytest.raises(InputError, match=r"could not be made.*gravity"):
        make_env(with_kwargs("gymnax/Pendulum-v1", {"gravity": 3}))
