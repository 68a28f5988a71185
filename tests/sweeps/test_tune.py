"""`offbeat tune`."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
from crowds import results
from helpers import PLANT, counting_logs, tank_data, tank_file, tank_logs
from pi_loop import TRUTH, Loop
from plants import valve_logs

import offbeat
import offbeat.sweeps.tune as tuning
from offbeat.data.dataset import episodes_of
from offbeat.sweeps.recommendation import recommend
from offbeat.sweeps.runner import check_all
from offbeat.sweeps.trials import Outcome

QUICK = "--steps", 1500, "--estimate-steps", 1000, "--discount", 0.8, "--hidden", 16, 16
QUICK += "--batch-size", 64, "--workers", 1


def test_it_stops_on_time_goes_on_and_picks_a_policy_that_beats_the_logs(
    cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(tuning, "_CONTINUOUS", tuning._CONTINUOUS[:3])  # each is compiled anew
    np.savez(tmp_path / "tank.npz", **tank_logs(200))
    out = tmp_path / "out"
    tune = "tune", "--data", tmp_path / "tank.npz", "--env", PLANT, "--out", out, *QUICK
    tune += "--history", 1
    hurried = cli(*tune, "--minutes", 0.001, "--json").json
    assert [row["why"] for row in hurried["candidates"][1:]] == ["out of time"] * 2
    assert hurried.keys() >= {"policy", "recommended", "beats_logs", "verdict", "warnings"}
    first = (out / "iql/estimate.json").stat().st_mtime_ns

    result = cli("resume", out)
    assert (
        "credibly beats the logs" in result.out
        and (out / "iql/estimate.json").stat().st_mtime_ns == first
    )
    rows = results(out)
    assert rows[-1]["candidate"] == "bc" and float(rows[0]["gain_low"]) > max(
        0, float(rows[-1]["gain_high"])
    )
    assert offbeat.evaluate(out, env=PLANT, episodes=30).return_mean > -5  # the logs have -11.5
    assert offbeat.load_policy(out).provenance["data"]["files"] == ["tank.npz"]
    assert "is recommended" in (out / "report.html").read_text()

    # No candidate has seen an episode that it is judged from.
    whole, trained = (
        offbeat.load_dataset(out / name) for name in (tuning.LOGS_FILE, tuning.TRAINING_FILE)
    )
    held_out = tuning._split(episodes_of(whole), tuning.TuneSettings())[1]
    assert len(held_out) == 40 and trained.num_episodes == 160
    assert not np.isin(
        whole.observations[episodes_of(whole).first_rows()[held_out]], trained.observations
    ).any()

    cli("report", out).assert_refused("tune's own page")
    cli(*tune, "--history", 2).assert_refused("--history")
    cli(*tune, "--seed", 1).assert_refused("began with --seed 0")
    tank_file(tmp_path)
    cli(*tune).assert_refused("other logs")


def test_the_ranking_is_pessimistic_and_says_when_nothing_is_credible(tmp_path, caplog):
    run = offbeat.train(
        offbeat.BC(hidden=(16, 16)), data=tank_data(), steps=0, out=tmp_path / "bc", progress=False
    )

    def choose(**gains):
        for name, (low, high, trusted) in gains.items():
            middle, warnings = (low + high) / 2, [] if trusted else ["Do not trust it: far."]
            estimate = offbeat.Estimate(
                middle, (low, high), 0, (low, high), 0.9, 9, 0, 0, 0, trusted, warnings
            )
            if name != "bc":
                shutil.copytree(run.path, tmp_path / name, dirs_exist_ok=True)
            (tmp_path / name / "estimate.json").write_text(json.dumps(dataclasses.asdict(estimate)))
        outcomes = dict.fromkeys(gains, Outcome("finished")) | {"x": Outcome("diverged", "=NaN")}
        return recommend(outcomes, tmp_path, {}, 45)

    found = choose(bold=(1, 99, True), wild=(50, 60, False), safe=(2, 3, True), bc=(-1, 1, True))
    assert [row["candidate"] for row in found.candidates] == ["safe", "bold", "bc", "wild", "x"]
    assert found.beats_logs and found.recommended == "safe"
    found = choose(bold=(-0.5, 99, True), wild=(50, 60, False), bc=(-1, 1, True))
    assert not found.beats_logs and found.verdict.startswith("Nothing credibly beats the logs")
    found = choose(wild=(50, 60, False), bc=(1, 2, False))
    assert not found.beats_logs and found.recommended == "wild"
    assert "Keep the present controller" in found.verdict and "not for the plant" in found.verdict
    assert found.policy and "Do not deploy it" in caplog.text
    assert choose(bc=(50, 60, False), wild=(1, 2, False)).recommended == "wild"


def test_on_a_pis_logs_dpc_goes_first_and_wins_by_the_models_verdict(cli, tmp_path, monkeypatch):
    kept = [one for one in tuning._CONTINUOUS if one[0] in ("bc", "dpc") and not one[1]]
    monkeypatch.setattr(tuning, "_CONTINUOUS", kept)
    data = Loop(episodes=40).data()
    assert [name for name, *_ in tuning._candidates(episodes_of(data))] == ["dpc", "bc"]
    with pytest.raises(offbeat.InputError, match="Did you mean weather"):
        offbeat.tune(data, out=tmp_path, exogenous="wether")
    settings = {"steps": 5000, "hidden": (8,), "batch_size": 32, "exogenous": ["weather", "target"]}
    found = offbeat.tune(data, out=tmp_path, workers=1, progress=False, **settings)
    assert found.recommended == "dpc" and "and the present controller" in found.verdict
    assert [row["verdict"] == "better" for row in found.candidates] == [True, False]
    assert TRUTH.ratios(found.policy)[0] < 0.8
    assert offbeat.Run(tmp_path / "dpc").config["exogenous"] == ["weather", "target"]
    assert "reward a step" in cli("resume", tmp_path).out


def test_every_candidate_fits_its_kind_of_actions_and_one_long_log_is_cut(tmp_path, monkeypatch):
    def checked(orders, out, *_, **__):
        check_all(orders, out, remote=False, progress=False)
        assert any(order.config.data.history for order in orders)
        raise StopIteration({order.config.algorithm.name for order in orders}, orders[0].assessment)

    monkeypatch.setattr(tuning, "conducted", checked)
    long = {name: tank_logs()[name] for name in ("observations", "actions", "rewards")}
    for name, logs, algorithms in ("a", long, {"rebrac", "dpc"}), ("b", valve_logs(), set()):
        with pytest.raises(StopIteration) as stop:
            offbeat.tune(offbeat.Dataset.from_arrays(**logs), out=tmp_path / name)
        assert stop.value.args[0] == {"bc", "iql", "cql", *algorithms}
        assert len(stop.value.args[1].held_out) == 6


@pytest.mark.parametrize(
    ("length", "given", "wanted"),
    [(200, None, 0.99), (600, None, 0.995), (5000, None, 0.997), (600, 0.5, 0.5)],
)
def test_long_episodes_are_judged_farther_ahead(length, given, wanted):
    data = offbeat.Dataset.from_arrays(**counting_logs(length))
    assert (
        tuning._judging_discount(episodes_of(data), tuning.TuneSettings(discount=given)) == wanted
    )


def test_refusals(cli, tmp_path):
    tune = "tune", "--out", tmp_path / "out", "--data"
    cli(*tune[:-1]).assert_refused("--data DATA is required")
    cli(*tune, tank_file(tmp_path, rewards=None)).assert_refused("needs rewards")
    np.savez(tmp_path / "few.npz", **tank_logs(5))
    cli(*tune, tmp_path / "few.npz").assert_refused("only 5 episodes", "--stretch")
    cli(*tune, tmp_path / "few.npz", "--minutes", 0).assert_refused("--minutes")
    assert not (tmp_path / "out").exists()
