"""`--max-move`, from the flag to every runtime."""

import gymnasium as gym
import numpy as np
import polars as pl
import pytest
from helpers import (
    HIGH,
    LOW,
    PLANT,
    SMALL,
    SMALL_FLAGS,
    final_arrays,
    same_arrays,
    set_up_run,
    tank_data,
    tank_file,
)
from mixed_plants import dryer_frame
from pi_loop import FLAGS, Loop
from plants import Valves
from runtime import Compiled, assert_compiles, session_of

import offbeat
from offbeat import BC, IQL, InputError
from offbeat.base import store

MOVE = 0.3
LOOP = Loop(episodes=3, dither=0.2)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Untrained, so that it asks for far more than it may do."""
    out = tmp_path_factory.mktemp("limited")
    return offbeat.train(BC(**SMALL), data=LOOP.data(), steps=0, max_move=MOVE, out=out)


def rows():
    return LOOP.data().observations[:60]


def test_numpy_moves_from_the_last_applied_action(run):
    policy = offbeat.load_policy(run.path)
    assert policy.max_move == (MOVE,)
    first = policy(rows()[0])[0]
    assert abs(first - LOOP.data().actions.mean()) <= MOVE + 1e-4
    for applied in 5.0, 95.0:
        policy.applied([applied])
        moves = np.abs(np.diff([applied, *(policy.sample(row, 0)[0] for row in rows())]))
        assert moves[:20].min() > MOVE - 1e-4 and moves.max() <= MOVE


def test_c_and_onnx_enforce_it_too(run, tmp_path):
    assert_compiles(run.policy, rows(), tmp_path)
    compiled = Compiled(run.policy, tmp_path)
    compiled.call("applied", [5.0])
    assert MOVE - 1e-4 < abs(compiled.step(rows()[0])[0] - 5) <= MOVE
    offbeat.export(run.path, tmp_path / "a.onnx", guard=True)
    inputs = {"observation": rows()[:3].astype("f"), "history": np.full((3, 4), 50, "f")}
    last = np.array([[5], [95], [np.nan]], "f")
    for reset, unknown in (False, 50), (True, LOOP.data().actions.mean()):
        found = session_of(tmp_path / "a.onnx")(**inputs, last_action=last, reset=np.full(3, reset))
        assert np.abs(found["action"] - last)[:2, 0] == pytest.approx([MOVE] * 2, abs=1e-4)
        assert abs(found["action"][2, 0] - unknown) <= MOVE + 1e-4
        assert np.isfinite(found["next_history"]).all()


def test_act_moves_from_the_tables_own_actions(cli, run, tmp_path):
    LOOP.frame()[:100].write_csv(tmp_path / "a.csv")
    assert cli("act", run.path, tmp_path / "a.csv", "--out", tmp_path / "b.csv").status == 0
    table = pl.read_csv(tmp_path / "b.csv")
    moves = (table["policy_valve"] - table["valve"].shift()).abs()
    assert moves.max() == pytest.approx(MOVE, abs=1e-4)


def test_a_release_that_would_not_enforce_it_does_not_know_its_head(run):
    assert store.read(run.path / "policy.safetensors", "policy").info["head"] == "rate-limited"


def test_cloning_learns_the_nearest_allowed_action_and_values_leave_the_step_out():
    actions = np.tile([0.0, 0.1, 0.9, 0.8], 50)[:, None]
    ends = np.arange(200) % 4 == 3
    data = offbeat.Dataset.from_arrays(
        np.arange(200.0), actions, np.arange(200.0), terminals=ends, action_bounds=(-1, 1)
    )
    cloned, valued = (set_up_run(one(), data, max_move=0.2) for one in (BC, IQL))
    assert np.ravel(cloned.job.dataset.actions[:4]) == pytest.approx([0, 0.1, 0.3, 0.8], abs=1e-6)
    assert valued.job.dataset.rows[:4].tolist() == [0, 1, 3, 4]
    assert any("25% of the logged steps move further" in w for w in valued.warnings)
    assert not any("--max-move" in w for w in cloned.warnings)


class Watched(gym.Wrapper):
    moves = []  # noqa: RUF012

    def reset(self, **options):
        self.last = None
        return self.env.reset(**options)

    def step(self, action):
        if self.last is not None:
            self.moves.append(np.abs(np.subtract(action, self.last)))
        self.last = action
        return self.env.step(action)


@pytest.mark.parametrize(
    ("algorithm", "largest"),
    [(offbeat.SAC(**SMALL), [0.01, 12]), (offbeat.DecQN(**SMALL, bins=11), [0.01, 12])],
    ids=["sac", "decqn"],
)
def test_the_plant_never_gets_a_larger_move_while_it_learns(algorithm, largest, tmp_path):
    Watched.moves.clear()
    settings = {"steps": 120, "warmup_steps": 100, "eval_episodes": 2, "max_move": (0.01, 12)}
    run = offbeat.train(algorithm, env=lambda: Watched(gym.make(PLANT)), out=tmp_path, **settings)
    offbeat.collect(
        run.path, env=lambda: Watched(gym.make(PLANT)), steps=50, noise=1, out=tmp_path / "a.npz"
    )
    assert np.max(Watched.moves, axis=0) == pytest.approx(largest, rel=1e-5)
    assert_compiles(run.policy, tank_data().observations, tmp_path)


def test_it_holds_on_through_resuming_and_init_from(cli, tmp_path):
    flags = "--data", tank_file(tmp_path), "--steps", 4, "--checkpoint-every", 2, *SMALL_FLAGS
    out, moves = tmp_path / "a", tuple(0.5 * (HIGH - LOW))
    assert cli("train", "bc", *flags, "--max-move", *moves, "--out", out).status == 0
    whole = final_arrays(out)
    for name in "policy.safetensors", "summary.json", "checkpoints/step-0000000004.safetensors":
        (out / name).unlink()
    assert cli("resume", out).status == 0 and same_arrays(whole, final_arrays(out))
    assert cli("train", "bc", *flags, "--init-from", out, "--out", tmp_path / "b").status == 0
    assert (
        offbeat.load_policy(out).max_move == offbeat.load_policy(tmp_path / "b").max_move == moves
    )


def test_messages(cli, tmp_path):
    LOOP.frame().write_csv(tmp_path / "a.csv")
    flags = "--data", tmp_path / "a.csv", *FLAGS, "--steps", 0, *SMALL_FLAGS, "--out"
    said = cli("train", "bc", *flags, tmp_path / "a", "--max-move", 0.05).err
    assert "The logs themselves break --max-move in 9" in said and "with valve" in said
    cli("train", "iql", *flags, tmp_path / "b", "--max-move", 1e-3).assert_refused("nearly every")
    cli("train", "bc", *flags, tmp_path / "b", "--max-move", 0).assert_refused("above 0")
    assert cli("train", "bc", *flags, tmp_path / "plain").status == 0
    cli(
        "train", "bc", *flags, tmp_path / "b", "--max-move", 1, "--init-from", tmp_path / "plain"
    ).assert_refused("has no history")
    with pytest.raises(InputError, match="diayn cannot learn under a rate limit"):
        offbeat.train(offbeat.DIAYN(), env=Valves, max_move=1, out=tmp_path / "b")


@pytest.mark.parametrize(("applied", "low", "high"), [(-0.2, 0, 0.1), (-7, 0, 0), (101, 100, 100)])
def test_every_runtime_counts_from_an_action_outside_the_bounds(applied, low, high, run, tmp_path):
    policy, compiled = offbeat.load_policy(run.path), Compiled(run.policy, tmp_path)
    offbeat.export(run.path, tmp_path / "a.onnx", guard=True)
    inputs = {"history": np.zeros((1, 4), "f"), "reset": np.ones(1, bool)}
    inputs["last_action"] = np.array([[applied]], "f")
    for row in np.full(3, np.nan), rows()[0]:
        policy.applied([applied])
        compiled.call("applied", [applied])
        onnx = session_of(tmp_path / "a.onnx")(observation=row[None].astype("f"), **inputs)
        found = np.r_[policy.step(row)[0][0], compiled.step(row)[0], onnx["action"][0]]
        assert low <= found.min() and found.max() <= high and np.ptp(found) < 1e-5


def test_labels_have_no_order_to_limit():
    frame = dryer_frame().with_columns(
        pl.col("fan").replace_strict({1: "low", 2: "mid", 3: "high"})
    )
    data = offbeat.load_dataset(frame, observations="load", actions=["fan", "valve"])
    with pytest.raises(InputError, match=r"fan, whose labels .* have no order\. Give 2"):
        set_up_run(BC(), data, max_move=[1, 5])
    assert set_up_run(BC(), data, max_move=5).job.scalers.rate_limit.moves == (2, 5)
