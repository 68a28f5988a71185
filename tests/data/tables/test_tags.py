"""Long tables, a file for each tag, and putting tags on one grid."""

import shlex
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import warned
from hypothesis import given, settings
from hypothesis import strategies as st

from offbeat import InputError, load_dataset

START = np.datetime64("2026-03-02T06:00:00", "ms")
ROLES = {"observations": ["Temp", "Mode", "Setpoint"], "actions": "Valve"}
ROLES |= {"reward": "-abs(next(Temp) - Setpoint)"}
LONG = {"long": ["tag", "value"], "time": "time"}


def random_log(seed, period, shifts):
    """Each value stays for a while. The temperature changes at both ends of a shift."""
    rng, parts, start = np.random.default_rng(seed), [], 0
    for steps in shifts:

        def held(values, chance, steps=steps):
            changes = np.where(rng.random(steps) < chance, np.arange(steps), 0)
            return values[np.maximum.accumulate(changes)]

        temp = held(rng.normal(20, 3, steps).round(3), 0.8)
        temp[[0, -1]] = 30 + rng.random(2)
        columns = {"time": START + (start + period * np.arange(steps)) * np.timedelta64(1, "s")}
        columns |= {"Temp": temp, "Mode": held(rng.choice(["auto", "hand"], steps), 0.1)}
        columns |= {"Setpoint": held(rng.uniform(18, 22, steps), 0.05)}
        parts.append(pl.DataFrame(columns | {"Valve": held(rng.uniform(0, 100, steps), 0.4)}))
        start += period * (steps + 100) + int(rng.integers(period))
    return pl.concat(parts)


def as_long(wide):
    return wide.cast(dict.fromkeys(wide.columns[1:], pl.String)).unpivot(
        index="time", variable_name="tag"
    )


def assert_same(found, wanted):
    assert found.labels == wanted.labels and found.period == wanted.period
    for name in "observations", "actions", "rewards", "episode_lengths":
        np.testing.assert_array_equal(getattr(found, name), getattr(wanted, name))


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(
    st.integers(0, 1000),
    st.sampled_from([1, 15, 300]),
    st.lists(st.integers(8, 60), min_size=1, max_size=3),
)
def test_one_log_in_any_layout_gives_one_dataset(seed, period, shifts):
    wide = random_log(seed, period, shifts)
    long, changed = as_long(wide), lambda column: column.ne_missing(column.shift())
    changes = long.filter(changed(pl.col("value")).over("tag"))
    sparse = wide.select("time", *(pl.when(changed(pl.col(n))).then(n) for n in wide.columns[1:]))
    grid = {"period": period, "max_gap": 20 * period}
    with tempfile.TemporaryDirectory() as name:

        def load(frames, **options):
            folder = Path(tempfile.mkdtemp(dir=name))
            for stem, frame in frames.items():
                frame.write_csv(folder / f"{stem}.csv")
            return load_dataset(folder, **ROLES, **options)

        def files(frame):
            parts = frame.partition_by("tag", as_dict=True, include_key=False)
            return {
                tag: part.rename({"time": f"when {n}"})
                for n, ((tag,), part) in enumerate(parts.items())
            }

        wanted = load({"log": wide}, time="time")
        assert wanted.episode_lengths.tolist() == shifts
        for found in (
            load({"log": wide}, time="time", **grid),
            load({"log": sparse}, time="time", **grid),
            load({"log": long}, **LONG),
            load({"log": long.sample(fraction=1, shuffle=True, seed=seed)}, **LONG),
            load({"log": changes.sort("time")}, **LONG, **grid),
            load(
                {"a": changes.sort("time")[:9], "b": changes.sort("time")[7:].reverse()},
                **LONG,
                **grid,
            ),
            load(files(long), file_per_tag=True),
            load(files(changes), file_per_tag=True, **grid),
        ):
            assert_same(found, wanted)


