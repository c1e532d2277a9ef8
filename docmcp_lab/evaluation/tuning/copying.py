"""Detection of queries that copy their page's words, as generated queries do."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.evaluation.overlap import compute_term_overlap, extract_terms
from docmcp_lab.evaluation.queries.qrels import Qrels
from docmcp_lab.evaluation.queries.query_set import QuerySet
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.query import Query, SearchContext
from docmcp_lab.retrieval.retriever import Retriever
from docmcp_lab.retrieval.search_engine import Sets
from docmcp_lab.retrieval.stages.retrievers.bm25 import bm25

# Short queries often overlap fully by chance, so both a count and a fraction are required.
MIN_COPIED_TERMS = 6
MIN_COPIED_FRACTION = 2 / 3
# People copy in well under this fraction of their queries.
MAX_HUMAN_COPY_RATE = 1 / 3
# A gain up to this size on copied questions can come from the copying alone.
COPIED_MIN_EFFECT_SIZE = 0.05
_MIN_TRUSTED_QUERIES = 20


def detect_copied_queries(bm25_retriever: Retriever, qrels: Qrels) -> Array:
    """Return a mask of the queries whose terms come mostly from one chunk of a relevant page."""
    corpus = bm25_retriever.corpus

    def is_copied(text: str, pages: Sequence[int]) -> bool:
        if (count := len(extract_terms(text, corpus.language))) < MIN_COPIED_TERMS:
            return False
        allowed = np.zeros(len(corpus.pages), bool)
        allowed[pages] = True
        ranking = bm25_retriever.rank(SearchContext(Query(text), allowed)).ranking
        passages = (corpus.chunks[chunk].text for chunk in ranking.chunks)
        min_overlap = max(MIN_COPIED_FRACTION, MIN_COPIED_TERMS / count)
        return any(
            compute_term_overlap(text, passage, corpus.language) >= min_overlap for passage in passages
        )

    relevant = (
        [page for page in grades if grades[page]] for grades in qrels.get_grades_by_index(corpus.snapshot)
    )
    return np.array(list(map(is_copied, (query.text for query in qrels.queries), relevant, strict=False)))


def detect_generated_queries(queries: QuerySet, copied: Array) -> Array:
    """Return a mask of the queries from each kind of labeller whose copy rate exceeds MAX_HUMAN_COPY_RATE.

    The other queries of such a labeller have the same bias, so dropping only the copies is not enough.
    """
    origins = np.array([min(label.by for label in query.relevant) for query in queries])
    return np.isin(origins, [by for by in set(origins) if copied[origins == by].mean() > MAX_HUMAN_COPY_RATE])


def discount_copies(engine: Engine, sets: Sets, qrels: Qrels, notes: list[str]) -> tuple[Qrels, float]:
    """Return the queries to tune on and the minimum effect size. Append an explanation to `notes`."""
    copied = detect_copied_queries(engine.get_retriever(bm25(), sets), qrels)
    generated_mask = detect_generated_queries(qrels.queries, copied)
    if not generated_mask.any():
        return qrels, 0.0
    trusted = QuerySet(compress(qrels.queries, ~generated_mask))
    enough = len(trusted) >= _MIN_TRUSTED_QUERIES
    notes.append(
        f"{generated_mask.sum():,} queries look generated: {copied[generated_mask].mean():.0%} of them copy "
        "a passage of their page, which people seldom do and which favours keyword search. "
        + (
            f"Only the other {len(trusted):,} were used."
            if enough
            else f"So no weights were fitted, and only a gain above {COPIED_MIN_EFFECT_SIZE} counted."
        )
        + " If real searches look like these, pass allow_copied=True (--allow-copied)."
    )
    return (replace(qrels, queries=trusted), 0.0) if enough else (qrels, COPIED_MIN_EFFECT_SIZE)
