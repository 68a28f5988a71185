"""The spellings of times."""

import numpy as np
import polars as pl
import pytest

from offbeat import InputError
from offbeat.data.tables.times import TimeParser

NOON = 1_706_702_400  # on 31 January 2024, UTC


def seconds(*cells, order=None):
    parser = TimeParser("t", pl.Series(cells), None)
    parser.add(pl.Series(cells), None, str)
    return parser.finish(order, str).values


@pytest.mark.parametrize(
    ("cell", "after_noon"),
    [
        ("2024-01-31 12:00:00", 0),
        ("2024-01-31T12:00:00.250", 0.25),
        ("2024-01-31T13:00:00+01:00", 0),
        ("2024-01-31 06:30-0530", 0),
        ("2024-01-31 13:00 CET", 0),
        ("2024/1/31_12:00:00,5Z", 0.5),
        ("2024-Jan-31 12:00 UTC", 0),
        ("2024-01-31", -43_200),
        ("2024-01-31 24:00", 43_200),
        ("2024-01-31 11:59:60", 0),
        ("31.01.2024 12:00:00:125", 0.125),
        ("31. 1. 24, 12:00", 0),
        ("31-Jan-24 12:00 pm", 0),
        ("31 JANUARY 2024 12:00AM", -43_200),
        ("1/31/24 1:45 PM", 6300),
        ("Wednesday, January 31, 2024 12:00", 0),
        ("Jan 31 24 12:00 GMT", 0),
        ("31/01/2024 11:00:00 PM AEDT", 0),
        ("2024-01-31 17:30 IST", 0),
        ("Wed Jan 31 06:00:00 CST 2024", 0),
        ("2024-01-31T13:00:00+01:00[Europe/Berlin]", 0),
        ("31.01.2024 12:00:00", 0),
        ("20240131120000", 0),
        (20240131120000, 0),
        ("202401311200", 0),
        ("20240131120000250", 0.25),
        ("20240131T120000Z", 0),
        ("20240131 12:00:00", 0),
    ],
)
def test_dates(cell, after_noon):
    assert seconds(cell)[0] == NOON + after_noon


@pytest.mark.parametrize(("cell", "value"), [("0:05", 300), ("100:30:01.5", 361_801.5)])
def test_clock_times_and_elapsed_times(cell, value):
    assert seconds(cell)[0] == value


def test_one_column_may_mix_spellings_and_missing_values():
    found = seconds("2024-01-31 12:00:00", "NA", None, "31-Jan-2024 12:01")
    np.testing.assert_array_equal(found - NOON, [0, np.nan, np.nan, 60])


@pytest.mark.parametrize(("year", "since_1970"), [("70", 0), ("69", 36_160)])
def test_two_digit_years_run_from_1970_to_2069(year, since_1970):
    assert seconds(f"01.01.{year}")[0] == 86_400 * since_1970


@pytest.mark.parametrize(
    "cell",
    [
        "224-01-31",
        "2023-02-29 12:00",
        "2024-01-31 25:00",
        "2024-01-31 12:60",
        "31-Foo-2024",
        "12:00",
    ],
)
def test_an_impossible_time_is_refused(cell):
    with pytest.raises(InputError, match=f"'{cell}' is not a time"):
        seconds("2024-01-31 12:00", cell)


@pytest.mark.parametrize("day", ["{}032024", "2403{}"])
def test_compact_stamps_with_the_year_last_or_short(day):
    cells = [f"{day.format(21 + n // 24)}{n % 24:02}0000" for n in range(18, 30)]
    assert (
        np.diff(seconds(*cells, order="year-first" if day[0] == "2" else None)).tolist()
        == [3600] * 11
    )


@pytest.mark.parametrize(
    ("first", "step"), [(2_001_010_100, 1), (2_001_010_100_000_000, 10**6), (20_240_101, 1)]
)
@pytest.mark.parametrize("kind", [pl.Int64, pl.String])
def test_numbers_whose_first_rows_look_like_dates(first, step, kind):
    values = first + step * np.arange(100)
    cells = pl.Series(values).cast(kind)
    parser = TimeParser("t", cells[:20], None)
    parser.add(cells, None, str)
    times = parser.finish(None, str)
    assert times.clock == "numbers" and times.values.tolist() == values.tolist()


def test_a_short_counter_with_no_day_or_month_is_no_date():
    nanoseconds = [10**11 + n * 10**6 for n in range(30)]
    assert seconds(*nanoseconds).tolist() == nanoseconds
