"""Sentinels, outages, quality columns and frozen sensors."""

import numpy as np
import polars as pl
import pytest
from helpers import warned

from offbeat import Dataset, InputError, load_dataset

WALK = 20 + np.random.default_rng(0).normal(size=200).cumsum().round(2)


@pytest.fixture
def load(tmp_path):
    def run(columns, **options):
        steps = len(next(iter(columns.values())))
        columns = {"obs": np.resize(WALK, steps), "action": np.resize(WALK[::-1], steps)} | columns
        rows = zip(*columns.values(), strict=True)
        (tmp_path / "a.csv").write_text("\n".join(",".join(map(str, r)) for r in [columns, *rows]))
        return load_dataset(tmp_path / "a.csv", **options)

    return run


def with_cells(values, cell, rows=(50, 51, 120)):
    return [cell if row in rows else value for row, value in enumerate(values)]


@pytest.mark.parametrize(
    "value", [-9999, -999.25, 999.9, 32767, -32768, 6553.5, -127, 3.40282e38, 9.9e37]
)
def test_a_usual_sentinel_is_refused_until_it_is_declared(load, value):
    columns = {"obs": with_cells(WALK, value)}
    with pytest.raises(InputError, match=r"'obs' is .* in 3 rows \(first at row 52\)") as refusal:
        load(columns)
    data = load(
        columns, missing_values=str(refusal.value).split("`missing_values` ")[1].split(",")[0]
    )
    np.testing.assert_array_equal(data.observations[:, 0], np.delete(WALK, [50, 51, 120]))


def test_sentinels_do_not_hide_each_other_or_behind_their_number(load):
    cells = with_cells(with_cells(WALK, -9999, range(150)), -99999, [170])
    with pytest.raises(InputError, match="`missing_values` -99999 -9999,"):
        load({"obs": cells})


@pytest.mark.parametrize(
    "values",
    [
        np.linspace(0, 9999, 200),
        with_cells([0] * 200, 65535),
        np.resize([997, 998, 999], 200),
        with_cells(90 + WALK / 20, 99.9),
        np.linspace(-99, 99, 200),
    ],
    ids=["a counter", "a raw output", "a pressure", "a purity", "a range"],
)
def test_real_values_that_look_like_sentinels_are_kept(load, values):
    assert load({"obs": values}).num_steps == 200


def test_any_value_far_from_the_rest_is_named_and_can_be_declared_for_one_column(load):
    columns = {"obs": with_cells(WALK + 500, 0), "action": np.resize([0, 0.5], 200)}
    assert warned(load(columns), "obs is 0 in 3 rows (first at row 52)")
    assert load(columns, missing_values="obs=0").num_steps == 197
    assert (
        load(columns, missing_values="obs=0", missing="hold").observations[51, 0] == WALK[49] + 500
    )
    with pytest.raises(InputError, match="'temp', which is not among the columns"):
        load(columns, missing_values="temp=0")
    assert warned(
        Dataset.from_arrays(np.array(with_cells(WALK, -9999)), WALK), "is -9999 in 3 rows"
    )


def test_a_sentinel_that_has_been_through_float32():
    frame = pl.DataFrame({"obs": np.float32(with_cells(WALK, 999.9)), "action": 0.5})
    assert load_dataset(frame, missing_values=999.9).num_steps == 197


def test_declaring_one_value_excuses_no_other(load):
    with pytest.raises(InputError, match="row 12, column 'obs': the value is missing"):
        load({"obs": with_cells(with_cells(WALK, -9999), "", [10])}, missing_values=-9999)


