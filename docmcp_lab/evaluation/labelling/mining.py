"""Labelled queries mined from the documentation, without an LLM."""

from collections import Counter

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.parallel import map_in_batches
from docmcp_lab.core.progress import track_progress
from docmcp_lab.core.text.markdown import parse_blocks
from docmcp_lab.evaluation.labelling import synthetic
from docmcp_lab.evaluation.labelling.links import mine_link_queries
from docmcp_lab.evaluation.labelling.questions import extend_held_out, mine_question_queries
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.search_engine import Sets
from docmcp_lab.retrieval.stages.retrievers.bm25 import bm25


def mine_queries(engine: Engine, n: int, *, sets: Sets = None, seed: int = 0) -> synthetic.SyntheticQuerySet:
    """Return up to `n` queries from question headings and link text, stratified by page."""
    synthetic.validate_query_count(n)
    dropped: Counter[str] = Counter()
    with engine.store.begin_read():
        corpus = engine.get_retriever(bm25(), sets).corpus
        # Default searches omit deprioritized pages, so they need neither labels nor held-out text.
        pages = [page for page in corpus.pages if not page.deprioritized]
        markdowns = (page.markdown for page in track_progress(pages, "Mining"))
        blocks_by_page = dict(zip(pages, map_in_batches(parse_blocks, markdowns), strict=True))
        candidates = [
            *mine_link_queries(engine.store, blocks_by_page, corpus.language, dropped),
            *mine_question_queries(blocks_by_page, corpus.language, dropped),
        ]
    if not candidates:
        raise InputError(
            f"The {len(pages):,} pages have no descriptive links to each other and no headings that ask a "
            f"question{f' ({synthetic.format_drop_counts(dropped)})' if dropped else ''}. "
            "Write queries with lab.label(), or have an LLM write them with lab.generate_queries()."
        )
    unique_queries = {query.id: query for query in candidates}.values()
    sample = synthetic.sample_stratified(unique_queries, lambda query: query.labels[0].page, seed)[:n]
    queries = (extend_held_out(query, pages) if "heading" in query.tags else query for query in sample)
    mined_sets = {query.labels[0].page.partition("/")[0] for query in candidates}
    return synthetic.SyntheticQuerySet(queries, dropped, {page.set for page in pages} - mined_sets)