@pytest.fixture
def load(tmp_path):
    def run(tags, **options):
        """Each tag is {time: value}. `u` is the action."""
        lines = [
            f"{tag},{time},{value}" for tag, rows in tags.items() for time, value in rows.items()
        ]
        (tmp_path / "log.csv").write_text("\n".join(["tag,time,value", *lines]))
        roles = {"observations": [tag for tag in tags if tag != "u"], "actions": "u"}
        return load_dataset(tmp_path / "log.csv", **LONG, **roles | options)

    return run


def clock(times):
    """A tag whose value is the time at which it was logged."""
    return {time: time + 0.5 for time in times}


def times_in(data, column=0):
    return (np.column_stack([data.observations, data.actions])[:, column] - 0.5).tolist()


def test_a_step_has_the_latest_values_and_never_a_later_one(load):
    data = load({"y": clock([0, 7, 10, 21, 29, 31, 40]), "u": clock([0, 11, 39.99])}, period=10)
    assert times_in(data) == [0, 10, 10, 29, 40]
    assert times_in(data, 1) == pytest.approx([0, 0, 11, 11, 39.99])


def test_a_grid_does_not_cut_through_a_clocks_jitter(load):
    times = (10 * np.arange(50) + np.random.default_rng(0).uniform(-0.1, 0.1, 50)).round(3)
    assert times_in(load({"y": clock(times), "u": clock(times)}, period=10)) == pytest.approx(times)


def test_decimal_periods_lose_no_row_to_rounding(load):
    times = (np.arange(300) * 0.1).round(1)
    data = load({"y": clock(times), "u": clock([0, 0.35])}, period=0.1)
    assert times_in(data) == pytest.approx(times)


def test_an_old_reading_ends_the_episode_but_an_old_action_or_set_point_does_not(load):
    tags = {"y": clock([*range(20), *range(60, 80)]), "z": clock(range(80))}
    data = load(tags | {"y_SP": clock([0, 3]), "u": clock([0, 1, 2, 70])}, period=1, max_gap=4)
    assert data.episode_lengths.tolist() == [24, 20] and times_in(data)[19:25] == [19] * 5 + [60]
    assert warned(data, "too old: 'y' at 36 steps") and warned(data, "however late: 'y_SP', 'u'")


