import zipfile

import h5py
import numpy as np
import pytest
from helpers import counting_logs, flags, pairs, warned

from offbeat import Dataset, InputError, load_dataset


def write(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def flat(path, **changes):
    ends = {
        "terminals": flags(6, 2).astype(float),
        "episode_terminals": flags(6, 2, 5).astype(float),
    }
    return write(path, **counting_logs(**ends, discrete_action=False) | changes)


def test_the_oldest_layout_has_its_rewards_a_row_late(tmp_path):
    path = flat(tmp_path / "a", rewards=[0, 1.0, 2, 0, 4, 5])
    data = load_dataset(path)
    assert pairs(data) == [(0, 1), (1, "end"), (3, 4), (4, 5)]
    assert data.rewards.tolist() == [1, 2, 4, 5]
    assert data.actions[:, 0].tolist() == [0, 1, 3, 4] and warned(data, "oldest layout")
    with pytest.raises(InputError, match="Leave `reward_shift` out"):
        load_dataset(path, reward_shift=True)


def test_version_1_ends_episodes_by_episode_terminals_alone(tmp_path):
    path = flat(tmp_path / "a", version="1.0", terminals=flags(6, 1, 2), discrete_action=True)
    data = load_dataset(path)
    assert pairs(data) == [(0, 1), (1, 2), (2, "end"), (3, 4), (4, 5)]
    assert data.rewards.tolist() == [0, 1, 2, 3, 4, 5] and data.action_space.shape == ()


def test_version_2(tmp_path):
    arrays = {"version": "2.1", "num_episodes": 11, "columns": ["observations", "actions"]}
    for i in range(11):
        rows = np.array([[2.0 * i], [2 * i + 1]])
        arrays |= {f"observations_{i}_0": rows, f"observations_{i}_1": np.ones((2, 3))}
        arrays |= {f"actions_{i}": [[0], [1]], f"rewards_{i}": rows, f"terminated_{i}": i == 10}
    data = load_dataset(write(tmp_path / "a", **arrays))
    assert pairs(data) == [*((2 * i, 2 * i + 1) for i in range(11)), (21, "end")]
    assert str(data.observation_space) == "(continuous [1], continuous [3])"
    assert str(data.action_space) == "discrete (0, 1)"
    with pytest.raises(InputError, match="episode 11: / has no observations_11"):
        load_dataset(write(tmp_path / "b", **arrays | {"num_episodes": 10**15}))


def test_reward_shift_for_any_file():
    logs = counting_logs(7, terminals=flags(7, 2, 3), next_observations=np.arange(1.0, 8)[:, None])
    data = Dataset.from_arrays(**logs, reward_shift=True)
    assert pairs(data) == [(0, 1), (1, "end"), (4, 5), (5, 6)]
    assert data.rewards.tolist() == [1, 2, 5, 6]
    assert not Dataset.from_arrays(**logs, reward_shift=True, time_limit=3).episode_terminated.any()
    with pytest.raises(InputError, match="no rewards"):
        Dataset.from_arrays(**logs | {"rewards": None}, reward_shift=True)


@pytest.mark.parametrize(
    ("shape", "dtype", "words"),
    [
        ((10**6, 3, 84, 84), np.uint8, "holds images"),
        ((10**8, 100), np.float32, "times its size"),
        ((10**12, 1), np.float32, "rows, over the limit"),
        ((6, 30_000), np.float32, "values in a row"),
    ],
)
def test_arrays_are_refused_by_what_they_declare(tmp_path, shape, dtype, words):
    path = flat(tmp_path / "a", version="1.0")
    with h5py.File(path, "a") as file:
        del file["observations"]
        file.create_dataset("observations", shape, dtype, chunks=True)
    with pytest.raises(InputError, match=words):
        load_dataset(path)


def test_images_are_told_from_matrices():
    with pytest.raises(InputError, match="observations holds images"):
        Dataset.from_arrays(np.zeros((2, 16, 16, 3), np.uint8), np.zeros(2))
    assert Dataset.from_arrays(np.zeros((2, 32, 32)), np.zeros(2)).observation_space.size == 1024


def test_an_npz_header_that_claims_too_much_is_refused(tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "a", "w") as archive,
        archive.open("observations.npy", "w") as file,
    ):
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**11,)}
        )
    with pytest.raises(InputError, match="times its size"):
        load_dataset(tmp_path / "a")


def test_no_link_is_followed(tmp_path):
    other, path = flat(tmp_path / "other"), flat(tmp_path / "a", version="1.0")
    with h5py.File(path, "a") as file:
        del file["episode_terminals"]
        file["episode_terminals"] = h5py.ExternalLink(str(other), "episode_terminals")
    with pytest.raises(InputError, match="is a link"):
        load_dataset(path)
