"""The plant model against plants whose dynamics are known, and `offbeat model`."""

import numpy as np
import polars as pl
import pytest
from helpers import command_line, tank_file, with_rewards
from mdps import chain_logs
from pi_loop import FLAGS, GAIN, KC, ROLES, TI, Loop, model_of

import offbeat
from offbeat.data.dataset import episodes_of
from offbeat.dynamics.controller import controller_regressors, fit_linear_controller
from offbeat.dynamics.present import fit_present_controller
from offbeat.dynamics.responses import plant_responses
from offbeat.dynamics.simulation import HELD_OUT, TRAINING, logged_actions


@pytest.mark.parametrize(
    "loop", [Loop(), Loop(dead_time=12, dither=1), Loop(episodes=1, steps=4000)]
)
def test_gain_dead_time_and_time_constant_from_a_closed_loop(loop):
    model = model_of(loop)
    [response], [reading] = model.summary["responses"], model.summary["readings"]
    assert response["gain"] == pytest.approx(GAIN, rel=0.05) and response["gain_spread"] < 0.05
    assert (response["dead_time"], response["time_constant"]) == (loop.dead_time, 5)
    assert model.reliable and model.summary["reward"] == "formula"
    assert 85 < reading["fit"] < reading["one_step_fit"] < 100


def test_replay_gives_back_the_log():
    simulator = model_of(Loop())._fitted.simulator()
    scenario = simulator.replay(np.array([0, 230]), 150)
    run = simulator.run(logged_actions(simulator.logs), scenario)
    assert np.abs(run.rows - scenario.rows[:-1, None]).max() < 1e-3
    logged = simulator.logs.rewards[230:380]
    np.testing.assert_allclose(simulator.rewards(run)[:, 3, 1], logged, atol=1e-3)


def test_each_half_of_the_members_sees_only_its_own_segments():
    # In the held-out episodes, the valve is logged at twice its size, so its gain is half.
    doubled = pl.col("valve") * (1 + (pl.col("episode") % 3 == 2))
    frame = Loop(steady=True, dither=15).frame().with_columns(doubled)
    model = offbeat.fit_model(
        offbeat.load_dataset(frame, **ROLES | {"action_bounds": None}), steps=0
    )
    gains = [
        plant_responses(model._fitted.simulator(half))[0].gain for half in (TRAINING, HELD_OUT)
    ]
    assert gains == pytest.approx([GAIN, GAIN / 2], rel=0.1)
    assert not model.reliable and "explains too little" in model.summary["warnings"][0]


def test_the_present_controller_is_found_behind_manual_spells():
    diagnosis = model_of(Loop(manual=0.005))._fitted.diagnosis
    logs = diagnosis.logs
    matrix = controller_regressors(logs, diagnosis.structure, 10)
    fitted = fit_linear_controller(logs, diagnosis.structure, matrix, logs.known)
    # From rest, a step of 1 in the target moves the valve by Kc, and by Kc / Ti in each step.
    act, rows = fitted(np.array([100])), np.array([[45.0, 0, 45]])
    rest = [act(rows)[0, 0] for _ in range(30)][-1]
    moves = [act(rows + np.array([0, 0, 1]))[0, 0] - rest for _ in range(12)]
    np.testing.assert_allclose(moves, KC + KC / TI * np.arange(1, 13), rtol=0.03)


def test_a_saturating_pi_keeps_its_clamped_integral():
    frame = Loop(dead_time=0).frame(gain=12)
    assert frame["valve"].is_in([0.0, 100.0]).mean() > 0.01
    simulator = offbeat.fit_model(offbeat.load_dataset(frame, **ROLES), steps=0)._fitted.simulator()
    scenario, counted = simulator.replay(np.arange(0, 3600, 200), 199), np.ones((199, 18), bool)
    present = fit_present_controller(simulator, scenario, simulator.logs.known, counted, False)
    assert present.fits[0].controller.clamped_integral and present.fits[0].misfit < 0.02


@pytest.mark.usefixtures("optimised")
def test_the_network_learns_a_nonlinear_gain():
    loop = Loop(curved=True, dither=6, dead_time=0)
    linear, curved = (
        model.summary["readings"][0]["fit"]
        for model in (model_of(loop), offbeat.fit_model(loop.data(), hidden=(16,)))
    )
    assert 100 - curved < 0.6 * (100 - linear)


