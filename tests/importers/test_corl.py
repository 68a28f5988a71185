import pickle
import shutil
import zipfile

import jax
import numpy as np
import pytest
import yaml
from helpers import (
    HIGH,
    LOW,
    PLANT,
    TESTS,
    assert_close,
    final_arrays,
    set_up_run,
    tank_file,
    tank_logs,
)

import offbeat
from offbeat.importers import corl_config
from offbeat.learner.algorithm import Spec
from offbeat.learner.state import with_arrays
from offbeat.nn.critics import q_values
from offbeat.training.configs import config_from_dict

CHECKPOINT = TESTS / "fixtures/corl/checkpoint_0.pt"
OUTPUTS = np.load(TESTS / "fixtures/corl/outputs.npz")
HOPPER = """
actor_lr: 3e-4
batch_size: 256
beta: 6.0
buffer_size: 10000000
checkpoints_path: null
device: cuda
discount: 0.99
env: hopper-medium-v2
eval_freq: 5000
group: iql-hopper
iql_deterministic: true
iql_tau: 0.5
load_model: ''
max_timesteps: 1000000
n_episodes: 2
name: IQL
normalize: true
normalize_reward: true
qf_lr: 3e-4
project: CORL
seed: 0
tau: 0.001
vf_lr: 1e-4
"""


@pytest.fixture
def train(cli, tmp_path):
    def run(*flags, **data):
        return cli(
            "train", "iql", "--data", tank_file(tmp_path, **data), "--out", tmp_path / "run", *flags
        )

    return run


def test_config_file_is_taken_unchanged(train, tmp_path):
    (tmp_path / "corl.yaml").write_text(HOPPER)
    logs = {"observations": np.eye(300, 11), "actions": np.eye(300, 3), "next_observations": None}
    result = train("--config", tmp_path / "corl.yaml", "--max_timesteps", 0, **logs)
    assert result.status == 0
    expected = {"expectile": 0.5, "beta": 6, "tau": 0.001, "value_lr": 1e-4, "critic_lr": 3e-4}
    expected |= {"env": "Hopper-v5", "reward_normalization": "return-range", "eval_episodes": 2}
    expected |= {"hidden": [256, 256], "observation_epsilon": 1e-3}
    assert offbeat.Run(tmp_path / "run").config.items() >= expected.items()
    assert "becomes --reward-normalization return-range" in result.err
    assert "older version of that simulator" in result.err
    assert "Ignored without --wandb: group, name, project." in result.err
    assert "do nothing in offbeat: buffer_size, checkpoints_path, device." in result.err


@pytest.mark.parametrize(
    ("env", "wanted", "normalization", "offset"),
    [
        ("walker2d-expert-v2", True, "return-range", 0),
        ("walker2d-expert-v2", False, "none", 0),
        ("antmaze-umaze-v2", True, "none", -1),
        ("pen-human-v1", True, "none", 0),
    ],
)
def test_normalize_reward_becomes_an_explicit_transform(env, wanted, normalization, offset):
    values = corl_config.translate(
        {"env": env, "normalize_reward": wanted, "normalize": False}
    ).merged()
    iql = config_from_dict(offbeat.IQL, values).algorithm
    assert (iql.reward_normalization, iql.reward_offset) == (normalization, offset)
    assert not iql.normalize_observations and not iql.deterministic


def test_flags_work_as_aliases(train, tmp_path):
    result = train(
        *(
            "--iql_tau",
            0.9,
            "--max_timesteps=0",
            "--iql_deterministic",
            "True",
            "--normalize",
            "false",
        ),
        *(
            "--vf_lr",
            0.01,
            "--normalize_reward",
            "true",
            "--env",
            "antmaze-umaze-v2",
            "--device",
            "cuda",
        ),
    )
    expected = {
        "expectile": 0.9,
        "steps": 0,
        "deterministic": True,
        "normalize_observations": False,
    }
    expected |= {"value_lr": 0.01, "reward_offset": -1, "env": None}
    assert offbeat.Run(tmp_path / "run").config.items() >= expected.items()
    assert "do nothing in offbeat: --device" in result.err and "not be evaluated" in result.err


def test_bad_configs(cli, train, tmp_path):
    file = tmp_path / "corl.yaml"
    file.write_text(HOPPER)
    cli("train", "iql", "--config", file, "--out", tmp_path / "run").assert_refused("--data")
    cli("train", "bc", "--config", file, "--out", tmp_path / "run").assert_refused("CORL's IQL")
    file.write_text(HOPPER + "betta: 1")
    train("--config", file).assert_refused("Did you mean beta?")


