"""From a table's rows to transitions."""

import shlex

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import pairs, warned
from hypothesis import given, settings
from hypothesis import strategies as st

from offbeat import InputError, load_dataset


def table(steps=6, **columns):
    """Row i observes i, so a transition shows which rows it joins."""
    rows = np.arange(steps, dtype=float)
    return pl.DataFrame({"obs": rows, "action": rows / 10, "reward": rows} | columns)


def test_conventional_names_need_no_flags(tmp_path):
    lines = [
        "OBS_10,obs_2, Action ,action_prob,reward,done,episode",
        "1,2,0.5,1,3,0,7",
        "4,5,0.25,1,6,1,7",
    ]
    (tmp_path / "a").write_text("\n".join(lines))
    data = load_dataset(tmp_path / "a")
    assert data.observations.tolist() == [[2, 1], [5, 4]] and data.action_names == ("Action",)
    assert data.episode_returns.tolist() == [9] and data.episode_terminated.all()
    assert warned(data, "not used: action_prob")


@pytest.mark.parametrize(
    "form", ["polars", "array", "pandas", "parquet", "jsonl", "csv", "numpy text"]
)
def test_list_columns(tmp_path, form):
    rows = {
        "obs": [[1.0, 2.0], [3.0, 4.0]],
        "action": [[0.5], [-0.5]],
        "next_obs": [[3.0, 4.0], [5.0, 6.0]],
    }
    frame, path = pl.DataFrame(rows), tmp_path / "a"
    arrays = pd.DataFrame({name: list(np.array(lists)) for name, lists in rows.items()})
    source = {
        "polars": lambda: frame,
        "array": lambda: frame.cast({"obs": pl.Array(pl.Float32, 2)}),
        "pandas": lambda: arrays,
        "parquet": lambda: frame.write_parquet(path),
        "jsonl": lambda: frame.write_ndjson(path),
        "csv": lambda: pd.DataFrame(rows).to_csv(path),
        "numpy text": lambda: arrays.to_csv(path),
    }[form]()
    data = load_dataset(path if source is None else source, reward="next(obs[1]) - action")
    assert data.observation_names == ("obs[0]", "obs[1]") and data.rewards.tolist() == [3.5, 6.5]
    assert data.transitions()["next_observations"].tolist() == rows["next_obs"]


def test_lists_of_unequal_length_are_refused():
    with pytest.raises(
        InputError, match=r"row 3 \(position 1\), column 'obs': its list has 1 values"
    ):
        load_dataset(table(2, obs=[[1.0, 2.0], [3.0]]))


def test_nested_records_give_dotted_names(tmp_path):
    nested = table(2, obs=[{"x": 1.0, "y": {"z": 2.0}}] * 2)
    nested.write_ndjson(tmp_path / "a")
    for source in nested, tmp_path / "a":
        assert load_dataset(source).observation_names == ("obs.x", "obs.y.z")


def test_columns_by_name_or_pattern():
    frame = pl.DataFrame({name: [1.0, 2.0] for name in ("t", "T", "T2 [°C]", "T1 [°C]", "u")})

    def chosen(*words):
        return load_dataset(frame, observations=words, actions=" U ", time="t").observation_names

    assert chosen("t1 [°c]", "T") == ("T1 [°C]", "T") == chosen("T1 [°C],T")
    assert chosen("t? [*") == ("T2 [°C]", "T1 [°C]") and chosen("*") == ("T", "T2 [°C]", "T1 [°C]")
    with pytest.raises(InputError, match="both an observation and an action"):
        chosen("u")


def test_a_last_row_is_a_step_but_no_transition():
    data = load_dataset(table(4, done=[0, 1, 0, 0]))
    assert data.num_steps == 4 and pairs(data) == [(0, 1), (1, "end"), (2, 3)]
    named = table(4, stop=[0, 1, 0, 0])
    assert pairs(load_dataset(named, truncated="stop")) == [(0, 1), (2, 3)]
    assert pairs(load_dataset(table(2, done=[0, 1], truncated=[0, 1]))) == [(0, 1)]
    assert warned(load_dataset(table(2, done=[None, "x"])), "1 empty cell in 'done' as false")


