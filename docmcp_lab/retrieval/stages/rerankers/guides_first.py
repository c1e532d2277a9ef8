"""Keeps release notes, which mention every feature, from crowding out the pages that explain it."""

import re
from collections.abc import Iterator

import numpy as np

from docmcp_lab.core.storage.arrays import Arrays
from docmcp_lab.core.validation import validate_range
from docmcp_lab.retrieval.contracts import FunctionRanker, Ranker, RankRequest, Traits
from docmcp_lab.retrieval.index.chunks import ChunkedSegment
from docmcp_lab.retrieval.index.corpus import Corpus, derived
from docmcp_lab.retrieval.index.inverted_index import open_keyword_index
from docmcp_lab.retrieval.index.query_analyzer import QueryAnalyzer
from docmcp_lab.retrieval.pipeline import stage
from docmcp_lab.retrieval.ranking import Ranking

_RELEASE_NOTES = r"release[-_ ]?notes?|rel-?notes|change[-_ ]?logs?|what\W?s[-_ ]?new"
# Searched in "/path\ntitle".
_RELEASE_NOTES_PAGE = re.compile(
    rf"(?<![a-z])(?:{_RELEASE_NOTES})(?![a-z])"
    r"|/(?:releases?|changes|news)[/_-]+v?\d|(?-i:/(?:CHANGES|NEWS|HISTORY)\b)"
    r"|\n(?:(?:[\w.]+ )?(?:release|version) v?|v)\d+(?:\.\d+)+(?:$| [-(])",
    re.IGNORECASE,
)
_CHANGE_QUERY = re.compile(
    rf"{_RELEASE_NOTES}|\bv?\d+\.\d|\b(?:v|version )\d|\bnew in\b"
    r"|\b(?:releases?|released|changed|deprecat\w+|introduced|breaking|wh\w+ version|when (?:did|was))\b",
    re.IGNORECASE,
)
# A query with more terms is no longer just a feature's name, and one note may really answer it.
_MAX_FEATURE_NAME_TERMS = 5


@stage(traits=Traits(thread_safe=True))
def guides_first(corpus: Corpus, *, keep: float = 0.5) -> Ranker:
    """Release notes `keep` this share of their score, unless the query is about versions or changes.

    A guide with the same query terms as the best note takes its score; without one, the note keeps it.
    """
    validate_range("keep", keep, 0, 1)
    is_notes = corpus.page_map.gather(
        [_load_release_note_mask(segment)["mask"] for segment in corpus.segments]
    )
    index, analyze = open_keyword_index(corpus, over="pages"), QueryAnalyzer(corpus)

    @FunctionRanker
    def rank(request: RankRequest, ranking: Ranking) -> Ranking:
        note_mask = is_notes[ranking.pages]
        if not note_mask.any() or _CHANGE_QUERY.search(request.text):
            return ranking
        floor, best_note = min(ranking.scores[-1], 0), note_mask.argmax()
        scores = np.where(note_mask, floor + keep * (ranking.scores - floor), ranking.scores)
        promoted, terms = best_note, analyze(request.context).terms
        if len(terms) <= _MAX_FEATURE_NAME_TERMS:
            incidence = index.get_incidence(terms, ranking.pages)
            guide_mask = ~note_mask & incidence[incidence[:, best_note]].all(axis=0)
            promoted = guide_mask.argmax() if guide_mask.any() else best_note
        scores[promoted] = ranking.scores[min(promoted, best_note)]
        return ranking.with_scores(scores)

    return rank


@derived
def _load_release_note_mask(segment: ChunkedSegment) -> Iterator[Arrays]:
    ids_and_titles = zip(segment.segment.ids, segment.segment.titles, strict=True)
    labels = (f"/{page_id.partition('/')[2]}\n{title}" for page_id, title in ids_and_titles)
    yield {"mask": np.array([bool(_RELEASE_NOTES_PAGE.search(label)) for label in labels])}
