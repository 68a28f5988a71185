"""Policies that learn from tables: names, labels and history."""

import gymnasium as gym
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import (
    PLANT,
    SMALL,
    SMALL_FLAGS,
    final_arrays,
    same_arrays,
    tank_data,
    tank_logs,
)
from plants import VALVES

import offbeat
from offbeat import InputError
from offbeat.data.dataset import episodes_of
from offbeat.data.history import stacked
from offbeat.policy.policy import params_of
from offbeat.runs.checkpoints import load_latest
from offbeat.spaces.history import History

QUIET = {"progress": False, "eval_episodes": 0}


def thermostat(rows=400):
    rng = np.random.default_rng(0)
    heat, mode = rng.uniform(15, 25, rows), rng.choice(["away", "home"], rows)
    return pl.DataFrame(
        {
            "Temp": heat,
            "Mode": mode,
            "Boiler": np.where((heat < 20) & (mode == "home"), "on", "off"),
            "Fan": np.where(heat > 22, 3, 0),
        }
    )


def clone_thermostat(actions, out):
    data = offbeat.load_dataset(thermostat(), observations=["temp", "mode"], actions=actions)
    algorithm = offbeat.BC(**SMALL, actor_lr=0.01)
    return offbeat.train(algorithm, data=data, steps=400, out=out, **QUIET).policy


@pytest.fixture(scope="module")
def boiler(tmp_path_factory):
    return clone_thermostat("boiler", tmp_path_factory.mktemp("boiler"))


ROWS = {"Temp": [16.0, 24.0], "Mode": ["home", "home"]}


@pytest.mark.parametrize(
    ("row", "label"),
    [
        ({"Temp": 16, "Mode": "home", "Other": None}, "on"),
        ({" TEMP": "16", "mode": "away"}, "off"),
        (pd.Series({"Temp": 24, "Mode": "home"}), "off"),
    ],
)
def test_a_policy_takes_names_and_gives_labels(boiler, row, label):
    assert boiler(row) == label


@pytest.mark.parametrize(
    "batch",
    [ROWS, ROWS | {"Mode": "home"}, pl.DataFrame(ROWS), pd.DataFrame(ROWS)],
    ids=["lists", "one-shared-value", "polars", "pandas"],
)
def test_a_policy_takes_a_table(boiler, batch):
    assert boiler(batch).tolist() == ["on", "off"]


def test_samples_are_labels_too(boiler):
    assert boiler.sample(ROWS, 0)[0] in boiler.labels["Boiler"]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"Temp": 16, "Mode": "party"}, "Mode is 'party', but must be one of 'away', 'home'"),
        ({"Temp": 16, "Mode": 1}, "Mode is '1'"),
        ({"Temp": "warm", "Mode": "home"}, "must be a number"),
        ({"Temp": np.nan, "Mode": "home"}, "Temp is nan"),
        ({"Mode": "home"}, "has no 'Temp'"),
    ],
)
def test_a_bad_row_is_refused(boiler, row, words):
    with pytest.raises(InputError, match=words):
        boiler(row)


def test_a_policy_with_labels_cannot_act_in_an_environment(boiler):
    with pytest.raises(InputError, match="has labels"):
        offbeat.evaluate(boiler, env=VALVES)


def test_one_action_can_mix_labels_and_numbers(tmp_path):
    assert clone_thermostat(["boiler", "fan"], tmp_path)(ROWS).tolist() == [["on", 0], ["off", 3]]


