"""Time zones: their names, and the hour that comes twice when the clocks go back."""

import datetime
import zoneinfo
from collections.abc import Iterable
from typing import Literal, get_args

import numpy as np
import polars as pl

from offbeat.base.errors import InputError, suggest
from offbeat.data.options import NeedsOptionsError
from offbeat.data.tables.intervals import spelled
from offbeat.data.validation import Locate

# Hours east of Greenwich. Where zones share a name, --time-zone says which is meant.
_NAMES = {
    0: "z ut utc gmt wet", 1: "cet mez met bst west wat", 2: "cest mesz mest eet sast cat",
    3: "eest msk eat idt trt", 4: "gst", 5: "pkt", 5.5: "ist", 7: "wib ict", 9: "jst kst",
    8: "awst sgt hkt myt pht", 9.5: "acst", 10: "aest", 10.5: "acdt", 11: "aedt", 12: "nzst",
    13: "nzdt", -2.5: "ndt", -3: "adt brt art clst", -3.5: "nst", -4: "ast edt clt",
    -5: "est cdt cot pet", -6: "cst mdt", -7: "mst pdt", -8: "pst akdt", -9: "akst", -10: "hst",
}  # fmt: skip
_OFFSETS = {name: float(hours) for hours, names in _NAMES.items() for name in names.split()}
# Between them, these have the usual rules for summer time, and the usual offsets.
_EXAMPLES = (
    *("Europe/Berlin", "Europe/London", "Europe/Helsinki", "America/Chicago", "America/New_York"),
    *("America/Denver", "America/Los_Angeles", "Australia/Sydney", "Australia/Adelaide"),
    *("Pacific/Auckland", "America/Santiago", "America/Mexico_City", "America/Sao_Paulo"),
    *("Asia/Jerusalem", "Africa/Cairo"),
)
Pass = Literal["earliest", "latest"]
_HOUR = 3600.0
_PUT_BACK = 1200.0  # seconds; a shorter step back is a row that came late


def check_zone(zone: str) -> None:
    try:
        pl.Series([0], dtype=pl.Datetime).dt.replace_time_zone(zone)
    except (pl.exceptions.PolarsError, ValueError):
        known = zoneinfo.available_timezones()
        near = suggest(zone.title(), known) or suggest(f"Europe/{zone.title()}", known)
        raise InputError(
            f"--time-zone {zone!r} is unknown.{near} Give a name such as America/Chicago, or UTC."
        ) from None


def zone_offsets(names: Iterable[str], zone: str | None) -> dict[str, float]:
    """The hours of each name. That of the other half of the year tells which IST it is."""
    offsets, names = dict(_OFFSETS), set(names)
    offsets["ist"] = 2.0 if "idt" in names else 1.0 if "gmt" in names else offsets["ist"]
    return offsets | (_own_names(zone) if zone else {})


def _own_names(zone: str) -> dict[str, float]:
    seasons = pl.Series([datetime.datetime(2024, month, 1) for month in (1, 7)])
    seasons = seasons.dt.replace_time_zone(zone)
    hours = (seasons.dt.base_utc_offset() + seasons.dt.dst_offset()).dt.total_seconds() / _HOUR
    return dict(zip(seasons.dt.strftime("%Z").str.to_lowercase(), hours, strict=True))


def repeats_hour(local: np.ndarray, zone: str | None) -> bool:
    """Whether these times step back inside an hour that the zone, or some zone, has twice."""
    suspects = _steps_back(local)
    return any(len(_put_back(local, one, suspects)) for one in ([zone] if zone else _EXAMPLES))


