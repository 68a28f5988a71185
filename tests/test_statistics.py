"""Statistics over seeds, in closed form and by simulation."""

from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm

from offbeat.evaluation.statistics import (
    improvement_interval,
    interquartile_mean,
    interval,
    probability_of_improvement,
)
from offbeat.reports.standings import Entry, rank
from offbeat.runs.config import OnlineSettings


def tasks(*runs):
    return [np.array(scores, float) for scores in runs]


def test_in_closed_form():
    assert interquartile_mean(tasks([1000, 3, 1, 6], [2, 5, 4, -50])) == 3.5
    assert interquartile_mean(tasks([1, 2, 9])) == 4
    assert interquartile_mean(tasks([0, 1, 2, 6, 100])) == 3
    # On the first task 4 wins and a tie in 6 pairs, and on the second none.
    ours, theirs = tasks([1, 2, 5], [0]), tasks([2, 0.5], [7, 8])
    assert probability_of_improvement(ours[:1], theirs[:1]) == pytest.approx(4.5 / 6)
    assert probability_of_improvement(ours, theirs) == pytest.approx(4.5 / 12)
    assert probability_of_improvement(theirs, ours) == pytest.approx(7.5 / 12)


def test_runs_are_resampled_within_their_task():
    assert interval(interquartile_mean, tasks([0, 0, 0, 0], [10, 10, 10, 10])) == (5, 5)
    assert interval(interquartile_mean, tasks([0, 1, 2], [3, 4])) is None


@pytest.mark.parametrize(
    ("seeds", "means", "lead"), [(5, [0], 1.8), (10, [0], 0.5), (5, [-1, 0, 1], 0.5)]
)
def test_intervals_cover_about_as_often_as_they_say(seeds, means, lead):
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        ours, theirs = ([rng.normal(m + shift, 1, seeds) for m in means] for shift in (lead, 0))
        first, second = interval(interquartile_mean, theirs), improvement_interval(ours, theirs)
        covered.append((first[0] < 0 < first[1], second[0] < norm.cdf(lead / 2**0.5) <= second[1]))
    iqm, improvement = np.mean(covered, axis=0)
    # Near certainty, five runs can give so few results that the interval always covers.
    assert abs(iqm - 0.95) < 0.045 and improvement > 0.905 and (improvement < 0.995 or lead > 1)


def test_three_wins_of_three_are_no_certainty():
    # At 0.5 the variance is 0.25 × (1 + 4/3) / 9, and 1.96 standard deviations are 0.499.
    assert improvement_interval(tasks([4, 5, 6]), tasks([1, 2, 3])) == pytest.approx(
        (0.501, 1), abs=0.002
    )


def test_settings_are_told_from_tasks_and_tasks_put_on_one_scale():
    def entry(env, beta, score):
        config = {"algorithm": "iql", "env": env, "beta": beta, "hidden": [len(env)], "seed": score}
        return Entry(Path(), config, score and {"return_mean": score})

    runs = [
        ("a", 1, 1),
        ("a", 3, 2),
        ("a", 3, 3),
        ("big", 1, 1000),
        ("big", 3, 9000),
        ("big", 1, None),
    ]
    standings = rank([entry(*run) for run in runs])
    best, worst = standings.rows
    assert (best.setting, worst.setting, standings.baseline) == ("iql beta=3", *["iql beta=1"] * 2)
    assert (best.iqm, worst.iqm, best.improvement) == (pytest.approx(250 / 3), 0, 1)
    assert standings.table()[2][1] == "2 of 3" and "left out" in standings.warnings[0]
    assert standings.by_task()[1] == ["a", "2.5 ± 0.5", "1 ± 0"]
    # One setting has no scale to be scored on.
    alone = rank([entry(*run) for run in runs if run[1] == 3])
    assert not alone.table() and alone.by_task()[2] == ["big", "9,000.0 ± 0"]


def test_an_online_setting_at_its_default_is_named_by_its_value():
    changed = {"algorithm": "sac"} | OnlineSettings(updates_per_step=0.5).to_dict()
    rows = rank([Entry(Path(), config, None) for config in ({"algorithm": "sac"}, changed)]).rows
    assert [row.setting for row in rows] == ["sac updates_per_step=1.0", "sac updates_per_step=0.5"]
