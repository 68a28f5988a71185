"""Going on in a simulator from weights that were learned from logs."""

import shutil

import gymnasium as gym
import numpy as np
import pytest
from helpers import (
    HIGH,
    LOW,
    PLANT,
    SMALL,
    final_arrays,
    same_arrays,
    set_up_run,
    tank_data,
    tank_file,
)
from plants import VALVES, Recorded, valve_logs

import offbeat
from offbeat import BC, CQL, IQL, SAC, DecQN, ReBRAC
from offbeat.base.store import under
from offbeat.runs.checkpoints import load_latest

LEARNING = {"hidden": (32, 32), "batch_size": 64, "discount": 0.8, "tau": 0.02}


def train(algorithm, out, **settings):
    return offbeat.train(algorithm, out=out, **{"env": PLANT, "progress": False} | settings)


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("offline")
    return train(
        IQL(**SMALL, deterministic=True), folder / "run", data=tank_file(folder), steps=300
    )


@pytest.mark.parametrize("algorithm", [IQL, pytest.param(CQL, marks=pytest.mark.slow), SAC])
def test_a_mediocre_policy_improves_without_first_collapsing(algorithm, tmp_path):
    # In the logs the second pump is stuck, so they can teach only half of the task.
    stuck = lambda: gym.wrappers.TransformAction(  # noqa: E731
        gym.make(PLANT),
        lambda action: action,
        gym.spaces.Box(np.array([0, -12.0]), np.array([0.1, -8]), dtype=float),
    )
    logs = offbeat.collect("random", env=stuck, steps=1500, out=tmp_path / "logs", progress=False)
    first = (CQL if algorithm is CQL else IQL)(**LEARNING)
    train(first, tmp_path / "a", data=logs, steps=1500)
    schedule = {"online_steps": 4000, "eval_every": 250, "eval_episodes": 20}
    run = train(algorithm(**LEARNING), tmp_path / "b", init_from=tmp_path / "a", **schedule)
    returns = [row["return_mean"] for row in run.metrics if "return_mean" in row]
    assert len(returns) == 17 and returns[0] < -4.5
    assert min(returns) > returns[0] - 0.5 and returns[-1] > returns[0] + 1.5


@pytest.mark.parametrize("algorithm", [IQL, SAC])
def test_the_loaded_policy_acts_from_the_first_step_in_the_saved_units(
    algorithm, offline, tmp_path
):
    actions = []
    env = lambda: Recorded(gym.make(PLANT), actions=actions)  # noqa: E731
    settings = {"online_steps": 200, "warmup_steps": 200, "eval_episodes": 0}
    run = train(algorithm(batch_size=32), tmp_path, env=env, init_from=offline, **settings)
    before, after = load_latest(offline.path), load_latest(run.path)
    steps, units = under("experience/ring", after.online.arrays), before.scalers
    assert after.scalers.reward == units.reward and units.reward.center < 0

    raw = steps["observations"] * units.observation.scale + units.observation.mean
    rewards = -np.abs((raw - [1000, 0]) / [0.001, 50]).sum(axis=1)
    expected = (rewards - units.reward.center) * units.reward.scale
    np.testing.assert_allclose(steps["rewards"], expected, atol=1e-3)

    np.testing.assert_allclose(run.policy(raw), offline.policy(raw), atol=1e-5)
    # Exploration noise is 0.1 of half the range. Uniform actions would be about 0.6 away.
    deviations = (actions - offline.policy(raw)) / ((HIGH - LOW) / 2)
    assert 0.03 < deviations.std() < 0.11


@pytest.mark.parametrize(("share", "from_logs"), [(None, 0.5), (0.25, 0.25), (0, 0)])
def test_the_chosen_share_of_each_batch_comes_from_the_logs(share, from_logs, tmp_path):
    # With no discount, the first errors are the rewards: 1000 in the logs, and about -1 online.
    data = tank_file(tmp_path, rewards=np.full(300, 1000.0))
    algorithm = DecQN(**SMALL, bins=3, discount=0, critic_lr=1e-9)
    run = train(algorithm, tmp_path / "run", data=data, online_steps=30, logs_share=share)
    assert run.metrics[-1]["mean_td_error"] == pytest.approx(1000 * from_logs, abs=3)


@pytest.mark.parametrize(
    "algorithm",
    [CQL(**SMALL, cal_ql=True, prioritized_replay=True, num_actions=2), ReBRAC(**SMALL, n_step=2)],
    ids=["cql", "rebrac"],
)
def test_one_run_learns_from_logs_and_then_online_and_resumes_exactly(algorithm, tmp_path):
    schedule = {"steps": 40, "online_steps": 50, "checkpoint_every": 65, "eval_episodes": 1}
    run = train(algorithm, tmp_path, data=tank_data(), **schedule)
    assert [(row["step"], row["updates"]) for row in run.metrics] == [(40, 40), (90, 85)]
    assert (run.summary["steps"], run.summary["env_steps"]) == (90, 50)
    weights, rows = final_arrays(tmp_path), run.metrics
    (tmp_path / "summary.json").unlink()
    max((tmp_path / "checkpoints").iterdir()).unlink()
    offbeat.resume(run, progress=False)
    assert same_arrays(final_arrays(tmp_path), weights) and run.metrics == rows


