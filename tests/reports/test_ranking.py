"""Grouping runs into settings, and putting their problems on one scale."""

from pathlib import Path

import pytest

from offbeat.reports.ranking import RunRecord, rank
from offbeat.runs.config import OnlineSettings


def run(env, beta, score, **summary):
    """Its width follows its environment, and so is no part of its setting."""
    config = {"algorithm": "iql", "env": env, "beta": beta, "hidden": [len(env)], "seed": score}
    return RunRecord(Path(), config, {"return_mean": score, **summary} if score else {})


WORSE = [run("a", 1, 1), run("big", 1, 1000), run("big", 1, None)]
BETTER = [run("a", 3, 2), run("a", 3, 3), run("big", 3, 9000)]


def test_settings_are_told_from_problems():
    ranking = rank(WORSE + BETTER)
    assert [row.setting for row in ranking.rows] == ["iql beta=3", "iql beta=1"]
    assert ranking.baseline == "iql beta=1"
    assert ranking.by_problem()[1] == ["a", "2.5 ± 0.5", "1 ± 0"]


def test_returns_are_scaled_from_each_problems_worst_run_to_its_best():
    best, worst = rank(WORSE + BETTER).rows
    assert (best.iqm, worst.iqm, best.improvement) == (pytest.approx(250 / 3), 0, 1)


def test_d4rl_scores_are_used_where_every_run_has_one():
    ranking = rank([run("a", 1, 5, normalized_score=10), run("big", 1, 7, normalized_score=30)])
    assert (ranking.unit, ranking.rows[0].iqm) == ("D4RL score", 20)
    assert ranking.by_problem() == [["D4RL score", "iql"], ["a", "10.0 ± 0"], ["big", "30.0 ± 0"]]


def test_a_run_without_a_score_is_left_out_with_a_warning():
    ranking = rank(WORSE + BETTER)
    assert ranking.table()[2][1] == "2 of 3" and "left out" in ranking.warnings[0]


def test_one_setting_has_no_scale_to_be_scored_on():
    alone = rank(BETTER)
    assert not alone.table() and alone.by_problem()[2] == ["big", "9,000.0 ± 0"]


def test_an_online_setting_at_its_default_is_named_by_its_value():
    changed = {"algorithm": "sac"} | OnlineSettings(updates_per_step=0.5).to_dict()
    rows = rank([RunRecord(Path(), config, {}) for config in ({"algorithm": "sac"}, changed)]).rows
    assert [row.setting for row in rows] == ["sac updates_per_step=1.0", "sac updates_per_step=0.5"]
