"""The replies that an agent would receive, and whether a text holds a labelled quote."""

import math
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from docmcp_lab.retrieval.hits import Hits, build_hits
from docmcp_lab.retrieval.query import REPLY_PAGES, Query, SearchContext
from docmcp_lab.retrieval.retriever import Retriever
from docmcp_lab.retrieval.text.plain_text import extract_plain_text

_REQUIRED_SHARE, _SUFFICIENT_TRIGRAMS = 0.8, 30
_LINK_TARGET = re.compile(r"\]\([^)]*\)")


def build_reply_hits(
    retriever: Retriever, queries: Sequence[Query | SearchContext], max_tokens: int
) -> list[Hits]:
    """The hits of `search_docs` for each query, with this `max_tokens` and the default `limit`."""
    contexts = [retriever.create_context(query) if isinstance(query, Query) else query for query in queries]
    results = retriever.run_query_set(contexts, save=False)
    return [
        build_hits(retriever, *pair, REPLY_PAGES, max_tokens) for pair in zip(contexts, results, strict=True)
    ]


def render_replies(
    retriever: Retriever, queries: Sequence[Query | SearchContext], max_tokens: int
) -> list[str]:
    return [hits.to_markdown() for hits in build_reply_hits(retriever, queries, max_tokens)]


def holds_answer(reply: str, quotes: Iterable[str]) -> bool:
    """Whether `reply` has 80% of the word trigrams of one of `quotes`, or 30 of a long one's."""
    reply_trigrams = collect_trigrams(reply)
    for quote in quotes:
        trigrams = _collect_quote_trigrams(quote)
        required_count = min(_SUFFICIENT_TRIGRAMS, math.ceil(_REQUIRED_SHARE * len(trigrams)))
        if len(trigrams & reply_trigrams) >= required_count if trigrams else holds(reply, quote):
            return True
    return False


def collect_trigrams(text: str) -> set[tuple[str, ...]]:
    words = re.findall(r"[^\W_]+", _LINK_TARGET.sub("]", text).casefold())
    return set(zip(words, words[1:], words[2:], strict=False))


# A quote is looked for in the replies of every pipeline and budget.
_collect_quote_trigrams = lru_cache(1024)(collect_trigrams)


def holds(markdown: str, quote: str) -> bool:
    """Whether the quote's words are there, copied either from the Markdown or from the displayed page."""
    if quote in markdown:
        return True
    line = " ".join(markdown.split())
    return any(_normalize_words(quote) in _normalize_words(form(line)) for form in (str, extract_plain_text))


def _normalize_words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold())) or text
