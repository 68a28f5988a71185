"""What every algorithm must do. Registering one puts it under these tests."""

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
from runtime import assert_exports

import offbeat
from offbeat.algorithms.registry import ALGORITHMS, algorithm_class
from offbeat.learner.algorithm import ValueAlgorithm
from offbeat.training.regimes.base import EVALUATION_SEED

SCHEDULE = {"steps": 60, "eval_every": 25, "eval_episodes": 2, "log_every": 20, "progress": False}
# Policies that take a skill or infer a task meet the same terms in test_diayn.py and
# test_meta_runs.py, and dpc, whose batches come from a plant model, in test_dpc.py.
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


@pytest.fixture(
    params=[*((name, {}) for name in PLAIN), *VARIANTS.items()],
    ids=lambda case: case[0] + ("-options" if case[1] else ""),
)
def algorithm(request):
    name, options = request.param
    bins = {} if algorithm_class(name).continuous else {"bins": 3}
    return algorithm_class(name)(**SMALL, **bins, **options)


class InterruptAtFirstEvaluation(gym.Wrapper):
    def reset(self, **arguments):
        if arguments["seed"] == EVALUATION_SEED and not hasattr(self, "sent"):
            self.sent = True
            os.kill(os.getpid(), signal.SIGINT)
        return super().reset(**arguments)


def test_contract(algorithm, tmp_path):
    data = tank_data()
    logs = data if algorithm.learns_from == "logs" or name == "airl" else None

    def train(name, env=PLANT, **changes):
        return offbeat.train(
            algorithm, data=logs, env=env, out=tmp_path / name, **SCHEDULE | changes
        )

    run, untrained = train("run"), train("untrained", steps=0, seed=0)
    weights, observations = final_arrays(run.path), data.observations

    # It trains: every weight moves, and every metric is finite.
    start = final_arrays(untrained.path)
    trained = [name for name in weights if name.startswith(("state/networks", "state/targets"))]
    assert trained and not [name for name in trained if np.array_equal(weights[name], start[name])]
    assert [row["step"] for row in run.metrics] == [20, 25, 40, 50, 60]
    assert all(np.isfinite(value) for row in run.metrics for value in row.values())

    # One seed repeats itself, and another does not.
    assert same_arrays(final_arrays(train("again", checkpoint_every=7).path), weights)
    assert not np.array_equal(train("other", seed=1).policy(observations), run.policy(observations))

    # It resumes exactly.
    with pytest.raises(KeyboardInterrupt, match="step 25"):
        train("stopped", env=lambda: InterruptAtFirstEvaluation(gym.make(PLANT)))
    resumed = offbeat.resume(tmp_path / "stopped", env=PLANT, progress=False)
    assert same_arrays(final_arrays(resumed.path), weights)
    assert resumed.metrics == run.metrics

    # Its policy is saved whole, and its weights can start another run.
    run.policy.save(tmp_path / "copy.safetensors")
    copied = train("copied", steps=0, init_from=run).policy
    for policy in offbeat.load_policy(tmp_path / "copy.safetensors"), copied:
        np.testing.assert_array_equal(policy(observations), run.policy(observations))

    # ONNX Runtime gives its actions.
    assert_exports(run.policy, observations, tmp_path)

    # It stays inside the bounds, however strange the observation.
    strange = np.random.default_rng(0).normal(size=(500, 2)) * np.logspace(-2, 9, 500)[:, None]
    for actions in run.policy(strange), run.policy.sample(strange, 0):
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
