"""A query-independent prior over pages (Kraaij, Westerveld and Hiemstra 2002)."""

from collections.abc import Callable, Iterator

import numpy as np

from docmcp_lab.core.storage.arrays import Arrays
from docmcp_lab.core.validation import validate_choice
from docmcp_lab.retrieval.contracts import Traits
from docmcp_lab.retrieval.index.chunks import ChunkedSegment
from docmcp_lab.retrieval.index.corpus import Corpus, derived
from docmcp_lab.retrieval.pipeline import stage
from docmcp_lab.retrieval.ranking import Ranking


@stage(traits=Traits(thread_safe=True))
def prior(corpus: Corpus, *, prefer: str = "long pages") -> Callable[[str, Ranking], Ranking]:
    """Orders its input's pages to `prefer` "long pages" or "short paths". Use it as an input of a fusion."""
    validate_choice("prefer", prefer, "long pages", "short paths")
    columns = [_load_log_lengths(segment)["lengths"] for segment in corpus.segments]
    text_lengths, path_lengths = corpus.page_map.gather(columns).T
    scores = text_lengths if prefer == "long pages" else -path_lengths
    return lambda query, ranking: ranking.with_scores(scores[ranking.pages])


@derived
def _load_log_lengths(segment: ChunkedSegment) -> Iterator[Arrays]:
    yield {"lengths": np.log1p([(len(page.markdown), len(page.path)) for page in segment.pages])}
