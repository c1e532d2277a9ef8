"""Merges the labelled sets into one lab, and prints the share of its own nDCG@10 that each set keeps."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import product
from unittest.mock import patch

import numpy as np
from labelled_sets import ALL, LabelledSet, create_parser, print_row
from ranking import replace_stage

from docmcp_lab import Lab, Pipeline, SearchContext, balance_sets, default_pipeline
from docmcp_lab.evaluation.metrics import PRIMARY_METRIC, compute_query_metrics
from docmcp_lab.evaluation.queries.qrels import resolve_qrels
from docmcp_lab.retrieval.index import term_weights

EXPONENTS = (0.0, 0.15, 0.3)
SIZES = (0.0, 0.2, 0.3, 0.4, 0.6)
LIBRARY_NAMES = {
    "ray": "ray",
    "anthropic-docs": "anthropic",
    "pandas-api": "pandas",
    "django-guides": "django",
}
# Python's standard library, whose pages also match many queries about pandas, Django and Ray.
OVERLAPPING_SET = "conala"


def copy_set(dataset: LabelledSet, merged_lab: Lab) -> None:
    """Copy the set's pages and cached vectors, so that nothing is embedded again."""
    name, store, merged_store = dataset.name, dataset.lab.engine.store, merged_lab.engine.store
    with closing(sqlite3.connect(store.directory / "cache.sqlite")) as cache:
        entries = dict(cache.execute("SELECT key, value FROM entries WHERE owner = ?", [name]))
    with merged_store.begin_write():
        merged_lab.engine.cache.put(entries, name)
        for page in store.iter_pages([name]):
            merged_store.put_page(name, page)
        merged_store.put_set(name, about=store.list_sets()[0].about, source={})


def build_variant(**settings: float) -> Pipeline:
    pipeline = default_pipeline()
    (old_stage,) = (stage for stage in pipeline.walk() if stage.definition == balance_sets.definition)
    return replace_stage(pipeline, old_stage, old_stage.with_settings(**settings))


def measure_retention(lab: Lab, dataset: LabelledSet) -> dict[object, float]:
    """The set's own nDCG@10, and the share of it under each condition or pair of constants."""
    qrels = resolve_qrels(dataset.queries, lab.engine.store, dataset.name)
    # The searches for one text share its vector.
    memos: dict[str, dict] = {}

    def create_contexts(sets: Sequence[str], prefix: str = "") -> list[SearchContext]:
        retriever = lab.engine.get_retriever(default_pipeline(), sets)
        return [
            replace(retriever.create_context(text), memo=memos.setdefault(text, {}))
            for text in (prefix + query.text for query in qrels.queries)
        ]

    def compute_score(
        pipeline: Pipeline, sets: Sequence[str], contexts: list[SearchContext], *, own_pages: bool = False
    ) -> float:
        retriever = lab.engine.get_retriever(pipeline, sets)
        snapshot = retriever.corpus.snapshot
        bounds = snapshot.set_ranges[dataset.name] if own_pages else slice(0, len(snapshot.ids))
        top_pages = [
            [page for page in result.ranking.pages.tolist() if bounds.start <= page < bounds.stop][:10]
            for result in retriever.rank_batch(contexts)
        ]
        metrics = compute_query_metrics(top_pages, qrels.get_grades_by_index(snapshot), [PRIMARY_METRIC])
        return metrics[PRIMARY_METRIC].mean()

    default, plain = default_pipeline(), build_variant(named=0, size=0)
    own_score = compute_score(default, [dataset.name], create_contexts([dataset.name]))
    contexts = create_contexts(ALL)
    scores: dict[object, float] = {
        "default": compute_score(default, ALL, contexts),
        "without balance_sets": compute_score(plain, ALL, contexts),
        "other sets' pages dropped": compute_score(default, ALL, contexts, own_pages=True),
    }
    for exponent in EXPONENTS:
        drop_keyword_results(contexts)
        with patch.object(term_weights, "LIKELIHOOD_EXPONENT", exponent):
            for size in SIZES:
                scores[exponent, size] = compute_score(build_variant(size=size), ALL, contexts)
    if library_name := LIBRARY_NAMES.get(dataset.name):
        scores["named"] = compute_score(default, ALL, create_contexts(ALL, f"{library_name} "))
    if dataset.name != OVERLAPPING_SET:
        sets = [name for name in ALL if name != OVERLAPPING_SET]
        scores[f"without {OVERLAPPING_SET}"] = compute_score(default, sets, create_contexts(sets))
    return {"own nDCG@10": own_score} | {name: score / own_score for name, score in scores.items()}


def drop_keyword_results(contexts: Sequence[SearchContext]) -> None:
    """Only the results of `dense()` do not depend on the term weights."""
    for context in contexts:
        for retriever in [item for item in context.results if not item.pipeline.traits.model]:
            del context.results[retriever]


def main() -> None:
    options = create_parser(__doc__).parse_args()
    datasets = [LabelledSet(name, options.sets, options.labs) for name in ALL]
    lab = Lab(options.labs / "merged")
    for dataset in datasets:
        if dataset.name not in {doc_set.name for doc_set in lab.sets()}:
            copy_set(dataset, lab)
    results = [measure_retention(lab, dataset) for dataset in datasets]
    print_row("", *ALL)
    for row in results[0]:
        if isinstance(row, str):
            print_row(row, *(result.get(row, "") for result in results))
    constants = list(product(EXPONENTS, SIZES))
    sweep = np.array([[result[pair] for pair in constants] for result in results])
    best_indexes = (sweep.sum(axis=0) - sweep).argmax(axis=1)
    print_row("exponent and size chosen on the other sets", *(constants[index] for index in best_indexes))
    print_row("with those", *sweep[np.arange(len(ALL)), best_indexes])


if __name__ == "__main__":
    main()
