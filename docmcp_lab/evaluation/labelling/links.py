"""Queries mined from the text of links between pages."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from docmcp_lab.core.records import Page
from docmcp_lab.core.storage.store import Store
from docmcp_lab.core.text.markdown import LINK, Block
from docmcp_lab.evaluation.labelling.synthetic import ANSWER_GRADE, extract_subject_terms, make_query_id
from docmcp_lab.evaluation.overlap import extract_terms
from docmcp_lab.evaluation.queries.query_set import Label, LabelledQuery
from docmcp_lab.retrieval.text.plain_text import extract_plain_text

# Link text on more pages than this is navigation.
MAX_SOURCE_PAGES = 5
MAX_WORDS = 20
_MAX_TITLE_OVERLAP = 0.75
_NON_DESCRIPTIVE = re.compile(r"(?i)\bhere\b|://|^\S*/\S*$|^\S+\.(?:html?|mdx?|rst|ipynb)$")
# Numbers and single letters, as in "Table 9.46" or "Appendix F", identify a target without describing it.
_NUMBERING = re.compile(r"\b(?:[A-Z]?\d+|[A-Z]|[IVX]+)\b")
_CODE_OR_LINK = re.compile(rf"`[^`\n]*`|{LINK.pattern}|(?<![\w\]!])\[([^\[\]\n]+)\]\[([^\[\]\n]*)\]")
_LINK_DEFINITION = re.compile(r"^ {0,3}\[([^\[\]\n]+)\]: +(\S+)", re.MULTILINE)


class _Link(NamedTuple):
    source: str
    target: str
    text: str
    markup: str


def mine_link_queries(
    store: Store, blocks_by_page: Mapping[Page, Sequence[Block]], language: str, dropped: Counter[str]
) -> Iterator[LabelledQuery]:
    """Yield one query for each distinct descriptive link text, with all its occurrences held out."""
    pages = {page.id: page for page in blocks_by_page}
    links_by_terms: dict[frozenset[str], list[_Link]] = {}
    get_subject_terms = cache(partial(extract_subject_terms, language=language))
    for link in _find_links(store, blocks_by_page):
        if link.target in pages:
            links_by_terms.setdefault(get_subject_terms(link.text), []).append(link)

    @cache
    def extract_title_terms(page_id: str) -> list[frozenset[str]]:
        page = pages[page_id]
        headings = [block.title for block in blocks_by_page[page] if block.title]
        return [extract_terms(name, language) for name in (f"{page.title} {page.path}", *headings)]

    for links in links_by_terms.values():
        first = links[0]
        word_terms = extract_subject_terms(_NUMBERING.sub(" ", first.text), language)
        title_overlap = max(len(word_terms & title) for title in extract_title_terms(first.target))
        is_too_long = len(first.text.split()) > MAX_WORDS
        if len(word_terms) < 2 or is_too_long or _NON_DESCRIPTIVE.search(first.text):
            dropped["links that name no subject"] += len(links)
        elif len({link.source for link in links}) > MAX_SOURCE_PAGES:
            dropped["boilerplate links"] += len(links)
        elif len({link.target for link in links}) > 1:
            dropped["links whose words lead to several pages"] += len(links)
        elif title_overlap >= _MAX_TITLE_OVERLAP * len(word_terms):
            dropped["links that repeat a title"] += len(links)
        else:
            held_out = tuple(dict.fromkeys((link.source, link.markup) for link in links))
            label = Label(first.target, ANSWER_GRADE, "program")
            yield LabelledQuery(make_query_id(first.text), first.text, (label,), ("link",), held_out=held_out)


def _find_links(store: Store, blocks_by_page: Mapping[Page, Sequence[Block]]) -> Iterator[_Link]:
    sets = tuple({page.set for page in blocks_by_page})
    find_pages = cache(store.find_page_ids)
    get_plain_text = cache(lambda text: extract_plain_text(text).replace("`", "").strip("*"))
    # Most links differ only in their anchor, which selects a page only if some page's name has one.
    anchors_select_pages = any(
        "#" in name for page in blocks_by_page for name in (page.path, page.url, *page.aliases)
    )

    def resolve_link(page: Page, href: str) -> str:
        try:
            lookups = [(urljoin(page.url, href), sets)] if page.url or urlsplit(href).netloc else []
            if not urlsplit(href).netloc:
                lookups.append((unquote(urljoin(f"/{page.path}", href)).lstrip("/"), (page.set,)))
        except ValueError:
            return ""
        return next((matches[0] for lookup in lookups if len(matches := find_pages(*lookup)) == 1), "")

    for page, blocks in blocks_by_page.items():
        find_target = cache(partial(resolve_link, page))
        definitions = {name.casefold(): href for name, href in _LINK_DEFINITION.findall(page.markdown)}
        for block in blocks:
            if block.kind not in ("text", "table"):
                continue
            for match in _CODE_OR_LINK.finditer(page.markdown, block.start, block.end):
                text = match[1] or match[3]
                if not text or match[0].startswith(("!", "[!")):
                    continue
                href = match[2] or definitions.get((match[4] or text).casefold(), "")
                href = href.strip().partition(" ")[0].strip("<>")
                href = href if anchors_select_pages else href.partition("#")[0]
                if href and (target := find_target(href)) not in ("", page.id):
                    yield _Link(page.id, target, get_plain_text(text), match[0])