def raw(states):
    observations = tank_logs()["observations"]
    return states * (observations.std(axis=0) + 1e-3) + observations.mean(axis=0)


def test_converted_checkpoint_acts_as_in_corl_even_with_lopsided_bounds(train, tmp_path):
    result = train("--init-from", CHECKPOINT, "--steps", 0, "--env", PLANT, "--eval-episodes", 0)
    assert "The policy keeps CORL's" in result.err
    assert_close(
        offbeat.load_policy(tmp_path / "run")(raw(OUTPUTS["states"])),
        OUTPUTS["tanh"] * HIGH[0],
        1e-6,
    )
    assert final_arrays(tmp_path / "run")["state/networks/actor/log_std"].tolist() == [-1, -2]


def test_imported_critics_keep_their_values_in_offbeats_units():
    data = offbeat.Dataset.from_arrays(**tank_logs(), env=PLANT)
    start = set_up_run(offbeat.IQL(), data, init_from=CHECKPOINT, steps=1).job
    state = with_arrays(start.algorithm.init(jax.random.key(0), Spec(2, 2, 10)), start.weights)
    unit = ((OUTPUTS["actions"] - LOW) / (HIGH - LOW) * 2 - 1).astype(np.float32)
    for critics in state.networks["critics"], state.targets["critics"]:
        assert_close(q_values(critics, OUTPUTS["states"], unit), OUTPUTS["q"])
    assert_close(state.networks["value"](jax.numpy.array(OUTPUTS["states"])), OUTPUTS["v"])


def test_the_config_beside_a_checkpoint_gives_its_units(train, tmp_path):
    shutil.copy(CHECKPOINT, tmp_path)
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"normalize": False, "iql_tau": 0.7}))
    assert (
        train(
            "--load_model", tmp_path / CHECKPOINT.name, "--steps", 0, "--action-bounds", -3, 3
        ).status
        == 0
    )
    assert_close(offbeat.load_policy(tmp_path / "run")(OUTPUTS["states"]), 3 * OUTPUTS["tanh"])


@pytest.mark.parametrize(
    ("flags", "logs", "words"),
    [
        ((), {}, "--env or --action-bounds"),
        ((), {"actions": np.zeros(300)}, "2 observations and 2 actions"),
        (("--action-bounds", -2, 0), {}, "upper bound"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(flags, logs, words, train, tmp_path):
    train("--init-from", CHECKPOINT, *flags, **logs).assert_refused(words)
    assert not (tmp_path / "run").exists()


def checkpoint_of(content, folder):
    with zipfile.ZipFile(folder / "bad.pt", "w") as archive:
        archive.writestr("bad/data.pkl", pickle.dumps(content))
    return folder / "bad.pt"


def test_a_checkpoints_code_is_never_run(train, tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "marker"), "w")

    train("--init-from", checkpoint_of(MakesAFile(), tmp_path)).assert_refused("runs no code")
    assert not (tmp_path / "marker").exists() and not (tmp_path / "run").exists()


def test_another_programs_checkpoint_is_refused(train, tmp_path):
    train("--init-from", checkpoint_of({"model": 1}, tmp_path)).assert_refused("not CORL's IQL")
    assert not (tmp_path / "run").exists()


def test_a_checkpoint_that_is_cut_off_is_refused(train, tmp_path):
    (file := tmp_path / "bad.pt").write_bytes(CHECKPOINT.read_bytes()[:-100])
    train("--init-from", file).assert_refused("cut off")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("with_config", [True, False])
def test_a_real_corl_run_gives_corls_actions(public_data, cli, tmp_path, with_config):
    corl = public_data.parent / "oracle/corl_run"
    flags = ("--config", corl / "config.yaml") if with_config else ("--env", "Pendulum-v1")
    files = "--data", corl / "dataset.npz", "--init-from", corl / "checkpoint_299.pt"
    assert cli("train", "iql", *flags, *files, "--steps", 0, "--out", tmp_path).status == 0
    expected = np.load(corl / "expected.npz")
    assert_close(offbeat.load_policy(tmp_path)(expected["observations"]), expected["actions"])


def test_corls_defaults_give_way_to_flags_and_to_the_checkpoint(train, tmp_path):
    (tmp_path / "corl.yaml").write_text("iql_tau: 0.7")
    files = "--config", tmp_path / "corl.yaml", "--init-from", CHECKPOINT
    assert train(*files, "--normalize", "false", "--steps", 0, "--action-bounds", -3, 3).status == 0
    assert_close(offbeat.load_policy(tmp_path / "run")(OUTPUTS["states"]), 3 * OUTPUTS["tanh"])