def to_utc(
    seconds: np.ndarray,
    local: np.ndarray,
    zone: str | None,
    files: np.ndarray,
    series: np.ndarray | None,
    locate: Locate,
) -> tuple[np.ndarray, list[str]]:
    """The times, with the `local` ones moved from their zone, and any notes.

    The rows are in their files' order, which alone tells the two passes of an hour apart.
    """
    if not local.any():
        return seconds, []
    if zone is None:
        _refuse_repeated_hour(np.where(local, seconds, np.nan), locate)
        return seconds, []
    first, second = (np.where(local, _utc(seconds, zone, one), seconds) for one in get_args(Pass))
    if (absent := np.isnan(first) & ~np.isnan(seconds)).any():
        row = int(absent.argmax())
        raise InputError(
            f"{locate(row)}: the clocks in {zone} skipped {spelled(seconds[row], 'dates')}, so the "
            "log has another zone. Check --time-zone; for a clock without summer time, give UTC."
        )
    twice, unsure = np.flatnonzero(second > first), []
    sign = _direction(seconds)
    for rows in _split(twice, files[twice], seconds[twice] // (24 * _HOUR)):
        # A file that is in time order has one clock for all its series.
        whole = rows[-1] - rows[0] < len(rows) and _turn(sign * seconds[rows])
        for own in [rows] if whole or series is None else _split(rows, series[rows]):
            clock = sign * seconds[own]
            if turn := _turn(clock):
                later = own[turn:] if sign > 0 else own[:turn]
                first[later] = second[later]
            else:
                same = files == files[own[0]]
                same &= True if series is None else series == series[own[0]]
                _refuse_sorted_together(own, seconds, same, locate)
                unsure.append(own)
    # The second pass is the safe side, since a value is then never known before it was logged.
    end = np.nanmax(first, initial=-np.inf)
    for own in unsure:
        row = own[0]
        change = second[row] - seconds[row] % (second[row] - first[row])
        if end >= change:
            first[own] = second[own]
    note = (
        "The clocks went back at {}, and the rows do not show in which pass of that hour they "
        "were logged. They are put in the second, unless the log ends before it."
    )
    return first, [note.format(locate(int(unsure[0][0])))] if unsure else []


def refuse_mixed(seconds: np.ndarray, local: np.ndarray, names: set[str], locate: Locate) -> None:
    """Times with a zone, which may have these `names`, cannot be joined to times without one."""
    if local.any() and (zoned := ~local & ~np.isnan(seconds)).any():
        zone = next((z for z in _EXAMPLES if names and names <= _own_names(z).keys()), None)
        raise NeedsOptionsError(
            f"the time at {locate(int(zoned.argmax()))} has a zone, and that at "
            f"{locate(int(local.argmax()))} has none, so they cannot be joined. Give the zone of "
            f"the second, as in --time-zone {zone or _EXAMPLES[0]}.",
            time_zone=zone,
        )


def _utc(local: np.ndarray, zone: str, which: Pass) -> np.ndarray:
    """NaN for a time that the clocks skipped. Offsets change on a whole quarter of an hour."""
    quarters = pl.Series(local // 900).fill_nan(None).cast(pl.Int64, strict=False)
    distinct = quarters.drop_nulls().unique()
    naive = (distinct * 900_000).cast(pl.Datetime("ms"))
    zoned = naive.dt.replace_time_zone(zone, ambiguous=which, non_existent="null")
    offsets = zoned.dt.epoch("s") - 900 * distinct
    return local + quarters.replace_strict(distinct, offsets, default=None).to_numpy()


def _direction(seconds: np.ndarray) -> int:
    """-1 if the newest rows come first."""
    steps = np.diff(seconds)
    return -1 if np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0) else 1


def _split(rows: np.ndarray, *keys: np.ndarray) -> list[np.ndarray]:
    frame = pl.DataFrame({"rows": rows} | {str(n): key for n, key in enumerate(keys)})
    return [part["rows"].to_numpy() for part in frame.partition_by(frame.columns[1:])]


def _turn(clock: np.ndarray) -> int:
    """The first row after the clock's one long step back, or 0."""
    steps = np.diff(clock)
    if len(steps) == 1 and steps[0] == 0:  # an hourly log
        return 1
    back = np.flatnonzero(steps < 0)
    back = back if len(back) == 1 else np.flatnonzero(steps < -_PUT_BACK)
    return int(back[0]) + 1 if len(back) == 1 else 0


def _refuse_sorted_together(
    rows: np.ndarray, seconds: np.ndarray, same: np.ndarray, locate: Locate
) -> None:
    """The `rows` are in a repeated hour, and `same` marks all of their series."""
    hour, times = seconds[rows[0]] // _HOUR, seconds[same]
    around = max(np.count_nonzero(times // _HOUR == hour + side) for side in (-1, 1))
    if len(rows) > 1.7 * around > 5 or (np.diff(seconds[rows]) < -_PUT_BACK).sum() > 1 < len(rows):
        raise InputError(
            f"{locate(int(rows[0]))}: the clocks went back here, and the rows of the two hours "
            "have been sorted together. Export the log in UTC or with offsets, or remove them."
        )


def _put_back(local: np.ndarray, zone: str, rows: np.ndarray) -> np.ndarray:
    """Those of the rows that lie, with the row after, in an hour that the zone has twice."""
    if not len(rows):
        return rows
    pairs = local[np.concatenate([rows, rows + 1])]
    twice = _utc(pairs, zone, "latest") > _utc(pairs, zone, "earliest")
    return rows[twice.reshape(2, -1).all(axis=0)]


def _steps_back(local: np.ndarray) -> np.ndarray:
    steps = np.diff(local)
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    if 4 * min(rises, falls) > rises + falls:  # the rows are in no order
        return np.zeros(0, int)
    back = np.flatnonzero(steps < 0 if rises >= falls else steps > 0)
    return back[(np.abs(steps[back]) >= _PUT_BACK) & (np.abs(steps[back]) < _HOUR)]


def _refuse_repeated_hour(local: np.ndarray, locate: Locate) -> None:
    suspects = _steps_back(local)
    for zone in _EXAMPLES:
        if len(rows := _put_back(local, zone, suspects)):
            raise NeedsOptionsError(
                f"{locate(int(rows[0]) + 1)}: an hour is repeated from "
                f"{spelled(local[rows[0] + 1], 'dates')}, as when summer time ends. Give the "
                f"plant's zone, as in --time-zone {zone}.",
                time_zone=zone,
            )
