"""Real files from other projects. They are not in this repository: see docs/development.md."""

import json
import shlex

import numpy as np
import pytest
from helpers import warned

from offbeat import Dataset, load_dataset

FILES = {
    **{
        f"cs285-mujoco-experts/expert_data_{task}-v4.pkl": "paths-pickle"
        for task in ("Ant", "HalfCheetah", "Hopper", "Walker2d")
    },
    "d3rlpy-v1/cartpole_v1.1.0.h5": "d3rlpy-v1",
    "d3rlpy-v1/pendulum_v1.1.0.h5": "d3rlpy-v1",
    "imitation-npz/pendulum_final.npz": "imitation-npz",
    "sb2-expert-pendulum/expert_pendulum.npz": "stable-baselines-npz",
    "hopper-mixed/hopper-mixed.hdf5": "d4rl-hdf5",
    "minari-door-human": "minari-hdf5",
    "rllib-cartpole-json/large.json": "rllib-json",
    "rllib-cartpole-json/small.json": "rllib-json",
    "rllib-parquet/pendulum-v1_large": "rllib-parquet",
    "rllib-pendulum-json/large.json": "rllib-json",
    "rllib-pendulum-json/small.json": "rllib-json",
    "rllib-pendulum-zip/pendulum_expert_sac_50eps.zip": "rllib-json",
    "rllib-pendulum-zip/pendulum_medium_sac_50eps.zip": "rllib-json",
}


@pytest.mark.parametrize("name", FILES)
def test_inspect_agrees_with_the_recorded_truth(public_data, cli, name):
    truths = json.loads((public_data / "truth.json").read_text())
    assert truths.keys() == FILES.keys()
    truth = truths[name]
    summary = cli("inspect", public_data / name, "--json").json
    assert summary["format"] == FILES[name]
    assert summary["return_mean"] == pytest.approx(truth.pop("return_mean"), abs=1e-3)
    assert {key: summary[key] for key in truth} == truth


@pytest.mark.parametrize(
    "name", ["rllib-pendulum-json/large.json", "rllib-parquet/pendulum-v1_large"]
)
def test_reset_observations_in_rllibs_logs_are_dropped(public_data, name):
    assert warned(load_dataset(public_data / name), "--time-limit 200")
    data = load_dataset(public_data / name, env="Pendulum-v1")
    assert (data.num_transitions, data.episode_terminated.sum()) == (5970, 0)
    assert warned(data, "outside the bounds")


def test_one_real_termination_among_time_limits_is_kept(public_data):
    data = load_dataset(public_data / "rllib-cartpole-json/large.json", time_limit=200)
    assert (data.num_transitions, data.episode_terminated.sum()) == (4137, 1)


def test_normalized_torques_are_noticed(public_data):
    path = public_data / "rllib-pendulum-zip/pendulum_medium_sac_50eps.zip"
    assert warned(load_dataset(path, env="Pendulum-v1"), "--normalized-actions")
    data = load_dataset(path, env="Pendulum-v1", normalized_actions=True)
    assert data.warnings == [] and data.actions.max() > 1.9


def test_hopper_fits_its_simulator(public_data):
    data = load_dataset(public_data / "hopper-mixed/hopper-mixed.hdf5", env="Hopper-v5")
    assert data.warnings == [] and data.num_transitions == data.num_steps - 3


@pytest.mark.parametrize(
    ("name", "env", "transitions"),
    [
        ("cs285-mujoco-experts/expert_data_Hopper-v4.pkl", "Hopper-v5", 2000),
        ("imitation-npz/pendulum_final.npz", "Pendulum-v1", 11_200),
        ("sb2-expert-pendulum/expert_pendulum.npz", "Pendulum-v1", 19_900),
    ],
)
def test_demonstrations_time_limits_are_no_terminations(public_data, name, env, transitions):
    data = load_dataset(public_data / name, env=env)
    assert (data.num_transitions, data.episode_terminated.sum()) == (transitions, 0)


def test_the_oldest_d3rlpy_layout_pays_each_action_its_own_reward(public_data):
    data = load_dataset(public_data / "d3rlpy-v0/pendulum_replay.h5", env="Pendulum-v1")
    assert (data.num_episodes, data.num_steps, data.num_transitions) == (498, 99_502, 99_502)
    assert data.episode_returns.mean() == pytest.approx(-183.337, abs=1e-3)
    cos, sin, speed = data.observations.T
    costs = np.arctan2(sin, cos) ** 2 + 0.1 * speed**2 + 0.001 * data.actions[:, 0] ** 2
    np.testing.assert_allclose(data.rewards, -costs, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "steps", "actions"),
    [
        ("tclab-csv/steps.csv", 599, 2),
        ("tclab-csv/random-heaters.csv", 201, 2),
        ("qube-csv", 10_000, 1),
        ("sysid/quarter_drone.csv", 17_537, 1),
        ("sysid/ball_hoop_closedLoop.mat", 2150, 1),
        ("metasys-csv", 8640, 2),
    ],
)
def test_real_plants_logs_load_with_the_command_that_inspect_offers(
    public_data, cli, name, steps, actions
):
    command = shlex.split(cli("inspect", public_data / name, "--json").json["command"])
    summary = cli(*command[1:], "--json").json
    assert {"--time", "--file-per-tag"} & set(command) and summary["action_shape"] == [actions]
    assert (summary["episodes"], summary["steps"], summary["transitions"]) == (1, steps, steps - 1)


@pytest.mark.parametrize(
    ("command", "steps", "means"),
    [
        (
            "metasys-csv --file-per-tag --observations *DA-T --actions *CLG-O",
            8639,
            [72.869, 24.328],
        ),
        ("labview/short.lvm --observations Resp* --actions Exc*", 10, [1.21387, 0.69171]),
        ("tennessee-eastman/d00_te.dat --observations 1 --actions 42", 960, [0.25025, 63.021]),
        ("sysid/ball_hoop_closedLoop.mat --observations y --actions u", 2150, [0.00084064]),
        ("neorl2/DMSD-high-100000-train.npz", 100_000, [4.9445]),
        ("neorl2/Simglucose-high-20000-val.npz", 20_018, [316.16 * 62 / 20_018]),
    ],
)
def test_real_exports(public_data, cli, command, steps, means):
    name, *flags = command.split()
    summary = cli("inspect", public_data / name, *flags, "--json").json
    found = [column["mean"] for column in summary["columns"][-len(means) :]]
    assert summary["steps"] == steps and found == pytest.approx(means, rel=1e-4)


MEDIUM = "rllib-pendulum-zip/pendulum_medium_sac_50eps.zip"


@pytest.mark.parametrize(
    ("name", "fixed"), [("cs285-mujoco-experts/expert_data_Hopper-v4.pkl", True), (MEDIUM, False)]
)
def test_a_deterministic_behaviour_policy_is_noticed(public_data, name, fixed):
    assert warned(load_dataset(public_data / name), "almost a fixed function") == fixed


def test_unmarked_resets_are_found_in_real_logs(public_data):
    medium = load_dataset(public_data / MEDIUM)
    unmarked = Dataset.from_arrays(medium.observations, medium.actions, cut_at_jumps=True)
    assert unmarked.num_episodes > 40
    assert np.isin(np.cumsum(unmarked.episode_lengths), np.cumsum(medium.episode_lengths)).all()
