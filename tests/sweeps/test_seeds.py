"""Several seeds, in processes and under vmap."""

import os
import signal
import time

import gymnasium as gym
import numpy as np
import pytest
from families import TANKS, TINY
from helpers import PLANT, SMALL, SMALL_FLAGS, final_arrays, tank_data, tank_file

import offbeat
from offbeat.learner import vmap

SCHEDULE = {"steps": 60, "log_every": 20, "eval_episodes": 2, "progress": False}
KANT = {"env": TANKS, "steps": 250, "skill_steps": 30}
# One for each kind of source that batches come from.
CASES = {
    "logs": (offbeat.ReBRAC(**SMALL, prioritized_replay=True), {"data": tank_data()}),
    "ring and logs": (offbeat.AIRL(**SMALL), {"data": tank_data()}),
    "choices": (offbeat.DecQN(**SMALL, bins=3), {}),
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


def test_both_ways_agree_through_the_command(cli, tmp_path, widths):
    flags = "--data", tank_file(tmp_path), "--env", PLANT, *SMALL_FLAGS, "--steps", 60
    train = "train", "iql", *flags, "--seeds", 0, 1, "--out"
    result = cli(*train, tmp_path / "processes")
    assert "IQM of return" in result.out and "on the CPU" in result.err and not widths
    together = cli(*train, tmp_path / "vmap", "--seeds-by", "vmap", "--json").json
    assert [row["status"] for row in together["runs"]] == ["finished"] * 2 and widths
    for seed in "seed-0", "seed-1":
        assert_same_within_rounding(tmp_path / "processes" / seed, tmp_path / "vmap" / seed)

    cli(*train, tmp_path / "vmap", "--beta", 1).assert_refused("beta: 3.0, not 1.0", "--overwrite")
    cli(*train, tmp_path / "vmap", "--seed", 3).assert_refused("--seed does nothing")
    cli(*train[:-1], 1, "--out", tmp_path / "new").assert_refused("a seed twice")
    cli("train", "iql", *flags, "--seeds-by", "vmap", "--out", tmp_path).assert_refused(
        "without --seeds"
    )
    diverging = "--seeds-by", "vmap", "--critic-lr", 1e30, "--overwrite"
    result = cli(*train, tmp_path / "vmap", *diverging)
    assert result.status == 3 and "2 of 2 runs diverged" in result.err


def test_under_vmap_one_seeds_failure_or_a_stop_is_resumed_and_spares_the_other(tmp_path):
    def train(name, env):
        settings = SCHEDULE | {"eval_episodes": 0, "seeds_by": "vmap", "out": tmp_path / name}
        return offbeat.train_seeds(CASES["choices"][0], seeds=[0, 7], env=env, **settings)

    whole, armed = train("whole", PLANT), {}

    class Once(gym.Wrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps == 30 and (fault := armed.pop("fault", None)):
                fault()
            return super().step(action)

    armed["fault"] = lambda: 1 / 0
    with pytest.raises(RuntimeError, match=r"1 of 2 runs failed.*ZeroDivisionError"):
        train("failed", lambda: Once(gym.make(PLANT)))
    [spared] = tmp_path.glob("failed/*/summary.json")
    assert_same_within_rounding(spared.parent, tmp_path / "whole" / spared.parent.name)

    armed["fault"] = lambda: os.kill(os.getpid(), signal.SIGINT) or time.sleep(0.5)
    with pytest.raises(KeyboardInterrupt, match="of 2 runs finished"):
        train("stopped", lambda: Once(gym.make(PLANT)))
    for ours, theirs in zip(train("stopped", lambda: gym.make(PLANT)), whole, strict=True):
        assert_same_within_rounding(ours.path, theirs.path)
