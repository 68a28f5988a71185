"""`offbeat act`."""

import io

import numpy as np
import polars as pl
import pytest
from helpers import SMALL, tank_data, tank_file

import offbeat

ROLES = {"observations": ["Heat", "Mode"], "actions": "Fan", "time": "t"}


def oven(rows=60):
    rng = np.random.default_rng(0)
    columns = {"Heat": rng.normal(20, 2, rows).round(2), "Mode": rng.choice(["1", "x", "y"], rows)}
    times = np.arange(rows) + 100 * (np.arange(rows) >= 30)
    return pl.DataFrame(columns | {"Fan": rng.choice(["=low", "max"], rows), "t": times})


def train(data, out, steps=0):
    return offbeat.train(offbeat.BC(**SMALL), data=data, steps=steps, out=out, progress=False)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Trained until it gives both actions."""
    return train(offbeat.load_dataset(oven(), **ROLES), tmp_path_factory.mktemp("oven"), 400)


def test_every_row_and_cell_is_kept_and_no_text_becomes_a_formula(run, cli, tmp_path):
    notes = ["=cmd|' /C calc'!A0", "-5.5", "@SUM(A1)", "a, b", "+x", None] * 10
    frame = oven().with_columns(pl.Series("=note", notes))
    frame[59, "Heat"] = 500
    frame.write_csv(tmp_path / "in.csv")
    result = cli("act", run.path, tmp_path / "in.csv")
    found, wanted = pl.read_csv(io.StringIO(result.out)), run.policy(frame).tolist()
    assert found.columns == ["Heat", "Mode", "Fan", "t", "'=note", "policy_Fan", "familiar"]
    assert found["'=note"][:6].to_list() == [
        f"'{notes[0]}",
        "-5.5",
        "'@SUM(A1)",
        "a, b",
        "'+x",
        None,
    ]
    assert found["policy_Fan"].to_list() == [label.replace("=", "'=") for label in wanted]
    assert found["familiar"].to_list() == [True] * 59 + [False] and "1 of 60 rows" in result.err

    out = tmp_path / "out.parquet"
    assert cli("act", run.path, tmp_path / "in.csv", "--out", out, "--json").json["rows"] == 60
    typed = pl.read_parquet(out)
    assert typed["policy_Fan"].to_list() == wanted and typed["Heat"].equals(frame["Heat"])
    assert typed["=note"].to_list() == notes and len(set(wanted)) == 2
    cli("act", run.path, tmp_path / "in.csv", "--out", out).assert_refused("--overwrite")
    assert cli("act", run.path, out, "--out", out, "--overwrite").status == 0
    assert "policy_policy_Fan" in pl.read_parquet(out).columns


def test_conventional_names_and_a_decimal_comma(cli, tmp_path):
    data = tank_data()
    policy = train(data, tmp_path / "run").policy
    frame = pl.DataFrame({"obs_1": data.observations[:, 1], "obs_0": data.observations[:, 0]})
    frame.write_csv(tmp_path / "in.csv", separator=";", decimal_comma=True)
    cli("act", tmp_path / "run", tmp_path / "in.csv", "--out", tmp_path / "out.csv")
    found = pl.read_csv(tmp_path / "out.csv", separator=";", decimal_comma=True)
    np.testing.assert_allclose(found["action_0", "action_1"], policy(data.observations), atol=1e-5)

    frame.rename({"obs_0": "a", "obs_1": "b"}).write_csv(tmp_path / "in.csv")
    act = "act", tmp_path / "run", tmp_path / "in.csv"
    cli(*act).assert_refused("--observations", "'b', 'a'")
    cli(*act, "--observations", "a").assert_refused("hold 1 values", "takes 2")
    values = cli(*act, "--observations", "a", "b", "--json").json["values"]
    np.testing.assert_allclose(values["action_1"], found["action_1"], atol=1e-5)


@pytest.mark.parametrize("logged", [True, False])
def test_a_history_follows_the_times_and_any_logged_actions(logged, cli, tmp_path):
    policy = train(offbeat.load_dataset(oven(), **ROLES, history=2), tmp_path / "run").policy
    wanted = []
    for row in oven().iter_rows(named=True):
        if row["t"] == 130:
            policy.reset()
        wanted.append(policy(row))
        if logged:
            policy.applied(row["Fan"])
    oven().drop([] if logged else "Fan").reverse().write_parquet(tmp_path / "in.parquet")
    values = cli("act", tmp_path / "run", tmp_path / "in.parquet", "--json").json["values"]
    assert values["policy_Fan" if logged else "Fan"] == wanted[::-1]
    with pytest.raises(offbeat.InputError, match="steps in time"):
        policy(oven())


@pytest.fixture
def act(run, cli, tmp_path):
    def on_rows(text, *flags):
        (tmp_path / "in.csv").write_text(f"Line 4\nheat,mode\n{text}")
        return cli("act", run.path, tmp_path / "in.csv", *flags)

    return on_rows


def test_a_row_with_a_missing_value_gets_no_action_with_split(act):
    first, second = act("20.5,1\n,1\n", "--missing", "split", "--json").json["values"]["Fan"]
    assert first in ("=low", "max") and second is None


def test_a_missing_value_is_filled_forward_with_hold(act, run):
    actions = act("20.5,1\n,1\n", "--missing", "hold", "--json").json["values"]["Fan"]
    assert actions == [run.policy({"Heat": 20.5, "Mode": "1"})] * 2


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ("20.5,1\n,1\n", (), ("in.csv", "row 4", "'heat'", "--missing")),
        ("20.5,x\n21.5,z\n", (), ("row 4", "'mode'", "'z' is not one of '1', 'x', 'y'")),
        ("20.5,x\n", ("--time", "heat"), ("--time does nothing",)),
        ("20.5,x\n", ("--out", "a.xlsx"), ("ends in .csv",)),
    ],
)
def test_bad_rows_and_flags_are_refused(act, text, flags, words):
    act(text, *flags).assert_refused(*words)


def test_a_table_without_one_of_the_policys_columns_is_refused(run, cli, tmp_path):
    oven().drop("Mode").write_csv(tmp_path / "in.csv")
    cli("act", run.path, tmp_path / "in.csv").assert_refused("no column 'Mode'")


def test_a_file_that_is_no_table_is_refused(run, cli, tmp_path):
    cli("act", run.path, tank_file(tmp_path)).assert_refused("not one table")


def test_a_history_takes_normalised_actions_and_columns_named_in_any_order(cli, tmp_path):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({name: rng.uniform(-1, 1, 20) for name in ("a", "b", "u")})
    frame.write_csv(tmp_path / "in.csv")
    roles = {"observations": ["a", "b"], "actions": "u", "action_bounds": (0, 10), "history": 1}
    data = offbeat.load_dataset(tmp_path / "in.csv", **roles, normalized_actions=True)
    policy, wanted = train(data, tmp_path / "run").policy, []
    for row in frame.iter_rows(named=True):
        wanted.append(policy(row)[0])
        policy.applied([5 + 5 * row["u"]])

    def act(name, *flags):
        return cli("act", tmp_path / "run", tmp_path / name, "--json", *flags)

    frame.write_csv(tmp_path / "new.csv")
    assert "Give that again" in act("new.csv").err
    for result in act("in.csv", "--observations", "b", "a"), act("new.csv", "--normalized-actions"):
        np.testing.assert_allclose(result.json["values"]["policy_u"], wanted, atol=1e-5)


def test_parquet_keeps_codes_as_text_and_whole_numbers_whole(run, cli, tmp_path):
    (tmp_path / "in.csv").write_text("Heat,Mode,v,lot,n\n20.5,x,1.1,12E3,7\n21,y,1.10,13E3,8\n")
    cli("act", run.path, tmp_path / "in.csv", "--out", tmp_path / "out.parquet")
    found = pl.read_parquet(tmp_path / "out.parquet")
    assert found.row(1)[:5] == (21.0, "y", "1.10", "13E3", 8) and found["n"].dtype == pl.Int64
