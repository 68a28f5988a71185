"""Trials in real processes on this machine."""

import os
import signal
import sys

import pytest
from helpers import final_arrays, finish, same_arrays, spawn
from jaxlib.xla_client import generate_pjrt_gpu_plugin_options
from sweep_helpers import (
    descendants,
    finish_times,
    is_alive,
    results,
    sweep_file,
    under_way,
    wait_until,
)

from offbeat.sweeps.executors.base import limits, unless_chosen

SHARES = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"


@pytest.mark.parametrize("chosen", [None, *SHARES])
def test_jaxlib_reads_the_users_share_of_a_gpu_or_else_the_trials(monkeypatch, chosen):
    monkeypatch.setattr(os, "environ", {chosen: "0.5"} if chosen else {})
    os.environ.update(unless_chosen(limits(cpus=1, gpus=0.25)))
    assert generate_pjrt_gpu_plugin_options()["memory_fraction"] == (0.5 if chosen else 0.2)
    assert os.environ.keys() & SHARES == {chosen or SHARES[0]}


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """What a sweep printed, and its rows. Only a real process shows where its workers print."""
    folder = tmp_path_factory.mktemp("faulty")
    cases = [{"env_kwargs": {"fault": fault}} for fault in ("crash", "raise", "print")]
    grid = {"case": [*cases, {"actor_lr": 1e30, "deterministic": False}]}
    file = sweep_file(folder, {"env": "plants:Flaky-v0"}, grid=grid)
    driver = spawn("sweep", file, "--out", folder / "out", "--workers", 1, PYTHONUNBUFFERED="1")
    return finish(driver), results(folder / "out")


@pytest.mark.parametrize(
    ("index", "status", "reason"),
    [(0, "failed", "signal 9"), (1, "failed", "pump is on fire"), (3, "diverged", "NaN")],
)
def test_a_trial_that_fails_is_recorded_with_its_reason(faulty, index, status, reason):
    row = faulty[1][index]
    assert row["status"] == status and reason in row["reason"]


def test_the_other_trials_go_on_and_the_exit_status_tells_of_the_failures(faulty):
    result, rows = faulty
    assert len(rows) == 4 and (rows[2]["status"], rows[2]["reason"]) == ("finished", "")
    assert result.status == 1 and "3 of 4 runs failed" in result.err


def test_what_an_environment_prints_goes_to_standard_error(faulty):
    assert "a step\n" in faulty[0].err and "a step" not in faulty[0].out


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_driver_that_is_killed_or_interrupted_loses_nothing_and_leaves_no_worker(cli, tmp_path):
    out = tmp_path / "out"
    file = sweep_file(tmp_path, {"steps": 6000, "checkpoint_every": 100}, seeds=[0, 1, 2, 3])
    driver = spawn("sweep", file, "--out", out, "--workers", 1)
    wait_until(lambda: finish_times(out) and under_way(out), driver)
    workers = descendants(driver.pid)
    driver.kill()
    assert finish(driver).status == -signal.SIGKILL and workers
    wait_until(lambda: not any(map(is_alive, workers)))
    finished, cut = finish_times(out), under_way(out)
    assert len(finished) < 4

    driver = spawn("resume", out)
    wait_until(lambda: len(finish_times(out)) > len(finished) and under_way(out), driver)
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
    assert len(finish_times(out)) == 4 and finish_times(out).items() > finished.items()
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
    assert (
        result.status == 0 and "not asked for now" in result.err and len(finish_times(moved)) == 2
    )
