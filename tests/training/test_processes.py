"""Real processes, stopped by real signals."""

import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import PLANT, SMALL_FLAGS, final_arrays, finish, same_arrays, spawn, tank_file
from sweep_helpers import wait_until

import offbeat
from offbeat import Run
from offbeat.base import signals

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")

STEPS = 100_000


def command(data, out):
    schedule = "--steps", STEPS, "--checkpoint-every", 70, "--log-every", 50, "--eval-every", 400
    return "train", "iql", "--data", data, "--env", PLANT, "--out", out, *SMALL_FLAGS, *schedule


def reached(out, step):
    return lambda: (
        (out / "config.yaml").exists() and any(r["step"] >= step for r in Run(out).metrics)
    )


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_writes_a_checkpoint_first(tmp_path, name):
    out = tmp_path / "run"
    # No periodic checkpoints, so any after step 0 is the signal's doing.
    process = spawn(*command(tank_file(tmp_path), out), "--checkpoint-every", 0, "--log-every", 1)
    wait_until(reached(out, 100), process)
    process.send_signal(getattr(signal, name))
    result = finish(process)
    assert result.status == 130 and f"offbeat resume {out}" in result.err
    assert "Traceback" not in result.err
    assert 100 <= final_arrays(out)["state/step"] == Run(out).metrics[-1]["step"] < STEPS


def test_a_second_sigterm_interrupts_unless_it_is_an_echo_of_the_first(monkeypatch):
    monkeypatch.setattr(signals, "time", SimpleNamespace(monotonic=iter([5, 5.1, 7]).__next__))
    with signals.stop_requests() as stop:
        for _ in range(2):
            signal.raise_signal(signal.SIGTERM)
        assert stop.is_set()
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)


def test_a_second_run_reuses_the_compiled_program_and_a_damaged_one_heals(tmp_path):
    data, cache = tank_file(tmp_path), tmp_path / "cache"

    def hits(out, *flags):
        arguments = "train", "bc", "--data", data, "--out", tmp_path / out, "--steps", 5, *flags
        result = finish(spawn(*arguments, OFFBEAT_CACHE_DIR=str(cache), JAX_LOG_COMPILES="1"))
        assert result.status == 0 and "Error reading" not in result.err
        return "sample_and_update" not in result.err and "_block" not in result.err

    assert not hits("first")
    assert hits("second", "--seed", 5, "--steps", 9)
    assert not hits("other", "--actor-lr", 0.1)
    for entry in (entries := [*cache.glob("programs/*")]):
        entry.write_bytes(entry.read_bytes()[:100])
    assert not hits("third") and hits("fourth")
    assert sum(entry.stat().st_size > 100 for entry in entries) == 2
    offbeat.train(offbeat.BC(), data=data, steps=5, out=tmp_path / "traced")
    first, *others = (final_arrays(tmp_path / one) for one in ("first", "fourth", "traced"))
    assert all(same_arrays(first, other) for other in others)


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
