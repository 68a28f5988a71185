import base64
import gzip
import json
import pickle
import zipfile

import lz4.frame
import numpy as np
import polars as pl
import pytest
from helpers import PLANT, tank_logs

from offbeat import load_dataset

LOGS = tank_logs()
COLUMNS = {
    "obs": LOGS["observations"],
    "new_obs": LOGS["next_observations"],
    "actions": LOGS["actions"],
    "rewards": LOGS["rewards"],
    "dones": LOGS["timeouts"],
    "eps_id": np.arange(300) // 10,
}


def pack(value):
    return base64.b64encode(lz4.frame.compress(pickle.dumps(value, 5))).decode()


def batches():
    """25 rows each, so that episodes span them."""
    return [{k: v[start : start + 25] for k, v in COLUMNS.items()} for start in range(0, 300, 25)]


def json_lines(change=lambda batch: batch):
    plain = [{k: pack(v) if "obs" in k else v.tolist() for k, v in b.items()} for b in batches()]
    return [json.dumps(change({"type": "SampleBatch"} | batch)) + "\n" for batch in plain]


def as_json(path):
    path.write_text("".join(json_lines()))


def as_windows_json(path):
    path.write_text("\n".join(json_lines()), encoding="utf-8-sig", newline="\r\n")


def as_gzip(path):
    path.write_bytes(gzip.compress("".join(json_lines()).encode()))


def as_multi_agent_json(path):
    path.write_text(
        "".join(json_lines(lambda batch: {"policy_batches": {"default_policy": batch}}))
    )


def as_zip(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for index, line in enumerate(json_lines()):
            archive.writestr(f"output-{index}.json", line)
        archive.writestr("__MACOSX/._logs.json", b"\0\5")


def as_json_folder(path):
    path.mkdir()
    for index, line in enumerate(json_lines()):
        (path / f"output-{index}.json").write_text(line)


def as_parquet_folder(path):
    path.mkdir()
    (path / "_SUCCESS").touch()
    for index, batch in enumerate(batches()):
        pl.DataFrame({k: v.tolist() for k, v in batch.items()}).write_parquet(
            path / f"part-{index}"
        )


def as_newer_parquet(path):
    columns = {k: [pack(row) for row in v] if "obs" in k else v for k, v in COLUMNS.items()}
    columns |= {"eps_id": [f"id{i}" for i in columns["eps_id"]], "truncateds": columns.pop("dones")}
    frame = pl.DataFrame(columns | {"terminateds": LOGS["terminals"]})
    frame.cast({"eps_id": pl.Categorical}).write_parquet(path)


@pytest.mark.parametrize(
    "write",
    [
        as_json,
        as_windows_json,
        as_gzip,
        as_multi_agent_json,
        as_zip,
        as_json_folder,
        as_parquet_folder,
        as_newer_parquet,
    ],
)
def test_every_layout_gives_the_same_transitions(tmp_path, write):
    write(tmp_path / "logs[1]")
    data = load_dataset(tmp_path / "logs[1]", env=PLANT)
    assert data.num_episodes == 30
    for name, array in data.transitions().items():
        np.testing.assert_array_equal(array, LOGS[name])


def test_time_limits_are_found_by_the_step_counter_and_by_old_gyms_note(tmp_path):
    batch = {"obs": [1.0, 2], "actions": [1.0, 2], "dones": [False, True]}
    extras = {"t": [8, 9]}, {"infos": [{}, {"TimeLimit.truncated": True}]}, {"t": [0, 1]}
    (tmp_path / "logs").write_text("\n".join(json.dumps(batch | extra) for extra in extras))
    data = load_dataset(tmp_path / "logs", time_limit=10)
    assert data.episode_terminated.tolist() == [False, False, True]


def test_whole_numbers_in_an_early_line_do_not_truncate_later_ones(tmp_path):
    lines = [{"obs": [[n]], "actions": [[n]], "rewards": [n]} for n in (1, 2.5)]
    (tmp_path / "logs").write_text("\n".join(map(json.dumps, lines)))
    assert load_dataset(tmp_path / "logs").actions.tolist() == [[1], [2.5]]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"rewards": [0.0] * 24}, "unequal lengths"),
        (
            {"rewards": [0.0] * 24 + [float("nan")]},
            "rewards is NaN or missing at row 74 (row 24 of",
        ),
        ({"actions": [[0.0]] * 25}, "shapes"),
        ({"obs": "not base64!"}, "not a packed array"),
        ({"obs": pack(np.zeros((25, 2)))[:-24]}, "not a packed array"),
        ({"obs": pack({"a": 1})}, "not an array"),
        ({"eps_id": None}, "eps_id"),
        ({"policy_batches": {"a": {}, "b": {}}}, "policies a, b"),
    ],
)
def test_a_bad_batch_is_named_by_its_line(tmp_path, cli, changes, words):
    lines = json_lines()
    lines[2] = json.dumps(json.loads(lines[2]) | changes) + "\n"
    (tmp_path / "logs").write_text("".join(lines))
    cli("inspect", tmp_path / "logs").assert_refused("line 3", words)


@pytest.mark.parametrize("write", [as_json, as_zip, as_newer_parquet])
def test_a_cut_off_file_is_refused(tmp_path, cli, write):
    write(tmp_path / "logs")
    (tmp_path / "logs").write_bytes((tmp_path / "logs").read_bytes()[:-40])
    cli("inspect", tmp_path / "logs").assert_refused("cut off")


def test_other_json_is_a_table(tmp_path, cli):
    (tmp_path / "notes.json").write_text('{"title": "logs"}')
    train = "train", "bc", "--out", tmp_path / "run", "--data"
    cli(*train, tmp_path / "notes.json").assert_refused("which columns are the observations")


def test_a_stray_file_in_a_folder_is_refused(tmp_path, cli):
    as_json_folder(tmp_path / "logs")
    (tmp_path / "logs/stray.bin").write_text("hello")
    cli("inspect", tmp_path / "logs").assert_refused("stray.bin")
