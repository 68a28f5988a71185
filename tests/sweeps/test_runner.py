"""A sweep's results, extending it, and the folders and resources that it refuses."""

import json
import shutil

import numpy as np
import pytest
from families import QUIET, TANKS, TINY
from helpers import tank_file
from sweep_helpers import finish_times, results, sweep_file

import offbeat

GRID = {"actor_lr": [0.001, 0.01]}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """A folder with a sweep file, its logs and `out`, and the rows that the sweep returned."""
    folder = tmp_path_factory.mktemp("swept")
    file = sweep_file(folder, grid=GRID, seeds=[0, 1, 2])
    return folder, offbeat.sweep(file, out=folder / "out", workers=1, progress=False)


@pytest.fixture
def copy(swept, tmp_path):
    return shutil.copytree(swept[0], tmp_path / "copy")


def test_the_rows_are_those_of_the_file_and_first_seeds_come_first(swept):
    out, rows = swept[0] / "out", swept[1]
    assert [row["run"] for row in rows] == [row["run"] for row in results(out)]
    configs = [offbeat.Run(out / row["run"]).config for row in rows]
    expected = [(rate, seed) for seed in range(3) for rate in GRID["actor_lr"]]
    assert [(config["actor_lr"], config["seed"]) for config in configs] == expected


def test_each_row_has_the_statistics_of_its_setting(swept):
    out, rows = swept[0] / "out", swept[1]
    scores = [offbeat.Run(out / row["run"]).summary["return_mean"] for row in rows[1::2]]
    assert rows[1]["iqm"] == pytest.approx(np.mean(scores))
    assert min(scores) <= rows[1]["iqm_low"] < rows[1]["iqm"] < rows[1]["iqm_high"] <= max(scores)
    baseline = [row["return_mean"] for row in rows[::2]]
    wins = np.mean([ours > theirs for ours in scores for theirs in baseline])
    assert rows[0]["probability_of_improvement"] is None
    assert rows[1]["probability_of_improvement"] == pytest.approx(wins)


def test_a_sweep_grows_without_repeating_a_run(cli, copy):
    out, grid = copy / "out", GRID | {"batch_size": [32]}
    before = finish_times(out)
    (out / "report.html").unlink()
    file = sweep_file(copy, {"checkpoint_every": 7}, grid=grid, seeds=[0, 1, 2, 3])
    again = cli("sweep", file, "--out", out, "--workers", 1)
    assert "6 runs of 8 finished earlier" in again.err and "P(beats bc actor_lr=0.001)" in again.out
    assert len(finish_times(out)) == 8 and finish_times(out).items() > before.items()
    assert "IQM" in (out / "report.html").read_text()


def test_a_sweep_is_not_resumed_on_other_logs(cli, copy):
    tank_file(copy, rewards=np.zeros(300))
    result = cli("sweep", copy / "sweep.yaml", "--out", copy / "out")
    result.assert_refused("other logs", "--overwrite")


def test_a_single_run_cannot_take_a_sweeps_folder(cli, copy):
    result = cli("train", "bc", "--data", copy / "tank.npz", "--out", copy / "out")
    result.assert_refused("several runs")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "--out DIR is required"),
        ("--out tank.npz", "is a file"),
        ("--out mine", "results.csv of its own"),
        ("--out out --cpus-per-run 5000", "--cpus-per-run"),
        ("--out out --gpus-per-run 0.5 --device cpu", "no run has a GPU"),
        ("--out out --ray local --workers 2", "--workers does nothing"),
        ("--out out --device gpu --gpus-per-run 0", "a share of one"),
    ],
)
def test_bad_folders_and_resources_are_refused(cli, tmp_path, monkeypatch, flags, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/results.csv").write_text("mine")
    cli("sweep", sweep_file(tmp_path), *flags.split()).assert_refused(words)


def test_seeds_that_are_added_keep_the_defaults_that_the_first_began_with(tmp_path):
    def train(seeds, **changes):
        settings = {"env": TANKS, "steps": 0, "out": tmp_path, "seeds_by": "vmap"} | QUIET
        return offbeat.train_seeds(offbeat.PEARL(**TINY, **changes), seeds=seeds, **settings)

    train([0])
    manifest = json.loads((tmp_path / "runs.json").read_text())
    first = manifest["runs"]["seed-0"]["config"]
    del first["alpha_decay"], first["lr_schedule"]
    first |= {"alpha": 1.0, "discount": 0.8}
    (tmp_path / "runs.json").write_text(json.dumps(manifest))
    expected = {"alpha": 1, "discount": 0.8, "alpha_decay": 1, "lr_schedule": "constant"}
    for seeds in [0, 1], [0, 1, 2]:
        assert train(seeds)[-1].config.items() >= expected.items()
    with pytest.raises(offbeat.InputError, match="was started with alpha: 1\\.0, not 3"):
        train([0], alpha=3)
