"""What regression alone finds in logs: structure, excitation and hidden state."""

import numpy as np
import polars as pl
import pytest
from helpers import SMALL_FLAGS, counting_logs, flags, tank_data, tank_file
from pi_loop import FLAGS, NAMES, ROLES, Loop

import offbeat
from offbeat.data.dataset import episodes_of
from offbeat.data.subsets import sample_segments
from offbeat.dynamics.diagnosis import Diagnosis
from offbeat.dynamics.hidden_state import hidden_state_of
from offbeat.dynamics.segments import Segments
from offbeat.dynamics.trajectories import Trajectories
from offbeat.envs.demo_logs import pendulum_logs
from offbeat.training.trainer import Trainer


def diagnose(data, *exogenous):
    return Diagnosis.of(episodes_of(data), *exogenous)


def hidden_state(data, *history):
    return hidden_state_of(episodes_of(data), *history)


def test_trajectories_end_where_the_next_row_does_not_follow():
    ends = {"terminals": flags(7, 1), "timeouts": flags(7, 4)}
    logs = Trajectories.of(episodes_of(offbeat.Dataset.from_arrays(**counting_logs(7, **ends))))
    # A terminal step gets a row after it, though what followed is unknown.
    assert logs.table[:, 0].tolist() == [0, 1, 1, 2, 3, 4, 5, 6]
    assert np.flatnonzero(logs.known).tolist() == [0, 3, 4, 6]
    assert np.flatnonzero(logs.terminated).tolist() == [1]
    assert logs.rewards.tolist() == [0, 1, 0, 2, 3, 0, 5, 0]
    windows = logs.scaler.inverse(logs.windows(np.array([4, 7]), 2).reshape(2, 3, 2))
    np.testing.assert_allclose(windows[..., 0], [[3, 2, 2], [6, 5, 5]], atol=1e-9)


@pytest.mark.parametrize("loop", [Loop(), Loop(episodes=1, steps=3600)])
def test_a_third_is_held_out_and_members_keep_to_their_part(loop):
    logs = Trajectories.of(episodes_of(loop.data()))
    segments, rows = Segments.of(logs), np.flatnonzero(logs.known)
    assert len(segments) == 18 and segments.lengths.sum() == len(rows)
    held_out = segments.held_out_rows(logs)[rows]
    assert held_out.mean() == pytest.approx(1 / 3, abs=0.01)
    counts, _ = segments.bootstrap(rows, 4, np.random.default_rng(0))
    assert not counts[:4, held_out].any() and not counts[4:, ~held_out].any()
    assert len({member.tobytes() for member in counts}) == 8


def test_thinning_keeps_unbroken_stretches():
    data = offbeat.Dataset.from_arrays(**counting_logs(10_000))
    found = offbeat.Dataset(sample_segments(episodes_of(data), 1000)).transitions()
    assert 990 <= len(found["actions"]) <= 1020 and np.ptp(found["observations"]) > 8000
    assert (found["next_observations"] == found["observations"] + 1).all()


@pytest.mark.parametrize("loop", [Loop(), Loop(dither=1, manual=0.005), Loop(dead_time=18)])
def test_exogenous_columns_set_points_and_history_are_found(loop):
    found = diagnose(loop.data())
    assert found.exogenous == ["weather", "target"] and found.set_points == {"target": "level"}
    # With a set point among the inputs, the PI's action would be a function of them.
    assert [found.logs.names[c] for c in found.structure.inputs] == ["level", "weather", "valve"]
    assert loop.dead_time <= found.structure.lags <= loop.dead_time + 13
    assert found.excitation.enough and not found.obstacles


def test_a_set_point_is_found_without_a_formula_and_a_tariff_is_none():
    frame = Loop().frame().with_columns(price=(pl.int_range(pl.len()) % 48 < 12) * 2.0)
    roles = ROLES | {"observations": [*NAMES, "price"], "reward": None}
    found = diagnose(offbeat.load_dataset(frame, **roles))
    assert found.exogenous == ["weather", "target", "price"]
    assert found.set_points == {"target": "level"}


@pytest.mark.parametrize(
    "column",
    [
        (pl.col("level") < 40) * 1.0,
        pl.when(pl.col("level") > 51).then(pl.lit("high")).otherwise(pl.lit("fine")),
        (pl.col("valve").diff().fill_null(0) ** 2).shift(fill_value=0).ewm_mean(alpha=0.1),
    ],
    ids=["alarm", "label", "wear"],
)
def test_a_column_that_the_loop_moves_in_a_nonlinear_way_is_not_replayed(column):
    frame = Loop(episodes=30, dither=1).frame().with_columns(other=column)
    data = offbeat.load_dataset(frame, **ROLES | {"observations": [*NAMES, "other"]})
    assert sorted(diagnose(data).exogenous) == ["target", "weather"]


