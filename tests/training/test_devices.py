"""Choosing a device, and logs that do not fit on it. No test here needs a GPU."""

import os
import signal

import jax
import numpy as np
import pytest
from helpers import (
    PLANT,
    SMALL,
    SMALL_FLAGS,
    final_arrays,
    finish,
    same_arrays,
    set_up_run,
    spawn,
    tank_data,
    tank_file,
)

import offbeat
from offbeat.replay.buffer import Sampling
from offbeat.replay.streaming import ShardStream, size_of

cpu_only = pytest.mark.skipif(jax.default_backend() != "cpu", reason="there is a GPU")


@pytest.fixture
def train(cli, tmp_path):
    data = "--data", tank_file(tmp_path), "--steps", 0, *SMALL_FLAGS
    return lambda *flags: cli(
        "train", "bc", *data, "--overwrite", "--out", tmp_path / "run", *flags
    )


@pytest.fixture
def unused_gpu(tmp_path, monkeypatch):
    (program := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho NVIDIA T4\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in "JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES":
        monkeypatch.delenv(name, raising=False)


@cpu_only
@pytest.mark.usefixtures("unused_gpu")
def test_the_device_is_named_and_an_unused_gpu_is_noticed(train):
    said = train().err
    assert "bc: on the CPU, with" in said and "has a GPU (NVIDIA T4), but JAX cannot use it" in said
    assert "has a GPU" not in train("--device", "cpu").err


@cpu_only
@pytest.mark.usefixtures("unused_gpu")
@pytest.mark.parametrize(
    ("device", "words"),
    [("gpu", ["JAX finds no GPU", "cuda extra"]), ("tpu", ["one of auto, cpu, gpu"])],
)
def test_a_device_that_is_not_there_is_refused(train, device, words):
    train("--device", device).assert_refused(*words)


def test_jaxs_64_bit_mode_is_refused(train, cli, tmp_path):
    assert train().status == 0
    with jax.enable_x64(True):
        train().assert_refused("Unset JAX_ENABLE_X64")
        result = cli("evaluate", tmp_path / "run", "--data", tank_file(tmp_path), "--steps", 10)
    assert result.status == 2 and "Unset JAX_ENABLE_X64" in result.err
    assert offbeat.Run(tmp_path / "run").finished  # --overwrite has cleared nothing


@cpu_only
@pytest.mark.usefixtures("unused_gpu")
def test_a_run_that_began_on_a_gpu_goes_on_here_when_it_is_told_to(train, cli, tmp_path):
    assert train("--device", "cpu").status == 0
    config = tmp_path / "run/config.yaml"
    config.write_text(config.read_text().replace("device: cpu", "device: gpu"))
    (tmp_path / "run/summary.json").unlink()
    cli("resume", tmp_path / "run").assert_refused("JAX finds no GPU")
    assert cli("resume", tmp_path / "run", "--device", "cpu").status == 0


@cpu_only
def test_a_checkpoint_and_the_logs_move_to_another_device(tmp_path):
    script = """
import sys, jax, offbeat, helpers, pathlib
from offbeat.training import device_loader, launch
out = pathlib.Path(sys.argv[1])
algorithm = offbeat.BC(**helpers.SMALL)
offbeat.train(algorithm, data=helpers.tank_data(), steps=40, checkpoint_every=20, out=out)
wanted, seen = helpers.final_arrays(out), set()
for file in out / "summary.json", max(out.glob("checkpoints/step-*")):
    file.unlink()
device_loader.choose = launch.choose = lambda _: jax.devices()[1]
def run(self, block, buffer, stop, run=device_loader.DeviceLoader.run):
    run(self, block, buffer, stop)
    seen.update(x.device.id for x in jax.tree.leaves((self._state.carry, buffer())))
device_loader.DeviceLoader.run = run
offbeat.resume(out)
assert seen == {1} and helpers.same_arrays(helpers.final_arrays(out), wanted), seen
"""
    result = finish(spawn(tmp_path, python=("-c", script), JAX_NUM_CPU_DEVICES="2"))
    assert result.status == 0, result.err


def test_parts_fit_their_room_and_each_pass_has_every_transition_once():
    replay = set_up_run(offbeat.IQL(n_step=3), tank_data()).job.dataset
    stream = ShardStream(replay, jax.devices()[0], 5400, Sampling(25, 0.9, 3), 1000, seed=0)
    assert (stream.shards, stream.end_of_turn(0), stream.end_of_turn(5)) == (5, 2, 6)
    parts = [stream.shard(update) for update in range(0, 20, 2)]
    assert 2 * size_of(parts[0]) <= 5400
    rewards = np.array([part.transitions.rewards for part in parts]).reshape(2, 300)
    whole = replay.gather(np.arange(300), 0.9, 3).rewards
    for one_pass in rewards:
        np.testing.assert_allclose(np.sort(one_pass), np.sort(whole), atol=1e-6)
    assert not np.allclose(*rewards) and not np.allclose(rewards[0], whole)


def test_streamed_logs_teach_as_well_and_resume_exactly(tmp_path, caplog):
    algorithm = offbeat.IQL(hidden=(16, 16), batch_size=64, discount=0.8, tau=0.02)
    settings = {"data": tank_data(200), "env": PLANT, "steps": 2000, "online_steps": 100}
    settings |= {"device_memory": 0.02, "eval_episodes": 20, "progress": False}
    run = offbeat.train(algorithm, out=tmp_path / "whole", **settings)
    assert "shuffled parts" in caplog.text and run.summary["return_mean"] > -4.5

    def interrupt(row):
        os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        offbeat.train(
            algorithm, out=tmp_path / "cut", log_every=777, callback=interrupt, **settings
        )
    offbeat.resume(tmp_path / "cut", progress=False)
    ours, theirs = (
        {name: x for name, x in final_arrays(tmp_path / run).items() if name.startswith("state")}
        for run in ("cut", "whole")
    )
    assert same_arrays(ours, theirs)


def test_streamed_logs_cannot_be_prioritised(tmp_path):
    settings = {"data": tank_data(200), "device_memory": 0.02}
    with pytest.raises(offbeat.InputError, match="`prioritized_replay` needs them all"):
        offbeat.train(offbeat.IQL(prioritized_replay=True), out=tmp_path / "no", **settings)


def test_device_memory_needs_logs(tmp_path):
    with pytest.raises(offbeat.InputError, match="`device_memory` is about logs"):
        offbeat.train(offbeat.SAC(**SMALL), env=PLANT, out=tmp_path / "no", device_memory=1)
