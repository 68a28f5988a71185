"""offbeat's own environments."""

import copy
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import finish, spawn

from offbeat.envs.make import make_env


@pytest.mark.parametrize(
    "name", ["ShiftedPendulum", "PointMaze", "ShiftedMaze", "CustomAnt", "DisabledAnt"]
)
def test_passes_gymnasiums_checks(name):
    with warnings.catch_warnings(action="ignore"):  # about the bounds that Gymnasium's own have
        check_env(make_env(f"offbeat/{name}-v0").unwrapped, skip_render_check=True)


@pytest.mark.parametrize("imports", ["gymnasium, offbeat", "offbeat.envs, gymnasium"])
def test_gymnasium_knows_the_ids(imports):
    program = f"import {imports}; print(gymnasium.make('offbeat/ShiftedMaze-v0').spec.id)"
    assert finish(spawn(python=("-c", program))).out == "offbeat/ShiftedMaze-v0\n"


def first_step(env, torque):
    env.reset(seed=0)
    observation, reward, *_ = env.step(np.float32([torque]))
    return [*observation, reward]


def test_the_shifted_pendulum_has_more_gravity_and_a_reversed_motor():
    shifted = make_env("offbeat/ShiftedPendulum-v0")
    assert first_step(shifted, 1) == first_step(gym.make("Pendulum-v1", g=15.0), -1)


def test_a_pendulum_of_twice_the_mass_needs_twice_the_torque():
    heavy = gym.make("offbeat/ShiftedPendulum-v0", gravity=10, mass=2, reversed_motor=False)
    assert first_step(heavy, 2)[:3] == first_step(gym.make("Pendulum-v1"), 1)[:3]


@pytest.mark.parametrize(("name", "side"), [("PointMaze", 1), ("ShiftedMaze", -1)])
def test_the_maze_is_open_on_one_side_only(name, side):
    env = make_env(f"offbeat/{name}-v0")

    def walk(sideways):
        env.reset(seed=0)
        moves = [[sideways, 0]] * 20 + [[0, 1]] * 20
        position, reward, *_ = [env.step(np.float32(move)) for move in moves][-1]
        assert reward == pytest.approx(-np.hypot(position[0], position[1] - 0.6))
        return position[1]

    assert walk(side) == 1 and walk(-side) < 0 and walk(0) < 0


@pytest.fixture(scope="module")
def ants():
    return [make_env(f"offbeat/{name}Ant-v0").unwrapped for name in ("Custom", "Disabled")]


def test_the_ants_have_the_same_spaces(ants):
    whole, disabled = ants
    assert whole.observation_space == disabled.observation_space
    assert whole.action_space == disabled.action_space


def test_the_disabled_ant_has_two_weak_legs(ants):
    whole, disabled = ants
    assert whole.model.actuator_gear[:, 0].tolist() == [30] * 8
    assert disabled.model.actuator_gear[:, 0].tolist() == [1, 1, 30, 30, 30, 30, 1, 1]


def test_the_disabled_ant_has_two_short_legs(ants):
    whole, disabled = ants
    ratios = {
        whole.model.geom(i).name: disabled.model.geom_size[i, 1] / whole.model.geom_size[i, 1]
        for i in range(2, whole.model.ngeom)
    }
    halved = {"back_leg_geom", "third_ankle_geom", "rightback_leg_geom", "fourth_ankle_geom"}
    assert ratios == pytest.approx({name: 0.5 if name in halved else 1 for name in ratios})
    ankle = disabled.model.joint("ankle_3").bodyid[0]
    assert disabled.model.body_pos[ankle].tolist() == [-0.1, -0.1, 0]


@pytest.mark.parametrize("name", ["CustomAnt", "DisabledAnt"])
@pytest.mark.parametrize(("version", "friction", "steps"), [(0, 1, 1000), (1, 1.5, 500)])
def test_each_version_of_the_ants_has_its_friction_and_length(name, version, friction, steps):
    env = make_env(f"offbeat/{name}-v{version}")
    assert env.spec.max_episode_steps == steps
    ant = copy.deepcopy(env.unwrapped)
    assert ant.model.actuator_gear[0, 0] == (1 if name == "DisabledAnt" else 30)
    ant.reset(seed=0)
    while not ant.data.ncon:
        ant.step(np.zeros(8))
    assert ant.data.contact.friction[0, 0] == friction


def test_a_copy_of_the_disabled_ant_is_disabled(ants):
    assert copy.deepcopy(ants[1]).model.actuator_gear[0, 0] == 1


@pytest.mark.parametrize(("height", "penalty"), [(3, 0), (-3, 1)])
def test_the_ants_reward_and_that_it_never_terminates(height, penalty):
    ant = make_env("offbeat/CustomAnt-v0").unwrapped
    ant.reset(seed=0)
    ant.set_state(np.array([0, 0, height, *ant.init_qpos[3:]]), ant.init_qvel)
    _, reward, terminated, _, info = ant.step(np.full(8, 0.5))
    contact = 0.0005 * np.square(np.clip(ant.data.cfrc_ext, -1, 1)).sum()
    assert reward == pytest.approx(info["x_velocity"] - 0.01 * 2 - contact - penalty)
    assert not terminated
