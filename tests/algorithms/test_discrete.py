"""Discrete and factored actions from logs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    PLANT,
    SMALL,
    SMALL_FLAGS,
    assert_close,
    fit,
    linear,
    policy_of,
    tank_file,
    tank_logs,
    warned,
)
from plants import VALVES, valve_logs

import offbeat
from offbeat import BC, CQL, IQL, Dataset, DecQN, InputError
from offbeat.nn.critics import FactoredCritic, q_value
from offbeat.nn.discrete import CategoricalActor
from offbeat.policy.policy import params_of
from offbeat.spaces.actions import Heads

LEARNING = {"hidden": (32, 32), "batch_size": 64, "discount": 0.8, "tau": 0.02}


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    out = tmp_path_factory.mktemp("valves") / "logs"
    return offbeat.load_dataset(offbeat.collect("random", env=VALVES, steps=2000, out=out))


def score(algorithm, data):
    job, state, _ = fit(algorithm, data, 2000)
    return offbeat.evaluate(policy_of(job, state), env=VALVES, episodes=50).return_mean


def test_the_actor_is_a_product_of_categoricals_and_q_a_mean_of_utilities():
    net, heads = linear([np.log([1, 3, 1, 2, 5])]), Heads((2, 3))
    observations, actions = jnp.ones((1, 1)), jnp.array([[1.0, 1.0]])
    actor = CategoricalActor(net, heads)
    assert_close(actor.cloning_cost(observations, actions), -np.log([3 / 4 * 2 / 8]))
    assert_close(q_value(FactoredCritic(net, heads), observations, actions), np.log([6]) / 2)
    draws = actor.export().sample(np.ones((8000, 1), np.float32), np.random.default_rng(0))
    shares = np.bincount(draws[:, 0] * 3 + draws[:, 1]) / len(draws)
    np.testing.assert_allclose(shares, np.outer([1, 3], [1, 2, 5]).ravel() / 32, atol=0.02)


@pytest.mark.parametrize("algorithm", [IQL, CQL, DecQN])
def test_beats_random_logs(algorithm, logs):
    # The best possible policy scores about -3.
    assert logs.episode_returns.mean() < -11
    assert score(algorithm(**LEARNING), logs) > -4.5


def test_cloning_random_logs_gains_nothing(logs):
    assert score(BC(hidden=(32, 32), batch_size=64), logs) < -9


@pytest.mark.parametrize(
    ("values", "action_type"),
    [(np.array([-7, 3, 500]), None), (np.array([0.1, 0.25, 7]), "discrete")],
)
def test_action_values_come_back_as_they_were_logged(values, action_type, tmp_path):
    observations = np.random.default_rng(0).uniform(-1, 2, (600, 1))
    actions = values[np.floor(observations[:, 0]).astype(int) + 1]
    data = Dataset.from_arrays(observations, actions, action_type=action_type)
    offbeat.train(BC(**SMALL, actor_lr=0.02), data=data, steps=400, out=tmp_path, progress=False)
    policy = offbeat.load_policy(tmp_path)
    chosen = policy([[-0.5], [0.5], [1.5]])
    assert chosen.dtype == values.dtype and chosen.ravel().tolist() == values.tolist()
    assert set(policy.sample(observations, 0).ravel()) == set(values)


def test_a_lone_choice_is_a_scalar_that_gymnasium_takes(tmp_path):
    logs = offbeat.collect("random", env="FrozenLake-v1", steps=100, out=tmp_path / "logs")
    policy = offbeat.train(BC(**SMALL), data=logs, steps=0, out=tmp_path / "run").policy
    assert policy(5) in {0, 1, 2, 3}


def test_the_penalty_keeps_cql_off_a_choice_that_the_logs_never_make():
    rng = np.random.default_rng(0)
    actions = np.column_stack([rng.choice([10, 12], 500), rng.integers(-2, 3, 500)])
    rewards, ends = -5.0 - (actions[:, 0] == 10), np.ones(500, bool)
    data = Dataset.from_arrays(
        rng.normal(size=(500, 2)), actions, rewards, terminals=ends, env=VALVES
    )

    def first_knob(weight):
        job, state, _ = fit(
            CQL(**SMALL, min_q_weight=weight, reward_normalization="none"), data, 1500
        )
        return np.median(policy_of(job, state)(data.observations)[:, 0])

    assert (first_knob(0), first_knob(1)) == (11, 12)


@pytest.mark.parametrize(
    "algorithm", [BC(**SMALL), DecQN(**SMALL), offbeat.REValueD(**SMALL, members=3)]
)
def test_the_policy_file_scores_choices_as_the_trained_network_does(algorithm):
    data = Dataset.from_arrays(**valve_logs())
    job, state, _ = fit(algorithm, data, 50)
    inputs = job.scalers.observation(data.observations)
    if algorithm.name == "bc":
        expected = state.networks["actor"].net(inputs)
    else:
        expected = jax.jit(lambda critics: critics(inputs).mean(axis=0))(state.networks["critics"])
    assert_close(params_of(policy_of(job, state)).actor.scores(inputs), expected)


def test_what_was_assumed_is_said_and_can_be_changed():
    logs = valve_logs()
    assert warned(Dataset.from_arrays(**logs), "--action-type continuous")
    as_quantities = Dataset.from_arrays(**logs, action_type="continuous")
    assert (as_quantities.action_space.low, as_quantities.action_space.high) == ((10, -2), (12, 2))
    assert not warned(as_quantities, "Assumed")

    logs["actions"] = logs["actions"] / 2
    assert warned(Dataset.from_arrays(**logs), "--action-type discrete")
    assert not warned(Dataset.from_arrays(**tank_logs()), "--action-type")
    as_choices = Dataset.from_arrays(**logs, action_type="discrete")
    assert as_choices.action_space.choices[0] == (5, 5.5, 6) and not as_choices.warnings


def test_a_few_settings_of_a_continuous_plant_can_be_the_choices(cli, tmp_path):
    file = tank_file(tmp_path, actions=np.round(tank_logs()["actions"] * [10, 0.1]) * [0.1, 10])
    flags = "--data", file, "--env", PLANT, "--action-type", "discrete", *SMALL_FLAGS, "--steps", 5
    assert cli("train", "iql", *flags, "--out", tmp_path / "a", "--json").json["return_mean"] < 0
    choices = offbeat.load_policy(tmp_path / "a").action_space.choices
    assert choices == ((0, 0.1), (-30, -20, -10, 0, 10))
    # Fine-tuning reads the logs as the saved run did.
    flags = "--init-from", tmp_path / "a", "--env", PLANT, "--online-steps", 30, "--batch-size", 32
    assert cli("train", "iql", *flags, "--out", tmp_path / "b").status == 0
    assert offbeat.load_policy(tmp_path / "b").action_space.choices == choices


def test_binning_continuous_logs_says_that_it_rounds(cli, tmp_path):
    flags = "--data", tank_file(tmp_path), "--env", PLANT, "--steps", 0, "--out", tmp_path / "run"
    assert "lie between the policy's choices" in cli("train", "decqn", *flags, "--bins", 3).err


@pytest.mark.parametrize(
    ("logs", "options", "message"),
    [
        (valve_logs, {"action_type": "continuous", "env": VALVES}, "environment says"),
        (valve_logs, {"action_type": "discrete", "action_bounds": (0, 1)}, "`action_bounds` out"),
        (lambda: tank_logs(110), {"action_type": "discrete"}, "over 1,000 different values"),
        (
            lambda: tank_logs() | {"actions": np.ones((300, 2))},
            {"action_type": "discrete", "env": PLANT},
            "outside",
        ),
    ],
)
def test_an_action_type_that_cannot_be_right_is_refused(logs, options, message):
    with pytest.raises(InputError, match=message):
        Dataset.from_arrays(**logs(), **options)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["rebrac"], ["continuous", "iql or cql", "--action-type continuous"]),
        (["cql", "--num-actions", 4], ["--num-actions does nothing with discrete actions"]),
        (["bc", "--deterministic"], ["--deterministic does nothing"]),
        (["decqn", "--bins", 3], ["Leave --bins out"]),
        (["decqn", "--epsilon", 0.5], ["--epsilon does nothing"]),
    ],
)
def test_settings_that_do_not_suit_discrete_logs_are_refused(arguments, words, cli, tmp_path):
    np.savez(tmp_path / "logs.npz", **valve_logs())
    result = cli("train", *arguments, "--data", tmp_path / "logs.npz", "--out", tmp_path / "run")
    result.assert_refused(*words)
    assert not (tmp_path / "run").exists()
