"""Sweep files: the runs that they ask for, and what is refused before any starts."""

import numpy as np
import pytest
from crowds import sweep_file

from offbeat.sweeps.spec import read_sweep


def orders(folder, **sections):
    return read_sweep(sweep_file(folder, **sections), folder / "out")


def test_a_grid_gives_each_key_to_the_algorithms_that_have_it(cli, tmp_path):
    grid = {"algorithm": ["bc", "iql"], "expectile": ["7e-1", 0.9]}
    grid["size"] = [{"hidden": [8], "batch-size": 4}, {"hidden": [8, 8]}]
    file = sweep_file(tmp_path, grid=grid, seeds=[3, 5])
    runs = cli("sweep", file, "--out", tmp_path / "out", "--dry-run", "--json").json["runs"]
    keys = "algorithm", "expectile", "batch_size", "seed"
    assert [tuple(run["config"].get(key) for key in keys) for run in runs] == [
        (*setting, size, seed)
        for seed in (3, 5)
        for setting in (("bc", None), ("iql", 0.7), ("iql", 0.9))
        for size in (4, 32)
    ]
    listed = cli("sweep", file, "--dry-run")
    assert len(listed.out.splitlines()) == 12 and "iql-expectile=0.9-hidden=8,8-" in listed.out
    assert not (tmp_path / "out").exists()


def test_random_search_draws_from_its_ranges_and_can_be_extended(tmp_path):
    random = {"actor_lr": {"log_uniform": ["1e-5", 0.1]}, "batch_size": {"uniform": [1, 3]}}
    random |= {"actor_dropout": {"uniform": [0, 0.5]}, "hidden": [[4], [8, 8]], "samples": 200}
    many = orders(tmp_path, random=random)
    drawn = {key: [getattr(o.config.algorithm, key) for o in many] for key in list(random)[:4]}
    assert np.quantile(np.log10(drawn["actor_lr"]), [0, 0.5, 1]) == pytest.approx(
        [-5, -3, -1], abs=0.3
    )
    assert np.quantile(drawn["actor_dropout"], [0, 0.5, 1]) == pytest.approx(
        [0, 0.25, 0.5], abs=0.04
    )
    assert set(drawn["batch_size"]) == {1, 2, 3} and set(drawn["hidden"]) == {(4,), (8, 8)}
    few, other = (orders(tmp_path, random=random | {"samples": 3, "seed": seed}) for seed in (0, 1))
    assert few == many[:3] != other
    assert len(orders(tmp_path, random={"actor_lr": {"uniform": [0.999, 0.9995]}})) == 10


def test_a_folders_name_is_safe_whatever_the_values_hold(tmp_path):
    for order in orders(tmp_path, grid={"env": ["../../x", "a/b:$(c)", "é" * 300]}):
        setting, _ = order.name.split("/")
        assert setting.startswith("bc-env=") and setting.isascii() and len(setting) < 100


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


def test_bad_places_and_resources(cli, tmp_path):
    sweep = "sweep", sweep_file(tmp_path), "--out"
    cli(*sweep[:2]).assert_refused("--out DIR is required")
    cli(*sweep, tmp_path / "tank.npz").assert_refused("is a file")
    cli(*sweep, tmp_path, "--cpus-per-run", 5000).assert_refused("--cpus-per-run")
    cli(*sweep, tmp_path, "--gpus-per-run", 0.5, "--device", "cpu").assert_refused(
        "no run has a GPU"
    )
    cli(*sweep, tmp_path, "--ray", "local", "--workers", 2).assert_refused("--workers does nothing")
    cli(*sweep, tmp_path, "--device", "gpu", "--gpus-per-run", 0).assert_refused("a share of one")
    (tmp_path / "results.csv").write_text("mine")
    cli(*sweep, tmp_path).assert_refused("results.csv of its own")