def test_a_nonlinear_plant_without_lag_needs_no_history():
    data = offbeat.Dataset.from_arrays(**pendulum_logs(20))
    found = diagnose(data)
    assert found.exogenous == [] and found.structure.lags == 0 and not hidden_state(data).readings


def test_naming_the_exogenous_columns_overrules_the_data():
    data = Loop().data()
    assert diagnose(data, ["TAR*"]).exogenous == ["target"]
    assert diagnose(data, ["none"]).exogenous == []
    with pytest.raises(offbeat.InputError, match="Did you mean weather"):
        diagnose(data, ["wether"])
    with pytest.raises(offbeat.InputError, match="none is left"):
        diagnose(data, ["*"])


@pytest.mark.parametrize("seed", range(3))
def test_feedback_alone_is_no_excitation(seed):
    # The weather moves the loop a lot, but the action stays a function of the readings.
    excitation = diagnose(Loop(steady=True, seed=seed).data()).excitation
    assert not excitation.enough and not excitation.explores and excitation.shares["valve"] < 1e-3
    assert "step valve up and down by about 10" in excitation.problem
    assert diagnose(Loop(steady=True, dither=2, seed=seed).data()).excitation.enough


def test_a_coarsely_rounded_action_is_no_excitation():
    frame = Loop(steady=True).frame().with_columns(pl.col("valve").round(0) + 0.5)
    assert not diagnose(offbeat.load_dataset(frame, **ROLES)).excitation.enough


@pytest.mark.parametrize(
    "logged",
    [lambda frame: frame.with_columns(pl.col("level").round(0)), lambda frame: frame[::4]],
    ids=["rounded", "sampled slowly"],
)
def test_feedback_from_what_the_log_left_out_is_no_excitation(logged):
    def enough(**loop):
        frame = logged(Loop(episodes=20, steps=600, **loop).frame())
        return diagnose(offbeat.load_dataset(frame, **ROLES)).excitation.enough

    assert not enough(steady=True, dead_time=0, noise=0.3) and enough()


def test_two_actions_that_move_together_are_not_identified():
    frame = Loop().frame().with_columns(bypass=100 - pl.col("valve"))
    data = offbeat.load_dataset(frame, **ROLES | {"actions": ["valve", "bypass"]})
    assert "one at a time" in diagnose(data).excitation.problem


def test_hidden_state():
    found = hidden_state(Loop(dither=1).data())
    assert found.actions == ("valve",) and "such as a PI" in str(found)
    late = Loop(dead_time=4, dither=20, noise=0.01).data()
    assert hidden_state(late).readings == ("level",) and not hidden_state(late, 5).readings
    assert not hidden_state(tank_data())


def test_inspect_recognises_a_pi_and_asks_for_a_step_test(cli, tmp_path):
    Loop().frame().write_csv(tmp_path / "moved.csv")
    Loop(steady=True).frame().write_csv(tmp_path / "steady.csv")
    moved, steady = (
        cli("inspect", tmp_path / name, *FLAGS, "--json").json
        for name in ("moved.csv", "steady.csv")
    )
    assert moved["controller_has_memory"] and moved["enough_excitation"]
    assert moved["excitation_advice"] is None and "Train dpc" in moved["warnings"][-1]
    assert not steady["enough_excitation"] and "Log a step test" in steady["warnings"][-1]
    assert "too little to identify" in cli("inspect", tmp_path / "steady.csv", *FLAGS).out
    assert cli("inspect", tank_file(tmp_path), "--json").json["controller_has_memory"] is False


@pytest.mark.parametrize("name", ["iql", "cql", "rebrac", "bc"])
def test_training_warns_of_hidden_state(name, cli, tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "__init__", stop)  # the warning comes before any compiling
    Loop().frame().write_csv(tmp_path / "pi.csv")
    train = "train", name, *SMALL_FLAGS, "--overwrite", "--out", tmp_path / "run", "--data"
    warned = cli(*train, tmp_path / "pi.csv", *FLAGS).err
    assert "hidden state" in warned and "Train dpc" in warned
    assert "hidden state" not in cli(*train, tank_file(tmp_path)).err
