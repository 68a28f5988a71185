"""The plant model in JAX takes the steps that it takes on NumPy."""

from operator import itemgetter

import jax
import numpy as np
import polars as pl
import pytest
from mixed_plants import cooler_model
from pi_loop import ROLES, Loop, model_of

import offbeat
from offbeat.dynamics.simulation import ModelSimulator

LOOP = Loop(episodes=36, dither=1, manual=0.005)


def wide_bounds():
    return offbeat.fit_model(LOOP.data(action_bounds=(-200, 300)), steps=0)


def learned():
    """An angle, a reward with no formula, and episodes that terminate."""
    rng, steps = np.random.default_rng(0), 1200
    push = rng.uniform(-1, 1, steps)
    angle = np.cumsum(np.r_[0, push[:-1]]) / 3
    columns = {"x": np.cos(angle), "y": np.sin(angle), "push": push, "reward": np.cos(angle) - push}
    frame = pl.DataFrame(columns | {"terminated": np.arange(steps) % 300 == 299})
    data = offbeat.load_dataset(frame, observations=["x", "y"], actions="push")
    return offbeat.fit_model(data, steps=20)


def no_value():
    return offbeat.fit_model(
        LOOP.data(reward=ROLES["reward"] + " - (sqrt(valve - 5) > 7)"), steps=0
    )


@pytest.mark.parametrize(
    ("model", "low", "high", "leaves"),
    [
        (lambda: model_of(LOOP), 40, 60, False),
        (wide_bounds, 250, 400, True),
        (cooler_model, (0, 30), (1, 70), False),
        (learned, -1, 1, False),
        (no_value, 0, 10, None),
    ],
)
def test_both_forms_agree(model, low, high, leaves, monkeypatch):
    chances, chance = [0.0], ModelSimulator.termination
    # NumPy's form never terminates here, and says how likely that was.
    never = lambda *given: 0 * (chances.append(found := chance(*given)) or found)  # noqa: E731
    monkeypatch.setattr(ModelSimulator, "termination", never)
    env, rng = model().env(steps=25), np.random.default_rng(0)
    env.discount, first_rows = 0.9, env._logs.steps
    compiled, keys = env.to_jax(), jax.random.split(jax.random.key(0), 2000)
    step = jax.jit(jax.vmap(type(compiled).step, (None, None, None, 0)))
    observation, info = env.reset(seed=1)
    state, seen = compiled.begin(info["member"], np.searchsorted(first_rows, info["row"]))
    np.testing.assert_allclose(seen, observation, rtol=1e-6)
    for _ in range(25):
        action = np.atleast_1d(rng.uniform(low, high)).astype("f")
        action = np.where(env._discrete, action.round(), action)
        observation, reward, terminated, _, info = env.step(action)
        outcomes = jax.device_get(step(compiled, state, action, keys))
        state, seen, paid, _ = jax.tree.map(itemgetter(outcomes.terminated.argmin()), outcomes)
        np.testing.assert_allclose(np.r_[seen, paid], np.r_[observation, reward], 1e-3, 1e-3)
        assert outcomes.terminated.mean() == pytest.approx(
            terminated + np.sum(chances[-1]), abs=0.04
        )
        if terminated:
            break
    assert leaves in (info["left_model"], None)


def test_episodes_start_at_the_training_rows_with_every_member():
    env = model_of(LOOP).env(steps=30)
    states, _ = jax.vmap(env.to_jax().reset)(jax.random.split(jax.random.key(0), 200))
    assert set(states.member.tolist()) == set(range(6))
    assert np.isin(states.start, env._starts).all() and len(set(states.start.tolist())) > 150
