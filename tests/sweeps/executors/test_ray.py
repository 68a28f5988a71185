"""Sweeps on a real Ray cluster of two nodes on loopback, which share no folder with the driver."""

import json
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import (
    SMALL,
    SMALL_FLAGS,
    TESTS,
    final_arrays,
    finish,
    same_arrays,
    spawn,
    tank_data,
    tank_file,
)
from sweep_helpers import descendants, is_alive, results, sweep_file, under_way, wait_until

import offbeat

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # which keeps it on 127.0.0.1
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_AUTH_MODE": "token",
    "RAY_worker_niceness": "0",
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
}
STEPS, BOOTSTRAP = 10_000, "ray_bootstrap_config.yaml"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def kill(pids):
    for pid in [one for top in pids for one in (top, *descendants(top))]:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@pytest.fixture
def cluster(tmp_path):
    """Its address, and the processes of the node in the folder `other`."""
    script = Path(__file__).with_name("two_nodes.py")
    # Not under tmp_path, since a socket's path must be short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as logs:
        process = subprocess.Popen(
            [sys.executable, script, tmp_path / "head", tmp_path / "other"],
            env=os.environ | QUIET | {"PYTHONPATH": str(TESTS), "RAY_TMPDIR": logs},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        try:
            address, nodes = json.loads(process.stdout.readline())
            yield address, nodes[1]
        finally:
            kill([process.pid])
            process.wait()


def test_a_sweep_outlives_a_stop_and_a_lost_node(cluster, tmp_path):
    address, other = cluster
    (home := tmp_path / "driver").mkdir()
    file = sweep_file(home, {"steps": STEPS, "checkpoint_every": 500}, seeds=[0, 1, 2])
    assert finish(spawn("sweep", file, "--out", home / "local", "--workers", 1)).status == 0

    # Ctrl-C brings the checkpoints home.
    sweep, out = ("sweep", file, "--out", home / "ray", "--ray", address), home / "ray"
    driver = spawn(*sweep, **QUIET)
    wait_until(lambda: under_way(out, 500), driver)
    driver.send_signal(signal.SIGINT)
    stopped = finish(driver)
    assert stopped.status == 130 and "Traceback" not in stopped.err and under_way(out, 500)
    wait_until(lambda: not list(tmp_path.glob("*/offbeat-*")))

    # A node dies in mid-run, after the logs' file has gone, which no node may need.
    driver = spawn(*sweep, **QUIET)
    lost = wait_until(lambda: under_way(tmp_path / "other", STEPS // 4), driver)[0]
    (home / "tank.npz").rename(home / "hidden.npz")
    kill(other)
    name, first_steps = Path(*lost.parts[-2:]), []

    def watch():
        for place in tmp_path.glob(f"head/offbeat-*/runs/{name}/checkpoints"):
            first_steps.extend(int(file.stem[5:]) for file in place.glob("step-*"))
        return driver.poll() is not None

    wait_until(watch)
    result = finish(driver)
    assert result.status == 0, result.err
    assert min(first_steps) > 0  # it went on from a checkpoint
    for row in results(home / "local"):
        ours, theirs = (offbeat.Run(home / way / row["run"]) for way in ("ray", "local"))
        assert same_arrays(final_arrays(ours.path), final_arrays(theirs.path))
        assert ours.metrics == theirs.metrics and ours.config == theirs.config
        assert len(list(ours.path.glob("checkpoints/step-*"))) == 2


@pytest.mark.slow
def test_saved_weights_travel_and_a_share_of_a_gpu_is_handed_to_jax(cluster, tmp_path):
    address, home = cluster[0], tmp_path / "driver"
    saved = {"data": tank_data(), "steps": 20, "out": home / "saved", "progress": False}
    ours = offbeat.train(offbeat.BC(**SMALL), **saved)
    file = sweep_file(home, {"init_from": str(ours.path), "steps": 0, "env": "plants:Telling-v0"})
    flags = "--ray", address, "--gpus-per-run", 0.25
    assert finish(spawn("sweep", file, "--out", home / "gpu", *flags, **QUIET)).status == 0
    run = offbeat.Run(home / "gpu" / results(home / "gpu")[0]["run"])
    assert run.config["init_from"] == str(ours.path)
    assert run.policy([1000, 1]).tolist() == ours.policy([1000, 1]).tolist()
    assert run.summary["return_mean"] == pytest.approx(10 * 0.8 * 0.25)


@pytest.mark.slow
def test_tune_on_a_cluster_of_its_own(tmp_path):
    flags = "--steps", 10, "--estimate-steps", 10, "--minutes", 0.001, *SMALL_FLAGS, "--json"
    arguments = "tune", "--data", tank_file(tmp_path), "--out", tmp_path / "out", "--ray", "local"
    process = spawn(*arguments, *flags)
    wait_until((tmp_path / "out/iql/config.yaml").exists, process)
    started = descendants(process.pid)
    [head] = (p for p in started if b"gcs_server" in Path(f"/proc/{p}/cmdline").read_bytes()[:200])
    home = re.search(b"\0HOME=(.*?)\0", b"\0" + Path(f"/proc/{head}/environ").read_bytes())[1]
    assert Path(home.decode(), BOOTSTRAP).exists()
    found = finish(process).json
    assert offbeat.load_policy(found["policy"])([1000, 1]).shape == (2,)
    assert (tmp_path / "out" / found["recommended"] / "estimate.json").exists()
    wait_until(lambda: not any(map(is_alive, started)))


@pytest.fixture
def refusal(cli, tmp_path):
    """Checks that a sweep with this --ray is refused in these words, before anything is written."""

    def check(address, *words):
        out = tmp_path / "out"
        cli("sweep", sweep_file(tmp_path), "--out", out, "--ray", address).assert_refused(*words)
        assert not out.exists()

    return check


def test_a_closed_port_is_refused(refusal):
    refusal(f"127.0.0.1:{free_port()}", "no Ray cluster answers", "refused")


def test_a_silent_port_is_refused(refusal, monkeypatch):
    monkeypatch.setattr("offbeat.sweeps.executors.ray.CONNECT_TIMEOUT", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        refusal(f"ray://127.0.0.1:{silent.getsockname()[1]}", "timed out")


def test_an_address_without_a_port_is_refused(refusal):
    refusal("head", "HOST:PORT")


def test_without_ray_it_says_how_to_install_it(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    refusal("local", "pip install ray")
