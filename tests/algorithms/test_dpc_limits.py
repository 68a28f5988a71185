"""DPC under a rate limit and a safety limit, and with discrete actions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import policy_of, set_up_run
from mixed_plants import Thermostat, cooler_data, cooler_model, run_cooler
from pi_loop import PI, TRUTH, Loop, model_of
from runtime import assert_compiles
from scipy.special import expit

import offbeat
from offbeat import DPC, InputError
from offbeat.algorithms.dpc_costs import score_function
from offbeat.dynamics.rollouts import COPIES, Switches
from offbeat.learner.state import with_arrays
from offbeat.training.regimes.model_basis import first_weights
from offbeat.training.regimes.model_rollouts import rollout_sampler

LOOP = Loop(episodes=36, manual=0.002)
SMALL = {"hidden": (8, 8), "batch_size": 24, "horizon": 30, "actor_lr": 0.02}
CHOICES = np.array([[0.0, 1, 3], [0, np.inf, np.inf]])
SWITCHES = Switches(jnp.array(CHOICES), jnp.array([0.5, 1]), jnp.ones(2), (True, False))


def drawn(wanted, low=-9.0, high=9.0, count=40_000):
    noise = jax.random.logistic(jax.random.key(0), (1, count, 2))
    reach = jnp.full(noise.shape, low), jnp.full(noise.shape, high)
    taken, log_probability = SWITCHES.draw(jnp.full(noise.shape, wanted), reach, noise, 1.0)
    return taken[0, :, 0], log_probability[0]


def chances(wanted):
    return np.diff([0, expit((0.5 - wanted) / 0.5), expit((2 - wanted) / 0.5), 1])


def test_choices_are_drawn_by_ordinal_logits_within_the_rate_limit():
    assert [(drawn(1.2)[0] == c).mean() for c in (0, 1, 3)] == pytest.approx(chances(1.2), abs=0.01)
    assert set(np.unique(drawn(1.2, high=2)[0])) == {0, 1}
    assert set(np.unique(drawn(1.2, low=0.5)[0])) == {1, 3}


def test_the_score_function_gives_the_gradient_of_the_expected_cost():
    def loss(wanted):
        taken, log_probability = drawn(wanted)
        # The choice is made at the first of two steps, and is paid for at the second.
        costs = jnp.stack([0 * taken, 7 + jnp.square(taken)])[:, None] / len(taken)
        return score_function(costs, jnp.stack([log_probability, 0 * taken])[:, None])

    slope = (chances(1.201) - chances(1.199)) @ CHOICES[0] ** 2 / 0.002
    assert 40_000 % COPIES == 0 and jax.grad(loss)(1.2) == pytest.approx(slope, rel=0.05)


def test_rollouts_keep_to_the_rate_limit():
    algorithm, model = DPC(**SMALL), model_of(LOOP)._fitted
    job = set_up_run(algorithm, LOOP.data(), max_move=0.5).job
    batch = rollout_sampler(algorithm, model, job.scalers).sample(jax.random.key(0), None)
    valve = batch.run(lambda w: jnp.full((len(w), 1), 9.0)).rows[:-1, ..., 3] * batch.plant.scale[3]
    assert np.median(np.diff(valve, axis=0)) == pytest.approx(0.5, abs=1e-3)
    assert np.diff(valve, axis=0).max() < 0.501


@pytest.mark.usefixtures("optimised")
def test_it_learns_to_keep_a_limit_and_the_forecast_says_so(tmp_path):
    model_of(LOOP).save(tmp_path / "model")
    settings = {"keep": "level <= 51.5", "max_move": 6, "steps": 500, "model": tmp_path / "model"}
    run = offbeat.train(DPC(**SMALL), data=LOOP.data(), out=tmp_path / "run", **settings)
    ours, theirs = TRUTH.run(run.policy), TRUTH.run(PI())
    assert (theirs[..., 0] > 51.5).mean() > 0.05 and (ours[..., 0] > 51.5).mean() < 0.01
    assert np.abs(np.diff(ours[..., 3])).max() <= 6
    free = ours[..., 2] < 50  # where the limit is no excuse
    assert (
        np.abs(ours[..., 0] - ours[..., 2])[free].mean()
        < np.abs(theirs[..., 0] - theirs[..., 2])[free].mean()
    )
    (entry,) = run.summary["limits"]
    assert entry["share"] < 0.01 < 0.02 < entry["present_share"]
    assert not any("could not keep" in warning for warning in run.summary["warnings"])

    carried = {"model": tmp_path / "model", "init_from": run.path, "steps": 0}
    again = offbeat.train(DPC(**SMALL), out=tmp_path / "again", **carried)
    assert again.summary["limits"] == run.summary["limits"] and again.policy.max_move == (6,)


def test_messages_about_limits(tmp_path):
    model_of(LOOP).save(tmp_path / "model")

    def train(out, **settings):
        return offbeat.train(DPC(**SMALL), model=tmp_path / "model", out=tmp_path / out, **settings)

    # No valve can follow a step of the set point at once.
    run = train("a", keep="abs(level - target) <= 2", max_move=6, steps=2)
    assert any("could not keep" in w and "cannot be met" in w for w in run.summary["warnings"])
    with pytest.raises(InputError, match="cannot be met"):
        train("b", keep="level >= 328")
    with pytest.raises(InputError, match="built to leave no offset"):
        train("b", keep="level <= 51", init_from=train("plain", steps=0).path)


def cooler_ratios(policy):
    """The error, the switching and the steam's travel, as multiples of the thermostat's."""

    def scores(rows):
        moves = np.abs(np.diff(rows[..., 2:], axis=1)).mean(axis=(0, 1))
        return np.r_[np.abs(rows[:, 1:, 0] - rows[:, :-1, 1]).mean(), moves]

    policy.reset()
    return scores(run_cooler(policy, 40, seed=99)) / scores(run_cooler(Thermostat(), 40, seed=99))


def test_it_starts_as_a_rule_with_hysteresis():
    job = set_up_run(DPC(**SMALL), cooler_data()).job
    state = DPC(**SMALL).init(jax.random.key(0), job.spec)
    state = with_arrays(state, first_weights(cooler_model()._fitted.diagnosis, job.scalers))
    assert cooler_ratios(policy_of(job, state))[:2] == pytest.approx([1, 1], abs=0.1)


@pytest.mark.usefixtures("optimised")
def test_it_beats_that_rule_within_its_budget_for_switching(tmp_path):
    cooler_model().save(tmp_path / "model")
    algorithm = DPC(**SMALL | {"batch_size": 12}, travel=1.3)
    run = offbeat.train(algorithm, model=tmp_path / "model", steps=500, out=tmp_path / "run")
    error, switching, _ = cooler_ratios(run.policy)
    assert error < 0.6 and switching < 1.3 and run.summary["verdict"] == "better"
    forecast = run.summary["reward_per_step"] / run.summary["present_reward_per_step"]
    assert forecast == pytest.approx(error, abs=0.1)
    assert_compiles(run.policy, cooler_data().observations, tmp_path)
    assert offbeat.export(run.path, tmp_path / "a.onnx")[0].largest_error <= 1e-5


def test_a_lone_switch(tmp_path):
    rule = Thermostat()
    rows = run_cooler(lambda seen: rule(seen) * [1, 0] + [0, 50]).reshape(-1, 4)
    following = np.roll(rows[:, 0], -1)
    data = offbeat.Dataset.from_arrays(
        rows[:, :2],
        rows[:, 2].astype(int),
        -np.abs(following - rows[:, 1]),
        timeouts=np.arange(len(rows)) % 200 == 199,
    )
    offbeat.fit_model(data, steps=0, out=tmp_path / "model")
    policy = offbeat.train(
        DPC(**SMALL), model=tmp_path / "model", steps=2, out=tmp_path / "a"
    ).policy
    assert np.mean([policy(row[:2]) == row[2] for row in rows[:200]]) > 0.9
    assert_compiles(policy, rows[:, :2], tmp_path)
