"""The weighted fusion of several pipelines."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.validation import validate_choice, validate_range
from docmcp_lab.retrieval.contracts import Traits
from docmcp_lab.retrieval.definition import Settings
from docmcp_lab.retrieval.fusion import align_rankings, fuse_rankings
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.pipeline import stage
from docmcp_lab.retrieval.ranking import Ranking


def _get_traits(settings: Settings) -> Traits:
    return Traits(
        thread_safe=True,
        weights_setting="weights",
        align_inputs=partial(align_rankings, method=settings["method"], k=settings["k"]),
        cost_free_settings=("weights", "k"),
    )


@stage(traits=_get_traits)
def fuse(
    corpus: Corpus, *, method: str = "score", weights: Sequence[float] | None = None, k: float = 60
) -> Callable[..., Ranking]:
    """The weighted sum of its inputs' standardised scores, or with method="rrf" of 1 / (k + rank)."""
    validate_choice("method", method, "score", "rrf")
    validate_range("k", k, 0, 1e6)
    for weight in weights or ():
        validate_range("weights", weight, -1e6, 1e6)

    def rank(query: str, first: Ranking, *others: Ranking) -> Ranking:
        rankings = (first, *others)
        if weights is not None and len(weights) != len(rankings):
            raise InputError(
                f"fuse() has {len(rankings)} inputs but weights={weights}. Give one weight for each."
            )
        return fuse_rankings(rankings, None if weights is None else np.array(weights), method=method, k=k)

    return rank