KINDS = {"decimal": WALK, "whole": [18, 19], "truth": ["true", "false"], "label": ["ON", "OFF"]}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("outage", [3, 2500])
@pytest.mark.parametrize(
    ("word", "options"),
    [
        ("No Data", {"missing": "split"}),
        ("Offline", {"missing": "split"}),
        ("Störung 7", {"missing_values": "störung 7"}),
        (-1, {"missing_values": [-1]}),
    ],
)
def test_an_outage_of_any_length_in_a_column_of_any_type(load, kind, outage, word, options):
    good = [*np.resize(KINDS[kind], 200)]
    data, clean = load({"action": [word] * outage + good}, **options), load({"action": good})
    assert data.action_space == clean.action_space and data.labels == clean.labels
    np.testing.assert_array_equal(data.actions, clean.actions)


def test_an_unknown_word_that_fills_the_top_of_a_file(load):
    columns = {"obs": ["Fehler"] * 2500 + [*WALK]}
    np.testing.assert_array_equal(load(columns, missing="split").observations[:, 0], WALK)
    with pytest.raises(InputError, match="row 2, column 'obs': 'Fehler' is not a number"):
        load(columns)


def test_which_words_an_action_may_be(load):
    states = ["Online", "Offline", "Error", "Bad_NotConnected", "Over Range"]
    assert load({"action": states * 4}, missing="split").labels == {"action": ("Offline", "Online")}
    with pytest.raises(InputError, match=r"'Error' is taken for an outage.*`categorical`"):
        load({"action": ["Run", "Error"] * 4})
    assert load({"action": ["Run", "Error"] * 4}, categorical="action").num_steps == 8


def test_a_word_that_may_be_a_state_is_kept_and_named(load):
    data = load({"obs": np.resize(["Running", "Shutdown"], 20)})
    assert data.labels == {"obs": ("Running", "Shutdown")}
    assert warned(data, "give --missing-values 'Shutdown'")


@pytest.mark.parametrize(
    ("name", "good", "bad", "word"),
    [
        ("Quality", "Good", "Uncertain_LastUsableValue", "Quality"),
        ("Quality", 192, 24, "Quality"),
        ("Status", 0, 2147483648, "Status"),
        ("Status", "", "X", "Status"),
        ("Validity", 1, 0, "Validity"),
        ("Questionable", "False", "True", "Questionable"),
        ("Q", 7, 3, "Q=7"),
    ],
)
def test_quality_codes_however_many_are_bad(load, name, good, bad, word):
    data = load({name: [good] * 30 + [bad] * 170}, quality=word)
    np.testing.assert_array_equal(data.observations[:, 0], WALK[:30])


def test_quality_codes_that_do_not_show_which_is_good(load):
    assert load({"Quality": with_cells([1] * 200, 0)}, quality="Quality").num_steps == 197
    with pytest.raises(InputError, match=r"nothing shows which is good.*'Quality=1'"):
        load({"Quality": [1] * 20 + [0] * 180}, quality="Quality")
    with pytest.raises(InputError, match="marks no row as good"):
        load({"Quality": ["A", "B"] * 100}, quality="Quality")


def test_a_quality_column_is_about_the_column_that_it_is_named_for(load):
    columns = {"obs_quality": with_cells([192] * 200, 0), "other": WALK, "other_quality": [0] * 200}
    options = {"observations": "obs", "missing": "hold"}
    data = load(columns, quality="*quality", **options)
    assert data.observations[51, 0] == WALK[49] and data.actions[51, 0] == WALK[::-1][51]
    unused = load(columns, **options)
    assert unused.observations[51, 0] == WALK[51] and warned(unused, "give --quality 'obs_quality'")
    with pytest.raises(InputError, match="about no used column"):
        load(columns, quality="other_quality", **options)
    assert not warned(load({"Pump status": ["on", "off"] * 100}), "quality column")


def test_only_a_sensor_that_stops_dead_is_frozen():
    def frozen(values):
        return warned(Dataset.from_arrays(np.asarray(values, float), WALK), "seems frozen")

    assert frozen(with_cells(WALK, WALK[99], range(100, 130)))
    assert not frozen(np.maximum(WALK, np.quantile(WALK, 0.3)))  # saturated
    assert not frozen(np.repeat(WALK[:5], 40))  # a set point
    assert not frozen((WALK / 5).round())  # coarse
