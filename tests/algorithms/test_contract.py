"""What every algorithm must do. Registering one puts it under these tests."""

import functools
import os
import signal

import gymnasium as gym
import numpy as np
import pytest
from helpers import (
    HIGH,
    LOW,
    PLANT,
    SMALL,
    final_arrays,
    fit,
    policy_of,
    same_arrays,
    tank_data,
    tank_logs,
)
from runtime import assert_compiles, assert_exports

import offbeat
from offbeat.algorithms.registry import ALGORITHMS, algorithm_class
from offbeat.learner.algorithm import ValueAlgorithm
from offbeat.training.regimes.base import EVALUATION_SEED

SCHEDULE = {"steps": 60, "eval_every": 25, "eval_episodes": 2, "log_every": 20, "progress": False}
# Policies that take a skill or infer a task meet the same terms in test_diayn.py and
# regimes/test_meta.py, and dpc, whose batches come from a plant model, in test_dpc.py.
PLAIN = [n for n in ALGORITHMS if algorithm_class(n)._regime in (None, "imitation")]
# The others' learning tests, which need a simulator or discrete actions, are in their own files.
OFFLINE = [name for name in PLAIN if algorithm_class(name).learns_from == "logs"]
LEARNERS = [name for name in OFFLINE if issubclass(algorithm_class(name), ValueAlgorithm)]
# The options that add state or randomness, and so could break a resume.
VARIANTS = {
    "bc": {"actor_dropout": 0.1, "deterministic": True, "best_fraction": 0.5},
    "iql": {"prioritized_replay": True, "n_step": 3, "layer_norm": True, "actor_dropout": 0.1},
    "cql": {"prioritized_replay": True, "n_step": 2, "lagrangian": True, "cal_ql": True},
    "rebrac": {"prioritized_replay": True, "n_step": 2, "policy_delay": 7},
    "sac": {"prioritized_replay": True, "n_step": 2, "policy_delay": 3, "layer_norm": True},
    "revalued": {"members": 3, "target": "redq", "target_period": 7, "regularizer": 0.5},
    "airl": {"actor": "mcp2", "shaping": "empowerment", "discriminator_delay": 1, "subsample": 2},
}


CASES = [*((name, {}) for name in PLAIN), *VARIANTS.items()]
OBSERVATIONS = tank_logs()["observations"]


@pytest.fixture(scope="module", params=CASES, ids=lambda c: c[0] + ("-options" if c[1] else ""))
def train(request, tmp_path_factory):
    """Makes a run of one algorithm, in a folder of this name, once."""
    name, options = request.param
    bins, folder = (
        {} if algorithm_class(name).continuous else {"bins": 3},
        tmp_path_factory.mktemp(name),
    )
    algorithm = algorithm_class(name)(**SMALL, **bins, **options)
    data = tank_data() if name in (*OFFLINE, "airl") else None

    @functools.cache
    def run(name="run", env=PLANT, **changes):
        return offbeat.train(algorithm, data=data, env=env, out=folder / name, **SCHEDULE | changes)

    return run


class InterruptAtFirstEvaluation(gym.Wrapper):
    def reset(self, **arguments):
        if arguments["seed"] == EVALUATION_SEED and not hasattr(self, "sent"):
            self.sent = True
            os.kill(os.getpid(), signal.SIGINT)
        return super().reset(**arguments)


def test_every_weight_moves(train):
    weights, start = final_arrays(train().path), final_arrays(train("untrained", steps=0).path)
    trained = [name for name in weights if name.startswith(("state/networks", "state/targets"))]
    assert trained and not [name for name in trained if np.array_equal(weights[name], start[name])]


def test_every_metric_is_finite(train):
    assert [row["step"] for row in train().metrics] == [20, 25, 40, 50, 60]
    assert all(np.isfinite(value) for row in train().metrics for value in row.values())


def test_a_seed_repeats_itself(train):
    again = train("again", checkpoint_every=7)
    assert same_arrays(final_arrays(again.path), final_arrays(train().path))


def test_another_seed_gives_another_policy(train):
    other = train("other", seed=1)
    assert not np.array_equal(other.policy(OBSERVATIONS), train().policy(OBSERVATIONS))


def test_it_resumes_exactly(train):
    run = train()
    with pytest.raises(KeyboardInterrupt, match="step 25"):
        train("stopped", env=lambda: InterruptAtFirstEvaluation(gym.make(PLANT)))
    resumed = offbeat.resume(run.path.parent / "stopped", env=PLANT, progress=False)
    assert same_arrays(final_arrays(resumed.path), final_arrays(run.path))
    assert resumed.metrics == run.metrics


def test_its_policy_is_saved_whole(train, tmp_path):
    train().policy.save(tmp_path / "copy.safetensors")
    copy = offbeat.load_policy(tmp_path / "copy.safetensors")
    np.testing.assert_array_equal(copy(OBSERVATIONS), train().policy(OBSERVATIONS))


def test_its_weights_can_start_another_run(train):
    copied = train("copied", steps=0, init_from=train()).policy
    np.testing.assert_array_equal(copied(OBSERVATIONS), train().policy(OBSERVATIONS))


def test_onnx_runtime_gives_its_actions(train, tmp_path):
    assert_exports(train().policy, OBSERVATIONS, tmp_path)


def test_its_c_gives_its_actions(train, tmp_path):
    assert_compiles(train().policy, OBSERVATIONS, tmp_path)


def test_it_stays_inside_the_bounds_however_strange_the_observation(train):
    strange = np.random.default_rng(0).normal(size=(500, 2)) * np.logspace(-2, 9, 500)[:, None]
    for actions in train().policy(strange), train().policy.sample(strange, 0):
        assert ((actions >= LOW) & (actions <= HIGH)).all()


@pytest.mark.parametrize("name", OFFLINE)
def test_policy_file_acts_like_the_trained_actor(name):
    job, state, _ = fit(algorithm_class(name)(**SMALL), tank_data(), 50)
    observations = tank_logs()["observations"]
    output = state.networks["actor"](job.scalers.observation(observations))
    unit = np.tanh(output.mean) if name == "cql" else np.asarray(output)
    expected = LOW[None] + (unit + 1) / 2 * (HIGH - LOW)[None]
    assert np.abs((policy_of(job, state)(observations) - expected) / (HIGH - LOW)).max() < 1e-5


@pytest.mark.parametrize("name", OFFLINE)
def test_actions_on_the_bounds_give_finite_losses(name):
    logs = tank_logs()
    logs["actions"] = np.where(logs["actions"] > (LOW + HIGH) / 2, HIGH, LOW)
    options = {"bc_iters": 200} if name == "cql" else {}
    data = offbeat.Dataset.from_arrays(**logs, env=PLANT)
    metrics = fit(algorithm_class(name)(**SMALL, **options), data, 200)[2]
    assert np.isfinite(list(metrics.values())).all()


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.usefixtures("optimised")
def test_learns_to_beat_random_logs(name):
    # The logs score about -11.5, and the best possible policy -2.2.
    data = tank_data(episodes=200)
    algorithm = algorithm_class(name)(hidden=(32, 32), batch_size=64, discount=0.8, tau=0.02)
    job, state, _ = fit(algorithm, data, 3000)
    assert data.episode_returns.mean() < -10
    assert offbeat.evaluate(policy_of(job, state), env=PLANT, episodes=50).return_mean > -4
