"""Safety limits: their excess, and what the forecast and the verdict make of them."""

import itertools

import numpy as np
import polars as pl
import pytest
from pi_loop import FLAGS, NAMES, PI, ROLES, TRUTH, Loop, linear_policy, model_of

import offbeat
from offbeat import InputError
from offbeat.dynamics.limits import FAR, SafetyLimit, logged_warnings, safety_limits
from offbeat.dynamics.simulation import TRAINING
from offbeat.evaluation.ope.estimator import Estimator

USUAL = Loop(episodes=36, dither=1, manual=0.005)
ROWS = np.array([[[1, 0, 0]], [[5, 2, 1]], [[8, 0, 0]]], float)  # before, at and after a step


@pytest.mark.parametrize(
    ("text", "excess"),
    [
        ("T <= 3", 2),
        ("3 >= T", 2),
        ("T ≤ 3", 2),
        ("T =< 3", 2),
        ("T >= 3", -2),
        ("T < 5", 1e-30),
        ("T <= 5", 0),
        ("6 <= T <= 9", 1),
        ("next(T) - T <= 1", 2),
        ("abs(T - prev(T)) <= 1", 3),
        ("T <= 9 and Flow <= 1", 1),
        ("T <= 1 or Flow <= 1", 1),
        ("not T > 4", 1),
        ("Pump == 'off' or Flow >= 3", 1),
        ("Pump == 'on' or Flow >= 3", -FAR),
        ("not (Pump == 'on' and Flow > 1.5)", 0.5),
        ("(T > 4) * Flow <= 0.5", 1.5),
    ],
)
def test_the_excess(text, excess):
    limit = SafetyLimit(text, ("T", "Flow", "Pump"), (("Pump", ("off", "on")),))
    assert limit(ROWS) == pytest.approx([excess], abs=0)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("level", "no limit that can be measured"),
        ("level == 3", "no limit that can be measured"),
        ("level <= 50 and valve == 3", "no limit that can be measured"),
        ("levle <= 3", "keep.*'levle' is no column.*level.*only the columns of"),
        ("target <= 50", "no action can affect.*only exogenous columns: target"),
        ("1 < 2", "no action can affect.*no column"),
        ("next(valve) <= 50", "reads the next action"),
        ("level <= 0", "in 100% of their steps.*cannot be met"),
    ],
)
def test_refusals(text, words):
    diagnosis = model_of(USUAL)._fitted.diagnosis
    with pytest.raises(InputError, match=words):
        logged_warnings(safety_limits([text], diagnosis), diagnosis.logs, to_learn=True)


def test_the_doubt_is_about_the_sensors_noise_and_none_for_an_action():
    model = model_of(USUAL)._fitted
    reading, action = (
        limit.doubt(model.simulator(TRAINING), model.diagnosis.logs.known, 1)
        for limit in safety_limits(["2 * level <= 100", "valve <= 60"], model.diagnosis)
    )
    assert 2 * USUAL.noise < reading < 4 * USUAL.noise and action < 1e-9


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    model_of(USUAL).save(folder := tmp_path_factory.mktemp("model"))
    return folder


def test_the_forecast_is_true_and_a_policy_that_breaks_a_limit_more_is_not_better(model):
    """Twice the gain tracks better, but opens the valve further."""
    keep = "valve <= 65", "abs(level - target) <= 3", "level >= 50"
    found = [
        offbeat.evaluate(linear_policy(2), data=USUAL.data(), model=model, keep=limits)
        for limits in (keep, keep[1], None)
    ]
    assert [one.verdict for one in found] == ["unclear", "better", "better"]
    assert "'valve <= 65'" in found[0].reason and "more than the present" in found[0].reason
    assert any("break --keep 'level >= 50' in 8" in w for w in found[0].warnings)
    assert found[2].limits is None
    for prefix, controller in ("", PI(2)), ("present_", PI()):
        rows, entry = TRUTH.run(controller), found[1].limits[0]
        excess = np.abs(rows[..., 0] - rows[..., 2]) - 3
        assert entry[f"{prefix}share"] == pytest.approx((excess > 0).mean(), rel=0.25)
        assert entry[f"{prefix}mean_excess"] == pytest.approx(excess[excess > 0].mean(), rel=0.25)


def test_a_run_hands_its_limits_to_evaluate_and_to_its_report(cli, model, tmp_path):
    USUAL.frame().write_csv(log := tmp_path / "log.csv")
    flags = "--data", log, *FLAGS, "--steps", 0, "--out", tmp_path / "run", "--keep", "level<52"
    assert "bc does not learn to respect --keep" in cli("train", "bc", *flags).err
    out = cli(
        "evaluate", tmp_path / "run", "--data", log, "--model", model, "--keep", "valve>=0"
    ).out
    assert "limit level<52" in out and "broken in no step (the present controller: in no" in out
    assert "level&lt;52" in (tmp_path / "run/report.html").read_text()
    cli(
        "train", "sac", "--env", "Pendulum-v1", *flags[-2:], "--out", tmp_path / "b"
    ).assert_refused("--keep needs logs")


def test_without_a_model_nothing_with_a_limit_is_better(monkeypatch):
    better = offbeat.Estimate(1, (1, 1), 0, (1, 1), 0.5, 20, 0, 0, 0, True, [])
    monkeypatch.setattr(Estimator, "_by_fqe", lambda *_: better)
    data = Loop(episodes=4, steady=True).data()
    plain, limited = (
        offbeat.evaluate(linear_policy(), data=data, keep=k) for k in (None, "valve<90")
    )
    assert (plain.verdict, limited.verdict, limited.trusted) == ("better", "unclear", False)
    assert "Only a plant model can forecast" in limited.reason


def test_a_limit_that_only_a_training_segment_comes_near_is_tested_there(tmp_path):
    """One episode has a high target, on whose way twice the gain opens the valve further."""
    controller, steps = PI(), itertools.count()

    def raised(seen):
        seen[0, 2] += 20 * (next(steps) > 100)
        return controller(seen)

    rows = Loop(episodes=36, dither=1).run(raised)
    frame = pl.DataFrame(rows.reshape(-1, 4), schema=[*NAMES, "valve"])
    data = offbeat.load_dataset(frame.with_columns(episode=np.arange(7200) // 200), **ROLES)
    offbeat.fit_model(data, steps=0).save(tmp_path)
    highest = rows[0, :, 3].max()
    assert rows[1:, :, 3].max() < highest - 15
    plain, limited = (
        offbeat.evaluate(linear_policy(2), data=data, model=tmp_path, keep=keep)
        for keep in (None, f"valve <= {highest - 3}")
    )
    assert (plain.verdict, limited.verdict) == ("better", "unclear")
    entry, logged = limited.limits[0], (rows[..., 3] > highest - 3).mean()
    assert entry["share"] > entry["present_share"] == pytest.approx(logged, rel=0.3)
