import numpy as np
import pytest
import yaml
from helpers import tank_file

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
        (tmp_path / "rllib.yaml").write_text(text)
        return cli(
            "train",
            algorithm,
            "--config",
            tmp_path / "rllib.yaml",
            "--out",
            tmp_path / "run",
            *flags,
        )

    return run


def test_tuned_example(train, tmp_path):
    data = tank_file(
        tmp_path, observations=np.eye(300, 11), actions=np.eye(300, 3), next_observations=None
    )
    result = train(TUNED, "--data", data, "--steps", 0)
    assert result.status == 0, result.err
    expected = {"env": "Hopper-v5", "hidden": [32] * 3, "actor_hidden": [16], "discount": 0.9}
    expected |= {
        "actor_lr": 1e-4,
        "critic_lr": 3e-4,
        "alpha_lr": 2e-4,
        "batch_size": 64,
        "n_step": 3,
    }
    expected |= {
        "bc_iters": 20_000,
        "min_q_weight": 5,
        "target_entropy": None,
        "max_episode_steps": 1000,
    }
    expected |= {"reward_normalization": "none", "normalize_observations": False}
    assert offbeat.Run(tmp_path / "run").config.items() >= expected.items()
    (warning,) = [line for line in result.err.splitlines() if "do nothing" in line]
    for key in (
        *(
            "stop.evaluation/episode_reward_mean",
            "framework",
            "num_workers",
            "evaluation_config.input",
        ),
        *("lagrangian_thresh", "prioritized_replay_alpha", "policy_model.fcnet_activation"),
    ):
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


def test_bad_configs(train):
    train(TUNED).assert_refused("--data")
    train(TUNED, algorithm="iql").assert_refused("RLlib's CQL")
    train(TUNED.replace("run: CQL", "run: SAC")).assert_refused("SAC")
    train(TUNED.replace("gamma: 0.9", "gamma: {grid_search: [0.9, 0.99]}")).assert_refused(
        "gamma", "one value"
    )
    train(TUNED.replace("gamma: 0.9", "gamma: 9")).assert_refused("--discount")
    train(yaml.safe_dump({"a": {"run": "CQL"}, "b": {"run": "CQL"}})).assert_refused(
        "one experiment"
    )


def test_hidden_flag_sizes_both_networks_unless_the_file_sets_them_apart():
    sizes = {"fcnet_hiddens": [9]}
    assert "actor_hidden" not in translate({"Q_model": sizes, "policy_model": sizes}).merged()
    assert translate({"Q_model": sizes}).merged()["actor_hidden"] == [256, 256]
