"""Runs several pipelines and external systems on one query set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.version import __version__
from docmcp_lab.evaluation.baselines import get_baseline_pipelines
from docmcp_lab.evaluation.diagnosis.analysis import Tracer
from docmcp_lab.evaluation.held_out import get_held_out_engine
from docmcp_lab.evaluation.history import record_run
from docmcp_lab.evaluation.metrics import MEASURES, PRIMARY_METRIC, parse_answer_budget, validate_measure
from docmcp_lab.evaluation.queries.qrels import Qrels, format_name_list, resolve_qrels
from docmcp_lab.evaluation.queries.query_set import QuerySet
from docmcp_lab.evaluation.quotes import ANSWER_BUDGETS, collect_quotes, require_quotes
from docmcp_lab.evaluation.ragas_metrics import RagasColumns
from docmcp_lab.evaluation.report.report import Report
from docmcp_lab.evaluation.results import Result, evaluate_pipelines, score_output
from docmcp_lab.evaluation.systems.base import ExternalSystem, ExternalSystemError
from docmcp_lab.retrieval.defaults import default_pipeline
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.index.snapshot import Snapshot
from docmcp_lab.retrieval.models.endpoint import Endpoint
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.search_engine import Sets

type Systems = Mapping[str, Pipeline | ExternalSystem]


def compare(
    lab_engine: Engine,
    systems: Systems | None,
    queries: QuerySet,
    *,
    sets: Sets = None,
    baseline: str | None = None,
    measure: str | None = None,
    measures: Sequence[str] = (),
    ragas: bool | str | Endpoint = False,
) -> Report:
    """See `Lab.compare`."""
    lab_pipeline = lab_engine.pipeline
    if systems is None:
        chosen = {} if lab_pipeline == default_pipeline() else {"chosen": lab_pipeline}
        systems = get_baseline_pipelines() | chosen
    _validate_systems(systems, baseline)
    measures = [*([measure] if measure else []), *([measures] if isinstance(measures, str) else measures)]
    for name in measures:
        validate_measure(name, as_objective=name == measure)
    requested_budgets = set(filter(None, map(parse_answer_budget, measures)))
    budgets = sorted({*ANSWER_BUDGETS, *requested_budgets})

    scope = lab_engine.store.resolve_scope(sets)
    engine = get_held_out_engine(lab_engine, queries, sets)
    pipelines = {name: system for name, system in systems.items() if not isinstance(system, ExternalSystem)}
    with engine.store.begin_read():
        qrels = resolve_qrels(queries, engine.store, sets)
        quotes, stale_quote_ids = collect_quotes(qrels.queries, engine.store)
        retrievers = {name: engine.get_retriever(pipeline, sets) for name, pipeline in pipelines.items()}
    if requested_budgets:
        require_quotes(f"answer@{min(requested_budgets)}", quotes)
    notes = qrels.notes
    if retrievers:
        notes += _describe_deprioritized_labels(qrels, next(iter(retrievers.values())).corpus.snapshot)
    if stale_ids := format_name_list(stale_quote_ids):
        notes.append(f"Quotes that are no longer on their page were ignored, in: {stale_ids}.")

    ragas_columns = RagasColumns(qrels.queries, ragas) if ragas else None
    pipeline_results = evaluate_pipelines(pipelines, retrievers, qrels, quotes, budgets)
    results: dict[str, Result] = {}
    failures: dict[str, str] = {}
    for name, system in systems.items():
        if not isinstance(system, ExternalSystem):
            result = pipeline_results[name]
            extras = ragas_columns(retrievers[name]) if ragas_columns else {}
            results[name] = replace(result, extras={**result.extras, **extras})
            continue
        try:
            output = system.run_queries(qrels.queries, engine.store, list(scope), budgets)
            if output.run is None and not any(quotes):
                raise ExternalSystemError("Its replies name no page, and no label has a quote to look for.")
        except ExternalSystemError as error:
            failures[name] = str(error)
        else:
            results[name] = score_output(system, output, qrels, quotes)
            notes += [f"In {name}, {note}." for note in output.notes]

    if not measure:
        # Prefer the measure that every system has.
        all_ranked = all(result.run is not None for result in results.values())
        measure = PRIMARY_METRIC if all_ranked else f"answer@{ANSWER_BUDGETS[-1]}"
    scored_names = [name for name, result in results.items() if result.has_measure(measure)]
    if not scored_names:
        causes = "".join(f" {name}: {cause}" for name, cause in failures.items())
        raise ExternalSystemError(f"No system could be scored on {measure}.{causes}")
    report = Report(
        results=results,
        failures=failures,
        baseline=baseline if baseline in scored_names else scored_names[0],
        queries=queries,
        grades={query.id: grades for query, grades in zip(qrels.queries, qrels.grades, strict=True)},
        stale=qrels.stale,
        label_notes=tuple(notes),
        measure=measure,
        measures=tuple(dict.fromkeys((*MEASURES, *measures))),
        sets=scope,
        lab_pipeline=repr(lab_pipeline),
        made=f"docmcp-lab {__version__}, {datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        tracers={
            name: partial(Tracer, lab_engine, queries, pipeline=pipeline, sets=list(scope))
            for name, pipeline in pipelines.items()
        },
    )
    record_run(lab_engine, "comparison", measure, queries, scope, _summarize_rows(report), report.save)
    return report


def _validate_systems(systems: object, baseline: str | None) -> None:
    if not isinstance(systems, Mapping) or not systems or not all(isinstance(name, str) for name in systems):
        raise InputError(f'Cannot compare {systems!r}. Name each pipeline, as in {{"keywords": bm25()}}.')
    if baseline is not None and baseline not in systems:
        raise InputError(
            f"The baseline {baseline!r} is not a pipeline's name. Use {format_name_list(systems)}."
        )


def _describe_deprioritized_labels(qrels: Qrels, snapshot: Snapshot) -> list[str]:
    if (allowed := snapshot.get_filter_mask()) is None:
        return []
    labels = (label for grades in qrels.get_grades_by_index(snapshot) for label in grades.items())
    names = format_name_list(snapshot.ids[page] for page, grade in labels if grade and not allowed[page])
    return [f"Searches skip deprioritized pages, so these count as misses: {names}."] if names else []


def _summarize_rows(report: Report) -> list[dict[str, Any]]:
    rows = [
        {
            "name": name,
            "score": row.get(report.measure),
            "best": name == report.best,
            "pipeline": report.results[name].description,
            **{column: row[column] for column in (*report.scores[name], "latency p50 ms") if column in row},
        }
        for name, row in report.rows.items()
    ]
    return rows + [{"name": name, "best": False, "failure": cause} for name, cause in report.failures.items()]
