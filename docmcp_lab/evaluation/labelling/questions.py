"""Queries mined from headings that are questions, as in a FAQ."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from docmcp_lab.core.records import Page
from docmcp_lab.core.text.markdown import Block
from docmcp_lab.evaluation.labelling.synthetic import ANSWER_GRADE, extract_subject_terms, make_query_id
from docmcp_lab.evaluation.overlap import compute_term_overlap
from docmcp_lab.evaluation.queries.query_set import Label, LabelledQuery

# "What next?" and "How does it work?" are ambiguous without their page.
MIN_TERMS = 3
_MIN_ANSWER_CHARACTERS = 40
_QUESTION = re.compile(r"[?？]$|^how (?:to|do|can)\b", re.IGNORECASE)
_NUMBERING = re.compile(r"^(?:Q\d*[:.]|\d[\d.]*[.)])\s+")


def mine_question_queries(
    blocks_by_page: Mapping[Page, Sequence[Block]], language: str, dropped: Counter[str]
) -> Iterator[LabelledQuery]:
    """Yield one query for each question that exactly one page answers. See `extend_held_out`."""
    occurrences_by_text: dict[str, list[tuple[Page, Block, str]]] = {}
    for page, blocks in blocks_by_page.items():
        headings = [block for block in blocks if block.kind == "heading"]
        for index, heading in enumerate(headings):
            if _QUESTION.search(heading.title):
                following = (headings[position] for position in range(index + 1, len(headings)))
                end = next((block.start for block in following if block.level <= heading.level), None)
                text = _NUMBERING.sub("", heading.title)
                answer = page.markdown[heading.end : end]
                occurrences_by_text.setdefault(text, []).append((page, heading, answer))
    for text, occurrences in occurrences_by_text.items():
        page, heading, answer = occurrences[0]
        is_vague = len(extract_subject_terms(text, language)) < MIN_TERMS
        if is_vague or len(answer.strip()) < _MIN_ANSWER_CHARACTERS:
            dropped["headings too vague or unanswered"] += len(occurrences)
        elif len({occurrence[0].id for occurrence in occurrences}) > 1:
            dropped["headings that several pages have"] += len(occurrences)
        elif text in page.title and compute_term_overlap(text, page.path, language) >= 0.5:
            dropped["headings that the page's path gives away"] += len(occurrences)
        else:
            source = page.markdown[heading.start : heading.end].strip().splitlines()[0].lstrip("# ")
            held_out = tuple((page.id, variant) for variant in dict.fromkeys((source, text)))
            label = Label(page.id, ANSWER_GRADE, "program")
            yield LabelledQuery(make_query_id(text), text, (label,), ("heading",), held_out=held_out)


def extend_held_out(query: LabelledQuery, pages: Iterable[Page]) -> LabelledQuery:
    """Hold the heading out of every page that contains it, since tables of contents and links repeat it."""
    held_out = (
        (page.id, text)
        for page in pages
        for _, text in query.held_out
        if any(text in field for field in (page.markdown, page.title, page.description))
    )
    return replace(query, held_out=tuple(held_out))
