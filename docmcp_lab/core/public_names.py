"""The module that defines each public name, so that it can be imported on first use."""

_STAGES_BY_PACKAGE = {
    "retrievers": ("bm25", "definitions", "dense", "late_interaction", "rank_bm25", "remote", "sparse"),
    "rerankers": (
        "balance_sets",
        "confidence",
        "distinct",
        "guides_first",
        "llm_filter",
        "prior",
        "proximity",
        "rerank",
    ),
    "rewriters": ("rewrite",),
    "combiners": ("fallback", "fuse"),
}
STAGE_MODULES = {
    name: f"docmcp_lab.retrieval.stages.{package}.{name}"
    for package, names in _STAGES_BY_PACKAGE.items()
    for name in names
}
_NAMES_BY_MODULE = {
    "core.errors": ("DocmcpError", "InputError", "ModelError", "StageError"),
    "core.records": ("Page",),
    "evaluation.queries.query_set": ("Label", "LabelledQuery", "QuerySet"),
    "evaluation.report.report": ("Report",),
    "evaluation.systems.grep": ("grep",),
    "evaluation.systems.mcp_server": ("mcp_server",),
    "evaluation.systems.trec_run": ("trec_run",),
    "lab": ("Lab",),
    "retrieval.contracts": (
        "FunctionRanker",
        "Ranker",
        "RankRequest",
        "ScoredChunks",
        "StageResult",
        "Traits",
    ),
    "retrieval.defaults": ("default_pipeline",),
    "retrieval.index.chunks": ("Chunk",),
    "retrieval.index.corpus": ("Corpus", "derived"),
    "retrieval.models.endpoint": ("Endpoint",),
    "retrieval.models.spec": ("ModelSpec",),
    "retrieval.passages.matching": ("find_best_chunks",),
    "retrieval.pipeline": ("Pipeline", "rewriter", "stage"),
    "retrieval.query": ("Query", "SearchContext"),
    "retrieval.ranking": ("NO_CHUNK", "Ranking"),
    "retrieval.fusion": ("standardize_scores",),
    "retrieval.stages.chunk_vectors": ("ChunkVectors",),
    "retrieval.text.chunkers": ("by_heading", "by_window"),
    "retrieval.text.plain_text": ("extract_plain_text",),
    "retrieval.user_chunker": ("chunker",),
    "retrieval.text.tokenizer": ("Tokenizer", "fold_word", "split_words"),
}
PUBLIC_MODULES = STAGE_MODULES | {
    name: f"docmcp_lab.{module}" for module, names in _NAMES_BY_MODULE.items() for name in names
}
