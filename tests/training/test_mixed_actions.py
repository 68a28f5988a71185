"""Continuous and discrete actions together, from each source to each runtime."""

import gymnasium as gym
import minari
import numpy as np
import polars as pl
import pytest
from helpers import SMALL, fit, policy_of, set_up_run, warned
from mixed_plants import DRYER, dryer_frame
from runtime import Compiled, assert_compiles, session_of

import offbeat
from offbeat import BC, IQL, InputError
from offbeat.data.dataset import episodes_of
from offbeat.spaces.kinds import column_choices
from offbeat.sweeps.tune import _candidates

ROLES = {"observations": "load", "actions": ("fan", "valve")}
LOADS = np.linspace(-0.9, 0.9, 10)[:, None]
DIAL = np.linspace(15, 25, 60).round(2)


def table(states, **options):
    frame = pl.DataFrame({"t": DIAL, "pump": states * (60 // len(states)), "dial": DIAL})
    return offbeat.load_dataset(frame, observations="t", actions=("pump", "dial"), **options)


@pytest.mark.parametrize(
    ("states", "options", "choices", "dial"),
    [
        ([False, True], {}, (0, 1), (15, 25)),
        ([0.0, 1.0], {}, (0, 1), (15, 25)),
        ([0.0, 2.5], {}, (0, 2.5), (15, 25)),
        ([0, 1, 2], {"action_bounds": (0, 100)}, (0, 1, 2), (0, 100)),
        (["idle", "run", "trip"], {"action_bounds": (0, 100)}, (0, 1, 2), (0, 100)),
        ([False, True], {"action_bounds": [(0, 1), (10, 30)]}, (0, 1), (10, 30)),
        ([0, 100], {"action_bounds": (10, 30)}, (0, 100), (10, 30)),
        ([0, 100], {"action_bounds": (0, 100)}, (0, 100), (0, 100)),
        ([20, 80], {"action_bounds": (0, 100)}, (), (0, 100)),  # a step test
        ([20, 80], {"action_bounds": (0, 100), "categorical": "pump"}, (20, 80), (0, 100)),
        ([0.0, 0.5, 1.0], {}, (), (15, 25)),
        ([False, True], {"action_type": "continuous"}, (), (15, 25)),
        ([0, 1], {"action_type": "continuous", "action_bounds": (0, 30)}, (), (0, 30)),
    ],
)
def test_which_columns_of_a_table_are_discrete(states, options, choices, dial):
    data = table(states, **options)
    assert column_choices(data.action_space) == [choices, ()]
    assert tuple(data.action_space.ends[:, 1]) == dial
    assert warned(data, "pump can only take") == (bool(choices) and "idle" not in states)


def test_a_switch_beside_a_step_test():
    frame = pl.DataFrame({"t": DIAL, "pump": [True, False] * 30, "dial": [20.0, 20.5, 21] * 20})
    data = offbeat.load_dataset(frame, observations="t", actions=("pump", "dial"))
    assert column_choices(data.action_space) == [(0, 1), ()]


@pytest.mark.parametrize(("algorithm", "best"), [(BC, True), (IQL, False)], ids=["bc", "iql"])
@pytest.mark.usefixtures("optimised")
def test_it_learns_the_best_of_both_kinds(algorithm, best):
    settings = {"hidden": (32, 32), "batch_size": 128, "actor_lr": 0.01}
    settings |= {} if best else {"discount": 0, "expectile": 0.9, "beta": 10, "critic_lr": 0.01}
    data = offbeat.load_dataset(dryer_frame(best), observations="load", actions=("valve", "fan"))
    job, state, _ = fit(algorithm(**settings), data, 800)
    valve, fan = policy_of(job, state)(LOADS).T
    assert fan.tolist() == [1] * 5 + [3] * 5
    assert np.abs(valve - 20 - 5 * LOADS[:, 0]).max() < 1.5


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelled")
    frame = dryer_frame(best=True).with_columns(
        fan=pl.col("fan").replace_strict({1: "lo", 3: "hi"})
    )
    frame.write_csv(folder / "log.csv")
    data = offbeat.load_dataset(folder / "log.csv", **ROLES, history=1)
    return offbeat.train(BC(**SMALL, actor_lr=0.02), data=data, steps=150, out=folder / "run")


def test_labels_through_the_policy_act_and_evaluate(cli, labelled, tmp_path):
    policy, log = labelled.policy, labelled.path.parent / "log.csv"
    assert [policy([load])[0] for load in (-0.8, 0.8)] == ["lo", "hi"]
    policy.applied(["lo", 17.5])
    assert list(policy.step([np.nan])[0]) == ["lo", 17.5]
    assert {policy.sample([0.0], seed)[0] for seed in range(30)} == {"lo", "hi"}
    assert cli("act", labelled.path, log, "--out", tmp_path / "a.csv").status == 0
    acted = pl.read_csv(tmp_path / "a.csv")
    assert (acted["policy_fan"] == acted["fan"]).mean() > 0.9
    assert (acted["policy_valve"] - acted["valve"]).abs().mean() < 1
    found = offbeat.evaluate(policy, data=log, steps=200, hidden=(8,), discount=0.5)
    assert found.method == "fqe" and found.action_gap < 0.05


def test_every_export(labelled, tmp_path):
    for suffix in "onnx", "c", "fmu":
        assert offbeat.export(labelled.path, tmp_path / f"a.{suffix}")[0].largest_error <= 1e-5
    code = labelled.policy.labels["fan"].index("hi")
    compiled = Compiled(labelled.policy, tmp_path)
    compiled.call("applied", [0.8 * code + 0.1, 99.0])
    assert compiled.step([np.nan])[0] == pytest.approx([code, labelled.policy.action_space.high[1]])
    inputs = {"observation": np.array([[0.8]], "f"), "history": np.zeros((1, 3), "f")}
    found = session_of(tmp_path / "a.onnx")(**inputs, reset=np.array([True]))["action"]
    assert found[0] == pytest.approx([code, 24], abs=0.9) and found[0, 0] == code


@pytest.mark.parametrize("keyed", [True, False], ids=["dict", "tuple"])
def test_from_an_environment_and_back_into_it(keyed, tmp_path):
    env, logs = {"env": DRYER, "env_kwargs": {"keyed": keyed}}, tmp_path / "dryer-v0"
    offbeat.collect("random", **env, steps=200, out=logs)
    plant = gym.make(DRYER, keyed=keyed)
    assert minari.MinariDataset(logs / "data").action_space == plant.action_space
    settings = {"steps": 5, "online_steps": 30, "warmup_steps": 10, "eval_episodes": 1}
    run = offbeat.train(IQL(**SMALL), data=logs, **env, **settings, out=tmp_path / "run")
    policy = offbeat.load_policy(run.path)
    for action in policy([0.5]), policy.sample([0.5], 0), policy.step([np.nan])[0]:
        assert plant.action_space.contains(action)
    policy.applied(given := plant.action_space.sample())
    assert gym.utils.env_checker.data_equivalence(policy.step([np.nan])[0], given)
    noisy = offbeat.collect(policy, **env, steps=100, noise=0.5, out=tmp_path / "noisy.npz")
    assert set(offbeat.load_dataset(noisy).actions[:, int(not keyed)]) == {1, 2, 3}
    assert_compiles(policy, LOADS, tmp_path)


@pytest.mark.parametrize("name", ["a.npz", "a.hdf5", "a.parquet", "a-v0"])
@pytest.mark.parametrize("source", ["table", "dict"])
def test_every_format_keeps_the_space(source, name, tmp_path):
    frame = dryer_frame()
    data = offbeat.load_dataset(frame, **ROLES)
    if source == "dict":
        actions = {key: frame[key].to_numpy() for key in ("valve", "fan")}
        data = offbeat.Dataset.from_arrays(frame["load"].to_numpy(), actions, np.ones(600))
    assert column_choices(data.action_space) == [(1, 2, 3), ()]
    data.save(tmp_path / name)
    again = offbeat.load_dataset([tmp_path / name])
    assert again.action_space == data.action_space
    np.testing.assert_array_equal(again.actions, data.actions)


def test_a_switch_in_one_array_of_floats_stays_a_switch():
    data = offbeat.Dataset.from_arrays(DIAL, np.c_[DIAL, np.arange(60) % 2])
    assert column_choices(data.action_space) == [(), (0, 1)]


def test_a_tables_policy_runs_in_a_dict_environment_only_in_its_order(tmp_path):
    def policy(*actions):
        data = offbeat.load_dataset(dryer_frame(), observations="load", actions=actions)
        return offbeat.train(BC(**SMALL), data=data, steps=0, out=tmp_path / actions[0]).policy

    assert offbeat.evaluate(policy("fan", "valve"), env=DRYER, episodes=1).return_mean < 0
    with pytest.raises(InputError, match="are 'fan', 'valve'"):
        offbeat.evaluate(policy("valve", "fan"), env=DRYER)


def test_bins_cut_only_the_continuous_actions(tmp_path):
    run = offbeat.train(offbeat.DecQN(**SMALL, bins=3), env=DRYER, steps=30, out=tmp_path)
    assert run.policy.action_space.choices == ((1, 2, 3), (10, 20, 30))
    assert gym.make(DRYER).action_space.contains(run.policy([0.5]))


@pytest.mark.parametrize("algorithm", [offbeat.CQL, offbeat.ReBRAC, offbeat.SAC, offbeat.DecQN])
def test_the_others_name_those_that_can(algorithm):
    data = offbeat.load_dataset(dryer_frame(), **ROLES)
    with pytest.raises(InputError, match=f"{algorithm.name} cannot learn .* bc, iql or dpc"):
        set_up_run(algorithm(), data, env=DRYER)
    assert {name for name, *_ in _candidates(episodes_of(data))} == {"bc", "iql", "dpc"}
