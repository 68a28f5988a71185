"""The verdict against the present controller, for policies whose true worth is known."""

import dataclasses
import functools

import numpy as np
import pytest
from helpers import with_rewards
from mdps import constant_actor, drift_logs
from pi_loop import FLAGS, TRUTH, Loop, linear_policy, model_of

import offbeat
from offbeat.data.dataset import episodes_of
from offbeat.dynamics.simulation import HELD_OUT
from offbeat.evaluation.ope.closed_loop import as_controller
from offbeat.evaluation.ope.estimator import Estimator, _with_forecast
from offbeat.evaluation.ope.results import EstimateSettings
from offbeat.policy.actors import ContinuousActor
from offbeat.policy.params import PolicyParams
from offbeat.policy.policy import params_of
from offbeat.policy.residual import IncrementalActor, ResidualMLP
from offbeat.spaces.action_transforms import action_transform
from offbeat.spaces.transforms import ObservationTransform

USUAL = Loop(episodes=36, dither=1, manual=0.005)
FQE = {"steps": 300, "hidden": (16, 16), "batch_size": 64, "discount": 0.5, "progress": False}


@functools.cache
def estimator(loop):
    return Estimator(
        linear_policy(),
        episodes_of(loop.data()),
        EstimateSettings(),
        0,
        model=model_of(loop)._fitted,
    )


def judged(policy, loop=USUAL):
    return estimator(loop)(policy).estimate


@pytest.mark.parametrize(("gain", "verdict"), [(0.5, "worse"), (1, "unclear"), (2, "better")])
@pytest.mark.parametrize(
    "loop", [USUAL, Loop(episodes=1, steps=6000)], ids=["episodes", "unbroken"]
)
def test_retuned_pis_are_forecast_truly(gain, verdict, loop):
    policy = linear_policy(gain)
    found, (error, travel) = judged(policy, loop), TRUTH.ratios(policy)
    assert (found.verdict, found.method, found.runs_away) == (verdict, "model", False)
    assert found.reward_per_step / found.present_reward_per_step == pytest.approx(error, rel=0.07)
    assert found.travel == pytest.approx(travel, rel=0.12)
    assert found.interval[0] < found.value < found.interval[1] <= 0
    assert (found.trusted and found.gain_interval[0] > 0) == (verdict == "better")


def test_beating_the_logs_is_not_enough():
    loop = Loop(episodes=36, manual=0.02)
    found, data = judged(linear_policy(0.9), loop), loop.data()
    assert found.reward_per_step > 0.95 * data.rewards[episodes_of(data).usable()].mean()
    assert found.verdict != "better"


@pytest.mark.parametrize("loop", [Loop(dither=5), Loop(episodes=60, dither=2, manual=0.05)])
def test_the_present_controller_is_found_behind_much_dither_and_manual_work(loop):
    found = judged(linear_policy(), loop)
    assert found.verdict == "unclear"
    assert found.present_reward_per_step == pytest.approx(found.reward_per_step, rel=0.1)


def test_a_model_is_tested_on_the_logs_that_it_is_given():
    def verdict(loop):
        policy, model = linear_policy(2), model_of(USUAL)
        settings = EstimateSettings(steps=10, hidden=(16, 16), batch_size=64, discount=0.5)
        return Estimator(policy, episodes_of(loop.data()), settings, 0, model=model._fitted)(
            policy
        ).estimate

    assert verdict(Loop(episodes=36, seed=3)).verdict == "better"
    changed = verdict(Loop(episodes=36, dead_time=12))
    assert changed.verdict == "unclear" and "may have changed" in changed.reason


def test_fqe_does_not_call_a_pi_better_than_its_own_dithered_logs():
    data = Loop(episodes=30, dither=10, dead_time=0).data()
    noise = np.random.default_rng(0).normal(0, 3, data.num_steps)
    data = with_rewards(data, data.rewards + noise)
    found = offbeat.evaluate(linear_policy(), data=data, **FQE | {"steps": 1000, "discount": 0.8})
    assert found.gain_interval[0] > 0 and found.reward_per_step is None
    assert found.verdict == "unclear" and not found.trusted


def test_a_policy_from_a_model_is_judged_by_the_other_members_and_segments():
    judged(linear_policy())
    forecaster, segments = (
        estimator(USUAL)._model_based[True],
        model_of(USUAL)._fitted.diagnosis.segments,
    )
    assert forecaster._simulator.members.tolist() == HELD_OUT.tolist()
    assert forecaster._scenario.starts.tolist() == segments.starts[segments.held_out].tolist()


def test_a_policy_watches_the_log_before_it_takes_over():
    policy, logs = linear_policy(2), model_of(USUAL)._fitted.diagnosis.logs
    for start, watched in (0, [0]), (50, range(45, 50)):
        policy.reset()
        for row in watched:
            policy(logs.table[row, :3])
            policy.applied(logs.table[row, 3:])
        act = as_controller(policy, logs)(np.array([start]))
        for row in logs.table[start : start + 3, :3]:
            assert act(row[None])[0] == pytest.approx(policy(row))


