"""Resuming checkpoints as format 1 first wrote them."""

import os
import signal

import numpy as np
import pytest
from helpers import SMALL, final_arrays, same_arrays, tank_data

import offbeat
from offbeat.base import store

ONLINE = {"env": "MountainCar-v0", "steps": 90, "warmup_steps": 90, "checkpoint_every": 25}


def stopped(algorithm, out, rewrite, **settings):
    """A run that is stopped at its first row of metrics, with its checkpoint rewritten."""
    settings |= {"log_every": 30, "eval_episodes": 0, "progress": False}
    with pytest.raises(KeyboardInterrupt):
        offbeat.train(
            algorithm, out=out, callback=lambda _: os.kill(os.getpid(), signal.SIGINT), **settings
        )
    stored = store.read(file := max(out.glob("checkpoints/step-*")), "checkpoint")
    rewrite(stored)
    store.write(file, stored)
    return out


def test_an_open_episodes_actions_have_the_environments_shape(tmp_path):
    def as_scalars(stored):
        stored.arrays["online/fleet/0/actions"] = np.ravel(stored.arrays["online/fleet/0/actions"])

    runs = (
        stopped(offbeat.DecQN(**SMALL), tmp_path / str(number), rewrite, **ONLINE)
        for number, rewrite in enumerate((as_scalars, id))
    )
    assert same_arrays(*(final_arrays(offbeat.resume(run, progress=False).path) for run in runs))


def test_a_warning_with_no_stored_type_is_not_given_again(tmp_path):
    algorithm = offbeat.IQL(**SMALL, critic_lr=1, value_lr=1, discount=0.1, reward_scale=1e-3)
    run = stopped(algorithm, tmp_path, lambda s: s.info.pop("warned"), data=tank_data(), steps=90)
    warnings = offbeat.resume(run, progress=False).summary["warnings"]
    assert sum("possible range at step 30" in warning for warning in warnings) == 1
    assert sum("possible range" in warning for warning in warnings) == 1


def test_a_history_added_to_the_config_is_refused(tmp_path):
    config = stopped(offbeat.BC(**SMALL), tmp_path, id, data=tank_data(), steps=90) / "config.yaml"
    config.write_text(config.read_text().replace("history: 0", "history: 3"))
    with pytest.raises(offbeat.InputError, match="history: 3, but the run began with 0"):
        offbeat.resume(tmp_path)
