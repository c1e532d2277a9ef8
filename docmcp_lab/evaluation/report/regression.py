"""The regression test of a report against a saved one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

import numpy as np

from docmcp_lab.core.display import WRAPPED_PRE_STYLE, disable_mathjax
from docmcp_lab.core.errors import InputError
from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.evaluation.metrics import compute_query_metrics, parse_answer_budget
from docmcp_lab.evaluation.queries.query_set import LabelledQuery
from docmcp_lab.evaluation.quotes import ANSWER_BUDGETS
from docmcp_lab.evaluation.report.comparison import Comparison
from docmcp_lab.evaluation.statistics import ALPHA, TIE_TOLERANCE, adjust_holm, compute_paired_p

# A set has too few queries for significance long after a collapse is obvious. So it also regresses when it
# loses half of its score over this many queries, or the labelled pages of most of its queries.
_MIN_FALLEN_QUERIES = 3
_MAX_LISTED_QUERIES = 5


@dataclass(frozen=True)
class SetChange:
    """`lost` counts the queries whose relevant pages have all left the lab."""

    name: str
    queries: int
    before: float
    after: float
    lost: int
    regressed: bool


@dataclass(frozen=True)
class QueryChange:
    id: str
    query: str
    before: float
    after: float


@dataclass(frozen=True)
class Change:
    """A pipeline's `measure` on the queries that two reports share. `p` is corrected.

    `fallen` has every query whose score fell, the largest drop first.
    """

    pipeline: str
    measure: str
    queries: int
    before: float
    after: float
    p: float
    regressed: bool
    sets: tuple[SetChange, ...]
    fallen: tuple[QueryChange, ...]

    def __str__(self) -> str:
        outcome = "REGRESSION" if self.regressed else "better" if self.p < ALPHA else "no significant change"
        lines = [
            f"{self.pipeline}: {self.measure} {self.before:.3f} to {self.after:.3f} "
            f"on {self.queries:,} queries (p = {self.p:.2g}): {outcome}"
        ]
        for change in self.sets:
            if change.lost or (len(self.sets) > 1 and change.after < change.before - TIE_TOLERANCE):
                lines.append(
                    f"  set {change.name}: {change.before:.3f} to {change.after:.3f} "
                    f"on {change.queries:,} queries"
                    + f", of which {change.lost:,} lost their pages" * bool(change.lost)
                    + ": REGRESSION" * change.regressed
                )
        lines += [
            f"  {query.id} {query.query[:70]!r}: {query.before:.2f} to {query.after:.2f}"
            for query in self.fallen[:_MAX_LISTED_QUERIES]
        ]
        if len(self.fallen) > _MAX_LISTED_QUERIES:
            lines.append(f"  and {len(self.fallen) - _MAX_LISTED_QUERIES:,} more queries fell")
        return "\n".join(lines)


class Changes(tuple[Change, ...]):
    @property
    def regressed(self) -> bool:
        return any(change.regressed for change in self)

    def __repr__(self) -> str:
        return "\n".join(map(str, self))

    def _repr_html_(self) -> str:
        return disable_mathjax(f'<pre style="{WRAPPED_PRE_STYLE}">{escape(repr(self))}</pre>')


class _SharedQuery(NamedTuple):
    """`row` is None in the new report if the query's relevant pages have all left the lab."""

    query: LabelledQuery
    set_name: str
    saved_row: int
    row: int | None


def find_lab_pipeline(report: Comparison) -> str | None:
    """Return the name under which `report` scored the lab's own pipeline, if it did."""
    names = (name for name, result in report.results.items() if result.description == report.lab_pipeline)
    return next(names, None)


