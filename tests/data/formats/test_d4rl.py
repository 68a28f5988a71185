import h5py
import numpy as np
import pytest
from helpers import PLANT, tank_data, tank_file, tank_logs, warned

from offbeat import Dataset, InputError, load_dataset
from offbeat.data.dataset import episodes_of
from offbeat.data.formats import stored


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array
    return path


def write_npz(path, arrays):
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)
    return path


def written(path, content):
    path.write_bytes(content)
    return path


WRITERS = pytest.mark.parametrize("write", [write_hdf5, write_npz])


@WRITERS
@pytest.mark.parametrize(
    ("dropped", "transitions"),
    [
        ((), 300),
        (("timeouts",), 300),
        (("next_observations",), 270),
        (("timeouts", "next_observations"), 270),
    ],
)
def test_reads_by_content_with_and_without_the_optional_arrays(
    tmp_path, write, dropped, transitions
):
    logs = tank_logs()
    path = write(tmp_path / "logs.json", {k: v for k, v in logs.items() if k not in dropped})
    data = load_dataset(path, env=PLANT)
    assert (data.num_episodes, data.num_transitions) == (30, transitions)
    kept = np.ones(300, bool) if transitions == 300 else ~logs["timeouts"]
    for name, array in data.transitions().items():
        np.testing.assert_array_equal(array, logs[name][kept])


@WRITERS
def test_dict_observations_other_flag_names_and_extras(tmp_path, write):
    arrays = {
        "observations/speed": np.array([1.0, 2, 3]),
        "observations/goal": np.arange(6.0).reshape(3, 2),
        "actions": np.zeros((3, 1)),
        "dones": np.array([0, 1, 0]),
        "infos/qpos": np.zeros(3),
        "operator": np.zeros(3),
    }
    data = load_dataset(write(tmp_path / "logs", arrays))
    assert data.observations.tolist() == [[0, 1, 1], [2, 3, 2], [4, 5, 3]]
    assert data.episode_terminated.tolist() == [True, False]
    assert warned(data, "Not used from the file: operator.")


@WRITERS
def test_a_file_cut_off_anywhere_is_refused(tmp_path, write, cli):
    content = write(tmp_path / "whole", tank_logs()).read_bytes()
    for size in 1, 5, 100, len(content) // 2, len(content) - 1:
        (tmp_path / "cut").write_bytes(content[:size])
        cli("inspect", tmp_path / "cut").assert_refused(tmp_path / "cut")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda folder: folder / "nothing", ["no such file"]),
        (lambda folder: folder, ["folder is empty"]),
        (lambda folder: written(folder / "logs.h5", b""), ["logs.h5", "empty"]),
        (lambda f: written(f / "logs.h5", bytes(range(256))), ["unknown format", "Minari"]),
        (lambda folder: tank_file(folder, actions=None), ["no array named actions"]),
        (lambda folder: tank_file(folder, observations=np.array([{}] * 300)), ["pickled"]),
    ],
)
def test_missing_empty_and_unknown_files_are_refused(tmp_path, cli, make, words):
    cli("inspect", make(tmp_path)).assert_refused(*words)


def test_a_link_to_another_file_is_not_followed(tmp_path):
    write_hdf5(tmp_path / "other.h5", tank_logs())
    link = h5py.ExternalLink("other.h5", "rewards")
    with pytest.raises(InputError, match="rewards is a link"):
        load_dataset(write_hdf5(tmp_path / "logs.h5", tank_logs() | {"rewards": link}))


def test_names_from_a_file_stay_text_in_the_terminal(tmp_path, cli):
    result = cli("inspect", tank_file(tmp_path, **{"\x1b[2J[bold]x": np.zeros(1)}))
    assert "\x1b" not in result.err and r"\x1b[2J[bold]x" in result.err


@pytest.mark.parametrize("rewards", [True, False])
def test_offbeats_own_copy_is_exact(tmp_path, rewards):
    logs = tank_logs() | {"rewards": None}
    data = tank_data() if rewards else Dataset.from_arrays(**logs, action_names=["in", "out"])
    stored.write(episodes_of(data), tmp_path / "copy")
    copy = load_dataset(tmp_path / "copy")
    assert stored.fingerprint(episodes_of(copy)) == stored.fingerprint(episodes_of(data))
    for name in "warnings", "action_space", "observation_space", "time_limit", "action_names":
        assert getattr(copy, name) == getattr(data, name)


@pytest.mark.parametrize(("name", "terminations"), [("dones", 0), ("terminals", 30)])
def test_a_done_flag_at_a_timeout_is_no_termination(tmp_path, name, terminations):
    file = tank_file(tmp_path, **{"terminals": None, name: tank_logs()["timeouts"]})
    assert load_dataset(file).episode_terminated.sum() == terminations
