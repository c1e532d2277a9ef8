"""How likely it is that the documentation covers a query at all."""

import math
from collections.abc import Mapping
from typing import Any

from docmcp_lab.retrieval.contracts import FunctionRanker, Ranker, RankRequest, StageResult, Traits
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.index.query_analyzer import AnalyzedQuery, QueryAnalyzer
from docmcp_lab.retrieval.pipeline import stage
from docmcp_lab.retrieval.ranking import Ranking
from docmcp_lab.retrieval.text.tokenizer import split_words

_CLOSENESS_WEIGHT, _KNOWN_WEIGHT, _BIAS = 19.9, 4.5, -6.7


@stage(traits=Traits(thread_safe=True))
def confidence(
    corpus: Corpus, *, closeness: float = _CLOSENESS_WEIGHT, known: float = _KNOWN_WEIGHT, bias: float = _BIAS
) -> Ranker:
    """Sets the hits' `confidence`, if a `dense()` comes before it. The order stays as it is.

    The settings are those of a logistic regression on how close the nearest passages are and on the share
    of the query's terms that the corpus holds. benchmarks/confidence.py fits them. A pipeline without this
    stage gets its defaults.
    """
    analyze = QueryAnalyzer(corpus)

    @FunctionRanker
    def rank(request: RankRequest, ranking: Ranking) -> StageResult:
        query, features = analyze(request.context), request.inputs[0].features
        return StageResult(
            ranking, features=estimate_confidence(request.text, query, features, (closeness, known, bias))
        )

    return rank


def estimate_confidence(
    text: str,
    query: AnalyzedQuery,
    features: Mapping[str, Any],
    coefficients: tuple[float, float, float] = (_CLOSENESS_WEIGHT, _KNOWN_WEIGHT, _BIAS),
) -> dict[str, float]:
    """The feature "confidence", unless there is no evidence. A lone word of the corpus needs no estimate."""
    if features.get("definition_count") or (query.known_share == 1 and len(split_words(text)) == 1):
        return {"confidence": 1.0}
    if "closeness" not in features:
        return {}
    closeness_weight, known_weight, bias = coefficients
    log_odds = closeness_weight * features["closeness"] + known_weight * query.known_share + bias
    # A query on the corpus's topic may still be about another library, whose names the corpus lacks.
    return {"confidence": (1 - query.unknown_share) * (1 + math.tanh(log_odds / 2)) / 2}
