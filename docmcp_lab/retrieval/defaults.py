"""The pipeline that a lab uses until another is chosen."""

from functools import cache

from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.stages.combiners.fuse import fuse
from docmcp_lab.retrieval.stages.rerankers.balance_sets import balance_sets
from docmcp_lab.retrieval.stages.rerankers.confidence import confidence
from docmcp_lab.retrieval.stages.rerankers.distinct import distinct
from docmcp_lab.retrieval.stages.rerankers.guides_first import guides_first
from docmcp_lab.retrieval.stages.rerankers.proximity import proximity
from docmcp_lab.retrieval.stages.retrievers.bm25 import bm25
from docmcp_lab.retrieval.stages.retrievers.definitions import definitions
from docmcp_lab.retrieval.stages.retrievers.dense import dense


@cache
def default_pipeline(*, model: str = "") -> Pipeline:
    """Six signals, as benchmarks/ranking.py fits them, then four cheap corrections."""
    signals = fuse(
        dense(model=model, whiten=0.1),
        dense(model=model, over="pages", whiten=0.1),
        bm25() >> proximity(),
        bm25(over="pages"),
        bm25(pairs=True),
        definitions(),
        weights=[0.39, 0.41, 0.26, 0.21, 0.17, 0.52],
    )
    return signals >> guides_first() >> balance_sets() >> distinct() >> confidence()