def test_fine_tuning_keeps_the_runs_settings_and_its_way_of_reading_the_logs(cli, tmp_path):
    file = tank_file(tmp_path, actions=np.zeros((300, 2)))
    first = "--discount", 0.9, "--expectile", 0.9, "--beta", 1, "--normalized-actions", "--steps", 0
    shared = "train", "iql", "--data", file, "--env", PLANT
    assert cli(*shared, *first, "--out", tmp_path / "a").status == 0
    second = "--init-from", tmp_path / "a", "--online-steps", 0, "--beta", 2
    assert "discount 0.9" in cli(*shared, *second, "--out", tmp_path / "b").err
    kept = {"discount": 0.9, "expectile": 0.9, "beta": 2, "normalized_actions": True}
    assert offbeat.Run(tmp_path / "b").config.items() >= kept.items()


@pytest.mark.parametrize(
    ("first", "second"),
    [(CQL(**SMALL, twin_q=False), SAC()), (CQL(**SMALL), IQL()), (BC(**SMALL), CQL())],
)
def test_an_actor_acts_the_same_in_another_algorithm(first, second, tmp_path):
    data, settings = tank_data(), {"steps": 0, "eval_episodes": 0}
    before = train(first, tmp_path / "a", data=data, seed=1, **settings)
    after = train(second, tmp_path / "b", data=data, init_from=before, **settings)
    np.testing.assert_allclose(
        after.policy(data.observations), before.policy(data.observations), atol=1e-5
    )
    if second.name == "sac":
        critics = (under(f"state/networks/critics/{i}", final_arrays(after.path)) for i in (0, 1))
        assert same_arrays(*critics)


@pytest.mark.parametrize("second", [SAC, CQL])
def test_a_run_of_sac_acts_the_same_when_it_is_loaded(second, tmp_path):
    before = train(SAC(**SMALL), tmp_path / "a", steps=150, warmup_steps=100, eval_episodes=0)
    data, settings = tank_data(), {"steps": 0, "eval_episodes": 0}
    after = train(second(), tmp_path / "b", data=data, init_from=before, **settings)
    assert np.array_equal(after.policy(data.observations), before.policy(data.observations))
    critics = (under("state/networks/critics", final_arrays(one.path)) for one in (before, after))
    assert ("0/ends" in (last := list(critics))[1]) == (second is SAC)
    assert second is CQL or same_arrays(*last)


def test_the_datasets_share_is_of_the_batch_size_that_was_inherited(offline):
    job = set_up_run(IQL(), tank_data(), PLANT, init_from=str(offline.path), online_steps=10).job
    assert job.schedule.offline_rows == SMALL["batch_size"] // 2


def test_discrete_weights_carry_over_between_algorithms(tmp_path):
    data = offbeat.Dataset.from_arrays(**valve_logs())
    first = train(CQL(**SMALL), tmp_path / "a", data=data, env=None, steps=50)
    second = train(DecQN(), tmp_path / "b", env=VALVES, init_from=first, online_steps=0)
    np.testing.assert_array_equal(second.policy(data.observations), first.policy(data.observations))
    assert second.config["data"] == str(first.path / "data.safetensors")
    third = train(DecQN(batch_size=32), tmp_path / "c", env=VALVES, init_from=first, steps=20)
    assert third.config["epsilon_steps"] == 0 and third.config["data"] is None


def test_a_clone_of_logs_without_rewards_goes_on_without_them(tmp_path):
    clone = train(BC(**SMALL), tmp_path / "a", data=tank_file(tmp_path, rewards=None), steps=0)
    config = train(SAC(), tmp_path / "b", init_from=clone, online_steps=0).config
    assert (config["data"], config["anchor"]) == (None, 5)


def test_logs_that_are_gone_are_named_and_can_be_done_without(cli, tmp_path):
    (tmp_path / "logs").mkdir()
    train(BC(**SMALL), tmp_path / "a", data=tank_file(tmp_path / "logs"), steps=0)
    shutil.rmtree(tmp_path / "logs")
    flags = (
        "--init-from",
        tmp_path / "a",
        "--env",
        PLANT,
        "--online-steps",
        0,
        "--out",
        tmp_path / "b",
    )
    cli("train", "sac", *flags).assert_refused("tank.npz", "--logs-share 0")
    assert cli("train", "sac", *flags, "--logs-share", 0).status == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["iql", "--online-steps", 5], ["--env"]),
        (["bc", "--env", PLANT, "--online-steps", 5], ["cannot go on online"]),
        (["iql", "--env", "Pendulum-v1", "--online-steps", 5], ["does not fit"]),
        (["sac", "--env", "Pendulum-v1"], ["its observations", "--env"]),
        (["sac", "--env", VALVES], ["its actions are continuous"]),
        (["decqn", "--env", PLANT, "--bins", 3], ["decqn cannot learn"]),
        (["sac", "--env", PLANT, "--hidden", 9], ["Leave --hidden out"]),
    ],
)
def test_what_cannot_go_on_is_refused(arguments, words, offline, cli, tmp_path):
    result = cli("train", *arguments, "--init-from", offline.path, "--out", tmp_path / "run")
    result.assert_refused(*words)


def test_online_settings_are_refused_on_logs_alone(cli, tmp_path):
    flags = "--data", tank_file(tmp_path), "--num-envs", 4, "--out", tmp_path / "run"
    cli("train", "iql", *flags).assert_refused("--num-envs does nothing", "--online-steps")
