"""Logs that run through a change of the clocks."""

import datetime

import numpy as np
import polars as pl
import pytest
from helpers import warned

from offbeat import InputError, load_dataset

AUTUMN = {"Europe/Berlin": (2024, 10, 26, 22), "Australia/Sydney": (2024, 4, 6, 13)}


def log(zone="Europe/Berlin", start=None, minutes=10, spelling="%F %T"):
    """Six hours, in which row i observes i."""
    first = datetime.datetime(*start or AUTUMN[zone], tzinfo=datetime.UTC)
    times = pl.datetime_range(first, first + datetime.timedelta(hours=6), f"{minutes}m", eager=True)
    local = times.dt.convert_time_zone(zone).dt.strftime(spelling)
    return pl.DataFrame({"time": local, "obs": np.arange(len(times)) + 0.5, "action": 0.5})


def assert_in_order(data, steps=37):
    assert data.num_episodes == 1 and (data.observations[:, 0] - 0.5).tolist() == [*range(steps)]


@pytest.mark.parametrize("zone", AUTUMN)
@pytest.mark.parametrize("newest_first", [False, True])
def test_a_repeated_hour_needs_the_zone(zone, newest_first):
    frame = log(zone).reverse() if newest_first else log(zone)
    assert_in_order(load_dataset(frame, time="time", time_zone=zone))
    with pytest.raises(InputError, match=f"an hour is repeated.*`time_zone` {zone}"):
        load_dataset(frame, time="time")
    assert_in_order(load_dataset(log(zone, spelling="%F %T %Z"), time="time"))


def test_an_hourly_log_and_the_skipped_hour():
    assert_in_order(load_dataset(log(minutes=60), time="time", time_zone="Europe/Berlin"), 7)
    spring = (2024, 3, 30, 22)
    assert_in_order(load_dataset(log(start=spring), time="time", time_zone="Europe/Berlin"))
    with pytest.raises(InputError, match="skipped 2024-03-31 02:00:00"):
        load_dataset(log("UTC", spring), time="time", time_zone="Europe/Berlin")


def test_hours_that_were_sorted_together_are_refused():
    with pytest.raises(InputError, match="sorted together"):
        load_dataset(log().sort("time"), time="time", time_zone="Europe/Berlin")


@pytest.mark.parametrize("by_time", [False, True])
def test_tags_through_the_repeated_hour(by_time):
    long = log().with_row_index().unpivot(index=["index", "time"])
    # The action changes once, in the hour's first pass.
    long = long.filter((pl.col("variable") == "obs") | pl.col("index").is_in([0, 14]))
    long = long.with_columns(value=pl.col("index") + 0.5)
    long = (long.sort("index") if by_time else long).drop("index")
    options = {"long": ["variable", "value"], "time": "time", "time_zone": "Europe/Berlin"}
    data = load_dataset(long, **options, period=600)
    assert_in_order(data)
    assert int((data.actions[:, 0] > 1).argmax()) >= 14
    assert (data.actions[14, 0] == 14.5) == by_time != warned(data, "which pass")


def test_times_with_and_without_a_zone_are_joined_only_through_it(tmp_path):
    log()[:, :2].write_csv(tmp_path / "obs.csv")
    log(spelling="%F %T %Z")[:, :2].write_csv(tmp_path / "action.csv")
    with pytest.raises(InputError, match=r"has none.*Europe/Berlin"):
        load_dataset(tmp_path, file_per_tag=True)
    data = load_dataset(tmp_path, file_per_tag=True, time_zone="Europe/Berlin")
    assert_in_order(data)
    np.testing.assert_array_equal(data.actions, data.observations)


def test_the_zone_says_what_a_shared_name_means(tmp_path):
    log("Asia/Shanghai", (2024, 1, 1, 0), spelling="%F %T %Z")[:, :2].write_csv(
        tmp_path / "obs.csv"
    )
    log("UTC", (2024, 1, 1, 0), spelling="%FT%TZ")[:, :2].write_csv(tmp_path / "action.csv")
    assert_in_order(load_dataset(tmp_path, file_per_tag=True, time_zone="Asia/Shanghai"))


def test_a_frames_own_zone_stands():
    frame = log(spelling="%F %T%z").with_columns(pl.col("time").str.to_datetime("%F %T%z"))
    assert_in_order(load_dataset(frame, time="time", time_zone="Europe/Berlin"))


@pytest.mark.parametrize("spelling", ["%F %T", "%F %T%z"])
@pytest.mark.parametrize(("steps", "known"), [(17, 14), (23, 20)])
def test_a_log_that_ends_in_the_repeated_hour(tmp_path, spelling, steps, known):
    """It ends in the first pass or in the second, and the action changes at 02:20 of that."""
    log(spelling=spelling)[:steps, :2].write_csv(tmp_path / "obs.csv")
    log()[[0, known], :2].write_csv(tmp_path / "action.csv")
    data = load_dataset(tmp_path, file_per_tag=True, time_zone="Europe/Berlin", period=600)
    assert_in_order(data, steps)
    assert int((data.actions[:, 0] > 1).argmax()) == known
