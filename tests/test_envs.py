"""offbeat's own environments, and settings for any environment."""

import copy
import shutil
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import SMALL_FLAGS, TESTS, finish, spawn

import offbeat
from offbeat import InputError
from offbeat.base.keywords import parse_keywords
from offbeat.envs.make import make_env

PENDULUM_POLICY = TESTS / "fixtures/format-1/iql"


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


def test_the_shifted_pendulum_differs_only_in_its_dynamics():
    def outcome(env, torque):
        env.reset(seed=0)
        observation, reward, *_ = env.step(np.float32([torque]))
        return [*observation, reward]

    shifted = "offbeat/ShiftedPendulum-v0"
    assert outcome(make_env(shifted), 1) == outcome(gym.make("Pendulum-v1", g=15.0), -1)
    heavy = gym.make(shifted, gravity=10, mass=2, reversed_motor=False)
    assert outcome(heavy, 2)[:3] == outcome(gym.make("Pendulum-v1"), 1)[:3]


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


def test_the_disabled_ant_has_two_short_weak_legs_and_the_same_spaces():
    whole, disabled = (
        make_env(f"offbeat/{name}Ant-v0").unwrapped for name in ("Custom", "Disabled")
    )
    assert (whole.observation_space, whole.action_space) == (
        disabled.observation_space,
        disabled.action_space,
    )
    assert whole.model.actuator_gear[:, 0].tolist() == [30] * 8
    assert disabled.model.actuator_gear[:, 0].tolist() == [1, 1, 30, 30, 30, 30, 1, 1]
    ratios = {
        whole.model.geom(i).name: disabled.model.geom_size[i, 1] / whole.model.geom_size[i, 1]
        for i in range(2, whole.model.ngeom)
    }
    halved = {"back_leg_geom", "third_ankle_geom", "rightback_leg_geom", "fourth_ankle_geom"}
    assert ratios == pytest.approx({name: 0.5 if name in halved else 1 for name in ratios})
    ankle = disabled.model.joint("ankle_3").bodyid[0]
    assert disabled.model.body_pos[ankle].tolist() == [-0.1, -0.1, 0]
    assert copy.deepcopy(disabled).model.actuator_gear[0, 0] == 1


@pytest.mark.parametrize(("height", "penalty"), [(3, 0), (-3, 1)])
def test_the_ants_reward_and_that_it_never_terminates(height, penalty):
    ant = make_env("offbeat/CustomAnt-v0").unwrapped
    ant.reset(seed=0)
    ant.set_state(np.array([0, 0, height, *ant.init_qpos[3:]]), ant.init_qvel)
    _, reward, terminated, _, info = ant.step(np.full(8, 0.5))
    contact = 0.0005 * np.square(np.clip(ant.data.cfrc_ext, -1, 1)).sum()
    assert reward == pytest.approx(info["x_velocity"] - 0.01 * 2 - contact - penalty)
    assert not terminated


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            ["g=15", "on=True", "off=false", "x=none"],
            {"g": 15, "on": True, "off": False, "x": None},
        ),
        (["a=1e-3", "b=-.5", "c=010", "d=(1, 2)"], {"a": 0.001, "b": -0.5, "c": 10, "d": [1, 2]}),
        (["map=4x4", "path=a=b.xml", 'text="7"'], {"map": "4x4", "path": "a=b.xml", "text": "7"}),
        (["range=(0.7,inf)"], {"range": [0.7, np.inf]}),
        (["none"], {}),
        (["x=__import__('os')"], {"x": "__import__('os')"}),
        (['{"g": 15, "sizes": [1]}'], {"g": 15, "sizes": [1]}),
        ({"rate": "1e-3", "n": np.int64(2)}, {"rate": 0.001, "n": 2}),
    ],
)
def test_keywords_as_people_type_them(given, expected):
    found = parse_keywords(given, "--env-kwargs")
    assert found == expected and list(map(type, found.values())) == list(
        map(type, expected.values())
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["g"], "KEY=VALUE"),
        (['{"g": 15'], "KEY=VALUE"),
        (["g=1", "g=2"], "g twice"),
        (["g=(1,"], "not a list"),
        (["g=1,m=2"], "several settings"),
        ({"g": object()}, "function that makes the environment"),
    ],
)
def test_bad_keywords_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        parse_keywords(given, "--env-kwargs")


def test_env_kwargs_reach_the_environment_in_every_command(cli, tmp_path):
    flags = "--env", "Pendulum-v1", "--env-kwargs", "g=3"
    light = lambda: gym.make("Pendulum-v1", g=3)  # noqa: E731
    expected = offbeat.evaluate(PENDULUM_POLICY, env=light).returns
    assert cli("evaluate", PENDULUM_POLICY, *flags, "--json").json["returns"] == expected
    assert expected != offbeat.evaluate(PENDULUM_POLICY, env="Pendulum-v1").returns

    ours = cli("collect", "random", *flags, "--steps", 50, "--out", tmp_path / "a", "--json").json
    assert (
        ours["return_mean"]
        == offbeat.collect("random", env=light, steps=50, out=tmp_path / "b").return_mean
    )

    assert (
        cli("train", "sac", *flags, *SMALL_FLAGS, "--steps", 0, "--out", tmp_path / "run").status
        == 0
    )
    (tmp_path / "run/summary.json").unlink()
    (tmp_path / "run/metrics.jsonl").unlink()
    shutil.rmtree(tmp_path / "run/checkpoints")
    expected = offbeat.evaluate(tmp_path / "run", env=light, seed=1_000_000).return_mean
    assert cli("resume", tmp_path / "run", "--json").json["return_mean"] == expected

    for command in ["inspect", tmp_path / "a"], ["evaluate", PENDULUM_POLICY]:
        cli(*command, *flags, "gee=3").assert_refused("gee", "--env-kwargs")
    cli("inspect", tmp_path / "a", *flags[2:]).assert_refused("without --env")
