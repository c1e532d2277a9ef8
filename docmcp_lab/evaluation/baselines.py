"""The pipelines that are compared when none is named."""

from docmcp_lab.retrieval.defaults import default_pipeline
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.stages.combiners.fuse import fuse
from docmcp_lab.retrieval.stages.retrievers.bm25 import bm25
from docmcp_lab.retrieval.stages.retrievers.dense import dense
from docmcp_lab.retrieval.stages.retrievers.rank_bm25 import rank_bm25


def get_baseline_pipelines() -> dict[str, Pipeline]:
    """Return the pipelines by name. The first is the baseline."""
    return {
        "rank-bm25": rank_bm25(),
        "bm25": bm25(),
        "dense": dense(),
        "hybrid-rrf": fuse(bm25(), dense(), method="rrf"),
        "default": default_pipeline(),
    }
