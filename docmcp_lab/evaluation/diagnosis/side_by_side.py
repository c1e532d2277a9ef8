"""Two pipelines' hits for one query, next to each other."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from html import escape
from itertools import groupby, zip_longest
from typing import Any, NamedTuple

from docmcp_lab.core.display import disable_mathjax
from docmcp_lab.evaluation.held_out import get_held_out_engine
from docmcp_lab.evaluation.overlap import extract_terms
from docmcp_lab.evaluation.queries.query_set import LabelledQuery
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.hits import Hit, Hits
from docmcp_lab.retrieval.passages.rendering import render_passage
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.query import Filters, Query
from docmcp_lab.retrieval.search_engine import Sets

# Unspaced scripts are matched by overlapping pairs of characters, as keyword search does.
_WORD = re.compile(r"(?=([\u3040-\u9fff]{2}))|[^\W\u3040-\u9fff]+")
_CELL_STYLE = "text-align:left;vertical-align:top;width:50%;padding:.5em;overflow-wrap:anywhere"
_BADGE_STYLE = "background:#00785a;color:white;border-radius:.3em;padding:0 .4em"


class Side(NamedTuple):
    """`ranks` has every page that the pipeline returned, also those below the hits shown."""

    name: str
    hits: Hits
    ranks: Mapping[str, int]


@dataclass(frozen=True, repr=False)
class SideBySide:
    query: str
    left: Side
    right: Side
    relevant: frozenset[str]
    language: str

    def __repr__(self) -> str:
        lines = [repr(self.query)]
        for side, other in ((self.left, self.right), (self.right, self.left)):
            lines += ["", side.name, *self._format_notes(side)]
            lines += [
                f"{rank:3}. {hit.page_id}  ({_describe_other_rank(hit, other)})"
                + "  relevant" * (hit.page_id in self.relevant)
                for rank, hit in enumerate(side.hits, 1)
            ]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        head = "".join(
            f'<th style="{_CELL_STYLE}"><code style="white-space:normal">{escape(side.name)}</code>'
            + "".join(
                f'<br><i style="font-weight:normal">{escape(note)}</i>' for note in self._format_notes(side)
            )
            + "</th>"
            for side in (self.left, self.right)
        )
        rows = "".join(
            f"<tr>{self._render_cell(rank, left, self.right)}{self._render_cell(rank, right, self.left)}</tr>"
            for rank, (left, right) in enumerate(zip_longest(self.left.hits, self.right.hits), 1)
        )
        return disable_mathjax(
            f"<p><b>“{escape(self.query)}”</b></p>"
            f'<table style="table-layout:fixed;width:100%"><thead><tr>{head}</tr></thead>'
            f"<tbody>{rows}</tbody></table>"
        )

    def _format_notes(self, side: Side) -> list[str]:
        """Return the search's notes, and the ranks of the relevant pages that are not displayed."""
        hidden_pages = sorted(self.relevant - {hit.page_id for hit in side.hits})
        positions = (
            f"at rank {side.ranks[page]}" if page in side.ranks else "not found" for page in hidden_pages
        )
        return [
            *side.hits.notes,
            *map("The relevant page {} is {}.".format, hidden_pages, positions, strict=False),
        ]

    def _render_cell(self, rank: int, hit: Hit | None, other: Side) -> str:
        if hit is None:
            return f'<td style="{_CELL_STYLE}"></td>'
        highlight = partial(highlight_matches, query=self.query, language=self.language)
        title = highlight(" › ".join((hit.title, *hit.headings)))
        badge = f' <small style="{_BADGE_STYLE}">relevant</small>' if hit.page_id in self.relevant else ""
        return (
            f'<td style="{_CELL_STYLE}"><b>{rank}. {title}</b>{badge}<br>'
            f"<small><code>{escape(hit.page_id)}</code> · {_describe_other_rank(hit, other)}</small>"
            f'<div style="max-height:12em;overflow:auto">{render_passage(hit.snippet, highlight)}</div></td>'
        )


def build_side_by_side(
    engine: Engine,
    query: str | LabelledQuery,
    a: Pipeline,
    b: Pipeline,
    *,
    sets: Sets = None,
    limit: int = 5,
    **filters: Any,
) -> SideBySide:
    if isinstance(query, str):
        query = LabelledQuery("", query)
    engine = get_held_out_engine(engine, [query], sets)
    filtered_query = Query(query.text, filters=Filters(**filters))

    def search_side(pipeline: Pipeline) -> Side:
        search = partial(engine.search, filtered_query, pipeline=pipeline, sets=sets)
        hits = search(limit=limit)  # With a token budget, the weaker hits would have no passage.
        all_hits = search(limit=pipeline.depth, max_tokens=1)
        return Side(repr(pipeline), hits, {hit.page_id: rank for rank, hit in enumerate(all_hits, 1)})

    corpus = engine.get_retriever(a, sets).corpus
    matches = (engine.store.find_page_ids(label.page, corpus.snapshot.scope) for label in query.relevant)
    return SideBySide(
        query.text, search_side(a), search_side(b), frozenset().union(*matches), corpus.language
    )


def highlight_matches(text: str, query: str, language: str = "en") -> str:
    """`text` as HTML, with a mark on each word that shares a keyword term with `query`."""
    query_terms, marked = extract_terms(query, language), [False] * len(text)
    for word in _WORD.finditer(text):
        start, end = word.span(1 if word[1] else 0)
        if (
            extract_terms(text[start:end], language) & query_terms
            or text[start:end].casefold() == query.casefold()
        ):
            marked[start:end] = [True] * (end - start)
    runs = (
        (mark, escape("".join(letter for letter, _ in run)))
        for mark, run in groupby(zip(text, marked, strict=True), lambda pair: pair[1])
    )
    return "".join(f"<mark>{run}</mark>" if mark else run for mark, run in runs)


def _describe_other_rank(hit: Hit, other: Side) -> str:
    rank = other.ranks.get(hit.page_id)
    return f"rank {rank} in the other" if rank else "not found by the other"
