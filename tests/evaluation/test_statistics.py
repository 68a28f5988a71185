"""Statistics over seeds, in closed form and by simulation."""

import numpy as np
import pytest
from scipy.stats import norm

from offbeat.evaluation.statistics import (
    bootstrap_ci,
    improvement_ci,
    interquartile_mean,
    probability_of_improvement,
)


def problems(*runs):
    return [np.array(scores, float) for scores in runs]


@pytest.mark.parametrize(
    ("runs", "expected"),
    [([[1000, 3, 1, 6], [2, 5, 4, -50]], 3.5), ([[1, 2, 9]], 4), ([[0, 1, 2, 6, 100]], 3)],
)
def test_the_interquartile_mean(runs, expected):
    assert interquartile_mean(problems(*runs)) == expected


# On the first problem ours have 4 wins and a tie in 6 pairs, and on the second none.
OURS, THEIRS = problems([1, 2, 5], [0]), problems([2, 0.5], [7, 8])


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [(OURS[:1], THEIRS[:1], 4.5 / 6), (OURS, THEIRS, 4.5 / 12), (THEIRS, OURS, 7.5 / 12)],
)
def test_the_probability_of_improvement(ours, theirs, expected):
    assert probability_of_improvement(ours, theirs) == pytest.approx(expected)


def test_runs_are_resampled_within_their_problem():
    assert bootstrap_ci(interquartile_mean, problems([0, 0, 0, 0], [10, 10, 10, 10])) == (5, 5)


def test_two_runs_on_a_problem_are_too_few_for_an_interval():
    assert bootstrap_ci(interquartile_mean, problems([0, 1, 2], [3, 4])) is None


@pytest.mark.parametrize(
    ("seeds", "means", "lead"), [(5, [0], 1.8), (10, [0], 0.5), (5, [-1, 0, 1], 0.5)]
)
def test_intervals_cover_about_as_often_as_they_say(seeds, means, lead):
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        ours, theirs = ([rng.normal(m + shift, 1, seeds) for m in means] for shift in (lead, 0))
        first, second = bootstrap_ci(interquartile_mean, theirs), improvement_ci(ours, theirs)
        covered.append((first[0] < 0 < first[1], second[0] < norm.cdf(lead / 2**0.5) <= second[1]))
    iqm, improvement = np.mean(covered, axis=0)
    # Near certainty, five runs can give so few results that the interval always covers.
    assert abs(iqm - 0.95) < 0.045 and improvement > 0.905 and (improvement < 0.995 or lead > 1)


def test_three_wins_of_three_are_no_certainty():
    # At 0.5 the variance is 0.25 × (1 + 4/3) / 9, and 1.96 standard deviations are 0.499.
    assert improvement_ci(problems([4, 5, 6]), problems([1, 2, 3])) == pytest.approx(
        (0.501, 1), abs=0.002
    )
