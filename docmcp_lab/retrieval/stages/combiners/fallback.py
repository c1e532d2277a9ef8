"""Falling back, as a stage of its own so that it always shows in the result."""

from collections.abc import Iterator, Sequence

from docmcp_lab.core.errors import ModelError
from docmcp_lab.retrieval.contracts import Ranker, RankRequest, StageResult, Traits
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.pipeline import stage


@stage(traits=Traits(lazy_inputs=True))
def fallback(corpus: Corpus, *, to: str = "a simpler search") -> Ranker:
    """Its first input's ranking, or its second's when a model or service of the first fails."""
    return _FallbackRanker(to)


class _FallbackRanker(Ranker):
    def __init__(self, substitute_name: str) -> None:
        self._substitute_name = substitute_name

    def accepts_inputs(self, input_count: int) -> bool:
        return input_count == 2

    def rank_batch(self, requests: Sequence[RankRequest]) -> Iterator[StageResult]:
        for request in requests:
            try:
                yield StageResult(request.inputs[0].ranking)
            except ModelError as error:
                yield StageResult(request.inputs[1].ranking).with_fallback_note(self._substitute_name, error)
