"""Sweeps in real processes on this machine."""

import os
import signal
import sys

import numpy as np
import pytest
from crowds import descendants, is_alive, results, sweep_file, under_way, wait_until
from helpers import final_arrays, finish, same_arrays, spawn, tank_file

import offbeat


def stamps(out):
    return {file: file.stat().st_mtime_ns for file in out.rglob("summary.json")}


def test_a_sweep_ranks_its_settings_and_grows_without_repeating_a_run(cli, tmp_path):
    out, grid = tmp_path / "out", {"actor_lr": [0.001, 0.01]}
    file = sweep_file(tmp_path, grid=grid, seeds=[0, 1, 2])
    rows = offbeat.sweep(file, out=out, workers=1, progress=False)
    assert [row["run"] for row in rows] == [row["run"] for row in results(out)]
    second = [offbeat.Run(out / row["run"]) for row in rows[1::2]]
    assert [(r.config["actor_lr"], r.config["seed"]) for r in second] == [
        (0.01, s) for s in range(3)
    ]
    scores = [run.summary["return_mean"] for run in second]
    assert rows[1]["iqm"] == pytest.approx(np.mean(scores)) and rows[1]["iqm_low"] >= min(scores)
    assert (
        rows[0]["probability_of_improvement"] is None is not rows[1]["probability_of_improvement"]
    )

    before = stamps(out)
    sweep_file(
        tmp_path, {"checkpoint_every": 7}, grid=grid | {"batch_size": [32]}, seeds=[0, 1, 2, 3]
    )
    again = cli("sweep", file, "--out", out, "--workers", 1)
    assert "6 runs of 8 finished earlier" in again.err and "P(beats bc actor_lr=0.001)" in again.out
    assert len(stamps(out)) == 8 and stamps(out).items() > before.items()
    assert "IQM" in (out / "report.html").read_text()

    tank_file(tmp_path, rewards=np.zeros(300))
    cli("sweep", file, "--out", out).assert_refused("other logs", "--overwrite")
    cli("train", "bc", "--data", tmp_path / "tank.npz", "--out", out).assert_refused("several runs")


def test_runs_that_fail_are_recorded_and_the_others_go_on(cli, tmp_path):
    cases = [{"env_kwargs": {"fault": fault}} for fault in ("crash", "raise", "print")]
    grid = {"case": [*cases, {"actor_lr": 1e30, "deterministic": False}]}
    file = sweep_file(tmp_path, {"env": "plants:Flaky-v0"}, grid=grid)
    result, rows = (
        cli("sweep", file, "--out", tmp_path / "out", "--workers", 1),
        results(tmp_path / "out"),
    )
    assert result.status == 1 and "3 of 4 runs failed" in result.err and "a step" not in result.out
    assert [row["status"] for row in rows] == ["failed", "failed", "finished", "diverged"]
    for row, words in zip(rows, ("signal 9", "pump is on fire", "", "NaN"), strict=True):
        assert words in row["reason"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_driver_that_is_killed_or_interrupted_loses_nothing_and_leaves_no_worker(cli, tmp_path):
    out = tmp_path / "out"
    file = sweep_file(tmp_path, {"steps": 6000, "checkpoint_every": 100}, seeds=[0, 1, 2, 3])
    driver = spawn("sweep", file, "--out", out, "--workers", 1)
    wait_until(lambda: stamps(out) and under_way(out), driver)
    workers = descendants(driver.pid)
    driver.kill()
    assert finish(driver).status == -signal.SIGKILL and workers
    wait_until(lambda: not any(map(is_alive, workers)))
    finished, cut = stamps(out), under_way(out)
    assert len(finished) < 4

    driver = spawn("resume", out)
    wait_until(lambda: len(stamps(out)) > len(finished) and under_way(out), driver)
    workers = descendants(driver.pid)
    driver.send_signal(signal.SIGSTOP)  # so that it surely still holds its folder
    cli("sweep", file, "--out", out).assert_refused("another process")
    driver.send_signal(signal.SIGINT)
    driver.send_signal(signal.SIGCONT)
    result = finish(driver)
    assert (
        result.status == 130 and "Traceback" not in result.err and not any(map(is_alive, workers))
    )

    assert finish(spawn("sweep", file, "--out", out, "--workers", 1)).status == 0
    assert len(stamps(out)) == 4 and stamps(out).items() > finished.items()
    run = next(iter(cut), next(iter(finished)).parent)
    alone = spawn(
        "train", "bc", "--config", run / "config.yaml", "--out", tmp_path / "alone", PJRT_NPROC="1"
    )
    assert finish(alone).status == 0 and same_arrays(
        final_arrays(run), final_arrays(tmp_path / "alone")
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_signal_to_a_worker_stops_one_run_which_goes_on_in_a_moved_folder(cli, tmp_path):
    (home := tmp_path / "home").mkdir()
    file = sweep_file(home, {"steps": 6000, "checkpoint_every": 100}, seeds=[0, 1])
    driver = spawn("sweep", file, "--out", home / "out", "--workers", 1)
    wait_until(lambda: under_way(home / "out"), driver)
    os.kill(descendants(driver.pid)[0], signal.SIGTERM)
    assert finish(driver).status == 1
    assert [row["status"] for row in results(home / "out")] == ["unfinished", "finished"]

    moved = home.rename(tmp_path / "moved")
    sweep_file(moved, {"steps": 6000}, seeds=[0])
    result = cli("sweep", moved / file.name, "--out", moved / "out")
    assert result.status == 0 and "not asked for now" in result.err and len(stamps(moved)) == 2
