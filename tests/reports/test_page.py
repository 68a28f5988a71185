"""Pages of datasets, plant models and estimates, from logs whose names look like markup."""

import shutil
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from pi_loop import Loop
from sweep_helpers import command

import offbeat

MARKUP = "</svg><img src=//127.0.0.1:9/x onerror=alert(1)>{{7*7}}"
ROLES = "--observations", MARKUP, "--actions", "<b>fan"


@pytest.fixture
def logs(tmp_path):
    rng = np.random.default_rng(0)
    columns = {MARKUP: rng.normal(size=50), "<b>fan": rng.choice(["<i>", "a\u202eb"], 50)}
    pl.DataFrame(columns | {"reward": 1.0, "<u>": 0}).write_csv(tmp_path / "<x>.csv")
    return tmp_path / "<x>.csv"


def test_a_datasets_page_needs_the_roles_of_its_columns(cli, logs, tmp_path):
    cli("inspect", logs, "--report", tmp_path / "data.html").assert_refused("--observations")


def test_users_text_stays_text_on_a_datasets_page(cli, look, logs, tmp_path):
    assert cli("inspect", logs, *ROLES, "--report", tmp_path / "data.html").status == 0
    text, charts = look(tmp_path / "data.html")
    assert {MARKUP, "<b>fan", "Return"} <= set(charts) and "<u>" in text and "\u202e" not in text


def test_users_text_stays_text_on_a_runs_page(cli, look, logs, tmp_path):
    cli("train", "bc", "--data", logs, *ROLES, "--steps", 0, "--out", tmp_path / "<run>")
    text, charts = look(tmp_path / "<run>/report.html")
    assert MARKUP in text and "<run>" in text and "<b>fan" in charts


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    """A plant model, and an untrained policy that was evaluated with it."""
    folder = tmp_path_factory.mktemp("evaluated")
    logs, model, run = folder / "log.csv", folder / "model", folder / "run"
    Loop().frame().rename({"level": MARKUP}).write_csv(logs)
    flags = "--data", logs, "--observations", MARKUP, "weather", "target", "--actions", "valve"
    flags += "--action-bounds", 0, 100, "--reward", f"-abs(next(`{MARKUP}`) - target)", "--steps", 0
    command("model", *flags, "--out", model)
    command("train", "bc", *flags, "--out", run)
    before = shutil.copy(run / "report.html", folder / "before.html")
    estimate = command("evaluate", run, "--data", logs, "--model", model, "--json").json
    return SimpleNamespace(flags=flags, model=model, run=run, before=before, estimate=estimate)


def test_a_models_page_has_its_step_responses(evaluated, look):
    assert f"valve → {MARKUP}" in look(evaluated.model / "report.html")[1]


def test_an_estimate_gives_the_runs_page_its_conclusion(evaluated, look):
    assert "has not been measured" in look(evaluated.before)[0]
    text = look(evaluated.run / "report.html")[0]
    assert evaluated.estimate["verdict"] == "worse"
    assert "forecast to do worse than the present controller" in text


def test_an_estimate_adds_trends_and_step_responses(evaluated, look):
    text, charts = look(evaluated.run / "report.html")
    assert {MARKUP, "valve", f"{MARKUP} after a step in target"} <= set(charts)
    assert all(word in text for word in ("overshoot", "settling time", "dead time", "travel"))


def test_a_page_that_is_written_again_keeps_the_estimate(evaluated, tmp_path):
    page = offbeat.report(evaluated.run, out=tmp_path / "again.html")
    assert "forecast to do worse" in page.read_text()


def test_a_run_that_is_overwritten_loses_the_estimate(evaluated, cli, look, tmp_path):
    run = shutil.copytree(evaluated.run, tmp_path / "run")
    cli("train", "bc", *evaluated.flags, "--out", run, "--overwrite")
    assert "has not been measured" in look(run / "report.html")[0]
