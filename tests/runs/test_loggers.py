"""TensorBoard, Weights & Biases and callbacks, each with its real client."""

import os
import signal
import sys

import pytest
from helpers import PLANT, SMALL, SMALL_FLAGS, finish, spawn, tank_data, tank_file

import offbeat

SCHEDULE = {"steps": 60, "log_every": 10, "eval_every": 30, "eval_episodes": 1, "progress": False}


def train(out, **settings):
    return offbeat.train(
        offbeat.IQL(**SMALL), data=tank_data(), env=PLANT, out=out, **SCHEDULE | settings
    )


def test_tensorboard_reads_each_step_once_after_a_resume(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    def interrupt(row):
        if row["step"] == 40:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, tensorboard=True, checkpoint_every=20, callback=interrupt)
    max(tmp_path.glob("checkpoints/step-*")).unlink()  # as if it had been killed after step 40
    seen = []
    run = offbeat.resume(tmp_path, callback=seen.append, progress=False)
    assert seen == run.metrics[2:]
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for name in "q_loss", "return_mean":
        wanted = [(row["step"], pytest.approx(row[name])) for row in run.metrics if name in row]
        assert [(event.step, event.value) for event in events.Scalars(name)] == wanted
    train(tmp_path, overwrite=True)
    assert not list(tmp_path.glob("tensorboard/*"))


def test_the_wandb_client_logs_a_run_offline(tmp_path):
    from wandb.proto.wandb_internal_pb2 import Record

    home = {f"WANDB_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "CACHE", "DATA")}
    flags = "--wandb", "--project", "plant", "--group", "pumps", "--name", "first", "--json"
    flags += "--steps", 20, "--log-every", 10, "--out", tmp_path / "run", *SMALL_FLAGS
    process = spawn(
        "train", "bc", "--data", tank_file(tmp_path), *flags,
        WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", **home,
    )  # fmt: skip
    assert finish(process).json["steps"] == 20
    # Its file is a header of 7 bytes, and then records that each have their length in theirs.
    content, records = next(tmp_path.glob("run/wandb/offline-*/*.wandb")).read_bytes()[7:], []
    while content:
        end = 7 + int.from_bytes(content[4:6], "little")
        records.append(Record.FromString(content[7:end]))
        content = content[end:]
    run = next(record.run for record in records if record.HasField("run"))
    assert (run.project, run.run_group, run.display_name) == ("plant", "pumps", "first")
    assert {item.key: item.value_json for item in run.config.update}["batch_size"] == "32"
    rows = [record.history for record in records if record.HasField("history")]
    assert [row.step.num for row in rows] == [10, 20] and "actor_loss" in str(rows[0])


def test_a_logger_that_fails_never_stops_the_run(tmp_path, caplog, monkeypatch):
    import wandb

    def fail(*_, **__):
        raise ConnectionError("no network")

    monkeypatch.setattr(wandb, "init", fail)
    (tmp_path / "tensorboard").write_text("in the way")
    run = train(tmp_path, tensorboard=True, wandb=True, callback=lambda row: row.clear() or fail())
    assert run.finished and len(run.metrics) == 6
    for name in "TensorBoard", "Weights & Biases", "The callback":
        assert caplog.text.count(f"{name} failed") == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"wandb": True}, "pip install wandb"),
        ({"callback": "print"}, "callback must be a function"),
    ],
)
def test_what_cannot_start_is_refused_first(settings, message, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(offbeat.InputError, match=message):
        train(tmp_path, **settings)
    assert not list(tmp_path.iterdir())


def test_wandbs_settings_are_named_as_ignored_without_it(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "wandb", None)
    train(tmp_path, project="plant")
    assert "Ignored without --wandb: project" in caplog.text
