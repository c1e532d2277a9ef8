"""Compare retrievers on your documentation, then export the winner as an MCP server."""

from importlib import import_module
from typing import TYPE_CHECKING

from docmcp_lab.core.public_names import PUBLIC_MODULES
from docmcp_lab.core.version import __version__ as __version__

if TYPE_CHECKING:
    from docmcp_lab.core.errors import DocmcpError, InputError, ModelError, StageError
    from docmcp_lab.core.records import Page
    from docmcp_lab.evaluation.queries.query_set import Label, LabelledQuery, QuerySet
    from docmcp_lab.evaluation.report.report import Report
    from docmcp_lab.evaluation.systems.grep import grep
    from docmcp_lab.evaluation.systems.mcp_server import mcp_server
    from docmcp_lab.evaluation.systems.trec_run import trec_run
    from docmcp_lab.lab import Lab
    from docmcp_lab.retrieval.contracts import (
        FunctionRanker,
        Ranker,
        RankRequest,
        ScoredChunks,
        StageResult,
        Traits,
    )
    from docmcp_lab.retrieval.defaults import default_pipeline
    from docmcp_lab.retrieval.fusion import standardize_scores
    from docmcp_lab.retrieval.index.chunks import Chunk
    from docmcp_lab.retrieval.index.corpus import Corpus, derived
    from docmcp_lab.retrieval.models.endpoint import Endpoint
    from docmcp_lab.retrieval.models.spec import ModelSpec
    from docmcp_lab.retrieval.passages.matching import find_best_chunks
    from docmcp_lab.retrieval.pipeline import Pipeline, rewriter, stage
    from docmcp_lab.retrieval.query import Query, SearchContext
    from docmcp_lab.retrieval.ranking import NO_CHUNK, Ranking
    from docmcp_lab.retrieval.stages.chunk_vectors import ChunkVectors
    from docmcp_lab.retrieval.stages.combiners.fallback import fallback
    from docmcp_lab.retrieval.stages.combiners.fuse import fuse
    from docmcp_lab.retrieval.stages.rerankers.balance_sets import balance_sets
    from docmcp_lab.retrieval.stages.rerankers.confidence import confidence
    from docmcp_lab.retrieval.stages.rerankers.distinct import distinct
    from docmcp_lab.retrieval.stages.rerankers.guides_first import guides_first
    from docmcp_lab.retrieval.stages.rerankers.llm_filter import llm_filter
    from docmcp_lab.retrieval.stages.rerankers.prior import prior
    from docmcp_lab.retrieval.stages.rerankers.proximity import proximity
    from docmcp_lab.retrieval.stages.rerankers.rerank import rerank
    from docmcp_lab.retrieval.stages.retrievers.bm25 import bm25
    from docmcp_lab.retrieval.stages.retrievers.definitions import definitions
    from docmcp_lab.retrieval.stages.retrievers.dense import dense
    from docmcp_lab.retrieval.stages.retrievers.late_interaction import late_interaction
    from docmcp_lab.retrieval.stages.retrievers.rank_bm25 import rank_bm25
    from docmcp_lab.retrieval.stages.retrievers.remote import remote
    from docmcp_lab.retrieval.stages.retrievers.sparse import sparse
    from docmcp_lab.retrieval.stages.rewriters.rewrite import rewrite
    from docmcp_lab.retrieval.text.chunkers import by_heading, by_window
    from docmcp_lab.retrieval.text.plain_text import extract_plain_text
    from docmcp_lab.retrieval.text.tokenizer import Tokenizer, fold_word, split_words
    from docmcp_lab.retrieval.user_chunker import chunker
else:
    __all__ = ["__version__", *sorted(PUBLIC_MODULES)]


def __getattr__(name: str) -> object:
    """Import on first use, so that the command line and a server start fast."""
    if name not in PUBLIC_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(PUBLIC_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted(PUBLIC_MODULES)
