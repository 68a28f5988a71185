"""Exports that are easy to misread, each with its right result."""

import shlex

import numpy as np
import pytest
from helpers import TESTS, warned

from offbeat import InputError, load_dataset

EXPORTS = TESTS / "fixtures/exports"
HEATER = "--observations Temp Target --actions Power"
VALVE = "--observations Temp --actions Valve"
REACTOR = "--time Timestamp --observations Ca T Ca_SP --actions Tc"
POINTS = "--time '<>Date' Time --observations Point_1 --actions Point_2"
# Several of the files hold these same 40 steps.
ROOM = {"steps": 40, "episodes": 1, "means": [20.07975, 50.1425]}
FIVE = {"episodes": 5, "steps": 123, "terminations": 2, "return_mean": -9.43863}

LOADED = {
    f"sentinel.csv {HEATER} --missing-values -9999": {"steps": 2997, "episodes": 4},
    f"sentinel_action.csv {HEATER} --missing-values -9999": {"steps": 599, "episodes": 2},
    "no_data_acted.csv --observations Temp --actions Fan --missing split": {"steps": 180},
    f"data_loss_first.csv {POINTS} --missing split": {"steps": 500, "means": [19.9032, 48.991]},
    f"quality_column.csv --time Time {VALVE}": {"steps": 180, "means": [20.08372, 50.24222]},
    f"paired_clocks.csv --time 'Temp time' {VALVE} --period 300": {"steps": 13, "period": 300},
    f"on_change.csv {REACTOR} --missing hold --period 15 --max-gap 600": {
        "episodes": 10,
        "steps": 3988,  # a shift's last few steps changed nothing, and left no row
    },
    f"dst_episode.csv --time Time {HEATER} --time-zone Europe/Berlin": {"episodes": 1},
    f"yyyymmddhhmmss.csv --time Time {HEATER}": {"episodes": 1, "period": 60},
    "scope_rl_flags.csv --terminated done --truncated terminal": FIVE,
    "rlds_flags.parquet": FIVE,
    "lerobot_next.parquet": FIVE,
    "sb3_unfilled.npz": FIVE,
    "lerobot_root": {"episodes": 5, "steps": 123},
    f"long_tags.csv --long VarName VarValue --time TimeString {VALVE}": ROOM,
    "file_per_tag --file-per-tag --observations temp --actions valve": ROOM,
    f"report_footer.csv {POINTS}": ROOM,
    "no_header.csv --observations 1 --actions 2": ROOM,
    "unavailable_setpoint.csv --observations Temp --actions Setpoint --missing split": {
        "steps": 56
    },
    f"clock_goes_back.csv --time Time {VALVE} --time-zone America/Chicago": ROOM | {"period": 900},
}
REFUSED = {
    f"sentinel.csv {HEATER}": ["'Temp' is -9999 in 3 rows", "row 202", "--missing-values -9999"],
    f"sentinel_action.csv {HEATER}": ["'Power' is -9999", "--missing-values -9999"],
    f"frozen_sensor.csv {REACTOR}": ["'Ca' is -9999", "frozen: 'Ca' for 60 rows"],
    "no_data_acted.csv --observations Temp --actions Fan": ["row 2, column 'Fan'", "missing"],
    f"paired_clocks.csv --time 'Temp time' {VALVE}": ["'Valve'", "--period 60"],
    f"paired_clocks.csv {VALVE}": ["'Temp time' and 'Valve time' are different clocks"],
    f"dst_episode.csv --time Time {HEATER}": ["2024-10-27 02:00", "--time-zone"],
    f"clock_goes_back.csv --time Time {VALVE}": ["2024-11-03 01:00", "--time-zone"],
    f"long_tags.csv --time TimeString {VALVE}": ["--long VarName VarValue"],
    "file_per_tag --observations temp --actions valve": ["--file-per-tag"],
    "scope_rl_flags.csv": ["'done' marks ends that 'terminal' lacks"],
    "rllib_episodes.parquet": ["output_write_episodes=False"],
}
SUGGESTED = {
    "long_by_time.csv": ("--long entity_id state", ROOM),
    "long_tags.csv": ("--quality Validity --observations Temp --actions Valve", ROOM),
    "file_per_tag": ("--file-per-tag --observations temp --actions valve", ROOM),
    "clock_goes_back.csv": ("--time-zone America/Chicago", ROOM),
    "paired_clocks.csv": ("--observations Temp --actions Valve --period 60", {"period": 60}),
    "quality_column.csv": ("--quality 'Temp Quality' --observations Temp --", {"steps": 180}),
    "sentinel.csv": ("--missing-values -9999", {"steps": 2997}),
    "dst_episode.csv": ("--episode episode", {"episodes": 1}),
}


