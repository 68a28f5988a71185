"""The commands and code of the README and the tutorials, as they are printed, but shorter."""

import re
import shlex

import numpy as np
import polars as pl
import pytest
from helpers import TESTS, finish, spawn

import offbeat
from offbeat.envs.demo_logs import pendulum_logs

SMALL = "--hidden", 8, "--batch-size", 8
SHORT = {
    "train": ("--steps", 300, "--eval-episodes", 0, *SMALL),
    "collect": ("--steps", 400),
    "evaluate --data": ("--steps", 10, *SMALL),
    "evaluate --env": ("--episodes", 1),
    "train kant": ("--num-train-tasks", 4, "--num-tasks-sample", 2, "--num-initial-steps", 20),
}


@pytest.fixture
def follow(cli, tmp_path, monkeypatch):
    """Runs a page. Gives what its last command printed, and its code's variables."""
    monkeypatch.chdir(tmp_path)

    def run(page, shorter=SHORT):
        text = (TESTS.parent / page).read_text(encoding="utf-8")
        shell, code = (re.findall(f"```{k}\n(.*?)```", text, re.DOTALL) for k in ("sh", "python"))
        for line in "".join(shell).replace("\\\n", " ").splitlines():
            program, *words = shlex.split(line, comments=True)
            if program == "make":  # which is how these tests were started
                assert f"\n{words[0]}:" in (TESTS.parent / "Makefile").read_text()
                continue
            if program == "python":
                result = finish(spawn(*words[1:], python=(TESTS.parent / words[0],)))
            else:
                more = [flags for key, flags in shorter.items() if {*key.split()} <= {*words}]
                result = cli(*words, *(flag for flags in more for flag in flags))
            assert result.status == 0, (line, result.err)
        exec(re.sub(r"steps=[0-9_]+", "steps=10", "".join(code)), scope := {})
        return result.out, scope

    return run


def test_the_readme(follow, tmp_path):
    rng = np.random.default_rng(0)
    columns = {name: rng.uniform(20, 60, 200) for name in ("Temp", "Target", "Power")}
    pl.DataFrame({"Time": np.arange(200), **columns}).write_csv(tmp_path / "oven.csv")
    offbeat.Dataset.from_arrays(**pendulum_logs(2)).save(tmp_path / "logs.hdf5")
    out, scope = follow("README.md")
    assert "next_history" in out and "Temp, Target" in out and abs(scope["action"][0]) <= 2


@pytest.mark.usefixtures("optimised")
def test_the_heater_beats_its_logging_controller(follow):
    shorter = {
        "train": ("--steps", 4000, "--hidden", 64, 64),
        "evaluate --data": SHORT["evaluate --data"],
    }
    out, scope = follow("docs/tutorials/heater.md", shorter)
    scores = dict(re.findall(r"(.*return) +(\S+)", out.replace(",", "")))
    assert float(scores["return"]) > 0.85 * float(scores["logs' return"])
    assert 50 < scope["power"] <= 100


def test_the_knobs(follow):
    assert follow("docs/tutorials/knobs.md")[1]["action"].shape == (6,)


def test_the_reward(follow):
    scope = follow("docs/tutorials/reward.md")[1]
    assert scope["upright"] != scope["hanging"]


def test_adapting(follow):
    policy = follow("docs/tutorials/adapt.md")[1]["policy"]
    assert (policy.belief.variance < 1).all()  # the prior's
