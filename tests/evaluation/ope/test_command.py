"""`offbeat evaluate --data`: how it reads logs, and what it refuses."""

import numpy as np
import polars as pl
import pytest
from families import TINY, untrained, untrained_skills
from helpers import PLANT, SMALL_FLAGS, tank_file

import offbeat
from offbeat.data.dataset import episodes_of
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


@pytest.mark.parametrize(
    ("frame", "flags", "words"),
    [
        (oven("abz"), "", ["'mode' is 'z'", "'a', 'b', 'c'"]),
        (oven().with_columns(mode=1.5), "", ["'mode' holds labels"]),
        (
            oven(),
            "--observations heat --actions fan --reward heat",
            ["the policy's observations are", "'mode'"],
        ),
        (oven(), "--observations heat mode --actions fan", ["rewards"]),
        (oven(), "--episodes 3", ["--episodes does nothing with --data"]),
        (oven(), "--discount 1", ["--discount", "below 1"]),
        (oven(), f"--env {PLANT}", ["either --env"]),
    ],
)
def test_bad_logs_and_flags_are_refused(frame, flags, words, run, cli, tmp_path):
    frame.write_csv(logs := tmp_path / "logs.csv")
    cli("evaluate", run.path, "--data", logs, *flags.split()).assert_refused(*words)


@pytest.mark.parametrize(
    ("flags", "words"), [((), "either --env"), (("--env", PLANT, "--stretch", 5), "--stretch does")]
)
def test_what_needs_logs_is_refused_without_them(flags, words, run, cli):
    cli("evaluate", run.path, *flags).assert_refused(words)


def test_another_plants_logs_are_refused(run, cli, tmp_path):
    other = cli("evaluate", run.path, "--data", tank_file(tmp_path))
    assert other.status == 2 and "--reward. Give that again" in other.err
    assert "logs of the plant" in other.err.splitlines()[-1]


def test_a_policy_that_adapts_is_refused(cli, tmp_path):
    kant = untrained(offbeat.Kant(**TINY), tmp_path)
    result = cli("evaluate", kant.path, "--data", tank_file(tmp_path))
    result.assert_refused("adapts", "--env FAMILY")


def test_a_policy_with_skills_needs_one_named(cli, tmp_path):
    command = "evaluate", untrained_skills(tmp_path).path, "--data", tank_file(tmp_path)
    cli(*command).assert_refused("--skill")
    assert cli(*command, "--skill", 1, *QUICK).status == 0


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
