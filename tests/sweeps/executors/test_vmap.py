"""Several seeds, in processes and under vmap."""

import os
import shutil
import signal
import time

import gymnasium as gym
import numpy as np
import pytest
from families import TANKS, TINY
from helpers import PLANT, SMALL, SMALL_FLAGS, final_arrays, tank_data, tank_file
from sweep_helpers import command

import offbeat
from offbeat.learner import vmap

SCHEDULE = {"steps": 60, "log_every": 20, "eval_episodes": 2, "progress": False}
KANT = {"env": TANKS, "steps": 250, "skill_steps": 30}
# One for each kind of source that batches come from.
CASES = {
    "logs": (offbeat.ReBRAC(**SMALL, prioritized_replay=True), {"data": tank_data()}),
    "replay buffer and logs": (offbeat.AIRL(**SMALL), {"data": tank_data()}),
    "discrete": (offbeat.DecQN(**SMALL, bins=3), {}),
    "tasks and skills": (offbeat.Kant(**TINY, num_skills=3), KANT),
}


def assert_same_within_rounding(first, second):
    ours, theirs = final_arrays(first), final_arrays(second)
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=2e-3, atol=2e-4, err_msg=name)


@pytest.fixture
def widths(monkeypatch):
    """The number of seeds and of sources in each call of the shared program."""
    calls, block = set(), vmap._block
    monkeypatch.setattr(vmap, "_block", lambda *a: calls.add((len(a[1]), len(a[2]))) or block(*a))
    return calls


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.slow] * (" and " in case)) for case in CASES]
)
def test_under_vmap_a_seed_learns_what_it_would_alone(case, tmp_path, widths):
    algorithm, settings = CASES[case]
    settings = SCHEDULE | {"env": PLANT} | settings
    runs = offbeat.train_seeds(
        algorithm, seeds=[0, 7], seeds_by="vmap", out=tmp_path / "all", **settings
    )
    alone = offbeat.train(algorithm, seed=7, out=tmp_path / "alone", **settings)
    assert_same_within_rounding(runs[1].path, alone.path)
    assert [row["step"] for row in runs[1].metrics] == [row["step"] for row in alone.metrics]
    assert runs[0].summary["return_mean"] != runs[1].summary["return_mean"]
    assert (2, 1 if case == "logs" else 2) in widths


@pytest.fixture(scope="module")
def train_iql(tmp_path_factory):
    """A command that lacks only its seeds and its folder."""
    data = tank_file(tmp_path_factory.mktemp("logs"))
    return "train", "iql", "--data", data, "--env", PLANT, *SMALL_FLAGS, "--steps", 60


@pytest.fixture(scope="module")
def in_processes(train_iql, tmp_path_factory):
    """The folder of two seeds, and what their command printed."""
    out = tmp_path_factory.mktemp("processes")
    return out, command(*train_iql, "--seeds", 0, 1, "--out", out)


def test_on_a_cpu_seeds_run_in_processes(in_processes):
    result = in_processes[1]
    assert "IQM of return" in result.out and "on the CPU, " in result.err
    assert "at a time" in result.err and "as one program" not in result.err


def test_vmap_agrees_with_processes(cli, train_iql, in_processes, tmp_path, widths):
    flags = "--seeds", 0, 1, "--seeds-by", "vmap", "--out", tmp_path, "--json"
    assert [row["status"] for row in cli(*train_iql, *flags).json["runs"]] == ["finished"] * 2
    assert (2, 1) in widths
    for seed in "seed-0", "seed-1":
        assert_same_within_rounding(in_processes[0] / seed, tmp_path / seed)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--seeds 0 1 --beta 1", ["beta: 3.0, not 1.0", "--overwrite"]),
        ("--seeds 0 1 --seed 3", ["--seed does nothing"]),
        ("--seeds 0 1 1", ["a seed twice"]),
        ("--seeds-by vmap", ["without --seeds"]),
    ],
)
def test_bad_flags_for_seeds_are_refused(cli, train_iql, in_processes, flags, words):
    cli(*train_iql, *flags.split(), "--out", in_processes[0]).assert_refused(*words)


def test_seeds_that_all_diverge_give_that_exit_status(cli, train_iql, in_processes, tmp_path):
    out = shutil.copytree(in_processes[0], tmp_path / "out")
    flags = "--seeds", 0, 1, "--seeds-by", "vmap", "--critic-lr", 1e30, "--overwrite"
    result = cli(*train_iql, *flags, "--out", out)
    assert result.status == 3 and "2 of 2 runs diverged" in result.err


def train_online(out, env):
    settings = SCHEDULE | {"eval_episodes": 0, "seeds_by": "vmap"}
    return offbeat.train_seeds(CASES["discrete"][0], seeds=[0, 7], env=env, out=out, **settings)


def with_one_fault(fault):
    """A factory of environments, of which the first to reach its 30th step calls `fault`."""
    armed = [fault]

    class Faulty(gym.Wrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps == 30 and armed:
                armed.pop()()
            return super().step(action)

    return lambda: Faulty(gym.make(PLANT))


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return {run.path.name: run.path for run in train_online(tmp_path_factory.mktemp("all"), PLANT)}


def test_one_seeds_failure_spares_the_other(undisturbed, tmp_path):
    with pytest.raises(RuntimeError, match=r"1 of 2 runs failed.*ZeroDivisionError"):
        train_online(tmp_path, with_one_fault(lambda: 1 / 0))
    [spared] = tmp_path.glob("*/summary.json")
    assert_same_within_rounding(spared.parent, undisturbed[spared.parent.name])


def test_seeds_that_were_stopped_are_resumed(undisturbed, tmp_path):
    stopping = with_one_fault(lambda: os.kill(os.getpid(), signal.SIGINT) or time.sleep(0.5))
    with pytest.raises(KeyboardInterrupt, match="of 2 runs finished"):
        train_online(tmp_path, stopping)
    train_online(tmp_path, lambda: gym.make(PLANT))
    for name, path in undisturbed.items():
        assert_same_within_rounding(tmp_path / name, path)
