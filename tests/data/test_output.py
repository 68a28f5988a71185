"""Writing datasets without loss."""

import os

import h5py
import minari
import numpy as np
import polars as pl
import pytest
from helpers import counting_logs, tank_data, tank_file
from hypothesis import given, settings
from hypothesis import strategies as st
from sheets import OPTIONS, assert_same_steps, frame

from offbeat import Dataset, InputError, load_dataset
from offbeat.data.dataset import episodes_of

ENDINGS = "", ".hdf5", ".npz", ".parquet"


@st.composite
def datasets(draw):
    lengths = draw(st.lists(st.integers(1, 4), min_size=1, max_size=4))
    rng, steps = np.random.default_rng(draw(st.integers(0, 99))), sum(lengths)
    dtype, ids = (
        draw(st.sampled_from([np.float32, np.float64])),
        np.repeat(np.arange(len(lengths)), lengths),
    )
    ends, layout = (
        np.append(np.diff(ids) != 0, True),
        draw(st.sampled_from(["flat", "matrix", "dict", "one"])),
    )
    rows = rng.integers(0, 3, (steps + 1, 4)) + rng.random((steps + 1, 4)).astype(dtype)
    following = np.where(ends[:, None], rows[1:] + 7, rows[1:]).astype(dtype)

    def shaped(x):
        nested = {"b": (x[:, :2], x[:, 2].astype(int)), "a": x[:, 3:]}
        return {
            "flat": x,
            "matrix": x.reshape(-1, 2, 2),
            "dict": nested,
            "one": x[:, 0].astype(int),
        }[layout]

    kind = draw(st.sampled_from(["box", "knob", "knobs", "levels"]))
    actions = {
        "box": rng.normal(size=(steps, 2)).astype(dtype),
        "knob": rng.choice([-1, 5], steps),
        "knobs": rng.choice([0, 2, 3], (steps, 2)).astype(np.int32),
        "levels": rng.choice([0.1, 0.7], (steps, 1)),
    }[kind]
    return Dataset.from_arrays(
        shaped(rows[:-1].astype(dtype)),
        actions,
        rng.normal(size=steps).astype(dtype) if draw(st.booleans()) else None,
        next_observations=shaped(following) if draw(st.booleans()) else None,
        terminals=ends & (rng.random(steps) < 0.5),
        episode_ids=ids,
        action_type="discrete" if kind == "levels" else None,
        action_bounds=(-9, 9) if kind == "box" and draw(st.booleans()) else None,
    )


@pytest.mark.parametrize("ending", ENDINGS)
@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(data=datasets())
def test_writing_and_reading_changes_nothing(tmp_path_factory, ending, data):
    path = tmp_path_factory.mktemp("round") / f"data{ending}"
    data.save(path)
    again = load_dataset(path)
    assert_same_steps(again, data, exact_types=True)
    assert again.observation_space == data.observation_space
    assert episodes_of(again).action_source == episodes_of(data).action_source
    if not ending:
        theirs = minari.MinariDataset(path / "data")
        assert (theirs.total_episodes, theirs.total_steps) == (data.num_episodes, data.num_steps)
        for episode in theirs.iterate_episodes():
            assert all(map(theirs.action_space.contains, episode.actions))


def test_a_table_keeps_its_names_and_labels_through_every_format(cli, tmp_path):
    source = frame().rename({"Flow": "reward"}).with_columns(Valve=pl.Series(["shut", "open"] * 3))
    data = load_dataset(source, **OPTIONS | {"observations": ["temp*", "reward", "mode"]})
    data.save(previous := tmp_path / "first.parquet")
    for ending in *ENDINGS, "":
        path = tmp_path / f"deep/copy{ending}"
        assert cli("convert", previous, path, "--overwrite", "--json").json["steps"] == 6
        again, previous = load_dataset(path), path
        assert_same_steps(again, data, exact_types=True)
        assert again.observation_names == data.observation_names
        assert again.action_names == ("Valve",)
    written = pl.read_parquet(tmp_path / "first.parquet")
    assert written["Valve"].to_list() == ["shut", "open"] * 3 and "reward_" in written.columns


def test_other_programs_read_what_is_written(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    for name in "lab/tank-v0", "d4rl.hdf5", "table.parquet":
        assert cli("convert", tank_file(tmp_path), tmp_path / name).status == 0
    data = tank_data()
    episode = minari.load_dataset("lab/tank-v0")[1]
    np.testing.assert_array_equal(episode.observations[1:], data.next_observations()[10:20])
    assert episode.truncations.tolist() == [False] * 9 + [True]
    with h5py.File(tmp_path / "d4rl.hdf5") as file:
        np.testing.assert_array_equal(file["next_observations"], data.next_observations())
    # Without offbeat's description, the columns' names still say it all.
    plain = load_dataset(pl.read_parquet(tmp_path / "table.parquet"), env="helpers:Tank-v0")
    assert_same_steps(plain, data)


def test_minari_cannot_hold_a_jump_inside_an_episode(tmp_path):
    logs = counting_logs(3, next_observations=np.array([[1.0], [9], [3]]), episode_ids=[0] * 3)
    data = Dataset.from_arrays(**logs)
    with pytest.raises(InputError, match="at row 1 the next observation is not the next row's"):
        data.save(tmp_path / "new/place")
    assert not any(tmp_path.iterdir())
    for ending in ENDINGS[1:]:
        data.save(tmp_path / f"a{ending}")
        assert_same_steps(load_dataset(tmp_path / f"a{ending}"), data)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_failed_convert_leaves_everything_as_it_was(cli, tmp_path, monkeypatch, ending):
    source, old, new = tank_file(tmp_path), tmp_path / f"old{ending}", tmp_path / f"a/new{ending}"
    Dataset.from_arrays(**counting_logs()).save(old)
    before = sorted(tmp_path.rglob("*"))
    cli("convert", source, old).assert_refused("exists", "--overwrite")
    cli("convert", source, tmp_path / "x.csv").assert_refused("does not write .csv")
    cli("convert", source, new, "--history", 2).assert_refused("--history")

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    assert (
        cli("convert", source, new).status == cli("convert", source, old, "--overwrite").status == 1
    )
    assert sorted(tmp_path.rglob("*")) == before and load_dataset(old).num_steps == 6