def test_leaving_the_known_region_is_unclear_even_where_it_pays():
    # The reward is the level itself, so the model rightly forecasts a large gain.
    data = USUAL.data(reward="next(level)")
    found = Estimator(
        linear_policy(), episodes_of(data), EstimateSettings(), 0, model=model_of(USUAL)._fitted
    )(linear_policy(0, push=5)).estimate
    assert found.gain_per_step_interval[0] > 10 and not found.trusted
    assert found.verdict == "unclear" and "leaves the region" in found.reason


def test_a_policy_that_a_lasting_load_defeats_is_not_called_better():
    # It opens the valve wherever the level is far above what the valve accounts for. That never
    # happens for long in the logs, but under a large load it does, and then it only gets worse.
    policy, mismatch = linear_policy(2), np.array([2.0, 0, 0, 0, 0, 0, -1])[:, None]
    skip, [(_, bias)] = params_of(policy).actor.network
    layers = (3 * mismatch, np.array([-3 * (40 + 19.0)])), (np.array([[0.2]]), bias + 0.2)
    actor = IncrementalActor(ResidualMLP(skip, layers))
    policy = offbeat.HistoryPolicy(dataclasses.replace(params_of(policy), actor=actor))
    found = judged(policy)
    assert found.gain_per_step_interval[0] > 0 and found.runs_away
    assert (
        found.verdict == "unclear" and "lasting offset" in found.reason and "level" in found.reason
    )


def test_much_travel_is_named():
    assert "The policy moves valve" in judged(linear_policy(3.5)).warnings[0]


@pytest.mark.parametrize(
    ("loop", "reason"),
    [(Loop(steady=True), "Log a step test"), (Loop(episodes=12, steps=15), "too few rows")],
)
def test_logs_that_cannot_identify_the_plant_are_unclear(loop, reason):
    found = offbeat.evaluate(linear_policy(2), data=loop.data(), **FQE)
    assert found.verdict == "unclear" and reason in found.reason and not found.trusted
    assert found.reward_per_step is found.travel is None and found.method == "fqe"


def test_fqe_is_not_trusted_under_hidden_state_and_the_model_gives_the_verdict(cli, tmp_path):
    model_of(USUAL).save(tmp_path / "model")
    linear_policy(2).save(tmp_path / "policy.safetensors")
    USUAL.frame().write_csv(tmp_path / "log.csv")
    command = "evaluate", tmp_path / "policy.safetensors", "--data", tmp_path / "log.csv", *FLAGS
    command += "--model", tmp_path / "model"
    found = cli(
        *command,
        "--steps",
        300,
        "--hidden",
        16,
        16,
        "--batch-size",
        64,
        "--discount",
        0.5,
        "--json",
    ).json
    assert (found["method"], found["trusted"], found["verdict"]) == ("fqe", False, "better")
    assert any("hidden state" in warning for warning in found["warnings"])
    assert found["reward_per_step"] == judged(linear_policy(2)).reward_per_step
    assert "no runaway" in cli(*command).out
    cli(*command, "--exogenous", "target").assert_refused("--exogenous does nothing with --model")


def test_naming_exogenous_columns_changes_the_model():
    settings = EstimateSettings(exogenous="target")
    assert Estimator(
        linear_policy(), episodes_of(USUAL.data()), settings, 0
    ).diagnosis.exogenous == ["target"]


@pytest.mark.parametrize(
    ("gain", "verdict", "trusted"),
    [
        (1, "worse", False),
        (1, "unclear", False),
        (-2, "better", False),
        (1, "better", True),
        (-2, "worse", True),
    ],
)
def test_no_trusted_gain_contradicts_the_model(gain, verdict, trusted):
    forecast = estimator(USUAL)._forecast(linear_policy(), [], [])
    forecast = dataclasses.replace(forecast, verdict=verdict)
    fqe = offbeat.Estimate(0, (-1, 1), 0, (gain, gain + 1), 0.9, 9, 0, 0, 0, True, [])
    found = _with_forecast(fqe, forecast)
    assert (found.verdict, found.trusted) == (verdict, trusted)


def test_fqe_gives_the_verdict_where_it_is_sound_and_no_model_is():
    # The rewards are mostly noise, so no model can learn them.
    data = drift_logs()
    noise = np.random.default_rng(0).normal(0, data.rewards.std(), data.num_steps)
    data = with_rewards(data, data.rewards + noise)
    found = offbeat.evaluate(constant_actor(0.5), data=data, **FQE | {"steps": 2000})
    assert (found.verdict, found.trusted, found.reward_per_step) == ("better", True, None)


def test_an_interval_stays_inside_what_the_rewards_allow(public_data):
    data = offbeat.load_dataset(
        public_data / "tclab-csv/steps.csv",
        observations="Temperature*",
        actions="Heater*",
        reward="-abs(next(Temperature 1 (degC)) - 40)",
    )
    policy = offbeat.Policy(PolicyParams(*untrained_parts(data)))
    found = offbeat.evaluate(
        policy, data=data, stretch=50, **FQE | {"discount": 0.99, "steps": 3000}
    )
    assert found.interval[1] <= 0 and found.logged_value + found.gain_interval[1] <= 1e-9
    assert found.verdict == "unclear"


def untrained_parts(data):
    actor = ContinuousActor("deterministic", ((np.zeros((2, 2)), np.zeros(2)),))
    return (
        actor,
        ObservationTransform.identity(data.observation_space),
        action_transform(data.action_space),
    )
