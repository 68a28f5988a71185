"""Real processes, stopped by real signals."""

import os
import random
import signal
import time
from pathlib import Path

import pytest
from helpers import PLANT, SMALL_FLAGS, final_arrays, finish, same_arrays, spawn, tank_file

from offbeat import Run

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")

STEPS = 10_000


def command(data, out):
    schedule = "--steps", STEPS, "--checkpoint-every", 70, "--log-every", 50, "--eval-every", 400
    return "train", "iql", "--data", data, "--env", PLANT, "--out", out, *SMALL_FLAGS, *schedule


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    result = finish(spawn(*command(tank_file(folder), folder / "run")))
    assert result.status == 0, result.err
    return Run(folder / "run")


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, finish(process).err
        time.sleep(0.001)


def reached(out, step):
    return lambda: (
        (out / "config.yaml").exists() and any(r["step"] >= step for r in Run(out).metrics)
    )


def assert_same_run(out, reference):
    assert same_arrays(final_arrays(out), final_arrays(reference.path))
    for name in "metrics.jsonl", "policy.safetensors":
        assert (out / name).read_bytes() == (reference.path / name).read_bytes()
    assert sorted(p.name for p in out.rglob("*")) == sorted(
        p.name for p in reference.path.rglob("*")
    )
    assert Run(out).summary["best_step"] == reference.summary["best_step"]


def test_killed_again_and_again_a_run_ends_bit_for_bit_the_same(reference, tmp_path):
    out, rng = tmp_path / "run", random.Random(0)
    moments = [
        (out / "config.yaml").exists,  # before it has compiled
        lambda: any(out.glob("checkpoints/.*")),  # while it writes a checkpoint
        *(reached(out, step) for step in sorted(rng.sample(range(200, STEPS // 3), 4))),
    ]
    process = spawn(*command(reference.config["data"], out))
    for moment in moments:
        wait_until(moment, process)
        process.kill()
        assert finish(process).status == -signal.SIGKILL
        process = spawn("resume", out)
    assert finish(process).status == 0
    assert_same_run(out, reference)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_writes_a_checkpoint_first(reference, tmp_path, name):
    out = tmp_path / "run"
    # No periodic checkpoints, so any after step 0 is the signal's doing.
    process = spawn(
        *command(reference.config["data"], out), "--checkpoint-every", 0, "--log-every", 1
    )
    wait_until(reached(out, 100), process)
    process.send_signal(getattr(signal, name))
    result = finish(process)
    assert result.status == 130 and f"offbeat resume {out}" in result.err
    assert "Traceback" not in result.err
    assert 100 <= final_arrays(out)["state/step"] == Run(out).metrics[-1]["step"] < STEPS


def test_a_second_run_reuses_the_compiled_program_and_a_damaged_one_heals(tmp_path):
    data, cache = tank_file(tmp_path), tmp_path / "cache"

    def hits(out, *flags):
        arguments = "train", "bc", "--data", data, "--out", tmp_path / out, "--steps", 5, *flags
        result = finish(spawn(*arguments, OFFBEAT_CACHE_DIR=str(cache), JAX_LOG_COMPILES="1"))
        assert result.status == 0 and "Error reading" not in result.err
        return "cache hit for 'jit__block'" in result.err

    assert not hits("first")
    assert hits("second", "--seed", 5, "--steps", 9)
    for entry in cache.glob("jax/jit__block*"):
        entry.write_bytes(entry.read_bytes()[:100])
    assert not hits("third")
    assert not any(entry.stat().st_size == 100 for entry in cache.glob("jax/*"))


def test_a_terminal_gets_a_progress_bar(tmp_path):
    import pty
    import subprocess
    import sys

    reader, writer = pty.openpty()
    arguments = (
        "train",
        "bc",
        "--data",
        tank_file(tmp_path),
        "--out",
        tmp_path / "run",
        "--steps",
        "50",
    )
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    subprocess.run(
        [sys.executable, "-m", "offbeat", *arguments],
        stderr=writer,
        env=environment,
        check=True,
        timeout=120,
    )
    screen = os.read(reader, 65536).decode()
    os.close(reader)
    os.close(writer)
    assert "━━━" in screen and "50/50 updates" in screen and "left" in screen


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["train", "--help"],
        ["inspect", "DATA"],
        ["evaluate", "POLICY", "--env", "Pendulum-v1"],
    ],
)
def test_light_commands_never_import_jax(tmp_path, arguments):
    paths = {
        "DATA": tank_file(tmp_path),
        "POLICY": Path(__file__).parents[1] / "fixtures/format-1/iql",
    }
    arguments = [paths.get(argument, argument) for argument in arguments]
    result = finish(spawn(*arguments, python=("-X", "importtime", "-m", "offbeat")))
    assert result.status == 0, result.err
    imported = {line.split("|")[-1].strip() for line in result.err.splitlines()}
    assert "offbeat.cli.main" in imported and "jax" not in imported