FORMULAS = {
    "-abs(Level (m) - 2)": [-1, 0, -2],
    '-("level (m)" - `set point`)^2': [-16, -9, -1],
    "next(Level (m)) - Level (m)": [1, 2, 0],
    "next_obs + next.obs + LEAD(obs)": [3, 6, 0],
    "next(obs) > 1": [0, 1, 0],
    "-abs(action - prev(action)) * 10": [0, -1, -1],
    "where(mode == 'on', 1, -1) + (mode <> \"off\")": [2, -1, 2],
    "next(mode) = 'on'": [0, 1, 0],
    "log(obs) if obs > 0 and not obs >= 2 else max(obs, 7, 1e0)": [7, 0, 7],
    "clip(obs, 0.5, 1.5) + (0 < obs < 2) - 2**2 % 3": [-0.5, 1, 0.5],
    "1": [1, 1, 1],
}


@pytest.mark.parametrize("formula", FORMULAS)
def test_reward_formulas(formula):
    frame = table(3, mode=["on", "off", "on"], **{"Level (m)": [1, 2, 4], "Set point": [5] * 3})
    np.testing.assert_allclose(
        load_dataset(frame, reward=formula).rewards, FORMULAS[formula], atol=1e-12
    )


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("obz + 1", "'obz' is no column or function. Did you mean obs?"),
        ("__import__('os')", "is no column or function"),
        ("obs.real", "is no column or function"),
        ("abs(obs)(1)", "may have only columns"),
        ("[obs]", "may have only columns"),
        ("obs +", "not a whole formula"),
        ("obs # - 1", "stray #"),
        ("abs(obs, 1)", "abs takes 1, not 2"),
        ("next(next(obs))", "cannot be put inside each other"),
        ("1 / (obs - 1)", "row 3 (position 1): `reward` '1 / (obs - 1)' is inf"),
        ("9^9^9^9", "is inf"),
        ("mode + 1", "'mode' holds labels"),
        ("mode == 'of'", "is never 'of'. Its labels are 'off', 'on'"),
        ("obs[1]", "has the entries [0] to [0]"),
        ("-" * 500 + "1", "nested over the limit"),
        ("1" * 3000, "over the limit of 2,000 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_formulas_are_refused(formula, words):
    with pytest.raises(InputError) as error:
        load_dataset(table(3, mode=["on", "off", "on"]), reward=formula)
    assert words in str(error.value)


def test_a_formula_never_looks_into_another_episode(cli, tmp_path):
    frame = table(episode=[1, 1, 2, 2, 3, 3], done=[0, 0, 0, 1, 0, 0])
    assert load_dataset(frame, reward="next(obs)").rewards.tolist() == [1, 0, 3, 3, 5, 0]
    assert load_dataset(frame, reward="prev(obs)").rewards.tolist() == [0, 0, 2, 2, 4, 4]
    frame.write_csv(tmp_path / "a.csv")
    assert (
        cli("inspect", tmp_path / "a.csv", "--reward", "-obs", "--json").json["return_mean"] == -5
    )


def test_time_sorts_and_cuts_at_gaps():
    frame = table(t=[0.0, 1.1, 2, 4, 5, 6])[[3, 0, 5, 1, 4, 2]]
    data = load_dataset(frame, time="t")
    assert pairs(data) == [(0, 1), (1, 2), (3, 4), (4, 5)] and warned(data, "1 gap of over 1.5")
    assert load_dataset(frame, time="t", max_gap=2).num_episodes == 1
    assert warned(
        load_dataset(table(t=[0.0, 0.1, 0.2, 1.2, 2.2, 3.2]), time="t"), "unevenly spaced"
    )


@pytest.mark.parametrize("time", [None, "t"])
def test_interleaved_episodes_are_regrouped(time):
    data = load_dataset(table(episode=list("xyxyxy"), t=[0, 0, 1, 1, 2, 2]), time=time)
    assert pairs(data) == [(0, 2), (2, 4), (1, 3), (3, 5)] and warned(data, "regrouped")


@pytest.mark.parametrize(
    ("ids", "times", "lengths"),
    [
        (None, None, [3, 3]),
        ([1, 1, 2, 2, 3, 3], None, [2, 2, 2]),
        ([1, 1, 2, 1, 1, 2], None, [2, 1, 2, 1]),
        ([1, 2, 1, 2, 1, 2], [0, 0, 1, 1, 2, 2], [3, 3]),
        ([1] * 6, [0, 1, 2, 0, 1, 2], [3, 3]),
    ],
)
def test_a_file_is_an_episode_unless_a_column_says_otherwise(tmp_path, ids, times, lengths):
    frame = table(**{name: values for name, values in (("episode", ids), ("t", times)) if values})
    frame[:3].write_csv(tmp_path / "2.csv")
    frame[3:].select(frame.columns[::-1]).write_parquet(tmp_path / "10.parquet")
    data = load_dataset(tmp_path, time=times and "t")
    assert data.episode_lengths.tolist() == lengths and data.observations[0, 0] == 0


GAPPY = table(obs=[0, 1, None, 3, None, 5], episode=[1, 1, 1, 1, 2, 2])


def test_a_missing_value_is_an_error_by_default():
    with pytest.raises(InputError, match=r"row 4 .*column 'obs'.*2 rows in all.*`missing` split"):
        load_dataset(GAPPY)


def test_split_ends_the_episode_at_a_missing_value():
    data = load_dataset(GAPPY, missing="split")
    assert pairs(data) == [(0, 1)] and data.episode_lengths.tolist() == [2, 1, 1]
    assert warned(data, "Dropped 2 rows")


def test_hold_fills_forward_within_an_episode():
    data = load_dataset(GAPPY, missing="hold")
    assert pairs(data) == [(0, 1), (1, 1), (1, 3)] and data.observations[-1, 0] == 5
    assert warned(data, "1 in obs")


def test_a_row_that_lacks_only_its_action_is_still_a_next_observation():
    data = load_dataset(table(3, action=[0.1, 0.2, None]), missing="split", reward="next(obs)")
    assert pairs(data) == [(0, 1), (1, 2)] and data.rewards.tolist() == [1, 2]


def test_missing_episode_ids():
    merged = table(episode=["a", None, "a", "b", None, "b"])
    assert load_dataset(merged, missing="hold").episode_lengths.tolist() == [3, 3]
    assert pairs(load_dataset(merged, missing="split")) == []


def test_an_empty_column_is_refused():
    with pytest.raises(InputError, match="'obs' has no values"):
        load_dataset(table(2, obs=[None, None]))


@pytest.mark.parametrize(
    ("cells", "options", "space"),
    [
        ([0, 100, 0], {}, "discrete (0, 100)"),
        (["TRUE", "no"], {}, "discrete (0, 1)"),
        (["0.0", "100.0"], {}, "continuous [1] in [0, 100]"),
        (range(101), {}, "continuous [1] in [0, 100]"),
        ([0, 100], {"action_bounds": (0, 200)}, "continuous [1] in [0, 200]"),
        ([0.5, 2], {"categorical": "action"}, "discrete (0.5, 2.0)"),
    ],
)
def test_whole_numbers_are_choices_only_if_few_and_without_a_point(tmp_path, cells, options, space):
    (tmp_path / "a").write_text("obs,action\n" + "".join(f"1.5,{cell}\n" for cell in cells))
    assert str(load_dataset(tmp_path / "a", **options).action_space) == space


MODES = ["Auto", "auto", "hand 10", "hand 9"]
LABELLED = table(4, mode=MODES, gear=[3, 1, 3, 7], action=["off", "2", "1", "1"])


def test_categories():
    data = load_dataset(LABELLED, observations=["mode", "gear"], categorical=["action", "gear"])
    assert data.labels == {
        "mode": ("Auto", "auto", "hand 9", "hand 10"),
        "action": ("1", "2", "off"),
    }
    assert str(data.observation_space) == "{gear: discrete (1, 3, 7), mode: discrete (0, 1, 2, 3)}"
    assert warned(data, "'Auto' and 'auto' are different categories")


@pytest.mark.parametrize(
    ("frame", "options", "words"),
    [
        (LABELLED, {}, r"'off' is not a number\. Mend it, or give `categorical`"),
        (LABELLED, {"env": "CartPole-v1", "categorical": "action"}, "has labels in 'action'"),
        (LABELLED, {"categorical": ["action", "gear"]}, "'gear' is no observation or action"),
        (table(1001, obs=[f"note {i}" for i in range(1001)]), {}, "too many for categories"),
    ],
)
def test_bad_categories_are_refused(frame, options, words):
    with pytest.raises(InputError, match=words):
        load_dataset(frame, **options)


def test_an_observation_and_its_next_value_share_their_codes():
    data = load_dataset(table(2, obs=["c", "b"], next_obs=["b", "a"]))
    labels = data.labels["obs"]
    assert [(labels[int(a)], labels[int(b)]) for a, b in pairs(data)] == [("c", "b"), ("b", "a")]


def test_inspect_offers_a_command_that_runs(cli, tmp_path):
    names = "Stamp", "Batch", "it's $(hot)", "\x1b[31mred", "Pump (%)"
    rows = (f"2026-01-01 00:00:0{i},{i // 4},{i}.5,{'' if i == 2 else i},{i}.25" for i in range(8))
    (tmp_path / "my log.csv").write_text("\n".join([",".join(names), *rows]))
    result = cli("inspect", tmp_path / "my log.csv")
    assert result.status == 0 and "\x1b" not in result.out and "Pump (%)" in result.out
    command = shlex.split(cli("inspect", tmp_path / "my log.csv", "--json").json["command"])
    summary = cli(*command[1:], "--json").json
    roles = {column["name"]: column["role"] for column in summary["columns"]}
    assert roles == {names[2]: "observation", names[3]: "observation", names[4]: "action"}
    assert summary["episodes"] == 3
    train = "train", "iql", "--out", tmp_path / "run", "--data"
    cli(*train, tmp_path / "my log.csv").assert_refused("--observations COLUMN", "'Stamp'")
    cli(*train, *command[2:]).assert_refused("--reward FORMULA")


ROW = st.tuples(
    st.integers(0, 2), st.booleans(), st.sampled_from([1, 1, 1, 3]), st.sampled_from("....oa")
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(ROW, min_size=2, max_size=12), st.booleans(), st.randoms(use_true_random=False))
def test_no_transition_crosses_an_end_a_gap_or_a_hole(rows, timed, rng):
    clocks, records, latest, expected = [0, 0, 0], [], {}, set()
    for number, (episode, done, wait, hole) in enumerate([(0, False, 1, "."), *rows]):
        clocks[episode] += wait
        before = latest.get(episode)
        if before is not None and hole != "o" and not (timed and wait > 1):
            expected.add((before, "end" if done and hole == "a" else number))
        latest[episode] = number if hole not in "oa" and not done else None
        if done and hole not in "oa":
            expected.add((number, "end"))
        values = None if hole == "o" else float(number), None if hole == "a" else 0.5
        records.append((*values, done, episode, clocks[episode]))
    if timed:
        rng.shuffle(records)
    frame = pl.DataFrame(records, ["obs", "action", "done", "episode", "t"], orient="row")
    timing = {"time": "t", "max_gap": 1.5} if timed else {}
    assert set(pairs(load_dataset(frame, missing="split", **timing))) == expected
