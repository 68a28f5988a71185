"""DPC, from its control law to whole runs on a plant whose truth is known."""

import dataclasses
import functools
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from helpers import PLANT, command_line, final_arrays, policy_of, same_arrays, set_up_run, tank_data
from pi_loop import FLAGS, GAIN, NAMES, POLE, ROLES, TRUTH, Loop, model_of
from runtime import session_of

import offbeat
from offbeat.algorithms.dpc import DPC
from offbeat.data.dataset import episodes_of
from offbeat.dynamics.diagnosis import Diagnosis
from offbeat.learner.state import with_arrays
from offbeat.policy.policy import params_of
from offbeat.training.regimes.model_basis import first_weights
from offbeat.training.regimes.model_rollouts import rollout_sampler

LOOP = Loop(episodes=36, manual=0.002)
SMALL = {"hidden": (8, 8), "batch_size": 24, "horizon": 25}


@functools.cache
def begun(reward=ROLES["reward"], **settings):
    """The job, the state before any update, and the sampler."""
    data, algorithm = LOOP.data(reward=reward), DPC(**SMALL | settings)
    model = model_of(LOOP)._fitted.with_data(episodes_of(data))
    job = set_up_run(algorithm, data, steps=9).job
    state = algorithm.init(jax.random.key(0), job.spec)
    state = with_arrays(state, first_weights(model.diagnosis, job.scalers))
    return job, state, rollout_sampler(algorithm, model, job.scalers)


def with_random_actor(state):
    rng = np.random.default_rng(0)
    actor = jax.tree.map(lambda w: rng.normal(0, 0.1, w.shape), state.networks["actor"])
    return dataclasses.replace(state, networks=state.networks | {"actor": actor})


def test_it_starts_as_the_present_controller():
    job, state, _ = begun()
    assert TRUTH.ratios(policy_of(job, state)) == pytest.approx([1, 1], abs=0.03)


@pytest.mark.parametrize(
    ("reward", "rests"), [(ROLES["reward"], True), (ROLES["reward"] + " - 0.1 * valve", False)]
)
def test_whatever_its_weights_a_tracking_policy_rests_only_at_zero_error(reward, rests):
    job, state, _ = begun(reward)
    policy = policy_of(job, with_random_actor(state))

    def move(level, valve):
        policy.reset()
        for _ in range(params_of(policy).history.steps + 1):
            action = policy([level, 1.0, 48.0])[0]
            policy.applied([valve])
        return abs(action - valve)

    assert [move(48.0, valve) < 1e-3 for valve in (20, 55, 90)] == [rests] * 3
    assert move(47.0, 55) > 0.01


def test_a_rollout_follows_the_plant():
    _, _, sampler = begun()
    batch = sampler.sample(jax.random.key(0), None)
    batch = dataclasses.replace(batch, noise=0 * batch.noise, gains=jnp.ones_like(batch.gains))
    scale = np.asarray(batch.plant.scale)

    def levels(valve, loads):
        rows = dataclasses.replace(batch, loads=loads).run(lambda w: jnp.full((len(w), 1), valve))[
            0
        ]
        np.testing.assert_array_equal(rows[1:, ..., 1:3], batch.rows[1:, ..., 1:3])
        return np.asarray(rows[2:, ..., 0]) * scale[0]

    answer = (levels(0.5, 0 * batch.loads) - levels(0.0, 0 * batch.loads)).mean(axis=(1, 2))
    wanted = 0.5 * scale[3] * GAIN * (1 - POLE ** np.maximum(np.arange(25) - 1, 0))
    np.testing.assert_allclose(answer, wanted, atol=0.04 * wanted[-1])
    # A load acts as the same change of the valve would.
    load = jnp.zeros_like(batch.loads).at[..., 3].set(0.5)
    np.testing.assert_allclose(levels(0.0, load), levels(0.5, 0 * load), atol=1e-3)


def test_rollouts_start_in_the_training_segments_only():
    sampler, diagnosis = begun()[2], model_of(LOOP)._fitted.diagnosis
    held_out = diagnosis.segments.held_out_rows(diagnosis.logs)
    assert held_out.any() and not held_out[np.asarray(sampler.starts)].any()


def test_the_horizon_follows_the_dead_time():
    def horizon(loop, **settings):
        data, algorithm, model = loop.data(), DPC(**settings), model_of(loop)._fitted
        job = set_up_run(algorithm, data).job
        return rollout_sampler(algorithm, model, job.scalers).horizon, job.scalers.history.steps

    assert horizon(LOOP)[0] == 40 and horizon(LOOP, horizon=7)[0] == 7
    slow, history = horizon(Loop(dead_time=18))
    assert slow == 3 * (18 + 5) and history >= 18


OTHER = {"hidden": (5, 4), "batch_size": 12, "horizon": 4, "actor_lr": 0.1}


