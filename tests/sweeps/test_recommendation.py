"""How `tune` ranks its candidates, and what it says of the first."""

import dataclasses
import json
import shutil

import pytest
from helpers import tank_data

import offbeat
from offbeat.sweeps.recommendation import recommend
from offbeat.sweeps.trials import FINISHED, TrialResult


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("bc")
    algorithm = offbeat.BC(hidden=(16, 16))
    return offbeat.train(algorithm, data=tank_data(), steps=0, out=out, progress=False)


@pytest.fixture
def choose(run, tmp_path):
    """Recommends among a diverged candidate and others with these (low, high, trusted) gains."""

    def among(**gains):
        for name, (low, high, trusted) in gains.items():
            middle, warnings = (low + high) / 2, [] if trusted else ["Do not trust it: far."]
            estimate = offbeat.Estimate(
                middle, (low, high), 0, (low, high), 0.9, 9, 0, 0, 0, trusted, warnings
            )
            shutil.copytree(run.path, tmp_path / name)
            (tmp_path / name / "estimate.json").write_text(json.dumps(dataclasses.asdict(estimate)))
        results = dict.fromkeys(gains, FINISHED) | {"x": TrialResult("diverged", "=NaN")}
        return recommend(results, tmp_path, {}, 45)

    return among


def test_the_ranking_is_pessimistic(choose):
    found = choose(bold=(1, 99, True), wild=(50, 60, False), safe=(2, 3, True), bc=(-1, 1, True))
    assert [row["candidate"] for row in found.candidates] == ["safe", "bold", "bc", "wild", "x"]
    assert found.beats_logs and found.recommended == "safe"


def test_a_gain_whose_interval_holds_zero_is_not_credible(choose):
    found = choose(bold=(-0.5, 99, True), wild=(50, 60, False), bc=(-1, 1, True))
    assert not found.beats_logs and found.verdict.startswith("Nothing credibly beats the logs")


def test_a_policy_that_only_ranks_first_warns_against_deploying_it(choose, caplog):
    found = choose(wild=(50, 60, False), bc=(1, 2, False))
    assert not found.beats_logs and found.recommended == "wild"
    assert "Keep the present controller" in found.verdict and "not for the plant" in found.verdict
    caplog.clear()
    assert "caution" in found.policy.provenance and "Do not deploy it" in caplog.text


def test_without_a_verdict_behaviour_cloning_comes_last(choose):
    assert choose(bc=(50, 60, False), wild=(1, 2, False)).recommended == "wild"
