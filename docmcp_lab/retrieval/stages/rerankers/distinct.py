"""One page for each group of near-duplicates, such as the same page in several versions."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.storage.arrays import Arrays
from docmcp_lab.core.version import INDEX_FORMAT
from docmcp_lab.retrieval.contracts import Traits
from docmcp_lab.retrieval.index.chunks import ChunkedSegment
from docmcp_lab.retrieval.index.corpus import Corpus, derived
from docmcp_lab.retrieval.index.postings import hash_terms
from docmcp_lab.retrieval.pipeline import stage
from docmcp_lab.retrieval.ranking import Ranking


@stage(traits=Traits(thread_safe=True))
def distinct(corpus: Corpus) -> Callable[[str, Ranking], Ranking]:
    """Keeps the best of the pages whose texts are 85% alike and whose titles differ at most in numbers."""
    original_of_page = _load_originals(corpus)["page"]

    def rank(query: str, ranking: Ranking) -> Ranking:
        originals = original_of_page[ranking.pages]
        if len(set(originals.tolist())) == len(originals):
            return ranking
        return ranking.take(np.sort(np.unique(originals, return_index=True)[1]))

    return rank


@derived
def _load_originals(corpus: Corpus) -> Iterator[Arrays]:
    """For each page, the first one that it repeats, or itself."""
    title_keys = corpus.page_map.gather([_load_title_keys(segment)["keys"] for segment in corpus.segments])
    content_keys = corpus.page_map.gather([segment.keys for segment in corpus.snapshot.segments])
    _, group_of_page, group_sizes = np.unique(title_keys, return_inverse=True, return_counts=True)
    pages_by_title = defaultdict(list)
    for page in np.flatnonzero(group_sizes[group_of_page] > 1).tolist():
        pages_by_title[title_keys.item(page)].append(page)

    # One cache entry holds the last result of each group, so a sync compares only the groups that changed.
    cache_key = compute_digest("distinct", INDEX_FORMAT, corpus.chunker.key, list(corpus.snapshot.scope))
    previous_results = json.loads(corpus.cache.get([cache_key]).get(cache_key, "{}"))
    results, original_of_page = {}, np.arange(len(corpus.pages), dtype=np.int32)
    for pages in pages_by_title.values():
        group_key = compute_digest(content_keys[pages].tolist())
        results[group_key] = previous_results.get(group_key) or _find_originals(corpus, pages)
        original_of_page[pages] = [pages[position] for position in results[group_key]]
    if results != previous_results:
        corpus.cache.put({cache_key: json.dumps(results).encode()}, next(iter(corpus.snapshot.scope)))
    yield {"page": original_of_page}


def _find_originals(corpus: Corpus, pages: list[int]) -> list[int]:
    """For each of `pages`, the position in `pages` of the first one that it repeats, or its own."""
    from docmcp_lab.core.text.near_duplicates import NearDuplicates, compute_sketch

    detector, positions = NearDuplicates[int](), []
    for position, page in enumerate(pages):
        chunks = corpus.chunks[corpus.first_chunk[page] : corpus.first_chunk[page + 1]]
        match = detector.add(position, compute_sketch(" ".join(chunk.body for chunk in chunks)))
        positions.append(match[0] if match else position)
    return positions


@derived
def _load_title_keys(segment: ChunkedSegment) -> Iterator[Arrays]:
    titles = (re.sub(r"v?\d+(?:\.\d+)*|\W", "", title.casefold()) for title in segment.segment.titles)
    yield {"keys": hash_terms(titles)}
