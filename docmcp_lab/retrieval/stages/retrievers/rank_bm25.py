"""The baseline: the rank-bm25 package, used as tutorials use it."""

from collections.abc import Callable

from docmcp_lab.retrieval.contracts import Traits
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.pipeline import stage


@stage(traits=Traits(thread_safe=True, requirements=("rank-bm25",)))
def rank_bm25(corpus: Corpus) -> Callable[[str], object]:
    """Okapi BM25 on whole pages, lower-cased and split at white space."""
    from rank_bm25 import BM25Okapi

    index = BM25Okapi([f"{page.title} {page.markdown}".lower().split() for page in corpus.pages])
    return lambda query: index.get_scores(query.lower().split())
