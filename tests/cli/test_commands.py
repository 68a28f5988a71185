import re

import gymnasium as gym
import numpy as np
import pytest
import yaml
from helpers import PLANT, SMALL_FLAGS, TESTS, command_line, final_arrays, same_arrays, tank_file

import offbeat
from offbeat.algorithms.registry import ALGORITHMS, algorithm_class
from offbeat.base.settings import flag
from offbeat.runs.config import LoggerSettings, OnlineSettings
from offbeat.training.configs import config_fields
from offbeat.training.regimes.registry import regime_class

PENDULUM_POLICY = TESTS / "fixtures/format-1/iql"


@pytest.fixture
def train(cli, tmp_path):
    def run(*flags, algorithm="iql", out="run", **data):
        file = tank_file(tmp_path, **data)
        return cli("train", algorithm, "--data", file, "--out", tmp_path / out, *flags)

    return run


def test_train_reports_progress_and_sets_the_policy_beside_the_logs(train, cli, tmp_path):
    result = train("--env", PLANT, "--steps", 30, *SMALL_FLAGS)
    assert result.status == 0
    assert "30/30 updates" in result.err and "left" in result.err and "\x1b" not in result.err
    summary = cli("resume", tmp_path / "run", "--json").json
    for label, key in ("logs' return", "logged_return_mean"), ("policy's return", "return_mean"):
        line = next(line for line in result.out.splitlines() if line.startswith(label))
        assert float(line.split()[2]) == pytest.approx(summary[key], abs=0.05)


def test_a_runs_config_repeats_the_run(train, cli, tmp_path):
    flags = "--action-bounds", 0, 0.1, "-3e1", 10, "--time-limit", 10, "--seed", 4, "--n-step=2"
    assert train(*flags, "--steps", 20, *SMALL_FLAGS, "--json").json["steps"] == 20
    config = tmp_path / "run/config.yaml"
    keys = (
        config_fields(offbeat.IQL).keys() - OnlineSettings.fields() - LoggerSettings.fields().keys()
    )
    assert yaml.safe_load(config.read_text()).keys() == {"algorithm", *keys}
    assert cli("train", "iql", "--config", config, "--out", tmp_path / "again").status == 0
    assert same_arrays(final_arrays(tmp_path / "run"), final_arrays(tmp_path / "again"))


def test_flags_win_over_the_config_file(train, tmp_path):
    text = "algorithm:\u00a0CQL\n"
    text += "steps: 1e3\nactor_lr: 3e-4\nlayer-norm: yes\nhidden: [8]\nseed: 010\ngrad_clip: 1\n"
    (tmp_path / "c.yaml").write_text(text, encoding="utf-16")
    flags = "--steps", 0, "--no-layer-norm", "--twin_q", "False", "--cal-ql", "--grad-clip", "none"
    assert train("--config", tmp_path / "c.yaml", *flags, algorithm="cql").status == 0
    expected = {"steps": 0, "actor_lr": 3e-4, "layer_norm": False, "hidden": [8], "seed": 10}
    expected |= {"twin_q": False, "cal_ql": True, "grad_clip": None}
    assert offbeat.Run(tmp_path / "run").config.items() >= expected.items()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--expectil", 0.8], "unknown flag --expectil. Did you mean --expectile?"),
        (["--expectile", 1.5], "--expectile must be a number above 0 and below 1"),
        (["--steps", -1], "--steps"),
        (["--steps"], "expected one argument"),
        (["--seed", "abc"], "--seed must be a whole number"),
        (["--hidden", 0], "--hidden"),
        (["--hidden", *[65_536] * 200], "Lower --hidden"),
        (["--env", "Pendulum-v1"], "does not fit Pendulum-v1"),
        (["--env", "Nothing-v0"], "--env Nothing-v0"),
        (["--max-episode-steps", 5], "Give --env"),
        (["--config", "absent.yaml"], "absent.yaml: cannot read"),
        (["--init-from", "absent"], "no such run"),
        (["--data", "absent"], "absent: no such file"),
        (["stray"], "stray"),
        (["--out", ""], "--out must be a path"),
        (["--data", "~nobody-here/logs"], "no such file"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(train, tmp_path, flags, words):
    train(*flags).assert_refused(words)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("expectil: 0.8", "unknown setting 'expectil'. Did you mean expectile?"),
        ("normalize: true", "unknown setting 'normalize'"),
        ("batch_size: many", "batch-size must be a whole number"),
        ("beta: 0,5", "not '0,5'"),
        ("steps: 1:30", "not '1:30'"),
        ("algorithm: cql", "config for cql"),
        ("steps: 1\nsteps: 2", "line 2: steps is set twice"),
        ("steps: [1", "not valid YAML"),
        ("steps: !!python/name:os.getcwd", "not valid YAML"),
        ("- steps", "no settings"),
        ("", "no settings"),
    ],
)
def test_bad_config_files_are_refused(train, tmp_path, text, words):
    (tmp_path / "c.yaml").write_text(text)
    train("--config", tmp_path / "c.yaml").assert_refused("c.yaml", words)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("algorithm", ["iql", "cql", "rebrac", "sac", "decqn", "revalued"])
