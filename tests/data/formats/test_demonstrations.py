"""Demonstrations in imitation's, Stable-Baselines', CS285's and off-policy AIRL's layouts."""

import collections
import json
import os
import pickle

import numpy as np
import polars as pl
import pytest
from helpers import PLANT, pairs, tank_logs, warned

from offbeat import InputError, load_dataset

# Two episodes, of three steps and of two. Only the first terminates.
OBSERVATIONS = [np.float32([[0], [1], [2], [3]]), np.float32([[10], [11], [12]])]
PAIRS = [(0, 1), (1, 2), (2, "end"), (10, 11), (11, 12)]


def paths(**changes):
    return [
        {
            "observation": rows[:-1],
            "action": rows[:-1] / 20,
            "reward": rows[:-1, 0],
            "next_observation": rows[1:],
            "terminal": rows[1:, 0] == 3,
            "image_obs": np.array([], np.uint8),
        }
        | changes
        for rows in OBSERVATIONS
    ]


def pickled(folder, value, protocol=4):
    (folder / "demos").write_bytes(pickle.dumps(value, protocol))
    return folder / "demos"


def imitation_npz(folder, **changes):
    arrays = {
        "obs": np.concatenate(OBSERVATIONS),
        "acts": np.concatenate([path["action"] for path in paths()]),
        "rews": np.float32([0, 1, 2, 10, 11]),
        "infos": np.array([{}] * 5),
        "terminal": np.array([True, False]),
        "indices": np.array([3]),
    }
    np.savez(folder / "x.npz", **{k: v for k, v in (arrays | changes).items() if v is not None})
    return folder / "x.npz"


def imitation_folder(folder):
    folder = folder / "final.npz"
    folder.mkdir()
    # The list in state.json gives the order, whatever the names.
    names = "data-b.arrow", "data-a.arrow"
    for name, rows, path in zip(names, OBSERVATIONS, paths(), strict=True):
        row = {"obs": rows.tolist(), "acts": path["action"].tolist(), "infos": ["{}"]}
        row |= {"rews": path["reward"].tolist(), "terminal": len(rows) == 4}
        pl.DataFrame([row]).write_ipc_stream(folder / name)
    (folder / "state.json").write_text(
        json.dumps({"_data_files": [{"filename": n} for n in names]})
    )
    (folder / "dataset_info.json").write_text("{}")
    return folder


@pytest.mark.parametrize(
    "write",
    [
        imitation_npz,
        imitation_folder,
        *(lambda folder, p=protocol: pickled(folder, paths(), p) for protocol in range(6)),
    ],
)
def test_each_layout_gives_the_same_transitions(write, tmp_path):
    data = load_dataset(write(tmp_path))
    assert pairs(data) == PAIRS and data.episode_returns.tolist() == [3, 21]
    np.testing.assert_allclose(data.actions, data.observations / 20)


def test_paths_may_use_other_names_lists_and_numpy_scalars(tmp_path):
    value = [
        collections.OrderedDict(
            observations=list(rows),
            actions=[np.float32(0.5)] * (len(rows) - 1),
            dones=[np.bool_(x == 3) for x in rows[1:, 0]],
            mine=7,
        )
        for rows in OBSERVATIONS
    ]
    data = load_dataset(pickled(tmp_path, value))
    assert pairs(data) == PAIRS and data.rewards is None
    assert warned(data, "Not used from the file: mine")


def test_a_pickled_dict_in_d4rls_layout(tmp_path):
    assert load_dataset(pickled(tmp_path, tank_logs())).num_episodes == 30


def test_imitations_rewards_are_optional(tmp_path):
    assert load_dataset(imitation_npz(tmp_path, rews=None)).rewards is None


def test_stable_baselines_episodes_that_end_before_the_limit_terminated(tmp_path):
    rows = np.float32([[0], [1], [2], [10], [11]])
    arrays = {"obs": rows, "actions": np.int64(rows) % 2, "rewards": rows[:, 0]}
    np.savez(tmp_path / "x.npz", **arrays, episode_starts=rows[:, 0] % 10 == 0)
    data = load_dataset(tmp_path / "x.npz")
    assert pairs(data) == [(0, 1), (1, 2), (10, 11)] and data.action_space.shape == ()
    assert pairs(load_dataset(tmp_path / "x.npz", time_limit=3))[-1] == (11, "end")


def test_a_flat_table_takes_its_widths_from_the_environment(tmp_path, cli):
    logs, file = tank_logs(), tmp_path / "expert_traj.npy"
    columns = logs["observations"], logs["next_observations"], logs["actions"], np.ones((300, 4))
    np.save(file, np.hstack(columns))
    data = load_dataset(file, env=PLANT)
    assert data.episode_lengths.tolist() == [10] * 30 and data.rewards is None
    for name in "observations", "next_observations", "actions":
        np.testing.assert_array_equal(data.transitions()[name], logs[name])
    np.save(tmp_path / "short.npy", np.hstack(columns)[np.r_[:14, 20:25]])
    short = load_dataset(tmp_path / "short.npy", env=PLANT)
    assert short.episode_terminated.tolist() == [False, True, False]
    cli("inspect", file).assert_refused("Give --env")
    # It is wide enough for the pendulum too, but its rows would not follow one another.
    cli("inspect", file, "--env", "Pendulum-v1").assert_refused("does not fit Pendulum-v1")
    cli("inspect", file, "--env", "Hopper-v5").assert_refused("does not fit Hopper-v5")


def test_a_pickle_that_names_a_function_is_refused_and_not_run(tmp_path, cli):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    cli("inspect", pickled(tmp_path, paths(infos=Trap()))).assert_refused("mkdir", "runs no code")
    assert not (tmp_path / "sprung").exists()


def looped():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda f: pickled(f, []), "no episodes"),
        (lambda f: pickled(f, [1, 2]), "list of paths"),
        (lambda f: pickled(f, looped()), "nested too deeply"),
        (lambda f: pickled(f, [{"observation": np.ones((2, 1))}]), "episode 0: it needs"),
        (lambda f: pickled(f, paths(reward=np.ones(3))), "episode 1: .*unequal lengths"),
        (lambda f: pickled(f, [paths()[0], paths(reward=None)[1]]), "episode 1: .*Make them equal"),
        (lambda f: pickled(f, paths(action=np.array([{}] * 3))), "plain numbers"),
        (lambda f: imitation_npz(f, indices=np.array([9])), "indices"),
        (lambda f: imitation_npz(f, obs=np.ones((5, 1))), "need 7"),
        (lambda f: imitation_npz(f, acts=np.array([{}] * 5)), "pickled objects"),
        (lambda f: imitation_npz(f, rews=np.float32([0, 0, 0, 0, np.nan])), "row 1 of episode 1"),
        (lambda f: np.save(f / "x.npy", np.array([{}])) or f / "x.npy", "pickled objects"),
        (lambda f: np.save(f / "x.npy", np.ones(3)) or f / "x.npy", "must be a table"),
    ],
)
def test_malformed_demonstrations_are_refused(write, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_dataset(write(tmp_path))


@pytest.mark.parametrize("write", [lambda folder: pickled(folder, paths()), imitation_folder])
def test_cut_off_files_are_refused(tmp_path, write):
    given = write(tmp_path)
    cut = given / "data-a.arrow" if given.is_dir() else given
    cut.write_bytes(cut.read_bytes()[:-60])
    with pytest.raises(InputError, match="damaged"):
        load_dataset(given)
