"""Datasets here are written by the real Minari library."""

import os
import shutil

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from helpers import HIGH, LOW, SMALL, warned
from minari.data_collector import EpisodeBuffer

import offbeat
from offbeat import InputError, load_dataset

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NESTED = spaces.Dict(
    pose=spaces.Box(-5, 5, (2, 2)),
    mode=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
)
ACTIONS = spaces.Box(LOW, HIGH, dtype=np.float64)
BAD_SPACES = '{"action_space": "{}", "observation_space": "[1]"}'
FORMATS = pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return tmp_path / "minari"


def draw(space, count):
    batched = gym.vector.utils.batch_space(space, count)
    batched.seed(count)
    return batched.sample()


def write(data_format, observations=NESTED, actions=ACTIONS, short=()):
    """Twelve episodes of 1 to 12 steps, so that names sorted as text would be out of order."""
    episodes = [
        EpisodeBuffer(
            observations=draw(observations, steps + (steps not in short)),
            actions=draw(actions, steps),
            rewards=[float(steps)] * steps,
            terminations=[False] * (steps - 1) + [steps % 2 == 0],
            truncations=[False] * (steps - 1) + [steps % 2 == 1],
        )
        for steps in range(1, 13)
    ]
    minari.create_dataset_from_buffers(
        "plant/test-v0",
        episodes,
        observation_space=observations,
        action_space=actions,
        data_format=data_format,
    ).storage.update_metadata({"ref_min_score": -10.0, "ref_max_score": 30.0})
    return episodes


@FORMATS
def test_reads_nested_spaces(data_format):
    episodes = write(data_format)
    data = load_dataset("plant/test-v0")
    assert data.episode_lengths.tolist() == list(range(1, 13))
    assert data.episode_terminated.tolist() == [False, True] * 6
    assert data.action_space.low == tuple(LOW) and data.warnings == []

    def flat(observations):
        return np.c_[*observations["mode"], observations["pose"].reshape(-1, 4)]

    found = data.transitions()
    assert np.array_equal(found["actions"], np.vstack([e.actions for e in episodes]))
    for name, part in ("observations", slice(-1)), ("next_observations", slice(1, None)):
        assert np.array_equal(
            found[name], np.vstack([flat(e.observations)[part] for e in episodes])
        )


@FORMATS
def test_an_episode_without_its_last_observation_loses_one_transition(data_format):
    write(data_format, short={5})
    data = load_dataset("plant/test-v0")
    assert (data.num_steps, data.num_transitions) == (78, 77)
    name = "episode_4" if data_format == "hdf5" else "episode 4"
    assert warned(data, f"last observation is missing from 1 episode ({name})")


@FORMATS
@pytest.mark.parametrize(
    ("actions", "shape"), [(spaces.Discrete(3, start=1), []), (spaces.MultiDiscrete([2, 5]), [2])]
)
def test_discrete_actions_are_inspected(cli, data_format, actions, shape):
    write(data_format, spaces.Discrete(4), actions)
    summary = cli("inspect", "plant/test-v0", "--json").json
    assert (summary["observation_shape"], summary["action_shape"]) == ([], shape)
    refused = cli("inspect", "plant/test-v0", "--action-bounds", 0, 1)
    refused.assert_refused("discrete")


def test_folder_data_folder_and_main_file_all_open(root):
    write("hdf5")
    for path in "", "data", "data/main_data.hdf5":
        assert load_dataset(root / "plant/test-v0" / path).action_space.high == tuple(HIGH)


def test_policy_takes_nested_observations_and_keeps_reference_scores(tmp_path):
    write("hdf5")
    run = offbeat.train(offbeat.BC(**SMALL), data="plant/test-v0", steps=5, out=tmp_path / "run")

    class Plant(gym.Env):
        observation_space, action_space = NESTED, ACTIONS

        def reset(self, *, seed=None, options=None):
            return NESTED.sample(), {}

        def step(self, action):
            return NESTED.sample(), 10.0, True, False, {}

    assert offbeat.evaluate(run.policy, env=Plant).normalized_score == 50
    assert run.policy(draw(NESTED, 7)).shape == (7, 2)


def test_a_bad_value_is_named_with_its_episode(root):
    write("hdf5")
    with h5py.File(root / "plant/test-v0/data/main_data.hdf5", "r+") as file:
        file["episode_3/observations/pose"][2, 1, 0] = np.nan
    with pytest.raises(InputError, match=r"observations.pose\[2\] .*row 2 of episode_3"):
        load_dataset("plant/test-v0")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: shutil.rmtree(data / "11"), "counts 78 steps, and it holds 66"),
        (lambda data: os.truncate(data / "4/part-0.arrow", 300), "cut off or damaged"),
        (lambda data: (data / "metadata.json").write_text(BAD_SPACES), "malformed"),
    ],
)
def test_damaged_datasets_are_refused(root, cli, spoil, words):
    write("arrow")
    spoil(root / "plant/test-v0/data")
    cli("inspect", root / "plant/test-v0/data").assert_refused(words)


def test_images_are_refused():
    write("hdf5", spaces.Box(0, 255, (32, 32, 3), np.uint8))
    with pytest.raises(InputError, match="images"):
        load_dataset("plant/test-v0")