def test_an_action_that_was_polled_and_falls_silent_is_not_held(load):
    polled = {time: time // 5 + 0.5 for time in [*range(20), *range(60, 80)]}
    data = load({"y": clock(range(80)), "u": polled}, period=1, max_gap=4)
    assert data.episode_lengths.tolist() == [24, 20]
    stopped = load({"y": clock(range(80)), "u": clock(range(20))}, period=1, max_gap=4)
    assert stopped.num_steps == 24 and warned(stopped, "'u' has a value at only 24 steps")


@pytest.mark.parametrize(
    ("word", "options"), [("I/O Timeout", {}), (-9999, {"missing_values": -9999})]
)
def test_an_outage_lasts_until_the_next_value(load, word, options):
    tags = {"y": clock(range(40)), "u": clock([0, 30]) | {10: word}}
    split = load(tags, period=1, missing="split", **options)
    assert times_in(split) == [*range(10), *range(30, 40)] and split.num_episodes == 2
    held = load(tags, period=1, missing="hold", max_gap=3, **options)
    assert times_in(held) == [*range(14), *range(30, 40)] and times_in(held, 1)[13] == 0
    with pytest.raises(InputError, match=r"row 44"):
        load(tags, period=1)


def test_tags_are_joined_on_shared_times_or_need_a_period(load):
    data = load({"y": clock(range(50)), "u": clock(t for t in range(3, 60) if t != 20)})
    assert times_in(data) == times_in(data, 1) and data.episode_lengths.tolist() == [17, 29]
    for other in range(0, 750, 60), range(7, 750, 15), [0]:
        with pytest.raises(InputError, match=r"do not share their times.*`period` 15 "):
            load({"y": clock(range(0, 750, 15)), "u": clock(other)})
    for options in {}, {"period": 1}:
        with pytest.raises(InputError, match=r"no time at which all.*'u' from 100 to 109"):
            load({"y": clock(range(10)), "u": clock(range(100, 110))}, **options)


def test_two_values_at_one_time(load):
    tags = {"y": clock(range(10)), "u": clock(range(10)) | {"4.0": 77.5}}
    with pytest.raises(InputError, match="row 16 and row 22 give 'u' different values"):
        load(tags)
    assert times_in(load(tags, period=1), 1)[3:6] == [3, 77, 5]
    two_sensors = clock(range(10)) | {f"{time}.0": 99.5 for time in range(10)}
    with pytest.raises(InputError, match="two sensors"):
        load({"y": two_sensors, "u": clock(range(10))}, period=1)


def test_a_grid_too_large_for_the_memory_is_refused_before_it_is_made(load):
    tags = {tag: {"2020-01-01 00:00:00": 1.5, "2026-01-01 00:00:00": 2.5} for tag in "yu"}
    for period in 0.2, 1e-300:
        with pytest.raises(InputError, match=r"would be resampled to .* longer `period`"):
            load(tags, period=period)


def test_a_period_is_in_seconds_for_dates_and_else_in_the_clocks_unit(load):
    tags = dict.fromkeys("yu", clock(range(1_700_000_040_000, 1_700_000_640_000, 30_000)))
    assert load(tags, period=60).num_steps == 10
    with pytest.raises(InputError, match="in the unit of 'time', whose rows are 10 apart"):
        load(dict.fromkeys("yu", clock(range(0, 100, 10))), period=0.01)
    with pytest.raises(InputError, match="day numbers as dates"):
        load(dict.fromkeys("yu", clock(45365 + np.arange(9) / 1440)), period=60)


@pytest.mark.parametrize("grid", [{}, {"period": 1}])
def test_episodes_and_flags_in_a_long_table(grid):
    runs = [(run, time) for run in "ab" for time in range(4)]
    rows = [(run, time, tag, time + 10.5 * (run == "b")) for run, time in runs for tag in "yu"]
    rows.append(("a", 3, "done", 1.0))
    frame = pl.DataFrame(rows, ["episode", "time", "tag", "value"], orient="row")
    data = load_dataset(frame, **LONG, observations="y", actions="u", **grid)
    assert data.observations[:, 0].tolist() == [0, 1, 2, 3, 10.5, 11.5, 12.5, 13.5]
    assert data.episode_terminated.tolist() == [True, False]


def test_a_wide_table_is_resampled_episode_by_episode():
    frame = pl.DataFrame({"t": [0, 1, 2, 3, 4] * 2, "obs": np.arange(10.0), "action": 0.5})
    data = load_dataset(frame.with_columns(done=pl.col("t") == 4), time="t", period=2)
    assert data.observations[:, 0].tolist() == [0, 2, 4, 5, 7, 9] and data.episode_terminated.all()


def readings(pattern, stamp=lambda n: f"2024-03-14T08:{n:02}:00Z"):
    """Ten minutes of two tags, of which the fourth temperature is bad."""
    return [
        pattern(tag, stamp(n), 0 if bad else value + n, bad)
        for n in range(10)
        for tag, value, bad in (("Temp", 20.5, n == 3), ("Valve", 50.5, False))
    ]


HISTORIANS = {
    "WinCC": [
        '"VarName";"TimeString";"VarValue";"Validity";"Time_ms"',
        *readings(
            lambda tag, t, x, bad: f'"{tag}";"{t}";{str(x).replace(".", ",")};{1 - bad};45365333,3',
            lambda n: f"14.03.2024 08:{n:02}:00",
        ),
        '"$RT_OFF$";"14.03.2024 08:10:00";0;2;45365340,2',
    ],
    "PI": [
        "Tag,Timestamp,Value",
        *readings(
            lambda tag, t, x, bad: f"{tag},{t},{'I/O Timeout' if bad else x}",
            lambda n: f"14-Mar-24 08:{n:02}:00",
        ),
    ],
    "Ignition": [
        "tagpath,intvalue,floatvalue,stringvalue,dataintegrity,t_stamp",
        *readings(
            lambda tag, t, x, bad: f"{tag},NULL,{x},,{0 if bad else 192},{t}",
            lambda n: 1_710_403_200_000 + 60_000 * n,
        ),
    ],
    "InfluxDB": [
        "#group,false,false,true,true,false,false,true,true",
        "#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,dateTime:RFC3339,double,string,string",
        "#default,_result,,,,,,,",
        ",result,table,_start,_stop,_time,_value,_field,_measurement",
        *readings(
            lambda tag, t, x, bad: (
                f",,0,2024-03-01T00:00:00Z,2024-04-01T00:00:00Z,{t},{x},{tag},ahu" * (not bad)
            )
        ),
    ],
    "Home Assistant": [
        "entity_id,state,last_changed",
        *sorted(readings(lambda tag, t, x, bad: f"{tag},{'unavailable' if bad else x},{t}")),
    ],
}


@pytest.mark.parametrize("name", HISTORIANS)
def test_inspect_finds_the_command_for_each_historian(cli, tmp_path, name):
    (tmp_path / "export.csv").write_text("\r\n".join(HISTORIANS[name]))
    command = shlex.split(cli("inspect", tmp_path / "export.csv", "--json").json["command"])
    summary = cli(*command[1:], "--json").json
    assert (summary["steps"], summary["episodes"], summary["period"]) == (9, 2, 60)
    found = {column["name"]: column["mean"] for column in summary["columns"]}
    assert found == pytest.approx({"Temp": 20.5 + 42 / 9, "Valve": 50.5 + 42 / 9})


def test_tag_files_of_different_make(tmp_path):
    files = {
        "may/TIC1.PV.csv": [
            "Timestamp,Trend Flags,Status,Value (°C)",
            "2024-05-01 08:00:00,{},{ok},1.5",
        ],
        "june/TIC1.PV.csv": [
            "Timestamp,Trend Flags,Status,Value (°C)",
            "2024-05-01 08:01:00,{},{ok},2.5",
        ],
        "valve.txt": [
            "Datum;Uhrzeit;Stellung",
            "01.05.2024;08:00:00;3,5",
            "01.05.2024;08:01:00;4,5",
        ],
        "pump.csv": ["speed,head,logged", "5.5,7.5,2024-05-01 08:00", "6.5,8.5,2024-05-01 08:01"],
    }
    for name, lines in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("\n".join(lines))
    options = {"file_per_tag": True, "actions": "valve", "date_order": "day-first"}
    data = load_dataset(tmp_path, observations=["TIC1.PV", "pump.*"], **options)
    assert data.observation_names == ("TIC1.PV", "pump.speed", "pump.head")
    assert data.observations.tolist() == [[1.5, 5.5, 7.5], [2.5, 6.5, 8.5]]
    assert data.actions.tolist() == [[3.5], [4.5]]


@pytest.mark.parametrize(
    "header", ["Time,y,Time,u", "y Time,y ValueY,u Time,u ValueY", "Time,y,Time.1,u"]
)
def test_columns_with_clocks_of_their_own(tmp_path, header):
    rows = [f"{n},{n}.5," + (f"{3 * n},{3 * n}.5" if n < 3 else ",") for n in range(9)]
    (tmp_path / "a.csv").write_text("\n".join([header, *rows]))
    time, observed, _, acted = header.split(",")
    data = load_dataset(
        tmp_path / "a.csv", time=time, observations=observed, actions=acted, period=1
    )
    assert times_in(data, 1) == [0, 0, 0, 3, 3, 3, 6, 6, 6]


@pytest.mark.parametrize(
    "header",
    ["y_ts,y,u_ts,u", "Date,y,Date.1,u", "t1,y,t2,u", "TT1 Time,y,FV1 Time,u", "Time,y,,u"],
)
def test_a_second_clock_is_found_by_its_dates(tmp_path, header):
    rows = [f"{START + 60_000 * n},{n}.5,{START + 60_000 * (n + 10)},{n + 10}.5" for n in range(40)]
    (tmp_path / "a.csv").write_text("\n".join([header, *rows]))
    data = load_dataset(
        tmp_path / "a.csv", time=header.split(",")[0], observations="y", actions="u"
    )
    assert times_in(data) == times_in(data, 1) == [*range(10, 40)]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Time (local)", START + 60_000 * np.arange(60, 100)),
        ("Time (s)", 60.0 * np.arange(40)),
        ("u time", [f"03:{n:02}:00" for n in range(40)]),
        ("u time", START + 600_000 * (np.arange(40) // 10)),
    ],
    ids=["another zone", "elapsed", "a running time", "its last change"],
)
def test_what_is_no_second_clock(name, values):
    frame = pl.DataFrame({"Time": START + 60_000 * np.arange(40), "y": 1.5, name: values, "u": 2.5})
    assert load_dataset(frame, time="Time", observations="y", actions="u").num_steps == 40


def test_two_series_of_one_tag_are_not_shuffled_together():
    rows = [
        (tag, host, 2 * n + (host == "b"), 50 * (host == "b") + n / 8)
        for host in "ab"
        for tag in "yu"
        for n in range(20)
    ]
    frame = pl.DataFrame(rows, ["tag", "host", "time", "value"], orient="row")
    with pytest.raises(InputError, match="two series of 'y' over the same time"):
        load_dataset(frame, **LONG, observations="y", actions="u")
    assert warned(
        load_dataset(frame.sort("time"), **LONG, observations="y", actions="u"), "alternate"
    )
    named = load_dataset(
        frame, long=["tag,host", "value"], time="time", observations="y.b", actions="u.b"
    )
    assert named.num_steps == 20 and named.observations.min() == 50


def test_a_silence_that_may_be_an_outage_is_named_or_split(load):
    gap = [*range(50), *range(150, 200)]
    data = load(
        {"y": clock(range(200)), "pH": clock([0, 25, 61]), "u": clock(gap)}, period=1, max_gap=40
    )
    assert data.num_steps == 200 and warned(data, "'pH' for 138 from row 204, 'u' for 101 from")
    wide = pl.DataFrame(
        {"t": range(200), "obs": 1.5, "action": [clock(gap).get(t) for t in range(200)]}
    )
    assert load_dataset(wide, time="t", period=1, missing="split").episode_lengths.tolist() == [
        50,
        50,
    ]


def test_a_tags_file_may_have_further_columns(tmp_path):
    (tmp_path / "y.csv").write_text("Time,y,Alarm State\n0,1.5,0\n1,2.5,1")
    (tmp_path / "u.csv").write_text("Time,Position,State\n0,3.5,0\n1,4.5,1")
    data = load_dataset(tmp_path, file_per_tag=True, observations="y*", actions="u.Position")
    assert data.observation_names == ("y", "y.Alarm State") and data.observations[0, 0] == 1.5


def test_clocks_that_differ_by_a_moment_are_one():
    times = START + np.arange(9) * np.timedelta64(1, "s")
    frame = pl.DataFrame({"y time": times, "y": 1.5, "u time": times + 20, "u": 2.5})
    assert load_dataset(frame, time="y time", observations="y", actions="u").num_steps == 9


def tags_with_quality(folder, **qualities):
    """Row i of each tag has i + 0.5. Returns the rows that are left, and the dataset."""
    for name, cells in qualities.items():
        columns = {"Time": range(12), "Value": np.arange(12) + 0.5}
        pl.DataFrame(columns | cells).write_csv(folder / f"{name}.csv")
    given = "Quality" if "Quality" in qualities["obs"] else None
    data = load_dataset(folder, file_per_tag=True, quality=given)
    return (data.observations[:, 0] - 0.5).tolist(), data


@pytest.mark.parametrize(
    ("name", "good", "bad", "others"),
    [
        ("Quality", 1, 0, None),
        ("Quality", 1, 0, [192] * 12),
        ("Quality", 192, 0, [0] * 12),
        ("Status", "Good", "Bad", ["Open", "Shut"] * 6),
    ],
)
def test_each_tags_quality_is_judged_alone(tmp_path, name, good, bad, others):
    own = [bad if row == 5 else good for row in range(12)]
    rows, data = tags_with_quality(
        tmp_path, obs={name: own}, action={name: others} if others else {}
    )
    assert rows == [row for row in range(12) if row != 5]
    assert warned(data, f"--quality '{name}' of 'obs', 1 row")
    assert warned(data, "good for some tags") == (others == [0] * 12)
