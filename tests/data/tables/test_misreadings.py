"""Tables that could easily be read as something else."""

import json
import zipfile

import h5py
import minari
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import pairs, warned
from sheets import workbook

from offbeat import InputError, load_dataset
from offbeat.base.files import in_number_order


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr("offbeat.data.tables.delimited.SAMPLE_ROWS", 0)
    monkeypatch.setattr("offbeat.data.tables.json_lines.SAMPLE_ROWS", 2)

    def run(*lines, **options):
        (tmp_path / "log").write_text("\n".join(lines) + "\n")
        return load_dataset(tmp_path / "log", **options)

    return run


def test_a_time_is_not_the_next_value_of_a_temperature(load):
    assert pairs(load("t,T,action", "1,20,0.5", "2,21,0.5", observations="T")) == [(20, 21)]


def test_a_sheets_own_numbers_never_have_thousands(tmp_path):
    book = workbook(tmp_path / "a.xlsx", {"A": [["obs", "action"], [20.125, "0,5"], [21, "0,25"]]})
    with pytest.raises(InputError, match=r"'20\.1250' does not have the decimal comma"):
        load_dataset(book)


def test_a_broken_workbook_gets_one_line(tmp_path):
    book = workbook(tmp_path / "a.xlsx", {"A": [["obs", "action"], [1, 2], [3, 4]]})
    with zipfile.ZipFile(book) as old, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'ref="A1:B3"', b'ref="?"'))
    with pytest.raises(InputError, match="damaged") as caught:
        load_dataset(tmp_path / "b.xlsx")
    assert "\n" not in str(caught.value)


def test_labels_sort_by_their_numbers_however_long():
    long = "v" + "9" * 5000
    labels = sorted([long, "v10b", "v10", "v009", "v2", "v"], key=in_number_order)
    assert labels == ["v", "v2", "v009", "v10", "v10b", long]


def test_summaries_and_comments_are_skipped_with_a_word(load):
    rows = "1,0,0.5", "2,1,0.5", "Average,7,0.5", "3,2,0.5", "# 4,7,0.5", "5,3,0.5", "Span,7,1"
    for lines in rows, rows[:4]:  # without a comment, Polars would take the whole chunk
        data = load("n,obs,action", *lines)
        assert 7 not in data.observations and warned(data, "first 'Average' at row 4")
    assert warned(load("n,obs,action", *rows), "Comments are skipped (first at row 6)")


def test_a_first_column_of_remarks_holds_no_comments_or_summaries(load):
    assert load("note,obs,action", "a,0,0.5", "# 2 open,1,0.5", "max,2,0.5").num_steps == 3


def test_a_stray_separator_is_noted(load):
    assert warned(load("obs,action", "a,1,", "b,2,"), "one cell more than the header")


def test_a_flag_that_comes_late_is_not_lost(load, tmp_path):
    step = {"obs": 1.5, "action": 0.5}
    with pytest.raises(InputError, match="line 3: it has 'done', which the first rows"):
        load(*map(json.dumps, [step, step, step | {"done": True}]))
    with pytest.raises(InputError, match="it has 'episode'"):
        load_dataset([pl.DataFrame([step]), pl.DataFrame([step | {"episode": 1}])])


def test_a_clock_that_starts_again():
    times = np.concatenate([np.arange(10.0), np.arange(10) + 0.5])
    frame = pl.DataFrame({"t": times, "obs": np.arange(20.0), "action": 0.5})
    with pytest.raises(InputError, match=r"row 12 .* the time starts again"):
        load_dataset(frame, time="t")
    data = load_dataset(frame.with_columns(done=pl.col("obs") == 9), time="t")
    assert data.observations[:, 0].tolist() == list(range(20))
    assert warned(load_dataset(frame[:10].reverse()), "'t' runs backwards")


def test_a_last_row_with_no_action_keeps_its_flag(load):
    lines = "obs,action,done", "0,0.5,0", ",0.5,0", "2,0.5,0", "3,0.5,0", "4,,1"
    assert pairs(load(*lines, missing="split")) == [(2, 3), (3, "end")]
    assert pairs(load(*lines, missing="split", time_limit=4)) == [(2, 3), (3, 4)]


def test_status_words_among_measurements(load):
    lines = "obs,action", "1.5,0.5", "2.5,0.5", *["Offline,0.5"] * 5
    with pytest.raises(InputError, match=r"'Offline' is not a number.*`missing` split"):
        load(*lines)
    data = load(*lines, missing="split")
    assert pairs(data) == [(1.5, 2.5)] and warned(data, "read as missing: 'Offline'")


def test_a_spreadsheets_error_is_no_label(load):
    with pytest.raises(InputError, match="'obs': the value is missing"):
        load("obs,action", "hot,0.5", "#N/A,0.5", "cold,0.5")


def test_numbers_with_units_are_no_labels(load):
    with pytest.raises(InputError, match="If it has a unit"):
        load("obs,action", "1.5,5%", "2.5,6%")