def test_the_config_holds_every_choice_and_repeats_the_run(cli, tmp_path):
    logs = tank_logs()
    columns = {"t": np.arange(300) + np.arange(300) // 10, "Level": list(logs["observations"])}
    table = pl.DataFrame(
        columns | {"Pump A": logs["actions"][:, 0], "Pump B": logs["actions"][:, 1]}
    )
    table[:150].write_parquet(tmp_path / "1.parquet")
    table[150:].write_ndjson(tmp_path / "2.jsonl")
    chosen = {"time": ["t"], "observations": ["level"], "actions": ["Pump*"], "history": 2}
    chosen |= {"reward": "-abs(next(Level[1]))", "missing": "hold"}
    flags = [word for k, v in chosen.items() for word in (f"--{k}", *np.atleast_1d(v))]
    run = tmp_path / "runs/a"
    sizes = "--steps", 20, "--checkpoint-every", 10, *SMALL_FLAGS
    assert cli("train", "iql", "--data", tmp_path / "?.*", *flags, *sizes, "--out", run).status == 0
    assert offbeat.Run(run).config.items() >= chosen.items()
    weights = final_arrays(run)

    (tmp_path / "3.csv").write_text("a later export that the pattern matches")
    assert (
        cli("train", "iql", "--config", run / "config.yaml", "--out", tmp_path / "runs/b").status
        == 0
    )
    max((run / "checkpoints").iterdir()).unlink()
    (run / "summary.json").unlink()
    assert cli("resume", run).status == 0
    assert same_arrays(final_arrays(run), weights) and same_arrays(
        final_arrays(tmp_path / "runs/b"), weights
    )

    policy, other = offbeat.load_policy(run), offbeat.load_policy(run)
    np.testing.assert_array_equal(policy({"level": [1000, 3]}), other([1000, 3]))
    # The last rows' stand-in zeros are no rewards.
    rewards = -np.abs(logs["observations"].reshape(30, 10, 2)[:, 1:, 1])
    assert load_latest(run).scalers.reward.center == pytest.approx(rewards.mean())


def test_history_never_reaches_into_another_episode():
    logs = {
        "observations": np.arange(1.0, 6),
        "actions": np.arange(11.0, 16),
        "timeouts": [0, 0, 1, 0, 1],
    }
    data = offbeat.Dataset.from_arrays(**logs, next_observations=[2.0, 3, 9, 5, 8])
    result = stacked(episodes_of(data), History.of(2, data.action_space), data.actions)
    assert result.observations.tolist() == [
        [1, 1, 11, 1, 11],
        [2, 1, 11, 1, 11],
        [3, 2, 12, 1, 11],
        [4, 4, 11, 4, 11],
        [5, 4, 14, 4, 11],
    ]
    assert result.next_observations()[[2, 4]].tolist() == [[9, 3, 13, 2, 12], [8, 5, 15, 4, 14]]


def test_the_policy_keeps_the_history_that_it_was_trained_on(tmp_path):
    data = tank_data()
    run = offbeat.train(offbeat.IQL(**SMALL), data=data, history=2, steps=5, out=tmp_path, **QUIET)
    policy, units = run.policy, load_latest(tmp_path).scalers
    assert isinstance(policy, offbeat.HistoryPolicy) and policy.observation_space.shape == (2,)
    rows = stacked(
        episodes_of(data), units.history, units.action.nearest(data.actions)
    ).observations
    expected = units.action.to_env(params_of(policy).actor.act(units.observation(rows)))
    for step in range(20):
        if step == 10:
            policy.reset()
        np.testing.assert_allclose(policy(data.observations[step]), expected[step], atol=1e-4)
        policy.applied(data.actions[step])

    with pytest.raises(InputError, match=r"Call reset\(\) first"):
        policy(data.observations[:2])
    policy.reset()
    np.testing.assert_allclose(policy(data.observations[[0, 10]]), expected[[0, 10]], atol=1e-4)
    returns = offbeat.evaluate(policy, env=PLANT, episodes=2).returns
    assert offbeat.evaluate(policy, env=PLANT, episodes=1, seed=1).returns == returns[1:]


@pytest.mark.parametrize(
    ("algorithm", "env"), [(offbeat.SAC(**SMALL), PLANT), (offbeat.DecQN(**SMALL), VALVES)]
)
def test_history_in_a_simulator_is_what_the_policy_keeps(tmp_path, algorithm, env):
    settings = {"env": env, "warmup_steps": 100, **QUIET}
    run = offbeat.train(algorithm, history=1, steps=110, out=tmp_path / "a", **settings)
    checkpoint = load_latest(run.path)
    ring = {
        name: checkpoint.online.arrays[f"experience/ring/{name}"]
        for name in ("observations", "next_observations")
    }
    assert ring["observations"].shape == (110, 6)
    np.testing.assert_array_equal(ring["next_observations"][:9], ring["observations"][1:10])

    tuned = offbeat.train(algorithm, init_from=run, online_steps=0, out=tmp_path / "b", **settings)
    assert tuned.config["history"] == 1
    assert offbeat.evaluate(tuned, env=env).returns == offbeat.evaluate(run, env=env).returns
    with pytest.raises(InputError, match="trained with `history` 1"):
        offbeat.train(algorithm, init_from=run, history=2, out=tmp_path / "c", **settings)


def test_the_heater_answers_late():
    env = gym.make("offbeat/Heater-v0")
    readings = []
    for power in 0, 100:
        env.reset(seed=0)
        readings.append([env.step(np.array([power]))[0][0] for _ in range(60)])
    difference = np.subtract(*readings[::-1])
    assert (
        not difference[:3].any()
        and difference[3] > 1
        and difference[-1] == pytest.approx(60, abs=0.2)
    )


def test_init_from_reads_a_new_table_as_the_saved_run_read_its_own(cli, tmp_path):
    for name in "old.csv", "new.csv":
        thermostat().write_csv(tmp_path / name)
    train = "train", "bc", "--steps", 0, *SMALL_FLAGS, "--data"
    roles = "--observations", "Temp", "Mode", "--actions", "Boiler"
    assert cli(*train, tmp_path / "old.csv", *roles, "--out", tmp_path / "a").status == 0
    again = *train, tmp_path / "new.csv", "--out", tmp_path / "b"
    cli(*again).assert_refused("--observations")
    assert cli(*again, "--init-from", tmp_path / "a").status == 0
    assert offbeat.Run(tmp_path / "b").config["actions"] == ["Boiler"]
