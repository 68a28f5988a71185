"""PathBuffer keeps garage's contract."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offbeat import PathBuffer


def path(*values, dtype=np.int64):
    return {"x": np.array(values, dtype).reshape(-1, 1)}


def paths_of(buffer, draws=200):
    return Counter(tuple(buffer.sample_path()["x"].ravel().tolist()) for _ in range(draws))


def test_a_partly_overwritten_path_gives_rows_but_is_no_longer_a_path():
    buffer = PathBuffer(capacity_in_transitions=3, seed=0)
    buffer.add_path(path(1, 1))
    buffer.add_path(path(2, 3))
    rows = buffer.sample_transitions(3000)["x"]
    assert rows.shape == (3000, 1) and buffer.n_transitions_stored == 3
    np.testing.assert_allclose(
        np.bincount(rows.ravel()) / 3000, [0, 1 / 3, 1 / 3, 1 / 3], atol=0.03
    )
    assert set(paths_of(buffer)) == {(2, 3)}


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.integers(1, 7), min_size=1, max_size=10))
def test_holds_exactly_the_newest_rows_and_whole_paths(lengths):
    buffer, added = PathBuffer(7, seed=0), []
    for length in lengths:
        start = sum(map(len, added))
        added.append(tuple(range(start, start + length)))
        buffer.add_path(path(*added[-1]))
    newest = set(range(sum(lengths))[-7:])
    assert buffer.n_transitions_stored == len(newest)
    assert set(buffer.sample_transitions(200)["x"].ravel()) == newest
    assert set(paths_of(buffer, 100)) == {rows for rows in added if newest.issuperset(rows)}


def test_paths_are_equally_likely_whatever_their_length():
    buffer = PathBuffer(100, seed=0)
    buffer.add_path(path(0))
    buffer.add_path(path(*range(50)))
    assert paths_of(buffer, 2000)[0,] == pytest.approx(1000, abs=80)


def test_the_first_path_fixes_dtypes_and_rows_stay_together():
    buffer = PathBuffer(5, seed=0)
    buffer.add_path({"a": np.float32([[1, 1]]), "done": np.array([[True]])})
    buffer.add_path({"done": [[0]], "a": np.float64([[0.1, 0.1]])})
    batch = buffer.sample_transitions(20)
    assert (batch["a"].dtype, batch["done"].dtype) == (np.float32, bool)
    np.testing.assert_array_equal(batch["a"][:, 0] == 1, batch["done"][:, 0])


def test_nothing_is_shared_with_the_caller():
    buffer, mine = PathBuffer(2), path(1, 2)
    buffer.add_path(mine)
    mine["x"][:] = 0
    buffer.sample_path()["x"][:] = 0
    assert set(paths_of(buffer)) == {(1, 2)}


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"x": [[9]]}, "keys"),
        ({"x": [[9]], "y": [[9]], "z": [[9]]}, "keys"),
        ({"x": [[9]], "y": [9]}, "shape"),
        ({"x": [[9]], "y": [[9, 9]]}, "width"),
        ({"x": [[9], [9]], "y": [[9], [9, 9]]}, "width"),
        ({"x": [[9]], "y": [[9], [9]]}, "length"),
        ({"x": [[9]] * 4, "y": [[9]] * 4}, "capacity"),
        ({"x": np.zeros((0, 1)), "y": np.zeros((0, 1))}, "0 rows"),
        ({"x": [[9]], "y": [[0.5]]}, "cannot hold"),
        ({"x": [[9]], "y": [["text"]]}, "cannot hold"),
        ({}, "at least one"),
    ],
)
def test_a_bad_path_changes_nothing(bad, message):
    buffer = PathBuffer(3, seed=0)
    buffer.add_path({"x": [[1], [2], [3]], "y": [[0], [0], [0]]})
    with pytest.raises(ValueError, match=message):
        buffer.add_path(bad)
    assert set(paths_of(buffer)) == {(1, 2, 3)}


def test_a_bad_first_path_fixes_no_keys_and_clear_frees_them():
    buffer = PathBuffer(3)
    with pytest.raises(ValueError, match="capacity"):
        buffer.add_path({"other": np.zeros((4, 2))})
    buffer.add_path(path(1))
    buffer.clear()
    assert buffer.n_transitions_stored == 0
    for sample in buffer.sample_path, lambda: buffer.sample_transitions(1):
        with pytest.raises(ValueError, match="empty"):
            sample()
    buffer.add_path({"other": np.ones((2, 2))})
    assert buffer.sample_path()["other"].tolist() == [[1, 1], [1, 1]]


def test_a_seed_repeats_the_samples():
    def draws(seed):
        buffer = PathBuffer(50, seed=seed)
        buffer.add_path(path(*range(50)))
        return buffer.sample_transitions(20)["x"].tolist()

    assert draws(1) == draws(1) != draws(2)


@pytest.mark.parametrize("capacity", [0, -1, 2.5, "9", None, float("inf"), float("nan")])
def test_a_bad_capacity_is_refused(capacity):
    with pytest.raises(ValueError, match="capacity_in_transitions"):
        PathBuffer(capacity)
