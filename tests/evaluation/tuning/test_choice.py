"""The statistics of tuning, on simulated scores."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from docmcp_lab.core.errors import InputError
from docmcp_lab.evaluation.queries.groups import group_by_page
from docmcp_lab.evaluation.tuning.choice import select_trial
from docmcp_lab.evaluation.tuning.folds import FOLDS, assign_folds, sum_by_group
from docmcp_lab.evaluation.tuning.verdict import Gain


def select_row(scores, groups=None, changes=None, latencies=None, **options):
    scores = np.array(scores)
    return select_trial(
        scores,
        np.arange(scores.shape[1]) if groups is None else groups,
        changes=changes or [0] * len(scores),
        get_latency_ms=(latencies or [1] * len(scores)).__getitem__,
        **options,
    )


def simulate_scores(means, queries=100, seed=0):
    rng = np.random.default_rng(seed)
    return np.array(means)[:, None] + rng.normal(0, 0.1, (len(means), queries))


def test_the_best_of_200_equal_trials_seldom_replaces_the_baseline():
    changed = [select_row(simulate_scores([0.5] * 200, 30, seed)) != 0 for seed in range(200)]
    assert np.mean(changed) < 0.08


def test_the_false_positive_rate_of_the_held_out_gain_is_bounded():
    groups, significant = np.arange(150), []
    folds = groups % FOLDS
    for seed in range(100):
        scores = simulate_scores([0.5] * 20, 150, seed)
        selections = np.array([select_row(scores[:, folds != fold]) for fold in range(FOLDS)])
        significant.append(
            Gain.from_differences(scores[selections[folds], groups] - scores[0], groups).significant
        )
    assert np.mean(significant) <= 0.05


def test_a_real_gain_is_found_among_200_trials():
    assert select_row(simulate_scores([0.5] * 77 + [0.58] + [0.5] * 122)) == 77


def test_many_queries_about_two_pages_are_no_evidence():
    scores = [np.zeros(100), np.r_[np.ones(60), np.zeros(40)]]
    assert select_row(scores) == 1
    assert select_row(scores, groups=np.r_[[0] * 30, [1] * 30, 2:42]) == 0


def test_of_two_that_tie_the_cheaper_wins_and_then_the_simpler():
    baseline, good = simulate_scores([0.4, 0.6])
    best = good + np.resize([0.1, -0.098], 100)
    assert select_row([baseline, good, best]) == 2
    assert select_row([baseline, good, best], latencies=[5, 5, 50], changes=[0, 2, 1]) == 1
    assert select_row([baseline, good, best], latencies=[5, 6, 5], changes=[0, 1, 2]) == 1
    assert select_row([baseline, good, good + 0.05], latencies=[5, 5, 50]) == 2


def test_a_gain_below_min_effect_size_is_rejected():
    baseline = simulate_scores([0.5])[0]
    assert select_row([baseline, baseline + 0.04], min_effect_size=0.05) == 0
    assert select_row([baseline, baseline + 0.2], min_effect_size=0.05) == 1


@given(
    st.lists(st.sets(st.integers(0, 400), min_size=1, max_size=2), min_size=1, max_size=40), st.integers(0, 9)
)
def test_no_page_is_relevant_in_two_folds(relevant, seed):
    # Queries about pages of their own keep the largest group below a third.
    relevant = relevant + [{page} for page in range(1000, 1100)]
    folds = assign_folds(group_by_page([dict.fromkeys(pages, 1) for pages in relevant]), seed)
    assert set(folds) == set(range(FOLDS))
    for page in set().union(*relevant):
        assert len({fold for fold, pages in zip(folds, relevant, strict=True) if page in pages}) == 1


def test_a_page_that_is_marginally_relevant_to_everything_does_not_make_one_group():
    groups = group_by_page([{0: 1, 1 + query // 2: 2} for query in range(20)])
    assert np.bincount(groups).tolist() == [2] * 10


def test_too_few_pages_are_refused():
    with pytest.raises(InputError, match="only 3 different pages"):
        assign_folds(group_by_page([{query % 3: 1} for query in range(30)]), 0)


def test_group_sums_of_a_subset():
    assert sum_by_group(np.array([[1.0, 2, 4, 8]]), np.array([7, 2, 7, 5])).tolist() == [[2, 8, 5]]


def test_more_labels_gives_80_percent_power_for_the_observed_gain():
    sample = simulate_scores([0], 40)[0]
    gain = Gain.from_differences((sample - sample.mean()) / sample.std() * 0.1 + 0.02, np.arange(40))
    assert not gain.significant
    total = 40 + gain.more_labels
    significant = [
        Gain.from_differences(simulate_scores([0.02], total, seed)[0], np.arange(total)).significant
        for seed in range(200)
    ]
    assert 0.7 < np.mean(significant) < 0.95