def test_data_that_the_algorithm_cannot_take(train, tmp_path, algorithm):
    refused = train("--env", PLANT, algorithm=algorithm, rewards=None)
    refused.assert_refused("needs rewards", "--reward-from", "train bc")
    one_steps = {"next_observations": None, "timeouts": np.ones(300)}
    train("--env", PLANT, algorithm=algorithm, **one_steps).assert_refused("no transitions")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("trian", "Did you mean train?"),
        ("train iq", "Did you mean iql?"),
        ("train --steps 1", "name an algorithm"),
        ("train iql --data x", "--out RUN is required"),
        ("train iql --out {folder}/run", "--data"),
        ("train iql --out {file}", "is a file"),
        ("resume {folder}", "not a run folder"),
        ("evaluate {policy}", "either --env ID"),
        ("evaluate {policy} --env {tank}", "does not fit"),
        ("evaluate {policy} --env {tank} --episodes 0", "--episodes"),
    ],
)
def test_bad_commands(command, words, cli, tmp_path):
    places = {"folder": tmp_path, "file": __file__, "policy": PENDULUM_POLICY, "tank": PLANT}
    cli(*command_line(command, **places)).assert_refused(words)


def test_an_existing_run_needs_overwrite(train):
    assert train("--steps", 0).status == 0
    train("--steps", 0).assert_refused("already holds a run", "--overwrite", "offbeat resume")
    assert train("--steps", 0, "--overwrite").status == 0


def test_divergence_is_status_3(train):
    result = train("--steps", 50, "--critic-lr", 1e12, *SMALL_FLAGS)
    assert result.status == 3 and "last good checkpoint" in result.err and result.out == ""


def test_evaluate_seeds_each_episode(cli):
    flags = "--env", "Pendulum-v1", "--episodes", 3, "--seed", 7, "--max-episode-steps", 20
    result = cli("evaluate", PENDULUM_POLICY, *flags, "--json").json
    policy, env, returns = offbeat.load_policy(PENDULUM_POLICY), gym.make("Pendulum-v1"), [0.0] * 3
    for episode in range(3):
        observation, _ = env.reset(seed=7 + episode)
        for _ in range(20):
            observation, reward, *_ = env.step(policy(observation))
            returns[episode] += float(reward)
    # Since Python 3.12, sum() rounds less than this loop does.
    assert result == {
        "returns": pytest.approx(returns, rel=1e-12),
        "return_mean": pytest.approx(np.mean(returns), rel=1e-12),
        "return_std": pytest.approx(np.std(returns), rel=1e-12),
        "normalized_score": None,
    }
    assert "±" in cli("evaluate", PENDULUM_POLICY, *flags).out


def test_d4rl_score_on_hopper(train):
    rng = np.random.default_rng(0)
    logs = {"observations": rng.normal(size=(300, 11)), "actions": rng.uniform(-1, 1, (300, 3))}
    summary = train(
        "--env", "Hopper-v5", "--steps", 0, "--json", next_observations=None, **logs
    ).json
    expected = 100 * (summary["return_mean"] + 20.272305) / (3234.3 + 20.272305)
    assert summary["normalized_score"] == pytest.approx(expected)


def test_inspect(cli, tmp_path):
    file = tank_file(tmp_path, next_observations=None)
    # A switch before the path must not take the path for its value.
    summary = cli("inspect", "--normalized-actions", file, "--env", PLANT, "--json").json
    assert summary.pop("return_mean") < -10 and "outside the bounds" in summary.pop("warnings")[0]
    assert summary.pop("length_quartiles") == [10] * 5 and len(summary.pop("columns")) == 5
    assert np.diff(summary.pop("return_quartiles")).min() > 0
    assert summary == {
        "controller_has_memory": False,
        "enough_excitation": True,
        "excitation_advice": None,
        "exogenous": [],
        "format": "d4rl-npz",
        "episodes": 30,
        "steps": 300,
        "transitions": 270,
        "terminations": 0,
        "observation_shape": [2],
        "action_shape": [2],
    }
    result = cli("inspect", file)
    assert "30, of 10 to 10 steps" in result.out and result.err.startswith("warning: Action bounds")


@pytest.mark.parametrize("name", ALGORITHMS)
def test_help_lists_every_setting(cli, name):
    result = cli("train", name, "--help")
    assert result.status == 0
    for field in config_fields(algorithm_class(name)).values():
        unused = field.name in regime_class(algorithm_class(name)).unused
        listed = re.search(rf"^  {flag(field.name)}[ ,]", result.out, re.MULTILINE)
        assert field.help and bool(listed) != unused


@pytest.mark.parametrize("name", ALGORITHMS)
def test_no_help_text_gives_a_second_default(name):
    fields = config_fields(algorithm_class(name)).values()
    assert not [f.name for f in fields if f.default is not None and "By default" in f.help]


@pytest.mark.usefixtures("optimised")
def test_demo_beats_its_logs(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/demo").mkdir(parents=True)
    summary = cli("demo", "--json").json
    assert summary["logged_return_mean"] < -500 and summary["return_mean"] > -200
    assert offbeat.Run("runs/demo-2").finished