def compute_changes(saved: Comparison, report: Comparison, sets: Sequence[str] = ()) -> Changes:
    """Test each pipeline against the saved one of its name, and the lab's pipeline against its predecessor.

    Only queries with an unchanged id, text and grades count, and with `sets` only those about these sets.
    """
    pairs = {name: (name, name) for name in report.results if name in saved.results}
    if (name := find_lab_pipeline(report)) and saved.lab_pipeline not in ("", report.lab_pipeline):
        previous = find_lab_pipeline(saved) or (name if name in saved.results else saved.ranked[0])
        if previous != name:
            pairs[f"{name} (the lab's pipeline, against {previous})"] = (previous, name)
    if not pairs:
        raise InputError(
            f"The saved report has {', '.join(saved.results)}, but this one has {', '.join(report.results)}. "
            "Give the pipelines that you want compared the same name."
        )
    shared = list(_match_queries(saved, report, sets or list(report.sets)))
    answer_measures = [name for name in report.measures if parse_answer_budget(name)]
    changes = [
        change
        for measure in dict.fromkeys((report.measure, *answer_measures, f"answer@{ANSWER_BUDGETS[-1]}"))
        for change in _test_measure(saved, report, measure, pairs, shared)
    ]
    if not shared:
        raise InputError(
            "No query has the id, text and labels that it has in the saved report. Use its queries."
        )
    if not any(change.measure == report.measure for change in changes):
        raise InputError(f"The saved report has no {report.measure}. Save a new one with that measure.")
    return Changes(changes)


def _match_queries(saved: Comparison, report: Comparison, sets: Sequence[str]) -> Iterator[_SharedQuery]:
    identities = set(map(_get_query_identity, report.queries))
    rows = {query_id: row for row, query_id in enumerate(report.grades)}
    stale_ids = {label.query_id for label in report.stale}
    for saved_row, query in enumerate(saved.scored):
        grades = saved.grades[query.id]
        set_name = max(grades, key=grades.__getitem__).partition("/")[0]
        if (
            set_name in sets
            and _get_query_identity(query) in identities
            and (query.id in rows or query.id in stale_ids)
        ):
            yield _SharedQuery(query, set_name, saved_row, rows.get(query.id))


def _get_query_identity(query: LabelledQuery) -> object:
    return query.id, query.text, query.also, frozenset((label.page, label.grade) for label in query.relevant)


def _test_measure(
    saved: Comparison,
    report: Comparison,
    measure: str,
    pairs: dict[str, tuple[str, str]],
    shared: Sequence[_SharedQuery],
) -> Iterator[Change]:
    samples = {}
    for title, (saved_name, name) in pairs.items():
        if saved.results[saved_name].has_measure(measure) and report.results[name].has_measure(measure):
            before = _get_scores(saved, saved_name, measure)[[query.saved_row for query in shared]]
            scores = _get_scores(report, name, measure)
            after = np.array([0.0 if query.row is None else scores[query.row] for query in shared])
            if len(rows := np.flatnonzero(~np.isnan(before + after))):
                samples[title] = [shared[row] for row in rows.tolist()], before[rows], after[rows]
    p_values = adjust_holm([compute_paired_p(after - before) for _, before, after in samples.values()])
    for (title, (queries, before, after)), p in zip(samples.items(), p_values.tolist(), strict=True):
        set_changes = tuple(_test_sets(queries, before, after, len(samples)))
        fallen = tuple(
            QueryChange(queries[row].query.id, queries[row].query.text, float(before[row]), float(after[row]))
            for row in np.argsort(after - before, kind="stable")
            if after[row] < before[row] - TIE_TOLERANCE
        )
        old, new = float(before.mean()), float(after.mean())
        regressed = (new < old and p < ALPHA) or any(change.regressed for change in set_changes)
        yield Change(title, measure, len(queries), old, new, p, regressed, set_changes, fallen)


def _test_sets(
    queries: Sequence[_SharedQuery], before: Array, after: Array, pipeline_count: int
) -> Iterator[SetChange]:
    set_names = np.array([query.set_name for query in queries])
    is_lost = np.array([query.row is None for query in queries])
    masks = {str(name): set_names == name for name in np.unique(set_names)}
    for name, mask in masks.items():
        old, new, lost = float(before[mask].mean()), float(after[mask].mean()), int(is_lost[mask].sum())
        differences = (after - before)[mask]
        is_significant = new < old and compute_paired_p(differences) < ALPHA / (len(masks) * pipeline_count)
        has_collapsed = new <= old / 2 and (differences < -TIE_TOLERANCE).sum() >= _MIN_FALLEN_QUERIES
        regressed = bool(is_significant or has_collapsed or 2 * lost > len(differences))
        yield SetChange(name, len(differences), old, new, lost, regressed)


def _get_scores(report: Comparison, name: str, measure: str) -> Array:
    if measure in report.scores[name]:
        return report.scores[name][measure]
    run = report.results[name].run or []
    return compute_query_metrics(run, list(report.grades.values()), [measure])[measure]
