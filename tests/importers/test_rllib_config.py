"""RLlib's CQL configs."""

import numpy as np
import pytest
import yaml
from helpers import tank_file
from sweep_helpers import command

import offbeat
from offbeat.importers.rllib_config import translate

TUNED = """
hopper_cql:
    env:
        grid_search:
            - ray.rllib.examples.env.d4rl_env.hopper_medium
    run: CQL
    stop:
        evaluation/episode_reward_mean: 3000
    config:
        framework: torch
        input: d4rl.hopper-medium-v0
        horizon: 1000
        Q_model:
            fcnet_activation: relu
            fcnet_hiddens: [32, 32, 32]
        policy_model:
            fcnet_activation: tanh
            fcnet_hiddens: [16]
        gamma: 0.9
        target_entropy: auto
        n_step: 3
        prioritized_replay: false
        prioritized_replay_alpha: 0.9
        lagrangian: false
        lagrangian_thresh: 10
        train_batch_size: 64
        optimization:
            actor_learning_rate: 1e-4
            critic_learning_rate: 0.0003
            entropy_learning_rate: 0.0002
        num_workers: 0
        evaluation_config:
            input: sampler
"""


@pytest.fixture
def train(cli, tmp_path):
    def run(text, *flags, algorithm="cql"):
        (file := tmp_path / "rllib.yaml").write_text(text)
        return cli("train", algorithm, "--config", file, "--out", tmp_path / "run", *flags)

    return run


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """The config of a run from the tuned example, and its warnings."""
    folder = tmp_path_factory.mktemp("tuned")
    (folder / "rllib.yaml").write_text(TUNED)
    arrays = {"observations": np.eye(300, 11), "actions": np.eye(300, 3), "next_observations": None}
    flags = "--config", folder / "rllib.yaml", "--data", tank_file(folder, **arrays), "--steps", 0
    result = command("train", "cql", *flags, "--out", folder / "run")
    assert result.status == 0, result.err
    return offbeat.Run(folder / "run").config, result.err.splitlines()


def test_a_tuned_examples_keys_are_translated(tuned):
    expected = {"env": "Hopper-v5", "hidden": [32] * 3, "actor_hidden": [16], "discount": 0.9}
    expected |= {"actor_lr": 1e-4, "critic_lr": 3e-4, "alpha_lr": 2e-4, "batch_size": 64}
    expected |= {"n_step": 3, "target_entropy": None, "max_episode_steps": 1000}
    assert {key: tuned[0][key] for key in expected} == expected


def test_unset_keys_take_rllibs_defaults(tuned):
    expected = {"bc_iters": 20_000, "min_q_weight": 5}
    expected |= {"reward_normalization": "none", "normalize_observations": False}
    assert {key: tuned[0][key] for key in expected} == expected


@pytest.mark.parametrize(
    "key",
    [
        "stop.evaluation/episode_reward_mean",
        "framework",
        "num_workers",
        "evaluation_config.input",
        "lagrangian_thresh",
        "prioritized_replay_alpha",
        "policy_model.fcnet_activation",
    ],
)
def test_one_warning_lists_the_keys_that_do_nothing(tuned, key):
    [warning] = [line for line in tuned[1] if "do nothing" in line]
    assert key in warning


def test_plain_config_with_its_own_input(train, tmp_path):
    tank_file(tmp_path)
    text = "input: [tank.npz]\nactions_in_input_normalized: true\n"
    text += "lagrangian: true\nlagrangian_thresh: 2\n"
    assert train(text, "--steps", 0, "--action-bounds", -1, 1).status == 0
    expected = {
        "data": str(tmp_path / "tank.npz"),
        "normalized_actions": True,
        "lagrangian_thresh": 2,
    }
    assert offbeat.Run(tmp_path / "run").config.items() >= expected.items()


@pytest.mark.parametrize(
    ("config", "per"),
    [({"grad_clip": 1}, "tensor"), ({"grad_clip": 1, "framework": "torch"}, None), ({}, None)],
)
def test_gradients_are_clipped_as_the_framework_does(config, per):
    assert translate({"bc_iters": 1} | config).values.get("grad_clip_per") == per


def test_a_flag_can_turn_the_configs_clipping_off(train, tmp_path):
    flags = "--data", tank_file(tmp_path), "--steps", 0, "--grad-clip", "none"
    result = train("framework: tf\ngrad_clip: 40\n", *flags)
    assert result.status == 0 and "does nothing without --grad-clip" in result.err
    assert "framework" not in result.err


def test_later_versions_keys():
    buffer = {
        "type": "MultiAgentPrioritizedReplayBuffer",
        "prioritized_replay_beta": 0.7,
        "capacity": 9,
    }
    result = translate(
        {
            "q_model_config": {"fcnet_hiddens": [9]},
            "replay_buffer_config": buffer,
            "env": "Pendulum-v0",
        }
    )
    expected = {
        "hidden": [9],
        "prioritized_replay": True,
        "priority_beta": 0.7,
        "env": "Pendulum-v1",
    }
    assert result.values.items() >= expected.items()
    assert result.notes[-1].endswith(": replay_buffer_config.capacity.")


@pytest.mark.parametrize(
    ("text", "algorithm", "words"),
    [
        (TUNED, "cql", ["--data"]),
        (TUNED, "iql", ["RLlib's CQL"]),
        (TUNED.replace("run: CQL", "run: SAC"), "cql", ["SAC"]),
        (
            TUNED.replace("gamma: 0.9", "gamma: {grid_search: [0.9, 0.99]}"),
            "cql",
            ["gamma", "one value"],
        ),
        (TUNED.replace("gamma: 0.9", "gamma: 9"), "cql", ["--discount"]),
        (yaml.safe_dump({"a": {"run": "CQL"}, "b": {"run": "CQL"}}), "cql", ["one experiment"]),
    ],
    ids=["no data", "for iql", "of sac", "a grid search", "out of range", "two experiments"],
)
def test_bad_configs(train, text, algorithm, words):
    train(text, algorithm=algorithm).assert_refused(*words)


def test_hidden_flag_sizes_both_networks_unless_the_file_sets_them_apart():
    sizes = {"fcnet_hiddens": [9]}
    assert "actor_hidden" not in translate({"Q_model": sizes, "policy_model": sizes}).merged()
    assert translate({"Q_model": sizes}).merged()["actor_hidden"] == [256, 256]
