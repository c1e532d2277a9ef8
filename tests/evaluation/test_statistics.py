import numpy as np
import pytest
from scipy import stats

from docmcp_lab.evaluation.statistics import (
    ALPHA,
    adjust_holm,
    compute_interval,
    compute_paired_p,
    compute_pairwise_p,
    count_wins_ties_losses,
)


def simulate_scores(random, systems, queries):
    """nDCG@10 with one relevant page: queries differ in difficulty, and the systems are equally good."""
    ranks = random.geometric(random.uniform(0.1, 0.9, queries), (systems, queries))
    return np.where(ranks <= 10, 1 / np.log2(ranks + 1), 0)


def best_beats_any(scores):
    return (compute_pairwise_p(scores)[scores.mean(axis=1).argmax()] < ALPHA).any()


@pytest.mark.parametrize("queries", [20, 100])
def test_among_200_equal_systems_a_winner_is_seldom_announced(queries):
    random = np.random.default_rng(0)
    trials = [simulate_scores(random, 200, queries) for _ in range(100)]
    assert np.mean(list(map(best_beats_any, trials))) <= 0.05
    # Uncorrected, the best-looking system often beats the first.
    naive = [compute_paired_p(scores[scores.mean(axis=1).argmax()] - scores[0]) < ALPHA for scores in trials]
    assert np.mean(naive) > 0.2


def test_a_really_better_system_is_found():
    scores = simulate_scores(np.random.default_rng(0), 5, 200)
    scores[3] = np.sqrt(scores[3])
    assert (np.delete(compute_pairwise_p(scores)[3], 3) < ALPHA).all()


def test_p_is_the_paired_t_tests():
    first, second = np.random.default_rng(0).random((2, 40))
    assert compute_paired_p(first - second) == pytest.approx(stats.ttest_rel(first, second).pvalue)


@pytest.mark.parametrize(
    ("differences", "p"), [([1], 1), ([0] * 50, 1), ([1, 1, 1], 0.25), ([1] * 6, 1 / 32)]
)
def test_a_few_equal_differences_are_not_proof(differences, p):
    assert compute_paired_p(differences) == p


def test_holm():
    assert adjust_holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


@pytest.mark.parametrize("queries", [5, 50])
def test_intervals_hold_the_true_mean(queries):
    bounds = np.array([compute_interval(np.arange(queries) < hits) for hits in range(queries + 1)])
    for mean in (0.5, 0.7, 0.85, 0.95):
        covering = np.flatnonzero((bounds[:, 0] <= mean) & (mean <= bounds[:, 1]))
        assert stats.binom.pmf(covering, queries, mean).sum() > 0.93
    assert compute_interval([1] * 1000)[0] > 0.99


def test_rounding_is_a_tie():
    assert count_wins_ties_losses([0.5, 0.2, 1e-15, -0.1]) == (2, 1, 1)
