"""The page of one run."""

import json
import shutil

import pytest
from families import TANKS, TINY
from helpers import SMALL, TESTS, tank_data
from plants import tank_demos

import offbeat

FIXTURES = TESTS / "fixtures/format-1"
STORED = sorted(config.parent for config in FIXTURES.rglob("config.yaml"))


def test_a_run_ends_with_its_report(runs, look):
    text, charts = look(runs / "iql/0/report.html")
    assert charts[:2] == ["Return", "Q-values"] and {"q_loss", "action[1]"} <= set(charts)
    assert text.index("The policy") < text.index("highest possible") < text.index("expectile")


@pytest.mark.parametrize(
    ("title", "algorithm", "settings"),
    [
        ("Learned against true reward", offbeat.AIRL(**SMALL), {}),
        ("The skills' paths", offbeat.DIAYN(hidden=(8,)), {"warmup_steps": 60}),
        ("Adaptation", offbeat.PEARL(**TINY), {"env": TANKS, "steps": 0}),
    ],
    ids=["airl", "diayn", "pearl"],
)
def test_each_algorithm_adds_what_suits_it(train, look, tmp_path, title, algorithm, settings):
    demos = offbeat.Dataset.from_arrays(**tank_demos()) if algorithm.name == "airl" else None
    train(algorithm, tmp_path, data=demos, **settings)
    assert title in look(tmp_path / "report.html")[1]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"return_mean": -5}, "The policy beats the logs"),
        ({"return_mean": -9}, "cannot be told apart from the logs"),
        ({"return_mean": -15, "best_return_mean": -5}, "It did better at step"),
        ({"return_mean": -15}, "does worse than the logs"),
        ({"return_mean": None}, "has not been measured"),
        ({"return_mean": -5, "logged_return_mean": None}, "The policy scores -5"),
        (None, "has not finished"),
    ],
)
def test_the_conclusion(runs, tmp_path, changes, words):
    file = shutil.copytree(runs / "iql/0", tmp_path / "run") / "summary.json"
    usual = {"logged_return_mean": -10, "return_std": 1, "best_return_mean": -99}
    file.write_text(json.dumps(json.loads(file.read_text()) | usual | (changes or {})))
    if changes is None:
        file.unlink()
    assert words in offbeat.report(tmp_path / "run").read_text()


@pytest.mark.parametrize("run", STORED, ids=lambda run: str(run.relative_to(FIXTURES)))
def test_every_stored_run_gets_a_report(run, tmp_path):
    headline = "The policy" if offbeat.Run(run).finished else "This run has not"
    assert f"<h1>{headline}" in offbeat.report(run, out=tmp_path / "a.html").read_text()


def test_a_run_does_not_replace_a_page_of_the_users(train, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(offbeat.InputError, match=r"report\.html that is not an offbeat run's"):
        train(offbeat.BC(), tmp_path, data=tank_data())
