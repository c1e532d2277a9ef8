"""Reranking with a cross-encoder, which reads the query and a passage together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched, chain

import numpy as np

from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.core.validation import validate_choice, validate_range
from docmcp_lab.retrieval.contracts import Ranker, RankRequest, Traits
from docmcp_lab.retrieval.definition import Settings
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.models.cached_calls import score_pairs_cached
from docmcp_lab.retrieval.models.resolver import RERANKER_MODEL
from docmcp_lab.retrieval.models.spec import ModelSpec
from docmcp_lab.retrieval.passages.matching import find_best_chunks
from docmcp_lab.retrieval.pipeline import stage
from docmcp_lab.retrieval.ranking import Ranking
from docmcp_lab.retrieval.stages.model_settings import build_model_traits, pin_model


def _get_traits(settings: Settings) -> Traits:
    traits = build_model_traits("reranker", settings)
    return replace(traits, expensive=True, candidate_count=settings["candidates"])


@stage(traits=_get_traits, pin=lambda corpus, settings: pin_model(corpus.models, settings))
def rerank(
    corpus: Corpus,
    *,
    model: str = RERANKER_MODEL,
    revision: str = "",
    candidates: int = 10,
    blend: float = 0.25,
    margin: float | None = None,
    runtime: str = "compiled",
    endpoint: str = "",
    key_env: str = "",
) -> Ranker:
    """Reorders the first `candidates` pages; the others stay below them.

    `blend` is the cross-encoder's share of the new score: 1 ignores the incoming one. With a `margin`, the
    model runs only when the first page leads by less than that many standard deviations of the candidates.
    `endpoint` is the base URL of a server that runs `model` and answers `POST /rerank`.
    """
    validate_range("candidates", candidates, 1, 10_000)
    validate_range("blend", blend, 0, 1)
    validate_choice("runtime", runtime, "compiled", "torch")
    spec = ModelSpec("reranker", model, revision, "remote" if endpoint else runtime, endpoint, key_env)
    return _CrossEncoderRanker(corpus, spec, int(candidates), blend, margin)


class _CrossEncoderRanker(Ranker):
    def __init__(
        self, corpus: Corpus, spec: ModelSpec, candidate_count: int, blend: float, margin: float | None
    ) -> None:
        self._corpus = corpus
        self._spec = spec
        self._encoder = corpus.models.load_encoder(spec)
        self._candidate_count = candidate_count
        self._blend = blend
        self._margin = margin

    def accepts_inputs(self, input_count: int) -> bool:
        return input_count == 1

    def rank_batch(self, requests: Sequence[RankRequest]) -> Iterator[Ranking]:
        """Several queries' candidates share one model call, since one query's do not fill a GPU."""
        query_count = max(1, self._corpus.models.get_text_batch_size() // self._candidate_count)
        for batch in batched(requests, query_count):
            pair_lists = list(map(self._build_pairs, batch))
            pairs, policy = list(chain.from_iterable(pair_lists)), batch[0].context.cache_policy
            logits = score_pairs_cached(self._corpus.cache, self._encoder, self._spec, pairs, policy)
            logit_lists = np.split(logits, np.cumsum(list(map(len, pair_lists)))[:-1])
            yield from map(
                self._blend_scores,
                (request.inputs[0].ranking for request in batch),
                logit_lists,
                strict=False,
            )

    def _build_pairs(self, request: RankRequest) -> list[tuple[str, str]]:
        head = request.inputs[0].ranking.take(slice(self._candidate_count))
        if len(head.pages) < 2:
            return []
        lead = head.scores[0] - head.scores[1]
        if self._margin is not None and lead >= self._margin * (head.scores.std() or 1.0):
            return []
        chunks = find_best_chunks(self._corpus, request.text, head)
        return [(request.text, self._corpus.chunks[chunk].text) for chunk in chunks]

    def _blend_scores(self, ranking: Ranking, logits: Array) -> Ranking:
        if not len(logits):
            return ranking
        scores, tail_scores = np.split(ranking.scores, [len(logits)])
        # On the incoming scale, and never below the last candidate, so that the tail stays behind.
        rescaled = scores[-1] + (logits - logits.min()) * (scores.std() or 1.0) / (logits.std() or 1.0)
        blended = (1 - self._blend) * scores + self._blend * rescaled
        return ranking.with_scores(np.concatenate((blended, tail_scores)))
