"""Sweep files: the trials that they ask for, and what is refused before any starts."""

import re

import numpy as np
import pytest
from sweep_helpers import sweep_file

from offbeat.sweeps.spec import read_sweep


def trials(folder, **sections):
    return read_sweep(sweep_file(folder, **sections), folder / "out")


@pytest.fixture
def grid_file(tmp_path):
    grid = {"algorithm": ["bc", "iql"], "expectile": ["7e-1", 0.9]}
    grid["size"] = [{"hidden": [8], "batch-size": 4}, {"hidden": [8, 8]}]
    return sweep_file(tmp_path, grid=grid, seeds=[3, 5])


def test_a_grid_gives_each_key_to_the_algorithms_that_have_it(cli, grid_file, tmp_path):
    runs = cli("sweep", grid_file, "--out", tmp_path / "out", "--dry-run", "--json").json["runs"]
    keys = "algorithm", "expectile", "batch_size", "seed"
    assert [tuple(run["config"].get(key) for key in keys) for run in runs] == [
        (*setting, size, seed)
        for seed in (3, 5)
        for setting in (("bc", None), ("iql", 0.7), ("iql", 0.9))
        for size in (4, 32)
    ]
    assert not (tmp_path / "out").exists()


def test_a_dry_run_lists_the_trials(cli, grid_file):
    listed = cli("sweep", grid_file, "--dry-run").out
    assert len(listed.splitlines()) == 12 and "iql-expectile=0.9-hidden=8,8-" in listed


RANDOM = {
    "actor_lr": {"log_uniform": ["1e-5", 0.1]},
    "batch_size": {"uniform": [1, 3]},
    "actor_dropout": {"uniform": [0, 0.5]},
    "hidden": [[4], [8, 8]],
}


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    """A folder, and the trials of a random search in it."""
    folder = tmp_path_factory.mktemp("random")
    return folder, trials(folder, random=RANDOM | {"samples": 200})


@pytest.mark.parametrize(
    ("key", "scale", "quantiles", "tolerance"),
    [("actor_lr", np.log10, [-5, -3, -1], 0.3), ("actor_dropout", np.array, [0, 0.25, 0.5], 0.04)],
)
def test_random_search_fills_a_range_evenly(sampled, key, scale, quantiles, tolerance):
    drawn = scale([getattr(trial.config.algorithm, key) for trial in sampled[1]])
    assert np.quantile(drawn, [0, 0.5, 1]) == pytest.approx(quantiles, abs=tolerance)


@pytest.mark.parametrize(
    ("key", "choices"), [("batch_size", {1, 2, 3}), ("hidden", {(4,), (8, 8)})]
)
def test_random_search_draws_every_choice(sampled, key, choices):
    assert {getattr(trial.config.algorithm, key) for trial in sampled[1]} == choices


def test_more_samples_keep_the_earlier_ones_and_another_seed_does_not(sampled):
    folder, many = sampled
    few, other = (trials(folder, random=RANDOM | {"samples": 3, "seed": seed}) for seed in (0, 1))
    assert few == many[:3] != other


def test_samples_from_a_narrow_range_stay_distinct(tmp_path):
    assert len(trials(tmp_path, random={"actor_lr": {"uniform": [0.999, 0.9995]}})) == 10


@pytest.mark.parametrize("env", ["../../x", "a/b:$(c)", "é" * 300], ids=["up", "shell", "long"])
def test_a_folders_name_is_safe_whatever_the_values_hold(tmp_path, env):
    [trial] = trials(tmp_path, grid={"env": [env]})
    assert re.fullmatch(r"bc-env=[A-Za-z0-9_=.,-]{1,92}/seed-0", trial.name)


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"grids": {}}, "Did you mean grid?"),
        ({"steps": 5}, "Settings go under base"),
        ({"grid": ["steps"]}, "grid must hold"),
        ({"grid": {"steps": 5}}, "steps must be a list"),
        ({"grid": {"steps": []}}, "steps must be a list"),
        ({"grid": {"hidden": [64, 64]}}, "list of lists"),
        ({"grid": {"seed": [0, 1]}}, "seeds: [0, 1, 2]"),
        ({"grid": {"batch_siz": [1, 2]}}, "Did you mean batch_size?"),
        ({"grid": {"expectile": [0.5]}}, "unknown setting 'expectile'"),
        ({"grid": {"batch_size": [1, 0]}}, "--batch-size must be"),
        ({"grid": {"algorithm": ["bc", "ql"]}}, "unknown algorithm"),
        ({"grid": {"data": ["tank.npz", "gone.npz"]}}, "gone.npz"),
        ({"grid": {"env": ["helpers:Tank-v0", "Pendulum-v1"]}}, "does not fit Pendulum-v1"),
        ({"grid": {"steps": [1], "a": [{"steps": 2}]}}, "steps is varied in two places"),
        ({"grid": {"steps": [1]}, "random": {"steps": [2]}}, "both grid and random"),
        ({"grid": {"steps": list(range(400)), "log_every": list(range(400))}}, "160,000 runs"),
        ({"random": {"samples": 5}}, "no setting to draw"),
        ({"random": {"actor_lr": {"log_uniform": [0, 1]}}}, "LOW above 0"),
        ({"random": {"actor_lr": {"normal": [1, 2]}}}, "{uniform: [LOW, HIGH]}"),
        ({"random": {"actor_dropout": {"uniform": [0, 1.01]}}}, "--actor-dropout must be"),
        ({"random": {"hidden": {"uniform": [1, 9]}}}, "no single number"),
        ({"base": {"seed": 5}, "seeds": [1]}, "list the seeds once"),
        ({"base": {"seeds": [1]}}, "at the top"),
        ({"grid": {"data": ["logs/**.csv"]}}, "logs/**.csv"),
        ({"seeds": 5}, "seeds must be a list"),
        ({"seeds": [1, 1]}, "a seed twice"),
        ({"seeds": [0, -1]}, "--seed must be"),
    ],
)
def test_a_bad_file_starts_nothing(cli, tmp_path, sections, words):
    result = cli("sweep", sweep_file(tmp_path, **sections), "--out", tmp_path / "out")
    result.assert_refused(words)
    assert not (tmp_path / "out").exists()