@pytest.fixture(autouse=True)
def _among_the_exports(monkeypatch):
    monkeypatch.chdir(EXPORTS)


def check(summary, wanted):
    summary["means"] = [column["mean"] for column in summary["columns"]]
    for key, value in wanted.items():
        assert summary[key] == pytest.approx(value, abs=1e-5), key


@pytest.mark.parametrize("command", LOADED)
def test_an_export_gives_its_result(cli, command):
    check(cli("inspect", *shlex.split(command), "--json").json, LOADED[command])


@pytest.mark.parametrize("command", REFUSED)
def test_a_doubtful_export_is_refused_with_the_mend(cli, command):
    cli("inspect", *shlex.split(command)).assert_refused(*REFUSED[command])


@pytest.mark.parametrize("name", SUGGESTED)
def test_the_suggested_command_works(cli, name):
    command, (flags, wanted) = cli("inspect", name, "--json").json["command"], SUGGESTED[name]
    assert flags in command
    check(cli(*shlex.split(command)[1:], "--json").json, wanted)


@pytest.mark.parametrize("name", ["no_header.csv", "frozen_sensor.csv", "report_footer.csv"])
def test_roles_that_the_names_do_not_show_are_not_guessed(cli, name):
    result = cli("inspect", name, "--json").json
    assert result["command"] is None and "cannot tell" in result["warnings"][0]


def test_declared_sentinels_leave_the_clean_logs_transitions():
    roles = {"observations": ["Temp", "Target"], "actions": "Power"}
    clean = load_dataset("clean.csv", **roles).transitions()
    mended = load_dataset("sentinel.csv", **roles, missing_values=-9999).transitions()
    lost = [199, 200, 1199, 1200, 2199, 2200]
    for name, values in mended.items():
        np.testing.assert_array_equal(values, np.delete(clean[name], lost, axis=0))
    unchecked = load_dataset("sentinel.csv", **roles, check_sentinels=False)
    assert unchecked.observations.min() == -9999 and warned(unchecked, "Temp is -9999 in 3 rows")


def test_a_repeated_hour_keeps_the_files_order():
    roles = {"observations": ["Temp", "Target"], "actions": "Power"}
    timed = load_dataset("dst_episode.csv", **roles, time="Time", time_zone="Europe/Berlin")
    np.testing.assert_array_equal(timed.actions, load_dataset("clean.csv", **roles).actions)


def test_the_frozen_sensor_is_named_once_the_log_loads():
    roles = {"observations": ["Ca", "T", "Ca_SP"], "actions": "Tc", "missing_values": -9999}
    assert warned(load_dataset("frozen_sensor.csv", **roles), "usually moves: Ca for 60 rows from")


def test_an_outage_is_no_label_and_versions_are_no_numbers():
    acted = load_dataset("no_data_acted.csv", observations="Temp", actions="Fan", missing="split")
    assert acted.labels == {"Fan": ("OFF", "ON")}
    roles = {"observations": ["Temp", "Recipe"], "actions": "Power", "categorical": "Recipe"}
    assert load_dataset("codes.csv", **roles).labels == {"Recipe": ("01", "1.1", "1.10")}


def test_options_that_need_others_say_so():
    for options, words in (
        ({"period": 1}, "`period` does nothing without `time`"),
        ({"long": ["a", "b"]}, "`long` does nothing without `time`"),
        ({"long": ["a"], "time": "t"}, "takes two columns"),
        ({"long": ["a", "b"], "file_per_tag": True}, "either"),
        ({"time": "Temp", "time_zone": "Berlin"}, "Did you mean Europe/Berlin"),
    ):
        with pytest.raises(InputError, match=words):
            load_dataset("clean.csv", observations="Target", actions="Power", **options)
