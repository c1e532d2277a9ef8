"""An LLM keeps and orders the relevant candidates, or none."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from docmcp_lab.core.text.tokens import count_tokens
from docmcp_lab.core.validation import validate_range
from docmcp_lab.retrieval.contracts import FunctionRanker, Ranker, RankRequest, Traits
from docmcp_lab.retrieval.definition import Settings
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.models.cached_calls import call_llm_cached
from docmcp_lab.retrieval.models.endpoint import Endpoint
from docmcp_lab.retrieval.models.endpoint_judge import EndpointJudge
from docmcp_lab.retrieval.models.local_llm import LocalJudge
from docmcp_lab.retrieval.passages.matching import find_best_chunks
from docmcp_lab.retrieval.pipeline import stage
from docmcp_lab.retrieval.ranking import Ranking
from docmcp_lab.retrieval.stages.llm_settings import get_llm_traits, pin_llm

_DEFAULT_CHARACTERS = 1000
# Ollama's default context window has 4,096 tokens, which must also hold the instructions and the reply.
_OLLAMA_TOKENS = 2800


class Judge(Protocol):
    @property
    def identity(self) -> Any:
        """JSON data that changes whenever the answers may."""

    def __call__(self, query: str, passages: Sequence[str]) -> tuple[list[int], int]:
        """The positions of the relevant passages, best first, and the tokens spent."""


def _get_traits(settings: Settings) -> Traits:
    traits = get_llm_traits(settings["judge"], settings)
    return replace(traits, selects_by_llm=True, candidate_count=settings["candidates"])


def _truncate_text(text: str, max_tokens: int | None) -> str:
    while max_tokens and (token_count := count_tokens(text)) > max_tokens:
        text = text[: int(len(text) * max_tokens / token_count)]
    return text


@stage(traits=_get_traits, pin=lambda corpus, settings: pin_llm(corpus, settings["judge"], settings))
def llm_filter(
    corpus: Corpus,
    *,
    judge: str = "local",
    model: str = "",
    revision: str = "",
    key_env: str = "",
    candidates: int = 20,
    characters: int | None = None,
) -> Ranker:
    """Shows an LLM `characters` of each of the first `candidates` pages, and keeps those that it picks.

    `judge` is "local" (an instruction-tuned Hugging Face model), "gemini", "ollama" or the base URL of an
    OpenAI-compatible endpoint. `key_env` names the environment variable that holds the endpoint's key.
    `characters` is 1,000 by default, but for Ollama at most 2,800 tokens for all candidates together.
    """
    validate_range("candidates", candidates, 1, 200)
    max_tokens = None
    if characters is None:
        characters = _DEFAULT_CHARACTERS
        if judge != "local" and Endpoint.of(judge, model, key_env).provider == "ollama":
            max_tokens = _OLLAMA_TOKENS // candidates
    validate_range("characters", characters, 50, 100_000)
    select_passages: Judge = (
        LocalJudge(corpus.models.load_llm(model, revision))
        if judge == "local"
        else EndpointJudge(Endpoint.of(judge, model, key_env))
    )

    @FunctionRanker
    def rank(request: RankRequest, ranking: Ranking) -> Ranking:
        head = ranking.take(slice(int(candidates)))
        passages = [
            _truncate_text(corpus.chunks[chunk].text[: int(characters)], max_tokens)
            for chunk in find_best_chunks(corpus, request.text, head)
        ]
        if not passages:
            return ranking
        cache_key = (select_passages.identity, request.text, passages)
        selected = call_llm_cached(
            corpus.cache, cache_key, lambda: select_passages(request.text, passages), request.context
        )
        return head.take(np.array(selected, np.intp)).with_scores(1 / np.arange(1, len(selected) + 1))

    return rank
