"""Tuning from end to end: query selection, trials, and nested cross-validation of the selected trial."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from math import inf
from typing import Any

import numpy as np
import pandas as pd

from docmcp_lab.core.cluster import Cluster
from docmcp_lab.core.errors import InputError
from docmcp_lab.evaluation.held_out import get_held_out_engine
from docmcp_lab.evaluation.metrics import parse_answer_budget, validate_measure
from docmcp_lab.evaluation.queries.groups import group_by_page
from docmcp_lab.evaluation.queries.qrels import Qrels, resolve_qrels
from docmcp_lab.evaluation.queries.query_set import QuerySet
from docmcp_lab.evaluation.quotes import collect_quotes, require_quotes
from docmcp_lab.evaluation.tuning.copying import discount_copies
from docmcp_lab.evaluation.tuning.files import describe_earlier_tuning, record_tuning, remember_pipeline
from docmcp_lab.evaluation.tuning.folds import assign_folds
from docmcp_lab.evaluation.tuning.latency import LatencyCache
from docmcp_lab.evaluation.tuning.result import Tuning, build_trial_table
from docmcp_lab.evaluation.tuning.running import run_trials
from docmcp_lab.evaluation.tuning.scoring import Scorer, TuningDataset
from docmcp_lab.evaluation.tuning.selection import Selector
from docmcp_lab.evaluation.tuning.space import Grid, Space, Trial, build_custom_trials, build_default_trials
from docmcp_lab.evaluation.tuning.verdict import Gain, Verdict
from docmcp_lab.retrieval.defaults import default_pipeline
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.search_engine import Sets
from docmcp_lab.retrieval.text.chunkers import Chunker


def tune(
    engine: Engine,
    queries: QuerySet,
    space: Space | None,
    *,
    sets: Sets,
    grid: Grid | None,
    trials: int,
    arms: Sequence[Pipeline],
    chunkers: Sequence[Chunker],
    models: Sequence[str],
    rerankers: Sequence[Pipeline],
    baseline: Pipeline | None,
    measure: str,
    max_latency_ms: float | None,
    max_seconds: float | None,
    allow_copied: bool,
    remember: bool,
    cluster: Cluster,
    seed: int,
) -> Tuning:
    """Choose among variations of `baseline`, or among the pipelines of `space`. See `Lab.tune`."""
    deadline = time.monotonic() + _validate_budget("max_seconds", max_seconds)
    max_latency = _validate_budget("max_latency_ms", max_latency_ms)
    options: dict[str, Any] = {"arms": arms, "chunkers": chunkers, "models": models, "rerankers": rerankers}
    if space is None and grid is not None:
        raise InputError("grid= needs space=, a function that makes a pipeline from the grid's values.")
    if space is not None and any(options.values()):
        raise InputError(f"space= replaces the built-in trials. Give it without {', '.join(options)}.")
    validate_measure(measure, as_objective=True)
    lab_engine, lab_pipeline = engine, engine.pipeline
    offers_default = baseline is None and space is None and lab_pipeline != default_pipeline()
    baseline = baseline or lab_pipeline
    engine = get_held_out_engine(lab_engine, queries, sets)
    snapshot = engine.get_retriever(baseline, sets).corpus.snapshot
    qrels = resolve_qrels(queries, engine.store, sets)
    notes = qrels.notes + describe_earlier_tuning(lab_engine, baseline)
    if is_answer_measure := bool(parse_answer_budget(measure)):
        qrels = _select_quoted_queries(engine, qrels, measure, notes)
    qrels, min_effect_size = (qrels, 0.0) if allow_copied else discount_copies(engine, sets, qrels, notes)
    labels = qrels.get_grades_by_index(snapshot)
    groups = group_by_page(labels)
    folds = assign_folds(groups, seed)
    dataset = TuningDataset(
        sets=list(snapshot.scope),
        queries=[query.search_query for query in qrels.queries],
        labels=labels,
        folds=folds.tolist(),
        measure=measure,
        aliases=qrels.get_aliases_by_index(snapshot),
        quotes=collect_quotes(qrels.queries, engine.store)[0] if is_answer_measure else [],
    )
    scorer = Scorer(engine, dataset)
    latencies = LatencyCache(scorer)

    if space is None:
        # A fitted trial builds each reply five times, so answer measures fit only the trials that need it.
        options |= {"fit": not min_effect_size, "refit_settings": not is_answer_measure}
        planned = build_default_trials(baseline, **options, without_model=max_latency < inf)
    else:
        planned = build_custom_trials(baseline, space, grid, trials, seed)

    if offers_default:
        planned.append(Trial({"start": "the default"}, default_pipeline(), changes=1))
    if is_answer_measure:
        # The reply depends on every stage.
        planned = [
            replace(trial, pipeline=trial.complete_pipeline(trial.pipeline), template=None)
            for trial in planned
        ]

    def is_admitted(trial: Trial) -> bool:
        return max_latency == inf or latencies.measure_latency(trial) <= max_latency

    outcomes = run_trials(scorer, planned, is_admitted=is_admitted, deadline=deadline, cluster=cluster)
    eligible = [index for index in outcomes if is_admitted(planned[index])]
    if not eligible:
        fastest = min(filter(None, map(latencies.get_cached, planned)))
        raise InputError(
            f"No trial that was timed searches within max_latency_ms={max_latency:g}; the fastest takes "
            f"{fastest:.2g} ms. Raise the budget, or offer a cheaper pipeline with space=."
        )

    selector = Selector(scorer, latencies, baseline, planned, outcomes, eligible, groups, min_effect_size)
    all_rows = np.arange(len(folds))
    baseline_scores, held_out = selector.baseline_scores, selector.cross_validate()
    chosen = selector.select_index()
    pipelines = list(map(selector.build_pipeline, range(len(planned))))

    scores = {index: outcome.scores[folds, all_rows] for index, outcome in outcomes.items()}
    best_scores = max((scores[index] for index in eligible), key=np.mean)
    baseline_names = {lab_pipeline: "the lab's pipeline", default_pipeline(): "the default"}
    verdict = Verdict(
        baseline=baseline_names.get(baseline, "the baseline"),
        changed=chosen != 0,
        too_slow=eligible[0] != 0,
        copied=bool(min_effect_size),
        held_out=Gain.from_differences(held_out - baseline_scores, groups),
        best_trial=Gain.from_differences(best_scores - scores[0], groups),
    )
    # Timing a trial needs its indexes, which a cluster has built elsewhere.
    latencies_ms = [
        latencies.measure_latency(trial) if index in outcomes and not cluster else latencies.get_cached(trial)
        for index, trial in enumerate(planned)
    ]
    table = build_trial_table(
        planned, pipelines, scores, latencies_ms, chosen=chosen, measure=measure, max_latency_ms=max_latency
    )
    if skipped_count := (table["status"] == "not run").sum():
        notes.append(
            f"Time ran out with {skipped_count} of {len(planned)} trials not run. Tune again to continue."
        )
    if remember:
        lab_score = None
        if lab_pipeline not in (baseline, default_pipeline()):
            lab_score = scorer.score_pipeline(lab_pipeline, all_rows).mean()
        if lab_score is not None and lab_score >= held_out.mean():
            notes.append(f"The lab keeps its pipeline, which scores {lab_score:.3f}: {lab_pipeline}")
        else:
            notes.append(remember_pipeline(lab_engine, pipelines[chosen]))
    texts = [query.text for query in qrels.queries]
    columns = {"query": texts, "fold": folds, "tuned": held_out, "default": baseline_scores}
    per_query = pd.DataFrame(columns, index=[query.id for query in qrels.queries])
    tuning = Tuning(pipelines[chosen], baseline, measure, queries, per_query, table, tuple(notes), verdict)
    record_tuning(lab_engine, tuning, lab_engine.store.resolve_scope(sets))
    return tuning


def _select_quoted_queries(engine: Engine, qrels: Qrels, measure: str, notes: list[str]) -> Qrels:
    quotes, _ = collect_quotes(qrels.queries, engine.store)
    require_quotes(measure, quotes)
    quoted = QuerySet(compress(qrels.queries, quotes))
    if len(quoted) < len(quotes):
        notes.append(
            f"{measure} needs a quote, so {len(quotes) - len(quoted):,} queries without one were not used."
        )
    return replace(qrels, queries=quoted)


def _validate_budget(name: str, value: float | None) -> float:
    if value is not None and not (isinstance(value, int | float) and value > 0):
        raise InputError(f"{name} must be a number above 0 or None, got {value!r}.")
    return value or inf
