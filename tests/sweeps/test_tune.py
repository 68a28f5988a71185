"""`offbeat tune`."""

import json
import os
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import PLANT, counting_logs, tank_file, tank_logs
from pi_loop import TRUTH, Loop
from plants import valve_logs
from sweep_helpers import command, results

import offbeat
import offbeat.sweeps.tune as tuning
from offbeat.data.dataset import episodes_of
from offbeat.sweeps.trials import TrialChecker

QUICK = "--steps", 1500, "--estimate-steps", 1000, "--discount", 0.8, "--hidden", 16, 16
QUICK += "--batch-size", 64, "--workers", 1, "--history", 1, "--env", PLANT
# For workers that train for long.
OPTIMISED = os.environ.get("XLA_FLAGS", "").replace("optimization_level=0", "optimization_level=2")


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    """A search among three candidates that ran out of time after the first, and was resumed."""
    folder = tmp_path_factory.mktemp("search")
    np.savez(folder / "tank.npz", **tank_logs(200))
    out = folder / "out"
    tune = "tune", "--out", out, *QUICK, "--data", folder / "tank.npz"
    with pytest.MonkeyPatch.context() as patch:  # each candidate is compiled anew
        patch.setattr(tuning, "CONTINUOUS_CANDIDATES", tuning.CONTINUOUS_CANDIDATES[:3])
        patch.setenv("XLA_FLAGS", OPTIMISED)
        hurried = command(*tune, "--minutes", 0.001, "--json").json
        written = (out / "iql/estimate.json").stat().st_mtime_ns
        resumed = command("resume", out)
    return SimpleNamespace(out=out, tune=tune, hurried=hurried, written=written, resumed=resumed)


def test_it_stops_on_time(search):
    assert [row["why"] for row in search.hurried["candidates"][1:]] == ["out of time"] * 2


def test_its_json_keys(search):
    assert search.hurried.keys() >= {"policy", "recommended", "beats_logs", "verdict", "warnings"}


def test_resuming_finishes_the_candidates_and_repeats_none(search):
    assert [row["status"] for row in results(search.out)] == ["finished"] * 3
    assert (search.out / "iql/estimate.json").stat().st_mtime_ns == search.written


def test_it_picks_a_policy_that_beats_the_logs(search):
    best, *_, worst = results(search.out)
    assert worst["candidate"] == "bc"
    assert float(best["gain_low"]) > max(0, float(worst["gain_high"]))
    assert offbeat.evaluate(search.out, env=PLANT, episodes=30).return_mean > -5  # logs: -11.5


def test_it_says_what_it_recommends(search):
    assert "credibly beats the logs" in search.resumed.out
    assert "is recommended" in (search.out / "report.html").read_text()


def test_the_policy_names_the_users_logs_and_not_the_copy(search):
    assert offbeat.load_policy(search.out).provenance["data"]["files"] == ["tank.npz"]


def test_report_leaves_its_page_alone(cli, search):
    cli("report", search.out).assert_refused("tune's own page")


@pytest.mark.parametrize(
    ("flags", "words"), [(("--history", 2), "--history"), (("--seed", 1), "began with --seed 0")]
)
def test_it_is_not_resumed_with_other_flags(cli, search, flags, words):
    cli(*search.tune, *flags).assert_refused(words)


def test_it_is_not_resumed_on_other_logs(cli, search, tmp_path):
    cli(*search.tune[:-1], tank_file(tmp_path)).assert_refused("other logs")


@pytest.fixture(scope="module")
def on_pi_logs(tmp_path_factory):
    """The folder and the result of a search between BC and DPC, listed in that order."""
    out = tmp_path_factory.mktemp("pi")
    kept = [one for one in tuning.CONTINUOUS_CANDIDATES if one[0] in ("bc", "dpc") and not one[1]]
    settings = {"steps": 5000, "hidden": (8,), "batch_size": 32, "exogenous": ["weather", "target"]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuning, "CONTINUOUS_CANDIDATES", kept)
        patch.setenv("XLA_FLAGS", OPTIMISED)
        found = offbeat.tune(
            Loop(episodes=40).data(), out=out, workers=1, progress=False, **settings
        )
        return SimpleNamespace(out=out, found=found, resumed=command("resume", out))


