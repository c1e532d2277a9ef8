"""The queries that a system lost in a comparison, and why."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from docmcp_lab.core.errors import InputError
from docmcp_lab.evaluation.diagnosis.analysis import Tracer
from docmcp_lab.evaluation.metrics import parse_answer_budget
from docmcp_lab.evaluation.queries.query_set import Label, LabelledQuery
from docmcp_lab.evaluation.report.comparison import Comparison
from docmcp_lab.evaluation.statistics import TIE_TOLERANCE


class Loss(NamedTuple):
    """`better` is the system with the highest score, `its_score`, or "" if none does better."""

    id: str
    query: str
    score: float
    better: str
    its_score: float
    page: str
    rank: int | None
    cause: str
    explanation: str


def find_losses(
    report: Comparison,
    name: str,
    against: str | None = None,
    create_tracer: Callable[[], Tracer] | None = None,
) -> list[Loss]:
    """Return the queries on which `against` beats `name`, by descending margin.

    Without `against`, return those on which any system beats it, and then those on which all score 0.
    """
    for given in (name, against or name):
        if given not in report.ranked:
            raise InputError(f"The report has no score for {given!r}. Use {', '.join(report.ranked)}.")
    tracer = create_tracer() if create_tracer else None
    # After a sync, a trace would no longer explain the report's scores.
    if tracer and tracer.fingerprints != report.sets:
        tracer = None
    losses = _iter_losses(report, name, [against] if against else report.ranked, tracer)
    return sorted(
        (loss for loss in losses if loss.better or not against), key=lambda loss: loss.score - loss.its_score
    )


def _iter_losses(
    report: Comparison, name: str, rivals: Sequence[str], tracer: Tracer | None
) -> Iterator[Loss]:
    budget = parse_answer_budget(report.measure)
    for row, query in enumerate(report.scored):
        scores = {rival: float(report.scores[rival][report.measure][row]) for rival in (name, *rivals)}
        best = max(scores, key=scores.__getitem__)
        better = best if scores[best] > scores[name] + TIE_TOLERANCE else ""
        if not better and scores[name] != 0:
            continue
        ranks, better_ranks = _get_ranks(report, name, row), _get_ranks(report, better, row)
        label = _select_label(report, query, ranks, better_ranks)
        rank = ranks.get(label.page)
        if tracer:
            limit = 10 if budget else min(better_ranks.get(label.page, 10), 10)
            (diagnosis,) = tracer.trace_labels(query, [label], limit=limit, max_tokens=budget)
            cause, explanation = str(diagnosis.cause), diagnosis.explanation
        else:
            cause, explanation = _explain_rank(ranks, rank, budget, report.results[name].run is not None)
        yield Loss(
            query.id, query.text, scores[name], better, scores[best], label.page, rank, cause, explanation
        )


def _get_ranks(report: Comparison, name: str, row: int) -> dict[str, int]:
    run = report.results[name].run if name else None
    return {page: rank for rank, page in enumerate(run[row] if run else (), 1)}


def _select_label(
    report: Comparison, query: LabelledQuery, ranks: Mapping[str, int], better_ranks: Mapping[str, int]
) -> Label:
    """Return the label of the page that explains most of the loss, with the page's full id."""
    grades = {page: grade for page, grade in report.grades[query.id].items() if grade}
    quotes = {
        page: label.quote
        for page in grades
        for label in query.relevant
        if label.quote and (page.endswith(label.page) or len(grades) == 1)
    }
    if parse_answer_budget(report.measure):
        page = min(quotes or grades, key=lambda page: ranks.get(page, float("inf")))
        return Label(page, grades[page], quote=quotes.get(page, ""))

    def compute_deficit(page: str) -> tuple[float, int]:
        reciprocal_ranks = [1 / table[page] if page in table else 0 for table in (better_ranks, ranks)]
        return grades[page] * (reciprocal_ranks[0] - reciprocal_ranks[1]), grades[page]

    page = max(grades, key=compute_deficit)
    return Label(page, grades[page])


def _explain_rank(
    ranks: Mapping[str, int], rank: int | None, budget: int | None, has_run: bool
) -> tuple[str, str]:
    """Explain a loss from the stored run alone."""
    if budget and (not has_run or (rank and rank <= 10)):
        return "not in reply", f"The reply of {budget:,} tokens lacks the label's quote."
    if not ranks:
        return "not retrieved", "The search returned no page."
    first = f"{next(iter(ranks))} comes first."
    if rank:
        return "outranked", f"The page is at rank {rank}, and {first}"
    return "not retrieved", f"The page is not among the {len(ranks):,} results, and {first}"
