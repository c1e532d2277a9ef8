"""Looking up one name: the page that defines it, not the ones that use it most."""

from collections.abc import Callable, Iterator

import numpy as np

from docmcp_lab.core.storage.arrays import Arrays
from docmcp_lab.retrieval.contracts import StageResult, Traits
from docmcp_lab.retrieval.index.chunks import ChunkedSegment
from docmcp_lab.retrieval.index.corpus import Corpus, derived
from docmcp_lab.retrieval.index.inverted_index import InvertedIndex
from docmcp_lab.retrieval.index.postings import hash_terms
from docmcp_lab.retrieval.pipeline import stage
from docmcp_lab.retrieval.ranking import Ranking
from docmcp_lab.retrieval.text.tokenizer import (
    fold_name,
    list_qualified_names,
    split_words,
)


@stage(traits=Traits(thread_safe=True, supplementary=True))
def definitions(corpus: Corpus) -> Callable[[str], StageResult]:
    """For a query that is one name, the pages with it as a title, a heading or a listed term."""
    index = InvertedIndex(list(map(_load_defined_names, corpus.segments)), corpus.chunk_map)

    def rank(query: str) -> StageResult:
        query_words = split_words(query)
        chunks, strengths = np.empty(0, np.intp), np.empty(0)
        for name in list_qualified_names(query_words[0]) if len(query_words) == 1 else ():
            chunks, strengths, _ = index.get_postings(hash_terms((fold_name(name), f"={name}")))
            if len(chunks):
                break
        # Ties keep this order, which must not depend on the segments.
        order = chunks.argsort(kind="stable")
        ranking = Ranking(corpus.page_of_chunk[chunks], strengths, chunks).take(order)
        return StageResult(ranking, features={"definition_count": len(chunks)})

    return rank


@derived
def _load_defined_names(segment: ChunkedSegment) -> Iterator[Arrays]:
    from docmcp_lab.retrieval.stages.retrievers.defined_names import build_name_index

    return build_name_index(segment)
