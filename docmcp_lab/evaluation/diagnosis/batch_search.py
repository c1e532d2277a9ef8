"""Searches many queries at once. Importing this module loads pandas."""

from collections.abc import Iterable

import pandas as pd

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.validation import validate_integer
from docmcp_lab.evaluation.held_out import get_held_out_engine
from docmcp_lab.evaluation.queries.query_set import LabelledQuery
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.query import Filters, Query
from docmcp_lab.retrieval.search_engine import Sets

_COLUMNS = ("id", "query", "rank", "page", "title", "score", "grade")


def search_batch(
    engine: Engine,
    queries: Iterable[str | LabelledQuery],
    limit: int,
    pipeline: Pipeline | None,
    sets: Sets,
    filters: Filters,
) -> pd.DataFrame:
    """Return a row per hit. A text's id is its index, and `grade` is missing for a page without a label."""
    validate_integer("limit", limit)
    if not isinstance(queries, Iterable):
        raise InputError(f"queries must be a list of texts, a query set or its path, got {queries!r}.")
    labelled = [
        query if isinstance(query, LabelledQuery) else LabelledQuery(str(index), query)
        for index, query in enumerate(queries)
    ]
    retriever = get_held_out_engine(engine, labelled, sets).get_retriever(pipeline, sets)
    snapshot = retriever.corpus.snapshot
    run = retriever.run([Query(query.text, query.also, filters) for query in labelled])
    rows = []
    for query, ranking in zip(labelled, run, strict=True):
        # A later label overrides an earlier one: a person's first, and then the highest grade.
        labels = sorted(query.labels, key=lambda label: (label.by == "person", label.grade))
        grades = {
            page_id: label.grade
            for label in labels
            for page_id in engine.store.find_page_ids(label.page, snapshot.scope)
        }
        hits = zip(ranking.pages[:limit].tolist(), ranking.scores[:limit].tolist(), strict=True)
        for rank, (page, score) in enumerate(hits, 1):
            page_id = snapshot.ids[page]
            rows.append(
                (query.id, query.text, rank, page_id, snapshot.titles[page], score, grades.get(page_id))
            )
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"grade": "Int64"})
