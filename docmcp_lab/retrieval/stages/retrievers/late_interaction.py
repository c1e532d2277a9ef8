"""Late interaction (Khattab and Zaharia 2020, ColBERT): each query token matches its nearest chunk token."""

from functools import partial

import numpy as np

from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.storage.arrays import Array, Arrays, compute_offsets, expand_ranges
from docmcp_lab.core.validation import validate_choice
from docmcp_lab.retrieval.contracts import FunctionRanker, Ranker, RankRequest
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.models.resolver import LATE_INTERACTION_MODEL
from docmcp_lab.retrieval.models.spec import ModelSpec
from docmcp_lab.retrieval.pipeline import stage
from docmcp_lab.retrieval.stages.model_settings import build_model_traits, pin_model
from docmcp_lab.retrieval.stages.ragged_vectors import embed_segment

_CHUNK_BATCH_SIZE = 128


@stage(
    traits=partial(build_model_traits, "late_interaction"),
    pin=lambda corpus, settings: pin_model(corpus.models, settings),
)
def late_interaction(
    corpus: Corpus, *, model: str = LATE_INTERACTION_MODEL, revision: str = "", runtime: str = "compiled"
) -> Ranker:
    """The sum over the query's tokens of the highest similarity to a token of the chunk (MaxSim).

    `model` is a `MultiVectorEncoder`, or an ordinary embedding model, whose own token vectors are then used.
    It reads every allowed chunk's vectors, so on a large corpus put it after a retriever.
    """
    validate_choice("runtime", runtime, "compiled", "torch")
    spec = ModelSpec("late_interaction", model, revision, runtime)
    encoder = corpus.models.load_ragged_encoder(spec)
    width = encoder.embed_ragged(["Load the model now."], "query")[0].shape[1]
    name = f"token_vectors-{compute_digest(spec.cache_key)[:12]}"
    indexes = [
        segment.load_arrays(name, partial(embed_segment, corpus, segment, spec, width))
        for segment in corpus.segments
    ]
    offsets = [compute_offsets(index["row_counts"]) for index in indexes]

    @FunctionRanker
    def rank(request: RankRequest) -> Array:
        [query] = encoder.embed_ragged([request.text], "query")
        allowed, chunk_map = request.context.allowed, corpus.chunk_map
        chunks = (
            np.arange(len(chunk_map)) if allowed is None else np.flatnonzero(allowed[corpus.page_of_chunk])
        )
        scores, segment_of_chunk = np.zeros(len(chunk_map)), chunk_map.find_segments(chunks)
        for segment, index in enumerate(indexes):
            own_chunks = chunks[segment_of_chunk == segment]
            rows = chunk_map.positions[own_chunks] - chunk_map.offsets[segment]
            for start in range(0, len(rows), _CHUNK_BATCH_SIZE):
                batch = slice(start, start + _CHUNK_BATCH_SIZE)
                scores[own_chunks[batch]] = _compute_max_sim(query, index, offsets[segment], rows[batch])
        return scores

    return rank


def _compute_max_sim(query: Array, index: Arrays, offsets: Array, rows: Array) -> Array:
    """A chunk without token vectors scores 0."""
    scores, token_counts = np.zeros(len(rows)), index["row_counts"][rows]
    if (has_tokens := token_counts > 0).any():
        vectors = index["rows"].take(expand_ranges(offsets[rows], token_counts), 0).astype(np.float32)
        starts = compute_offsets(token_counts)[:-1][has_tokens]
        scores[has_tokens] = np.maximum.reduceat(query @ vectors.T, starts, axis=1).sum(axis=0)
    return scores
