"""Unreadable input and taking over from another controller, in NumPy and in ONNX."""

import numpy as np
import pytest
from helpers import HIGH, LOW, SMALL, tank_data, tank_logs
from pi_loop import linear_policy
from runtime import session_of

import offbeat
from offbeat import InputError

ROWS = np.array([[44.0, 0, 45], [44.5, 0, 45], [46, 0, 45]])
BAD = [[np.nan, 0, 45], [44, np.inf, 45], [44, 0, -1e30]]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    out = tmp_path_factory.mktemp("bc")
    return offbeat.train(offbeat.BC(**SMALL), data=tank_data(), steps=0, out=out, progress=False)


def test_an_unreadable_step_holds_the_action_and_leaves_no_trace():
    guarded, clean, last = linear_policy(), linear_policy(), 50
    for bad, row in zip(BAD, ROWS, strict=True):
        assert guarded.step(bad) == (last, 2)
        assert guarded.step(row) == (last := clean(row), 0)
    assert guarded.step({"level": None, "weather": 0, "target": "Bad"}) == (last, 2)
    with pytest.raises(InputError, match="level is nan"):
        guarded(BAD[0])
    with pytest.raises(InputError, match="one observation"):
        guarded.step(ROWS)


def test_a_policy_without_a_history_holds_too(plain):
    policy, row = offbeat.load_policy(plain.path), tank_logs()["observations"][0]
    first, status = policy.step([np.nan, 0])
    assert status == 2 and first.tolist() == [0, 0]
    action, status = policy.step(row)
    assert status == 0 and (policy.step([np.nan, 0])[0] == action).all()
    assert policy.step(row + 1000)[1] == 1
    policy.applied([5, -50])
    np.testing.assert_allclose(policy.step([np.nan, 0])[0], [HIGH[0], LOW[1]], rtol=1e-6)
    policy.reset()
    assert policy.step([np.nan, 0])[0].tolist() == [0, 0]


def test_taking_over_is_bumpless():
    policy = linear_policy()
    policy.applied([72])
    assert policy([45, 0, 45]) == pytest.approx(72)
    policy.reset()
    assert policy([45, 0, 45]) == pytest.approx(50)


def test_onnx_keeps_its_history_clean(tmp_path):
    policy = linear_policy()
    offbeat.export(policy, tmp_path / "a.onnx")
    run, history = session_of(tmp_path / "a.onnx"), np.zeros((1, 4), "f")
    for number, row in enumerate([ROWS[0], *BAD, *ROWS[1:]]):
        found = run(observation=np.float32([row]), history=history, reset=np.array([not number]))
        history = found["next_history"]
        assert found["action"][0] == pytest.approx(policy.step(row)[0], abs=1e-4)
        assert np.abs(history).max() < 100


def test_onnx_with_the_guard(plain, cli, tmp_path):
    cli("export", plain.path, tmp_path / "a.onnx", "--guard", "--double")
    rows, last = (
        np.array([tank_logs()["observations"][0], [0, np.nan]]),
        np.float32([[0.05, 1]] * 2),
    )
    found = session_of(tmp_path / "a.onnx")(observation=rows, last_action=last)
    assert found["readable"].tolist() == [True, False]
    np.testing.assert_allclose(found["action"], [plain.policy(rows[0]), last[1]], atol=1e-4)
    offbeat.export(linear_policy(), tmp_path / "b.onnx", guard=True)
    start = {
        "history": np.zeros((1, 4), "f"),
        "reset": np.array([True]),
        "last_action": np.float32([[72]]),
    }
    taken = session_of(tmp_path / "b.onnx")(observation=np.float32([[45, 0, 45]]), **start)
    assert taken["action"][0] == pytest.approx(72)
