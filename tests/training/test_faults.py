"""The promises of docs/reliability.md that need a real process to fail."""

import gc
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import jax
import pytest
from families import TANKS
from helpers import (
    PLANT,
    SMALL,
    SMALL_FLAGS,
    TESTS,
    final_arrays,
    finish,
    same_arrays,
    tank_data,
    tank_file,
)

import offbeat
from offbeat.cli.main import main

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and limits")

# For each: the steps that outlast one kill, and its command.
KINDS = {
    "offline": (100, f"iql --data DATA --env {PLANT}"),
    "online": (100, f"decqn --bins 3 --env {PLANT}"),
    "meta": (
        140,
        f"pearl --env {TANKS} --latent-dim 2 --num-train-tasks 4 --num-tasks-sample 2 "
        "--num-initial-steps 25 --num-steps-per-epoch 3 --meta-batch-size 3 --num-test-tasks 1",
    ),
}


def start(*words):
    """Forked from a server that has imported JAX but never used it, which halves the wait."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["offbeat.cli.train", "offbeat.training.api"])
    process = context.Process(target=main, args=[[str(word) for word in words]])
    process.start()
    return process


@pytest.mark.parametrize(
    ("kind", "kills"),
    [("online", 6), *(pytest.param(kind, 17, marks=pytest.mark.slow) for kind in KINDS)],
)
def test_killed_at_random_moments_a_run_ends_bit_for_bit_the_same(kind, kills, tmp_path):
    steps, words = KINDS[kind]
    words = "train", *words.replace("DATA", str(tank_file(tmp_path))).split(), "--hidden", 8
    words += "--steps", steps * kills, "--checkpoint-every", 10
    words += "--batch-size", 4, "--log-every", 7, "--eval-every", 100, "--eval-episodes", 1
    whole, out, rng = tmp_path / "whole", tmp_path / "run", random.Random(0)

    def saved():
        return {file.name for file in out.glob("checkpoints/step-*")}

    process, caught = start(*words, "--out", out), 0
    for kill in range(kills):
        before, deadline = saved(), time.monotonic() + 120
        moments = (
            (out / "config.yaml").exists,  # while it starts
            lambda: any(out.glob(f"checkpoints/.*.{process.pid}.*")),  # noqa: B023 (in a checkpoint)
            lambda: saved() - before,  # noqa: B023 (between two)
        )
        while not moments[kill % 3]():
            assert process.is_alive() and time.monotonic() < deadline
            time.sleep(0.0002)
        time.sleep(rng.random() * (0.3, 0, 0.02)[kill % 3])
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        caught += any(out.glob(f"checkpoints/.*.{process.pid}.*"))
        process = start("resume", out)
    process.join()
    start(*words, "--out", whole).join()
    assert caught or kills < 10  # a kill that aims at a checkpoint may come just too late
    assert same_arrays(final_arrays(out), final_arrays(whole))
    for name in "metrics.jsonl", "policy.safetensors":
        assert (out / name).read_bytes() == (whole / name).read_bytes()
    assert offbeat.Run(out).summary["best_step"] == offbeat.Run(whole).summary["best_step"]
    assert sorted(p.name for p in out.rglob("*")) == sorted(p.name for p in whole.rglob("*"))


@pytest.fixture
def unfinished(cli, tmp_path):
    """A run that is back at step 20 of 40, and the weights that it should end with."""
    out, flags = tmp_path / "run", ("--steps", 40, "--checkpoint-every", 20, *SMALL_FLAGS)
    assert cli("train", "iql", "--data", tank_file(tmp_path), "--out", out, *flags).status == 0
    weights = final_arrays(out)
    for file in out / "summary.json", out / "policy.safetensors", max(out.glob("checkpoints/*")):
        file.unlink()
    return out, weights


def resume_under(wrapper, out):
    command = *wrapper, sys.executable, "-m", "offbeat", "resume", out
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    result = finish(subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(TESTS)}, **pipes))
    assert "Traceback" not in result.err and result.err.count("\n") == 1, result.err
    return result


def test_with_no_room_to_write_the_last_checkpoint_stays_whole(unfinished, cli):
    out, weights = unfinished
    result = resume_under(["sh", "-c", 'ulimit -f 16 && exec "$@"', "sh"], out)
    assert result.status == 1 and "disk's space" in result.err and str(out) in result.err
    assert final_arrays(out)["state/step"] == 20 and not any(out.glob("checkpoints/.*"))
    assert cli("resume", out).status == 0 and same_arrays(final_arrays(out), weights)


def test_a_read_only_folder_is_named_and_left_as_it_was(unfinished):
    out, wrapper = unfinished[0], []
    if os.geteuid() == 0:  # root could write there anyway
        wrapper = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
        if not shutil.which("setpriv") or subprocess.run([*wrapper, "true"]).returncode:
            pytest.skip("root cannot give up its right to write here")
    files = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    subprocess.run(["chmod", "-R", "a-w", out], check=True)
    try:
        result = resume_under(wrapper, out)
    finally:
        subprocess.run(["chmod", "-R", "u+w", out], check=True)
    assert result.status and "Permission denied" in result.err and str(out) in result.err
    assert files == {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}


def test_a_run_leaves_no_array_on_the_device(tmp_path):
    counts = []
    for seed in range(3):
        settings = {"env": PLANT, "steps": 20, "eval_every": 10, "seed": seed, "progress": False}
        offbeat.train(offbeat.IQL(**SMALL), data=tank_data(), out=tmp_path / str(seed), **settings)
        gc.collect()
        counts.append(len(jax.live_arrays()))
    assert counts[2] <= counts[0]