def test_hidden_gives_the_actors_widths():
    assert [len(bias) for _, bias in begun(**OTHER)[1].networks["actor"].layers] == [5, 4, 1]


def test_batch_size_counts_the_rollouts():
    assert begun(**OTHER)[2].sample(jax.random.key(0), None).rows[0, ..., 0].size == 12


def test_the_first_update_moves_the_actor_by_its_learning_rate():
    (job, state, sampler), key = begun(**OTHER), jax.random.key(0)
    after, _ = jax.jit(job.config.algorithm.update)(state, sampler.sample(key, None), key)
    moves = jax.tree.map(np.subtract, after.networks["actor"], state.networks["actor"])
    assert max(np.abs(move).max() for move in jax.tree.leaves(moves)) == pytest.approx(0.1, 2e-3)


def test_categories_reach_the_policy_as_they_were_trained():
    frame = LOOP.frame().with_columns(
        grade=pl.Series(["a", "b", "c"]).gather(np.arange(7200) // 70 % 3)
    )
    data = offbeat.load_dataset(frame, **ROLES | {"observations": [*NAMES, "grade"]})
    job, diagnosis = set_up_run(DPC(**SMALL), data).job, Diagnosis.of(episodes_of(data))
    state = DPC(**SMALL).init(jax.random.key(0), job.spec)
    policy = policy_of(job, with_arrays(state, first_weights(diagnosis, job.scalers)))
    for row in frame[:60].iter_rows(named=True):
        action = policy(row)[0]
        policy.applied([row["valve"]])
    assert "grade" in diagnosis.exogenous and action == pytest.approx(row["valve"], abs=0.1)


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dpc")
    model_of(LOOP).save(folder / "model")

    @functools.cache
    def run(travel=1.5):
        settings = {"model": folder / "model", "steps": 400, "checkpoint_every": 300}
        algorithm, out = DPC(**SMALL, travel=travel), folder / str(travel)
        return offbeat.train(algorithm, data=LOOP.data(), out=out, progress=False, **settings)

    return run


@pytest.fixture
def run(train, optimised):
    return train()


@functools.cache
def true_ratios(folder):
    return TRUTH.ratios(offbeat.load_policy(folder))


@functools.cache
def under_a_load(folder):
    """The closed loop with a load that the logs never had."""
    return Loop(load=25, steady=True, seed=5).run(offbeat.load_policy(folder))


def test_it_beats_the_pi_within_its_budget(run):
    error, travel = true_ratios(run.path)
    assert error < 0.75 and 1.2 < travel < 1.6


def test_it_forecasts_its_error_and_its_travel(run):
    summary = run.summary
    assert summary["verdict"] == "better" and summary["exogenous"] == ["weather", "target"]
    forecast = summary["reward_per_step"] / summary["present_reward_per_step"]
    assert (forecast, summary["travel"]) == pytest.approx(true_ratios(run.path), rel=0.1)


def test_its_integral_action_removes_the_offset_of_a_load(run):
    assert abs((under_a_load(run.path)[:, 100:, 0] - 45).mean()) < 0.01 * GAIN * 25


def test_onnx_runtime_gives_the_same_closed_loop(run, tmp_path):
    [exported] = offbeat.export(run, tmp_path / "dpc.onnx", double=True)
    assert 0 < exported.largest_error < 1e-5
    session, state = session_of(tmp_path / "dpc.onnx"), {"reset": np.ones(18, bool)}
    state["history"] = np.zeros((18, 4 * params_of(run.policy).history.steps))

    def step(observation):
        found = session(observation=observation, **state)
        state.update(history=found["next_history"], reset=np.zeros(18, bool))
        return found["action"]

    rows = Loop(load=25, steady=True, seed=5).run(step)
    np.testing.assert_allclose(rows, under_a_load(run.path), atol=0.01)


def test_it_resumes_exactly_from_its_own_copy_of_the_model(run, cli, tmp_path):
    copy = shutil.copytree(run.path, tmp_path / "copy")
    (copy / "summary.json").unlink()
    max((copy / "checkpoints").iterdir()).unlink()
    config = (copy / "config.yaml").read_text()
    (copy / "config.yaml").write_text(config.replace(run.config["model"], "gone"))
    assert "better" in cli("resume", copy).out
    assert same_arrays(final_arrays(copy), final_arrays(run.path))
    assert "forecast to beat" in (copy / "report.html").read_text()


def test_its_weights_start_another_run_on_the_logs_that_the_model_holds(run, cli, tmp_path):
    flags = "--init-from", run.path, "--model", run.path, "--steps", 0, "--batch-size", 24
    assert cli("train", "dpc", *flags, "--horizon", 25, "--out", tmp_path / "next").status == 0
    assert true_ratios(tmp_path / "next") == pytest.approx(true_ratios(run.path))


def test_its_report_keeps_the_latest_estimate(run, cli, tmp_path):
    copy = shutil.copytree(run.path, tmp_path / "copy")
    assert "forecast to beat" in (copy / "report.html").read_text()
    Loop(steady=True).frame().write_csv(tmp_path / "steady.csv")
    quick = "--steps", 300, "--hidden", 16, 16, "--batch-size", 64, "--discount", 0.5
    assert cli("evaluate", copy, "--data", tmp_path / "steady.csv", *quick).status == 0
    page = offbeat.report(copy).read_text()
    assert "the verdict is unclear" in page and "steady.csv" in page
    assert "forecast to beat" not in page


@pytest.mark.usefixtures("optimised")
def test_lifting_the_budget_buys_error_with_travel(train):
    error, travel = TRUTH.ratios(train(None).policy)
    assert error < 0.55 and travel > 2.5


@pytest.mark.usefixtures("optimised")
def test_it_fits_its_own_model_for_each_seed_and_weighs_a_cost(cli, tmp_path):
    # The best level lies where the slopes are equal: 2 e × 0.5 = -2, so 2 under the target.
    LOOP.frame().write_csv(tmp_path / "log.csv")
    flags = *FLAGS[:-1], "-(next(level) - target)^2 - 2 * valve", "--travel", "none"
    flags += "--hidden", 8, "--batch-size", 24, "--steps", 400, "--exogenous", "weather", "target"
    flags += "--seeds", 0, 1, "--seeds-by", "vmap", "--out", tmp_path
    result = cli("train", "dpc", "--data", tmp_path / "log.csv", *flags)
    assert result.status == 0 and "verdicts" in result.out, result.err
    assert pl.read_csv(tmp_path / "results.csv")["reward_per_step"].max() < 0
    assert "verdict from logs" in (tmp_path / "report.html").read_text()
    for seed in 0, 1:
        rows = TRUTH.run(offbeat.load_policy(tmp_path / f"seed-{seed}"))
        assert np.median(rows[..., 0] - rows[..., 2]) == pytest.approx(-2, abs=0.3)
    first, second = (offbeat.load_model(tmp_path / f"seed-{seed}").summary for seed in (0, 1))
    assert first["reliable"] and first["responses"] != second["responses"]


def test_logs_that_identify_nothing_give_a_warning_and_no_verdict(tmp_path):
    logs = {"data": Loop(episodes=3, steps=20).data(), "steps": 2, "progress": False}
    summary = offbeat.train(DPC(**SMALL), out=tmp_path, **logs).summary
    assert summary["verdict"] == "unclear" and summary["reward_per_step"] is None
    assert "too few rows" in summary["reason"] and summary["reason"] in summary["warnings"]
    assert "the verdict is unclear" in (tmp_path / "report.html").read_text()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    LOOP.frame().write_csv(folder / "log.csv")
    model_of(LOOP).save(folder / "model")
    return {"folder": folder, "log": folder / "log.csv", "model": folder / "model"}


@pytest.mark.parametrize(
    ("roles", "flags", "words"),
    [
        ((), "", ["--data"]),
        (FLAGS[:-2], "--data {log}", ["needs rewards"]),
        (FLAGS, "--data {log} --travel 0", ["--travel"]),
        (FLAGS, "--data {log} --history 900", ["lower --history"]),
        (FLAGS, "--data {log} --online-steps 5", ["does nothing for dpc"]),
        (FLAGS, "--data {log} --no-normalize-observations", ["does nothing for dpc"]),
        (FLAGS, "--data {log} --model {folder}", ["--model", "no model.safetensors"]),
        (FLAGS, "--data {log} --model {model} --reward weather+episode", ["not learned"]),
        (FLAGS, "--data {log} --model {model} --observations episode", ["model's columns"]),
        ((), "--model {model} --reward level", ["--reward needs the logs"]),
        (FLAGS, "--data {log} --model {model} --out {model}", ["Give another --out"]),
        (FLAGS, "--data {log} --out {model}", ["in the way"]),
    ],
)
def test_bad_flags_are_refused(roles, flags, words, files, cli, tmp_path):
    flags = command_line(flags, **files)
    cli("train", "dpc", "--out", tmp_path / "run", *roles, *flags).assert_refused(*words)
    assert not (tmp_path / "run").exists()


def test_a_model_that_is_not_stored_is_refused(tmp_path):
    model = offbeat.fit_model(LOOP.data(), steps=0)
    with pytest.raises(offbeat.InputError, match="not stored"):
        offbeat.train(DPC(), data=LOOP.data(), model=model, out=tmp_path)


def test_another_algorithm_refuses_a_model(files, tmp_path):
    with pytest.raises(offbeat.InputError, match="`model` does nothing for iql"):
        offbeat.train(
            offbeat.IQL(), data=tank_data(), model=files["model"], env=PLANT, out=tmp_path
        )