def test_a_reward_and_a_termination_are_learned():
    rng, rows = np.random.default_rng(0), []
    while len(rows) < 3000:
        place = rng.uniform(-0.3, 0.3)
        for step in range(30):
            push = rng.uniform(-1, 1)
            after = place + 0.3 * push
            rows.append(([place], [push], 1 - after**2, [after], abs(after) > 1, step == 29))
            if abs(place := after) > 1:
                break
    *steps, following, ended, cut = map(np.array, zip(*rows, strict=True))
    data = offbeat.Dataset.from_arrays(
        *steps, next_observations=following, terminals=ended, timeouts=cut
    )
    model = offbeat.fit_model(data, hidden=(8, 8))
    assert model.reliable and model.summary["reward"] == "learned"
    simulator = model._fitted.simulator()
    scenario = simulator.replay(np.array([0]), 12)
    run = simulator.run(lambda starts: lambda rows: np.full((len(rows), 1), 0.5), scenario)
    places, alive = run.table[2:, 0, 0, 0], simulator.survival(run)[:, 0, 0]
    inside = places < 0.9
    np.testing.assert_allclose(
        simulator.rewards(run)[inside, 0, 0], 1 - places[inside] ** 2, atol=0.08
    )
    assert alive[inside].min() > 0.8 and alive[-1] < 0.1

    noise = with_rewards(data, rng.normal(size=data.num_steps))
    assert (
        "learned reward explains only"
        in model._fitted.with_data(episodes_of(noise)).summary["warnings"][0]
    )


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (lambda: Loop(steady=True).data(), "lack the excitation"),
        (lambda: Loop(episodes=1, steps=150).data(), "too few rows"),
        (lambda: Loop(episodes=1, steps=2).data(), "too few rows"),
        (lambda: chain_logs(60, 10), "discrete values"),
    ],
)
def test_it_says_when_it_cannot_be_relied_on(data, reason, caplog):
    model = offbeat.fit_model(data(), steps=0)
    assert not model.reliable and reason in caplog.text


def test_the_command_and_the_stored_model(cli, tmp_path):
    Loop().frame().write_csv(tmp_path / "log.csv")
    out = tmp_path / "model"
    command = "model", "--data", tmp_path / "log.csv", *FLAGS, "--steps", 0, "--out", out
    shown = cli(*command).out
    assert "weather, target (set point of level)" in shown and "dead time" in shown
    loaded = offbeat.load_model(out)
    assert loaded.summary == model_of(Loop()).summary and loaded.exogenous == ["weather", "target"]
    assert "can be relied on" in (out / "report.html").read_text()

    cli(*command).assert_refused("already holds a model", "--overwrite")
    found = cli(*command, "--overwrite", "--exogenous", "target", "--history", 7, "--json").json
    assert (found["exogenous"], found["history"]) == (["target"], 7)
    assert [one["name"] for one in found["readings"]] == ["level", "weather"]
    other = cli(*command, "--overwrite", "--seed", 1, "--json").json["responses"][0]["gain"]
    assert loaded.summary["responses"][0]["gain"] != other == pytest.approx(GAIN, rel=0.05)
    assert cli(*command, "--overwrite", "--exogenous", "none", "--json").json["exogenous"] == []


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--out {out}", "--data DATA is required"),
        ("--data {logs} --steps 0 --out {logs}", "is a file"),
        ("--data {logs} --steps 0 --out {out} --exogenous x", "not among the observations"),
        ("--data {logs} --steps 0 --out {out} --history 10", "--history 10"),
    ],
)
def test_bad_flags_are_refused(flags, words, cli, tmp_path):
    flags = command_line(flags, logs=tank_file(tmp_path), out=tmp_path / "a")
    cli("model", *flags).assert_refused(words)
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize("name", ["report.html", "model.safetensors"])
def test_another_programs_file_is_never_overwritten(name, cli, tmp_path):
    (own := tmp_path / "out" / name).parent.mkdir()
    own.write_text("mine")
    flags = "--data", tank_file(tmp_path), "--steps", 0, "--out", own.parent, "--overwrite"
    cli("model", *flags).assert_refused(name)
    assert own.read_text() == "mine"


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(offbeat.InputError, match=r"has no model\.safetensors"):
        offbeat.load_model(tmp_path)


def test_too_many_columns_are_refused():
    wide = offbeat.Dataset.from_arrays(np.eye(301)[:5], np.arange(5.0))
    with pytest.raises(offbeat.InputError, match="at most 300"):
        offbeat.fit_model(wide)


def test_real_rigs(public_data):
    data = offbeat.load_dataset(
        public_data / "sysid/quarter_drone.csv",
        observations=["angulo_deg", "referencia"],
        actions="u_pct",
    )
    summary = offbeat.fit_model(data, steps=0).summary
    assert summary["set_points"] == {"referencia": "angulo_deg"} and summary["reliable"]
    assert summary["readings"][0]["fit"] > 70
