"""--env-kwargs reaches the environment in every command."""

import shutil

import gymnasium as gym
import pytest
from helpers import SMALL_FLAGS, TESTS

import offbeat
from offbeat.envs import d4rl

RUN = TESTS / "fixtures/format-1/iql"  # on Pendulum
FLAGS = "--env", "Pendulum-v1", "--env-kwargs", "g=3"


def light_pendulum():
    return gym.make("Pendulum-v1", g=3)


def test_evaluate(cli):
    expected = offbeat.evaluate(RUN, env=light_pendulum).returns
    assert cli("evaluate", RUN, *FLAGS, "--json").json["returns"] == expected
    assert expected != offbeat.evaluate(RUN, env="Pendulum-v1").returns


def test_collect(cli, tmp_path):
    found = cli("collect", "random", *FLAGS, "--steps", 50, "--out", tmp_path / "a", "--json").json
    expected = offbeat.collect("random", env=light_pendulum, steps=50, out=tmp_path / "b")
    assert found["return_mean"] == expected.return_mean


def test_train_and_resume(cli, tmp_path):
    assert cli("train", "sac", *FLAGS, *SMALL_FLAGS, "--steps", 0, "--out", tmp_path).status == 0
    (tmp_path / "summary.json").unlink()
    (tmp_path / "metrics.jsonl").unlink()
    shutil.rmtree(tmp_path / "checkpoints")
    expected = offbeat.evaluate(tmp_path, env=light_pendulum, seed=1_000_000).return_mean
    assert cli("resume", tmp_path, "--json").json["return_mean"] == expected


@pytest.mark.parametrize("command", [("inspect", RUN / "data.safetensors"), ("evaluate", RUN)])
def test_an_unknown_argument_is_refused(cli, command):
    cli(*command, *FLAGS, "gee=3").assert_refused("gee", "--env-kwargs")


def test_arguments_without_an_environment_are_refused(cli):
    cli("inspect", RUN / "data.safetensors", *FLAGS[2:]).assert_refused("without --env")


@pytest.mark.parametrize(
    ("name", "expert"),
    [
        *((name, 3234.3) for name in ("Hopper-v5", "Hopper", "a.b:Hopper-v4", "hopper-medium-v2")),
        ("ant-medium-replay-v2", 3879.7),
        *((name, 1) for name in ("antmaze-umaze-diverse-v2", "AntMaze_Large_Diverse_GR-v5")),
        *((name, None) for name in ("Hopper_Feeder-v1", "Ant_Colony-v0", "Ant-Large-v0")),
        *((name, None) for name in ("hopper-feeder-v1", "AntMaze_UMazeDense-v5")),
    ],
)
def test_only_d4rls_own_tasks_get_its_scores(name, expert):
    assert (d4rl.reference_scores(name) or [None])[-1] == expert


def test_a_name_that_only_begins_like_a_task_is_another_task():
    assert d4rl.is_dataset_name("door-human-v1") and not d4rl.is_dataset_name("door-opener-v1")
    assert d4rl.domain_of("Tank_A-v0") == d4rl.domain_of("Tank_A-v1") != d4rl.domain_of("Tank_B-v0")
