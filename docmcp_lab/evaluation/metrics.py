"""Ranking metrics for each query, computed by ir_measures."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import count
from typing import Any

import numpy as np

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.storage.arrays import Array

PRIMARY_METRIC = "nDCG@10"
MEASURES = (PRIMARY_METRIC, "R@10", "MRR")
# Stands for an empty ranking, because trec_eval and ir_measures skip a query that has no result.
NO_RESULT = "NO_RESULT"
MAX_ANSWER_TOKENS = 20_000


def compute_query_metrics[PageName: (int, str)](
    run: Sequence[Iterable[PageName]],
    grades: Sequence[Mapping[PageName, int]],
    measures: Sequence[str] = MEASURES,
) -> dict[str, Array]:
    """Return each measure's value per query. `run` has each query's pages, best first; repeats count once.

    Measures are spelled as in ir_measures, such as "P@5" or "Judged@10". An empty ranking scores 0.
    """
    qrels = {
        str(row): {str(page): int(grade) for page, grade in query_grades.items()}
        for row, query_grades in enumerate(grades)
    }
    rankings = [list(dict.fromkeys(map(str, pages))) for pages, _ in zip(run, grades, strict=True)]

    @cache
    def build_run_scores(depth: int | None) -> dict[str, dict[str, float]]:
        # Scores come from ranks, because ir_measures' providers break ties in different ways.
        return {
            str(row): dict(zip(pages[:depth] or [NO_RESULT], count(0.0, -1.0), strict=False))
            for row, pages in enumerate(rankings)
        }

    values = {}
    # One call per measure: in a joint call, ir_measures mixes up measures that differ only in `gains`.
    for name in measures:
        measure, values[name] = parse_measure(name), np.zeros(len(grades))
        # With `judged_only`, the cutoff applies after the unjudged pages are removed.
        depth = None if measure.params.get("judged_only") else measure.params.get("cutoff")
        for metric in measure.iter_calc(qrels, build_run_scores(depth)):
            values[name][int(metric.query_id)] = metric.value
        if measure.NAME == "NumRet":
            values[name] = np.minimum(values[name], list(map(len, rankings)))
    return values


def aggregate_scores(measure: str, scores: Array) -> float:
    """Sum a count such as NumRel, and average any other measure. NaN marks a query that has no score."""
    scores = scores[~np.isnan(scores)]
    if not len(scores):
        return np.nan
    return float(scores.sum() if is_count(measure) else scores.mean())


def is_count(measure: str) -> bool:
    return measure.strip().startswith("Num")


def parse_answer_budget(measure: str) -> int | None:
    """Return N for "answer@N", or None for any other measure."""
    name, _, budget = measure.partition("@")
    if name != "answer":
        return None
    if not (budget.isdecimal() and str(int(budget)) == budget and 1 <= int(budget) <= MAX_ANSWER_TOKENS):
        raise InputError(f"{measure!r} needs a budget of 1 to {MAX_ANSWER_TOKENS} tokens, as in answer@2000.")
    return int(budget)


def validate_measure(measure: str, *, as_objective: bool = False) -> None:
    if not isinstance(measure, str):
        raise InputError(f"A measure must be a name such as 'nDCG@10' or 'answer@2000', got {measure!r}.")
    if not parse_answer_budget(measure):
        parse_measure(measure)
    if as_objective and is_count(measure):
        raise InputError(f"{measure} is a count, so it cannot choose a winner. Use a measure from 0 to 1.")


def parse_measure(name: str) -> Any:
    import ir_measures

    try:
        measure = _build_measure(ast.parse(name.strip(), mode="eval").body)
        if measure.params.get("cutoff") != 0 and ir_measures.DefaultPipeline.supports(measure):
            return measure
    except SyntaxError, ValueError, TypeError, KeyError, AssertionError:
        pass
    raise InputError(
        f"There is no measure {name!r}. Write one such as nDCG@10, R@20, P@5, MRR or answer@2000."
    )


def _build_measure(node: ast.expr) -> Any:
    """Evaluate `NAME(parameter=literal)@cutoff`. ir_measures' own parser fails on Python 3.14."""
    from ir_measures.measures import registry

    match node:
        case ast.Name(name):
            return registry[name]
        case ast.BinOp(measure, ast.MatMult(), cutoff):
            return _build_measure(measure) @ ast.literal_eval(cutoff)
        case ast.Call(measure, [], keywords):
            parameters = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
            return _build_measure(measure)(**parameters)
    raise ValueError(f"unsupported expression {ast.unparse(node)!r}")
