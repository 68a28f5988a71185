"""Reward formulas on simulated steps: the table's own values, and their gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest

import offbeat
from offbeat.data.dataset import episodes_of
from offbeat.dynamics.diagnosis import Diagnosis
from offbeat.dynamics.formula import RewardFormula, around
from offbeat.dynamics.gradients import formula_values
from offbeat.dynamics.trajectories import Trajectories


def logs_with(reward):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {name: rng.uniform(1, 2, 60) for name in ("x", "set point", "u", "unseen")}
        | {"mode": rng.choice(["a", "b"], 60), "episode": np.arange(60) // 20}
    )
    roles = {"observations": ["x", "set point", "mode"], "actions": "u", "reward": reward}
    return Trajectories.of(episodes_of(offbeat.load_dataset(frame, **roles)))


def on_device(reward):
    """The logs, their rows with a next one, and the rewards and gradients there."""
    logs = logs_with(reward)
    rows, formula = np.flatnonzero(logs.known), RewardFormula.of(logs)
    steps = tuple(jnp.asarray(part, jnp.float32) for part in around(logs, rows))
    rewards, pullback = jax.vjp(lambda parts: formula_values(formula, parts, -9.0), steps)
    slopes = pullback(jnp.ones(len(rows)))[0]
    return logs, rows, rewards, [dict(zip(logs.names, part.T, strict=True)) for part in slopes]


@pytest.mark.parametrize(
    "reward",
    [
        "-abs(next(x) - set point) - 0.1 * (u - prev(u))^2",
        "-log(abs(next(x) - next(set point)) + 0.01) + min(x, u, 1.5) % 0.7",
        "where(mode == 'a', -u, sqrt(x)) - 5 * (1.2 < x <= 1.6 and not u > 1.5 or x > 1.9)",
        "clip(atan2(x, u), 0.7, 0.9) if x > u else tanh(floor(10 * x)) * pi",
    ],
)
def test_it_gives_the_tables_own_rewards(reward):
    logs, rows, rewards, _ = on_device(reward)
    np.testing.assert_allclose(rewards, logs.rewards[rows], rtol=1e-4, atol=1e-4)


def test_the_gradient():
    logs, rows, _, (before, now, after) = on_device(
        "-(next(x) - set point)^2 - 3 * abs(u - prev(u))"
    )
    earlier, own, later = (dict(zip(logs.names, t.T, strict=True)) for t in around(logs, rows))
    error, moved = later["x"] - own["set point"], own["u"] != earlier["u"]
    np.testing.assert_allclose(after["x"], -2 * error, atol=1e-5)
    np.testing.assert_allclose(now["u"][moved], -3 * np.sign(own["u"] - earlier["u"])[moved])
    np.testing.assert_allclose(before["u"], -now["u"])


@pytest.mark.parametrize("reward", ["-(x > 1.5)", "where(1.5 <= x and u > 0, -1, 0)"])
def test_a_penalty_behind_a_comparison_has_a_slope_near_its_edge(reward):
    logs, rows, rewards, (_, now, _) = on_device(reward)
    distance = np.abs(logs.table[rows, logs.names.index("x")] - 1.5)
    assert set(rewards.tolist()) == {-1, 0}
    assert (now["x"][distance < 0.05] < -1).all() and (abs(now["x"][distance > 0.3]) < 0.01).all()


def test_a_root_at_zero_spoils_no_gradient():
    slopes = on_device("-sqrt(max(x - 1.5, 0))")[3][1]["x"]
    assert np.isfinite(slopes).all() and slopes.min() < 0


@pytest.mark.parametrize("reward", ["-abs(x - unseen)", "-abs(next(u) - u)"])
def test_a_formula_of_anything_else_is_learned_and_says_so(reward):
    logs = logs_with(reward)
    assert RewardFormula.of(logs) is None
    assert "add its columns to --observations" in Diagnosis.of(logs.data).notes[0]
    assert not Diagnosis.of(logs_with("unseen").data).notes


def test_the_formula_survives_a_conversion(tmp_path):
    offbeat.Dataset(logs_with("-abs(x - u)").data).save(tmp_path / "logs.npz")
    assert RewardFormula.of(
        Trajectories.of(episodes_of(offbeat.load_dataset(tmp_path / "logs.npz")))
    )
