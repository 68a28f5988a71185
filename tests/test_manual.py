"""The commands and code of the README and the tutorials, as they are printed, but shorter."""

import dataclasses
import re
import shlex
import subprocess

import numpy as np
import pytest
from helpers import TESTS, Result, finish, spawn

import offbeat
from offbeat.policy.reward import reward_params_of

SMALL = "--hidden", 8, "--batch-size", 8
SHORT = {
    "train": ("--steps", 300, "--eval-episodes", 0, *SMALL),
    "collect": ("--steps", 400),
    "evaluate --env": ("--episodes", 1),
    "train kant": ("--num-train-tasks", 4, "--num-tasks-sample", 2, "--num-initial-steps", 20),
}


def blocks(page, language):
    text = (TESTS.parent / page).read_text(encoding="utf-8")
    return "".join(re.findall(f"```{language}\n(.*?)```", text, re.DOTALL))


@pytest.fixture
def follow(cli, tmp_path, monkeypatch):
    """Runs a page. Gives what its last command printed, and its code's variables."""
    monkeypatch.chdir(tmp_path)

    def run(page, shorter=SHORT):
        for line in blocks(page, "sh").replace("\\\n", " ").splitlines():
            program, *words = shlex.split(line, comments=True)
            if program == "make":  # which is how these tests were started
                assert f"\n{words[0]}:" in (TESTS.parent / "Makefile").read_text()
                continue
            if program == "python":
                result = finish(spawn(*words[1:], python=(TESTS.parent / words[0],)))
            elif program in ("cc", "./oven"):
                (tmp_path / "main.c").write_text(blocks(page, "c"))
                result = Result(0, subprocess.check_output([program, *words], text=True), "")
            else:
                more = [flags for key, flags in shorter.items() if {*key.split()} <= {*words}]
                result = cli(*words, *(flag for flags in more for flag in flags))
            assert result.status == 0, (line, result.err)
        exec(blocks(page, "python"), scope := {})
        return result.out, scope

    return run


# One program serves both pages, whose logs are the same.
HEATER = {"train": ("--steps", 300, "--hidden", 8, "--batch-size", 24)}


@pytest.mark.usefixtures("optimised")
def test_the_readme(follow, tmp_path):
    out, scope = follow("README.md", HEATER)
    assert "next_history" in out and "Temperature, Set Point" in out
    assert "forecast to beat the present" in (tmp_path / "runs/oven/report.html").read_text()
    assert 40 < scope["action"][0] <= 100


@pytest.mark.usefixtures("optimised")
def test_the_heater_beats_its_pi_as_forecast(follow, tmp_path):
    out, scope = follow("docs/tutorials/heater.md", HEATER)
    scores = dict(re.findall(r"(.*return) +(\S+)", out.replace(",", "")))
    summary = offbeat.Run(tmp_path / "runs/heater").summary
    assert float(scores["return"]) > 0.8 * float(scores["logs' return"])
    assert summary["verdict"] == "better"
    assert 200 * summary["reward_per_step"] == pytest.approx(float(scores["return"]), rel=0.15)
    assert 50 < scope["power"] <= 100


@pytest.mark.usefixtures("optimised")
def test_the_compiled_controller_keeps_its_limits(follow, tmp_path):
    out, _ = follow("docs/tutorials/limits.md", {"train": ()})
    powers, statuses = np.array(re.findall(r"power (\d+), status (\d)", out), int).T
    moves = np.diff(powers, prepend=30)
    assert statuses.tolist() == [0, 0, 2, 0] and moves[2] == 0 and 10 < moves.max() <= 15
    run = offbeat.Run(tmp_path / "runs/oven")
    assert run.summary["verdict"] == "better" and run.summary["limits"][0]["share"] < 0.01
    played = offbeat.collect(run.path, env="offbeat/Heater-v0", steps=6000, out=tmp_path / "a.npz")
    assert (offbeat.load_dataset(played).observations[:, 0] > 62).mean() < 0.01


def test_the_knobs(follow):
    assert follow("docs/tutorials/knobs.md")[1]["action"].shape == (6,)


def test_the_reward(follow, tmp_path):
    """In so few steps no expert swings up. So the page's code is given a reward with an answer."""
    follow("docs/tutorials/reward.md")
    assert offbeat.Run(tmp_path / "runs/new").config["reward_from"] == str(tmp_path / "runs/airl")
    params = reward_params_of(offbeat.load_reward(tmp_path / "runs/airl"))
    cosine = np.eye(4, 1) * params.observation.scale[0]
    network = dataclasses.replace(params.network, layers=((cosine, np.zeros(1)),))
    offbeat.Reward(dataclasses.replace(params, network=network)).save(
        "runs/airl/reward.safetensors"
    )
    exec(blocks("docs/tutorials/reward.md", "python"), scope := {})
    assert scope["upright"] - scope["hanging"] == pytest.approx(2)


def test_adapting(follow):
    policy = follow("docs/tutorials/adapt.md")[1]["policy"]
    assert (policy.belief.variance < 1).all()  # the prior's
