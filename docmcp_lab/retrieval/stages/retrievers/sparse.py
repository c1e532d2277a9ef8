"""Learned sparse retrieval: a model such as SPLADE weights a text's terms, and adds related ones."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.storage.arrays import Array, Arrays
from docmcp_lab.core.validation import validate_choice
from docmcp_lab.retrieval.contracts import FunctionRanker, Ranker, RankRequest
from docmcp_lab.retrieval.definition import Settings
from docmcp_lab.retrieval.index.chunks import ChunkedSegment
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.models.spec import ModelSpec
from docmcp_lab.retrieval.pipeline import stage
from docmcp_lab.retrieval.stages.model_settings import build_model_traits, pin_model
from docmcp_lab.retrieval.stages.ragged_vectors import embed_segment


def _pin_sparse_model(corpus: Corpus, settings: Settings) -> Settings:
    if not settings["model"]:
        raise InputError('sparse() has no default model. Name one, as in sparse(model="naver/splade-v3").')
    return pin_model(corpus.models, settings)


@stage(traits=partial(build_model_traits, "sparse"), pin=_pin_sparse_model)
def sparse(corpus: Corpus, *, model: str = "", revision: str = "", runtime: str = "compiled") -> Ranker:
    """The dot product of the query's and each chunk's term weights under a `SparseEncoder` `model`."""
    validate_choice("runtime", runtime, "compiled", "torch")
    spec = ModelSpec("sparse", model, revision, runtime)
    encoder = corpus.models.load_ragged_encoder(spec)
    name = f"sparse-{compute_digest(spec.cache_key)[:12]}"
    indexes = [
        segment.load_arrays(name, partial(_build_postings, corpus, segment, spec))
        for segment in corpus.segments
    ]

    @FunctionRanker
    def rank(request: RankRequest) -> Array:
        [query] = encoder.embed_ragged([request.text], "query")
        chunk_counts = corpus.chunk_map.offsets[1:] - corpus.chunk_map.offsets[:-1]
        return corpus.chunk_map.gather(
            list(map(partial(_score_segment, query), indexes, chunk_counts, strict=False))
        )

    return rank


def _build_postings(corpus: Corpus, segment: ChunkedSegment, spec: ModelSpec) -> Iterator[Arrays]:
    """One entry for each term of each chunk, in order of term."""
    parts = list(embed_segment(corpus, segment, spec, width=2))
    rows, row_counts = (np.concatenate([part[name] for part in parts]) for name in ("rows", "row_counts"))
    order = np.argsort(rows[:, 0], kind="stable")
    chunks = np.repeat(np.arange(len(row_counts), dtype=np.int32), row_counts)
    yield {"term_ids": rows[order, 0].astype(np.int32), "weights": rows[order, 1], "chunks": chunks[order]}


def _score_segment(query: Array, postings: Arrays, chunk_count: int) -> Array:
    scores, term_ids = np.zeros(chunk_count), query[:, 0].astype(np.int32)
    starts, ends = (
        postings["term_ids"].searchsorted(term_ids),
        postings["term_ids"].searchsorted(term_ids + 1),
    )
    for start, end, weight in zip(starts, ends, query[:, 1], strict=True):
        scores[postings["chunks"][start:end]] += weight * postings["weights"][start:end]
    return scores