def test_on_a_pis_logs_dpc_goes_first(on_pi_logs):
    assert list(json.loads((on_pi_logs.out / "runs.json").read_text())["runs"]) == ["dpc", "bc"]


def test_on_a_pis_logs_dpc_wins_by_the_models_verdict(on_pi_logs):
    found = on_pi_logs.found
    assert found.recommended == "dpc" and "and the present controller" in found.verdict
    assert [row["verdict"] == "better" for row in found.candidates] == [True, False]
    assert TRUTH.ratios(found.policy)[0] < 0.8
    assert "reward a step" in on_pi_logs.resumed.out


def test_exogenous_names_reach_dpc(on_pi_logs):
    assert offbeat.Run(on_pi_logs.out / "dpc").config["exogenous"] == ["weather", "target"]


def test_a_misspelt_exogenous_name_is_refused_before_any_writing(tmp_path):
    with pytest.raises(offbeat.InputError, match="Did you mean weather"):
        offbeat.tune(Loop(episodes=40).data(), out=tmp_path / "out", exogenous="wether")
    assert not (tmp_path / "out").exists()


@pytest.fixture
def planned(tmp_path, monkeypatch):
    """Gives the trials that `tune` would run on some arrays, in `tmp_path`."""

    def stop(trials, *_, **__):
        raise StopIteration(trials)

    def trials_for(logs):
        monkeypatch.setattr(tuning, "run_trials", stop)
        with pytest.raises(StopIteration) as stopped:
            offbeat.tune(offbeat.Dataset.from_arrays(**logs), out=tmp_path)
        return stopped.value.value

    return trials_for


def one_long_log():
    return {name: tank_logs()[name] for name in ("observations", "actions", "rewards")}


@pytest.mark.parametrize(("logs", "more"), [(one_long_log, {"rebrac", "dpc"}), (valve_logs, set())])
def test_every_candidate_fits_its_kind_of_actions(planned, tmp_path, logs, more):
    trials = planned(logs())
    TrialChecker(trials, tmp_path, remote=False, progress=False)
    assert {trial.config.algorithm.name for trial in trials} == {"bc", "iql", "cql", *more}
    assert any(trial.config.data.history for trial in trials)
    assert len(trials[0].ope.held_out) == 6  # the long log is cut into 30 episodes


def test_no_candidate_is_trained_on_an_episode_that_it_is_evaluated_on(planned):
    trials = planned(tank_logs(200))
    [(logs, held_out, training)] = {(t.ope.logs, t.ope.held_out, t.config.run.data) for t in trials}
    whole, trained = offbeat.load_dataset(logs), offbeat.load_dataset(list(training))
    assert len(held_out) == 40 and trained.num_episodes == 160
    episodes = np.split(whole.observations, np.cumsum(whole.episode_lengths)[:-1])
    seen = [np.isin(episode, trained.observations).any() for episode in episodes]
    assert seen == [number not in held_out for number in range(200)]


@pytest.mark.parametrize(
    ("length", "given", "wanted"),
    [(200, None, 0.99), (600, None, 0.995), (5000, None, 0.997), (600, 0.5, 0.5)],
)
def test_long_episodes_are_evaluated_with_a_higher_discount(length, given, wanted):
    data = episodes_of(offbeat.Dataset.from_arrays(**counting_logs(length)))
    assert tuning.ope_discount(data, tuning.TuneSettings(discount=given)) == wanted


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", ["--data DATA is required"]),
        ("--data tank.npz", ["needs rewards"]),
        ("--data few.npz", ["only 5 episodes", "--stretch"]),
        ("--data few.npz --minutes 0", ["--minutes"]),
    ],
)
def test_refusals(cli, tmp_path, monkeypatch, flags, words):
    monkeypatch.chdir(tmp_path)
    tank_file(tmp_path, rewards=None)
    np.savez("few.npz", **tank_logs(5))
    cli("tune", "--out", "out", *flags.split()).assert_refused(*words)
    assert not (tmp_path / "out").exists()
