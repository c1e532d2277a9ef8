"""The contract between the engine and a stage. Built-in stages and users' stages have the same one."""

import inspect
from abc import ABC, abstractmethod
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from docmcp_lab.core.errors import StageError
from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.retrieval.models.spec import ModelSpec
from docmcp_lab.retrieval.query import SearchContext
from docmcp_lab.retrieval.ranking import Ranking


@dataclass(frozen=True)
class Traits:
    """All that code outside a stage may know about it."""

    # The model that it runs, and the setting that names that model.
    model: ModelSpec | None = None
    model_setting: str = "model"
    # It sends queries to another process or machine.
    needs_service: bool = False
    # The environment variables that hold its keys.
    key_variables: tuple[str, ...] = ()
    # The distributions that an export needs for it.
    requirements: tuple[str, ...] = ()
    # Its settings and the pages decide its results, so they may be cached.
    deterministic: bool = True
    # It runs a model or a service over each candidate.
    expensive: bool = False
    # An LLM decides which of its input's pages it keeps.
    selects_by_llm: bool = False
    # How many of its input's pages it reads, if not all.
    candidate_count: int | None = None
    # If it is a fusion that accepts any number of inputs, the setting that lists their weights.
    weights_setting: str = ""
    # If its score is the weighted sum of one score per input, the function of the inputs' rankings that
    # returns those scores as `AlignedRankings`. Tuning then fits the weights.
    align_inputs: Callable[[Sequence[Ranking]], Any] | None = None
    # Pairs of a setting that needs no re-embedding and the values that tuning tries.
    tuning_values: tuple[tuple[str, tuple[float, ...]], ...] = ()
    # The settings that do not change its latency.
    cost_free_settings: tuple[str, ...] = ()
    # As a retriever, it answers only some kinds of query.
    supplementary: bool = False
    # It may run on another thread than the one that searches.
    thread_safe: bool = False
    # How many queries of a query set it may rank at once.
    concurrency: int = 1
    # It takes no ranking, and returns further phrasings for its input in the feature "phrasings".
    rewrites_query: bool = False
    # An input runs only when `request.inputs[index]` is read.
    lazy_inputs: bool = False


class ScoredChunks(NamedTuple):
    """One signal's scores for indexes into `corpus.chunks`, any number for a page."""

    chunks: Array
    scores: Array
    weight: float = 1.0


class StageResult(NamedTuple):
    """The engine adds the `passages`, `features` and `notes` of a stage's inputs to its own.

    `features` are JSON values for later stages, and `notes` tell the reader that a search fell back.
    """

    ranking: Ranking
    passages: tuple[ScoredChunks, ...] = ()
    features: Mapping[str, Any] = MappingProxyType({})
    notes: tuple[str, ...] = ()

    @property
    def is_weak(self) -> bool:
        """Whether nothing matches the query well."""
        return not len(self.ranking.pages) or self.features.get("confidence", 1.0) < 0.5

    def scale_passages(self, weight: float) -> StageResult:
        if not self.passages:
            return self
        passages = tuple(ScoredChunks(chunks, scores, weight * own) for chunks, scores, own in self.passages)
        return StageResult(self.ranking, passages, self.features, self.notes)

    def with_fallback_note(self, substitute: str, cause: object) -> StageResult:
        return self._replace(notes=(f"Fell back to {substitute}: {cause}", *self.notes))


class RankRequest(NamedTuple):
    """One query for one stage. The engine keeps the best `depth` pages that `context.allowed` permits."""

    context: SearchContext
    inputs: Sequence[StageResult]
    depth: int

    @property
    def text(self) -> str:
        return self.context.query.text


class Ranker(ABC):
    """A prepared stage. A single search is a batch of one request."""

    @abstractmethod
    def rank_batch(self, requests: Sequence[RankRequest]) -> Iterable[object]:
        """For each request: a score for every chunk or page, a `Ranking`, or a `StageResult`."""

    def accepts_inputs(self, input_count: int) -> bool:
        return input_count == 0


class FunctionRanker(Ranker):
    """Decorates `rank(request, *rankings)`, which ranks one query."""

    def __init__(self, rank: Callable[..., object]) -> None:
        self._rank = rank

    def rank_batch(self, requests: Sequence[RankRequest]) -> Iterable[object]:
        for request in requests:
            yield self._rank(self._get_argument(request), *[result.ranking for result in request.inputs])

    def accepts_inputs(self, input_count: int) -> bool:
        try:
            inspect.signature(self._rank, annotation_format=Format.STRING).bind(*range(input_count + 1))
        except TypeError:
            return False
        return True

    def _get_argument(self, request: RankRequest) -> object:
        return request


class TextRanker(FunctionRanker):
    """Wraps `rank(query: str, *rankings)`, the form of a stage that needs only the query's text."""

    def _get_argument(self, request: RankRequest) -> object:
        return request.text


def create_rewrite_result(phrasings: object) -> StageResult:
    """The output of a stage whose trait `rewrites_query` is set."""
    texts = [phrasings] if isinstance(phrasings, str) else [] if phrasings is None else phrasings
    texts = list(texts) if isinstance(texts, Iterable) else [texts]
    if not all(isinstance(text, str) for text in texts):
        raise StageError(f"A rewriter returned {phrasings!r:.80}. It must return a list of strings.")
    empty = np.empty(0, np.intp)
    return StageResult(Ranking(empty, np.empty(0), empty), features={"phrasings": texts})