def test_a_word_may_come_after_any_number_of_codes(load):
    late = load("obs,action", *["1.5,1"] * 300, "1.5,off", categorical="action")
    assert late.labels == {"action": ("1", "off")}


def test_labels_may_come_after_any_number_of_missing_values(load):
    blank = load("obs,action", *[",0.5"] * 300, "hot,0.5", "cold,0.5", missing="split")
    assert blank.labels == {"obs": ("cold", "hot")}


REWARDED = "obs,action,reward,on", "0,0.5,9,yes", "1,0.5,,no", "2,0.5,1,yes"


def test_a_missing_reward_is_not_filled_forward(load):
    assert load(*REWARDED, missing="hold").rewards.tolist() == [9, 1]


def test_a_boolean_column_is_compared_with_its_words(load):
    assert load(*REWARDED, reward="on == 'yes'").rewards.tolist() == [1, 0, 1]


def test_a_reward_with_no_next_row_is_noted(load):
    assert warned(load(*REWARDED, reward="next(obs)"), "1 row with no next one")


@pytest.mark.parametrize(
    ("formula", "option"),
    [
        ("next(obs)", {"reward_shift": True}),
        ("prev(obs)", {"time_limit": 2}),
        ("prev(obs)", {"cut_at_jumps": True}),
    ],
)
def test_a_formula_cannot_reach_across_later_cuts(load, formula, option):
    with pytest.raises(InputError, match=rf"{formula[:4]}\(\) in `reward`"):
        load(*REWARDED, reward=formula, **option)


@pytest.mark.parametrize(
    ("times", "options"),
    [
        (["26-01-30", "26-01-31", "26-02-01"], {"date_order": "year-first"}),
        ([f"2026-10-25 02:{t}" for t in ("30 CEST", "00 CET", "30 CET")], {}),
        (["10:00:00:500", "10:00:00:750", "10:00:01:000"], {}),
    ],
)
def test_more_spellings_of_times(load, times, options):
    lines = "t,obs,action", *(f"{time},{i},0.5" for i, time in enumerate(times))
    assert pairs(load(*lines, time="t", **options)) == [(0, 1), (1, 2)]
    if options:
        with pytest.raises(InputError, match="year-first"):
            load(*lines, time="t")


def test_pandas_times_are_absolute_and_an_index_needs_no_name(tmp_path):
    index = pd.date_range("2026-01-01", periods=4, freq="h", tz="Europe/Paris")
    frame = pd.DataFrame({"obs": np.arange(4.0), "action": 0.5, "episode": 1}, index)
    frame.to_csv(tmp_path / "a.csv")
    parts = frame.assign(day=index.date, hour=pd.to_timedelta(index.hour, "h"))
    for source, time in (
        ([frame[2:], frame[:2]], "index"),
        (tmp_path / "a.csv", "index"),
        (parts[::-1], ["day", "hour"]),
    ):
        assert pairs(load_dataset(source, time=time)) == [(0, 1), (1, 2), (2, 3)]


def test_the_first_guess_leaves_known_roles_alone(cli, tmp_path):
    columns = {"dwell time": [3, 1, 4, 2], "valve": 0.5, "reward": 1.0, "done": 0}
    pl.DataFrame(columns).write_csv(tmp_path / "a.csv")
    command = cli("inspect", tmp_path / "a.csv", "--json").json["command"]
    assert command.endswith("--observations 'dwell time' --actions valve")
    cli("inspect", "--actions", "valve", tmp_path / "a.csv").assert_refused("Put it first")


@pytest.mark.parametrize("name", ["a.hdf5", "a.npz", "a-v0", "a.parquet"])
def test_a_name_with_a_slash_is_written(tmp_path, name):
    frame = pl.DataFrame({"m3/h": [1.5, 2.5], "m3 x": ["a", "b"], "u": [0.5, 0.25]})
    data = load_dataset(frame, observations="m3*", actions="u", action_bounds=(0, 9))
    data.save(tmp_path / name)
    again = load_dataset(tmp_path / name, **{"reward": "u"} if "parquet" in name else {})
    assert again.observations.tolist() == data.observations.tolist()
    assert again.observation_names == data.observation_names and again.action_space.high == (9,)


def test_rewards_that_were_added_to_our_file_are_read(tmp_path):
    load_dataset(pl.DataFrame({"obs": [1.5, 2.5], "action": 0.5})).save(tmp_path / "a.hdf5")
    with h5py.File(tmp_path / "a.hdf5", "a") as file:
        file["rewards"] = [1.0, 2.0]
    assert load_dataset(tmp_path / "a.hdf5").rewards.tolist() == [1, 2]


def test_minari_can_still_make_the_environment(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "root"))
    cli("collect", "random", "--env", "Pendulum-v1", "--steps", 200, "--out", tmp_path / "a")
    cli("convert", tmp_path / "a", tmp_path / "root/b").assert_refused("Name it b-v0")
    assert "infos" in cli("convert", tmp_path / "a", tmp_path / "root/b-v0").err
    assert minari.load_dataset("b-v0").recover_environment().spec.id == "Pendulum-v1"
