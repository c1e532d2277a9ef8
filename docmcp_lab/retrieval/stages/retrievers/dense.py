"""Search by meaning: embeddings from any sentence-transformers model, looked up in a `VectorIndex`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.storage.arrays import Array, Arrays
from docmcp_lab.core.validation import validate_choice, validate_range
from docmcp_lab.retrieval.contracts import Ranker, RankRequest, StageResult, Traits
from docmcp_lab.retrieval.definition import Settings
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.index.embeddings import Embedding, embed_queries, load_whitening
from docmcp_lab.retrieval.index.vector_index import Neighbors, VectorIndex
from docmcp_lab.retrieval.models.resolver import ENGLISH_MODEL, MULTILINGUAL_MODEL
from docmcp_lab.retrieval.models.spec import normalize_vectors
from docmcp_lab.retrieval.pipeline import stage
from docmcp_lab.retrieval.query import Query, SearchContext
from docmcp_lab.retrieval.ranking import NO_CHUNK, Ranking
from docmcp_lab.retrieval.stages.model_settings import build_model_traits, pin_model

_CHUNKS_PER_PAGE = 6
# Extra neighbors keep FAISS's rounding, which differs between devices, away from the cut.
_NEIGHBOR_MARGIN = 10
_CLOSENESS_NEIGHBORS = 3
# Cosines are not comparable across models and corpora. These queries' cosine is the zero of `closeness`.
_OFF_TOPIC_QUERIES = (
    "What should I cook for dinner tonight?",
    "Who won the football match last weekend?",
    "How do I prune an apple tree in winter?",
    "When did the Roman empire fall?",
    "Which train goes to the coast on Sunday?",
    "How do I tune a guitar by ear?",
    "Why is my cat scratching the sofa?",
    "What is the best way to knit a scarf?",
)


def pin_embedding_model(corpus: Corpus, settings: Settings) -> Settings:
    if not (settings["model"] or settings.get("endpoint")):
        settings = {**settings, "model": ENGLISH_MODEL if corpus.language == "en" else MULTILINGUAL_MODEL}
    return pin_model(corpus.models, settings)


def _get_traits(settings: Settings) -> Traits:
    traits = build_model_traits("embedding", settings, "faiss-cpu")
    return replace(traits, tuning_values=(("whiten", (0.0, 0.1, 1.0)),))


@stage(traits=_get_traits, pin=pin_embedding_model)
def dense(
    corpus: Corpus,
    *,
    model: str = "",
    revision: str = "",
    over: str = "chunks",
    whiten: float = 0.0,
    query_prompt: str | None = None,
    document_prompt: str | None = None,
    runtime: str = "compiled",
    endpoint: str = "",
    key_env: str = "",
) -> Ranker:
    """Cosine similarity `over` "chunks", or over "pages" as the mean of their chunks' vectors.

    `model` is a Hugging Face name or a directory; the default depends on the corpus's language. `whiten`,
    from 0 to 1, shrinks the principal components of the corpus's vectors, so that details count more.
    `endpoint` is "ollama", "gemini" or the base URL of an OpenAI-compatible server that runs `model`.
    """
    validate_choice("over", over, "chunks", "pages")
    validate_range("whiten", whiten, 0, 1)
    validate_choice("runtime", runtime, "compiled", "torch")
    return _DenseRanker(
        corpus,
        Embedding(model, revision, runtime, query_prompt, document_prompt, endpoint, key_env),
        over,
        whiten,
    )


class _DenseRanker(Ranker):
    def __init__(self, corpus: Corpus, embedding: Embedding, over: str, whiten: float) -> None:
        self._corpus = corpus
        self._embedding = embedding
        self._over_chunks = over == "chunks"
        self._index = VectorIndex(corpus, embedding, over)
        self._page_of_row = corpus.page_of_chunk if self._over_chunks else np.arange(len(corpus.pages))
        self._rows_per_page = min(_CHUNKS_PER_PAGE, -(-len(self._page_of_row) // len(corpus.pages)))
        self._whitening = None
        if whiten:
            self._whitening = load_whitening(corpus, embedding._replace(query_prompt=None), whiten)["matrix"]
        if embedding.spec.runtime == "compiled":
            corpus.models.load_encoder(embedding.spec)
        else:  # A service may be down, and torch's first call is slow.
            self._embed_texts(["Load the model now."])
        if self._over_chunks:
            arrays = corpus.load_arrays(
                f"off_topic-{compute_digest(embedding)[:12]}", self._measure_off_topic
            )
            self._off_topic_cosine = min(float(arrays["cosine"][0]), 0.99)

    def rank_batch(self, requests: Sequence[RankRequest]) -> Iterator[StageResult]:
        """Consecutive requests with the same page mask take one FAISS call."""
        for _, group in groupby(requests, lambda request: id(request.context.allowed)):
            contexts = [request.context for request in group]
            yield from self._rank_contexts(contexts, contexts[0].allowed, requests[0].depth)

    def _rank_contexts(
        self, contexts: list[SearchContext], allowed: Array | None, depth: int
    ) -> Iterator[StageResult]:
        vectors = embed_queries(self._corpus, self._embedding, contexts)
        whitened = vectors
        if self._whitening is not None:
            whitened = normalize_vectors(np.vecdot(self._whitening, vectors[:, None]))
        row_mask = None if allowed is None else allowed[self._page_of_row]
        count = depth * self._rows_per_page + _NEIGHBOR_MARGIN
        for index, neighbors in enumerate(self._index.find_neighbors(whitened, count, row_mask)):
            if self._over_chunks:
                rows, cosines = self._expand_candidates(neighbors, whitened[index], count, depth, row_mask)
                features = (
                    {"closeness": self._compute_closeness(rows, cosines, vectors[index])} if len(rows) else {}
                )
                yield StageResult(Ranking(self._page_of_row[rows], cosines, rows), features=features)
            else:
                yield StageResult(Ranking(*neighbors, np.full(len(neighbors.rows), NO_CHUNK)))

    def _expand_candidates(
        self, neighbors: Neighbors, vector: Array, count: int, depth: int, row_mask: Array | None
    ) -> Neighbors:
        """Raise `count` until the neighbors cover `depth` pages: a few long pages can hold them all."""
        while len(neighbors.rows) >= count:
            pages = self._page_of_row[neighbors.rows]
            if np.count_nonzero(pages[1:] != pages[:-1]) + 1 >= depth:
                break
            count *= 4
            neighbors = self._index.find_neighbors(vector[None], count, row_mask)[0]
        return neighbors

    def _compute_closeness(self, rows: Array, scores: Array, vector: Array) -> float:
        """`vector` is not whitened, so that `confidence` has one set of settings for every `whiten`."""
        count = min(_CLOSENESS_NEIGHBORS, len(rows))
        nearest_rows = rows[scores.argpartition(-count)[-count:]]
        mean_cosine: float = sum(self._index.compute_cosines(nearest_rows, vector).tolist()) / count
        return (mean_cosine - self._off_topic_cosine) / (1 - self._off_topic_cosine)

    def _embed_texts(self, texts: Sequence[str]) -> Array:
        return embed_queries(self._corpus, self._embedding, [SearchContext(Query(text)) for text in texts])

    def _measure_off_topic(self) -> Iterator[Arrays]:
        queries = self._corpus.load_shared_arrays(
            f"off_topic_queries-{compute_digest(self._embedding)[:12]}",
            lambda: [{"vectors": self._embed_texts(_OFF_TOPIC_QUERIES)}],
        )
        results = self._index.find_neighbors(queries["vectors"], _CLOSENESS_NEIGHBORS, None)
        cosines = [np.sort(neighbors.cosines)[-_CLOSENESS_NEIGHBORS:] for neighbors in results]
        yield {"cosine": np.mean(cosines, keepdims=True)[0]}
