import numpy as np
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st

from docmcp_lab import DocmcpError
from docmcp_lab.evaluation.metrics import aggregate_scores, compute_query_metrics

TREC_NAMES = {"nDCG@10": "ndcg_cut_10", "R@10": "recall_10", "MRR": "recip_rank", "P@5": "P_5", "AP": "map"}
pages = st.integers(0, 30)
cases = st.tuples(st.lists(pages, max_size=25), st.dictionaries(pages, st.integers(0, 3), min_size=1))


@given(st.lists(cases, min_size=1, max_size=6))
def test_metrics_equal_pytrec_evals_on_random_runs(queries):
    actual = compute_query_metrics(*zip(*queries, strict=True), list(TREC_NAMES))
    for row, (ranked, grades) in enumerate(queries):
        evaluator = pytrec_eval.RelevanceEvaluator(
            {"q": {f"d{page}": grade for page, grade in grades.items()}}, set(TREC_NAMES.values())
        )
        expected = evaluator.evaluate({"q": {f"d{page}": 1 / (1 + ranked.index(page)) for page in ranked}})[
            "q"
        ]
        for name, trec_name in TREC_NAMES.items():
            assert actual[name][row] == pytest.approx(expected[trec_name])


def test_gain_is_linear_in_the_grade():
    score = compute_query_metrics([["b", "x", "a"]], [{"a": 2, "b": 1}])["nDCG@10"][0]
    assert score == pytest.approx((1 + 2 / np.log2(4)) / (2 + 1 / np.log2(3)))


def test_a_page_returned_twice_counts_once():
    scores = compute_query_metrics([["a", "a", "a"], ["x", "x", "a"]], [{"a": 1}, {"a": 1}])
    assert [values[0] for values in scores.values()] == [1, 1, 1]
    assert scores["MRR"][1] == 0.5


def test_a_page_judged_not_relevant_is_judged_but_earns_nothing():
    scores = compute_query_metrics(
        [["no", "unknown"], []], [{"no": 0, "a": 1}, {"a": 1}], ["Judged@10", "R@10"]
    )
    assert scores["Judged@10"].tolist() == [0.5, 0]
    assert scores["R@10"].tolist() == [0, 0]


@pytest.mark.parametrize("name", ["ndgc@10", "P", "P@", "P@0", "__import__('os')"])
def test_an_unknown_measure_is_named(name):
    with pytest.raises(DocmcpError, match="no measure"):
        compute_query_metrics([["a"]], [{"a": 1}], [name])


def test_measures_that_differ_only_in_gains_do_not_affect_each_other():
    names = ["nDCG@10", *(f"nDCG(gains={{0:0,1:1,2:{gain}}})@10" for gain in range(3, 9))]
    scores = compute_query_metrics([["b", "a"]], [{"a": 2, "b": 1}], names)
    expected = [(1 + gain / np.log2(3)) / (gain + 1 / np.log2(3)) for gain in range(2, 9)]
    assert [values[0] for values in scores.values()] == pytest.approx(expected)


def test_counts_are_summed_and_include_queries_without_results():
    scores = compute_query_metrics(
        [["a", "x", "y"], []], [{"a": 1}, {"a": 1, "b": 1}], ["NumQ", "NumRel", "NumRet"]
    )
    assert [aggregate_scores(*item) for item in scores.items()] == [2, 3, 3]


def test_the_cutoff_of_a_judged_only_measure_skips_unjudged_pages():
    values = compute_query_metrics([["x", "y", "a"]], [{"a": 1}], ["P@1", "P(judged_only=True)@1"])
    assert [scores[0] for scores in values.values()] == [0, 1]
