"""`policy.is_familiar`."""

import numpy as np
import polars as pl
import pytest
from families import TANKS, TINY
from helpers import PLANT, SMALL, TESTS, tank_logs

import offbeat

QUIET = {"eval_episodes": 0, "progress": False}


def ring(rows, seed):
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, 2 * np.pi, rows)
    return np.c_[np.cos(angles), np.sin(angles)] * rng.uniform(0.9, 1.1, (rows, 1)) * [1, 1000]


@pytest.fixture(scope="module", params=[True, False], ids=["standardised", "raw"])
def ringed(request, tmp_path_factory):
    """A policy whose logs lie on a ring."""
    data = offbeat.Dataset.from_arrays(ring(30_000, 0), ring(30_000, 1))
    algorithm = offbeat.BC(**SMALL, normalize_observations=request.param)
    out = tmp_path_factory.mktemp("ring")
    return offbeat.train(algorithm, data=data, steps=0, out=out, **QUIET).policy


def test_new_observations_like_the_logs_are_familiar(ringed):
    assert ringed.is_familiar(ring(2000, 2)).mean() > 0.99
    assert ringed.is_familiar([1, 0]) is True


def test_a_hole_in_the_logs_is_unfamiliar_although_each_column_is_in_range(ringed):
    assert not ringed.is_familiar(ring(2000, 2) * 0.6).any()


@pytest.mark.parametrize("value", [0, 1.3, np.nan, np.inf, 1e300])
def test_one_strange_observation_is_unfamiliar(ringed, value):
    assert ringed.is_familiar([value, 0]) is False


def test_another_shape_is_refused(ringed):
    with pytest.raises(offbeat.InputError, match="shape"):
        ringed.is_familiar([1, 0, 0])


def test_labels_and_a_history(tmp_path):
    heat = np.linspace(10, 30, 200)
    frame = pl.DataFrame(
        {"heat": heat, "mode": np.where(heat > 20, "day", "night"), "fan": heat % 1}
    )
    data = offbeat.load_dataset(frame, observations=["heat", "mode"], actions="fan", history=2)
    policy = offbeat.train(offbeat.BC(**SMALL), data=data, steps=0, out=tmp_path, **QUIET).policy
    asked = {"heat": [28, 12, 12, 28], "mode": ["day", "night", "day", "dusk"]}
    assert policy.is_familiar(asked).tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [
        (offbeat.SAC(**SMALL), PLANT),
        (offbeat.DIAYN(hidden=(8,)), PLANT),
        (offbeat.PEARL(**TINY), TANKS),
    ],
    ids=["sac", "diayn", "pearl"],
)
def test_a_run_in_a_simulator_knows_where_it_has_been(algorithm, env, tmp_path):
    warmup = {} if env == TANKS else {"warmup_steps": 400}
    offbeat.train(algorithm, env=env, steps=400, out=tmp_path, **warmup, **QUIET)
    rows = tank_logs()["observations"][::10]
    for file in tmp_path, max(tmp_path.glob("checkpoints/step-*")):
        policy = offbeat.load_policy(file)
        assert policy.is_familiar(rows).mean() > 0.9
        assert not policy.is_familiar(rows + np.array([0.01, 0])).any()


def test_an_older_policy_says_how_to_add_the_record(tmp_path):
    old = TESTS / "fixtures/format-1/iql"
    data = offbeat.load_dataset(old / "data.safetensors")
    with pytest.raises(offbeat.InputError, match="--init-from RUN --data DATA --steps 0"):
        offbeat.load_policy(old).is_familiar(data.observations)
    run = offbeat.train(offbeat.IQL(), init_from=old, data=data, steps=0, out=tmp_path, **QUIET)
    assert run.policy.is_familiar(data.observations).all()
