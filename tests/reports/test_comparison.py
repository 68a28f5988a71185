"""The page that compares runs, and the command that writes it."""

import numpy as np
import pytest
from helpers import TESTS

import offbeat
from offbeat.base.formatting import number


def test_a_folder_of_runs_is_ranked(runs, cli, look):
    assert cli("report", runs, "--json").json == {"report": str(runs / "report.html")}
    text, charts = look(runs / "report.html")
    iqm = np.mean([offbeat.Run(runs / f"iql/{seed}").summary["return_mean"] for seed in range(3)])
    assert f"iql\t3\t{number(iqm)}" in text and "P(beats bc)" in text and "Return" in charts


def test_one_seed_of_each_is_too_few_to_be_sure(runs, cli, look, tmp_path):
    cli("report", runs / "iql/0", runs / "bc/0", "--out", tmp_path / "two.html")
    assert "too few seeds" in look(tmp_path / "two.html")[0]


def test_the_stored_runs_are_compared(look, tmp_path):
    page = offbeat.report(TESTS / "fixtures/format-1", out=tmp_path / "all.html")
    assert "None of these runs has been measured" in look(page)[0]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["{}/iql/0", "{}/bc/0"], "no report of offbeat's"),
        (["."], "holds none"),
        (["{}", "--out", "notes.txt"], "ends in .html"),
    ],
)
def test_refusals(runs, cli, tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "report.html").write_text("mine")
    cli("report", *(argument.format(runs) for argument in arguments)).assert_refused(words)
    assert (tmp_path / "report.html").read_text() == "mine"
