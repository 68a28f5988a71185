"""`offbeat evaluate --data`: how it reads logs, and what it refuses."""

import numpy as np
import polars as pl
import pytest
from families import TINY, untrained
from helpers import PLANT, SMALL_FLAGS, tank_file

import offbeat
from offbeat.evaluation.ope.alignment import matched
from offbeat.policy.batch import actions_at
from offbeat.policy.policy import params_of

QUICK = "--steps", 300, "--hidden", 16, 16, "--batch-size", 64, "--discount", 0.5
ROLES = {"observations": ["heat", "mode"], "actions": "fan", "reward": "-next(heat)"}


def oven(modes="abc"):
    rng = np.random.default_rng(0)
    columns = {"heat": rng.normal(20, 2, 200), "mode": rng.choice(list(modes), 200)}
    return pl.DataFrame(
        columns | {"fan": rng.choice(["low", "max"], 200), "episode": np.arange(200) // 10}
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("oven")
    oven().write_csv(folder / "oven.csv")
    data = offbeat.load_dataset(folder / "oven.csv", **ROLES, history=1)
    algorithm = offbeat.IQL(hidden=(16, 16), discount=0.75, beta=0)
    return offbeat.train(algorithm, data=data, steps=400, out=folder / "run", progress=False)


def test_tables_are_read_as_the_run_read_its_own(run, cli, tmp_path):
    same = cli("evaluate", run.path, "--data", run.config["data"], *QUICK[:-2], "--json").json
    assert same.keys() >= {"value", "interval", "logged_value", "warnings"}
    assert same["discount"] == 0.75 and same["logged_value"] == pytest.approx(-80, rel=0.05)
    oven().reverse().sort("episode", maintain_order=True).write_parquet(tmp_path / "later.parquet")
    other = cli("evaluate", run.path, "--data", tmp_path / "later.parquet", *QUICK)
    assert "policy's own --observations, --actions, --reward" in other.err
    assert "95%" in other.out and "does not cover" in other.out


def test_columns_labels_and_history_are_matched_by_name(run):
    # Without the label a, the logs have other codes than the policy.
    frame, policy = oven("bc").with_columns(spare=1.5), run.policy
    data = offbeat.load_dataset(frame, **ROLES | {"observations": ["spare", "mode", "heat"]})
    expected = []
    for step, row in enumerate(frame.iter_rows(named=True)):
        if step % 10 == 0:
            policy.reset()
        expected.append(policy.labels["fan"].index(policy(row)))
        policy.applied(row["fan"])
    assert (
        actions_at(params_of(policy), matched(policy, episodes_of(data)).observations)[
            :, 0
        ].tolist()
        == expected
    )
    assert len(set(expected)) == 2


def test_normalised_actions_get_the_policys_bounds(cli, tmp_path):
    actions = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    logs, flags = tank_file(tmp_path, actions=actions), ("--normalized-actions", "--env", PLANT)
    cli(
        "train", "bc", "--data", logs, *flags, *SMALL_FLAGS, "--steps", 0, "--out", tmp_path / "run"
    )
    assert (
        cli("evaluate", tmp_path / "run", "--data", logs, *QUICK, "--json").json["unsupported"]
        < 0.2
    )
    other = cli("evaluate", tmp_path / "run", "--data", logs.rename(tmp_path / "b.npz"), *QUICK)
    assert "Give that again" in other.err and "not to be trusted" in other.out


def test_refusals(run, cli, tmp_path):
    def evaluate(frame, *flags):
        frame.write_csv(tmp_path / "logs.csv")
        return cli("evaluate", run.path, "--data", tmp_path / "logs.csv", *flags)

    evaluate(oven("abz")).assert_refused("'mode' is 'z'", "'a', 'b', 'c'")
    evaluate(oven().with_columns(mode=1.5)).assert_refused("'mode' holds labels")
    evaluate(
        oven(), "--observations", "heat", "--actions", "fan", "--reward", "heat"
    ).assert_refused("the policy's observations are", "'mode'")
    evaluate(oven(), "--observations", "heat", "mode", "--actions", "fan").assert_refused("rewards")
    evaluate(oven(), "--episodes", 3).assert_refused("--episodes does nothing with --data")
    evaluate(oven(), "--discount", 1).assert_refused("--discount", "below 1")
    evaluate(oven(), "--env", PLANT).assert_refused("either --env")
    cli("evaluate", run.path).assert_refused("either --env")
    cli("evaluate", run.path, "--env", PLANT, "--stretch", 5).assert_refused("--stretch does")
    logs = tank_file(tmp_path)
    other = cli("evaluate", run.path, "--data", logs)
    assert other.status == 2 and "--reward. Give that again" in other.err
    assert "logs of the plant" in other.err.splitlines()[-1]
    kant = untrained(offbeat.Kant(**TINY), tmp_path)
    cli("evaluate", kant.path, "--data", logs).assert_refused("adapts", "--env FAMILY")
    cli("evaluate", tmp_path / "diayn", "--data", logs).assert_refused("--skill")
    assert cli("evaluate", tmp_path / "diayn", "--data", logs, "--skill", 1, *QUICK).status == 0


def test_other_logs_get_the_runs_reward_and_show_their_own_warnings(cli, tmp_path):
    rng = np.random.default_rng(0)
    columns = {"obs": rng.normal(size=200), "action": rng.normal(size=200), "reward": 1.0}
    for name in "a.csv", "b.csv":
        pl.DataFrame(columns | {"done": np.arange(200) % 10 == 9}).write_csv(tmp_path / name)
    flags = "--reward", "3 * reward", "--steps", 0, *SMALL_FLAGS, "--out", tmp_path / "run"
    assert cli("train", "bc", "--data", tmp_path / "a.csv", *flags).status == 0
    found = cli("evaluate", tmp_path / "run", "--data", tmp_path / "b.csv", *QUICK, "--json").json
    assert found["logged_value"] == pytest.approx(6 * (1 - 0.5**10))
    assert any("probably a time limit" in warning for warning in found["warnings"])
