"""Several sources as one dataset."""

import numpy as np
import pytest
from helpers import counting_logs, pairs, warned

from offbeat import load_dataset


@pytest.fixture
def sources(tmp_path):
    np.savez(tmp_path / "a.npz", **counting_logs(3, next_observations=np.arange(1.0, 4)[:, None]))
    (tmp_path / "b.csv").write_text("obs,action,reward,done\n10,-1.5,1,0\n11,0.5,1,1\n12,0.5,1,0\n")
    return [tmp_path / "b.csv", tmp_path / "a.npz"]


def test_episodes_follow_one_another_and_inferred_bounds_widen(sources):
    data = load_dataset(sources)
    assert pairs(data) == [(10, 11), (11, "end"), (0, 1), (1, 2), (2, 3)]
    assert str(data.action_space) == "continuous [1] in [-1.5, 2]"
    assert data.observation_names == ("obs",)


def test_a_warning_names_its_file(sources):
    assert warned(load_dataset(sources, action_bounds=(-2, 1)), f"row 2 of {sources[1]}")


def test_train_takes_several_sources(sources, cli, tmp_path):
    data = "--data", sources[0], "--data", sources[1]
    result = cli("train", "bc", *data, "--steps", 0, "--out", tmp_path / "run", "--json")
    assert result.json["logged_return_mean"] == 2


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"observations": np.zeros((6, 2))}, "their observations are"),
        ({"actions": np.zeros((6, 1), int)}, "--action-type"),
        ({"rewards": None}, "only one of them has rewards"),
    ],
)
def test_sources_that_differ_are_refused(sources, cli, tmp_path, changes, words):
    arrays = {name: array for name, array in counting_logs(**changes).items() if array is not None}
    np.savez(tmp_path / "c.npz", **arrays)
    cli("inspect", sources[1], tmp_path / "c.npz").assert_refused("cannot be combined", words)


def test_a_source_given_twice_is_refused(sources, cli):
    cli("inspect", *sources, sources[0]).assert_refused("given twice")


def test_a_tables_flag_is_refused_for_arrays(sources, cli):
    cli("inspect", sources[1], "--reward", "x").assert_refused("--reward does nothing")


def test_a_pattern_must_match(cli, tmp_path):
    cli("inspect", tmp_path / "*.tsv").assert_refused("no file matches")
