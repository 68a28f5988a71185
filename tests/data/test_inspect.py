"""What inspect finds wrong with logs that are well formed."""

import numpy as np
import polars as pl
import pytest
from helpers import warned

from offbeat import Dataset, load_dataset
from offbeat.envs.demo_logs import pendulum_logs

FIXED = "almost a fixed function of the observations"
RNG = np.random.default_rng(0)
STATES = RNG.normal(size=(2000, 3))


@pytest.mark.parametrize(
    ("actions", "fixed"),
    [
        (np.clip(STATES @ [3, -1, 2], -1, 1), True),
        (np.tanh(STATES[:, 0] * STATES[:, 1]) + STATES[:, 2], True),
        (STATES[:, 0] + 0.02 * RNG.normal(size=2000), True),
        ((STATES[:, 0] > 0.3).astype(int), True),
        (STATES[:, 0] + 0.3 * RNG.normal(size=2000), False),
        (((STATES[:, 0] > 0) ^ (RNG.random(2000) < 0.1)).astype(int), False),
        (np.zeros(2000), False),
    ],
    ids=["saturated", "curved", "faint noise", "thermostat", "noisy", "epsilon-greedy", "constant"],
)
def test_actions_that_are_a_fixed_function(actions, fixed):
    assert warned(Dataset.from_arrays(STATES, actions), FIXED) == fixed


def test_held_actions_are_no_fixed_function_and_one_fixed_column_is_named():
    slow, held = np.cumsum(STATES, axis=0), np.repeat(RNG.normal(size=40), 50)
    assert not warned(Dataset.from_arrays(slow, held), FIXED)
    both = Dataset.from_arrays(slow, np.column_stack([held, slow[:, 0]]), action_names=["a", "b"])
    assert warned(both, f"{FIXED} in b,")


def test_only_algorithms_that_need_exploration_are_warned(cli, tmp_path):
    np.savez(tmp_path / "a.npz", observations=STATES, actions=STATES[:, 0], rewards=STATES[:, 1])
    for name, shown in ("iql", True), ("bc", False):
        result = cli(
            "train", name, "--data", tmp_path / "a.npz", "--steps", 0, "--out", tmp_path / name
        )
        assert result.status == 0 and (FIXED in result.err) == shown


def test_unmarked_resets_are_found_by_row_and_can_be_cut(tmp_path):
    logs = pendulum_logs(4)
    columns = {f"obs_{i}": column for i, column in enumerate(logs["observations"].T)}
    # A set point leaps by nature.
    frame = pl.DataFrame(
        columns | {"obs_3": np.arange(800) // 70 * 9.0, "action": logs["actions"][:, 0]}
    )
    frame.write_csv(tmp_path / "a.csv")
    assert warned(
        load_dataset(tmp_path / "a.csv"),
        "reset: row 202, row 402, row 602. If they are resets, give --cut-at-jumps",
    )
    cut = load_dataset(tmp_path / "a.csv", cut_at_jumps=True)
    assert cut.episode_lengths.tolist() == [200] * 4 and cut.num_transitions == 796
    for marked in (
        cut,
        load_dataset(tmp_path / "a.csv", time_limit=200),
        Dataset.from_arrays(STATES, STATES),
    ):
        assert not warned(marked, "unmarked reset")


def test_ranges_spread_coverage_and_saturation(cli, tmp_path):
    lines = ["episode,obs,action,reward", "1,1,0.0,1", "1,2,10,1", "1,3,10,1", "2,6,5.2,7"]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    summary = cli("inspect", tmp_path / "a.csv", "--json").json
    observed, acted, paid = summary["columns"]
    assert observed == {
        "name": "obs",
        "role": "observation",
        "min": 1,
        "max": 6,
        "mean": 3,
        "std": 3.5**0.5,
    }
    assert (acted["coverage"], acted["at_low"], acted["at_high"], paid["max"]) == (
        0.15,
        0.25,
        0.5,
        7,
    )
    assert summary["return_quartiles"] == [3, 4, 5, 6, 7] and summary["length_quartiles"][::4] == [
        1,
        3,
    ]
    assert (
        "covers 15% of its range; 25% at the low bound, 50% at the high"
        in cli("inspect", tmp_path / "a.csv").out
    )
