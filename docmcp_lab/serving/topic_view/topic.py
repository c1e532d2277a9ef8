"""The data that the view displays: a page's HTML and its set's table of contents."""

import posixpath
from collections.abc import Sequence
from functools import cache
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from docmcp_lab.core.records import Page, TocEntry
from docmcp_lab.core.storage.store_reader import StoreReader
from docmcp_lab.serving.topic_view.render import render_markdown

MAX_CHARACTERS = 300_000
MAX_SIBLINGS = 100
MAX_CONTENTS = 1500


def build_topic(store: StoreReader, page: Page) -> dict[str, Any]:
    """JSON data. Only `html` is markup, and it is sanitised; the view shows the rest as text."""
    markdown = page.markdown
    if len(markdown) > MAX_CHARACTERS:
        markdown = markdown[:MAX_CHARACTERS].rpartition("\n")[0] or markdown[:MAX_CHARACTERS]
    about = next(doc_set.about for doc_set in store.list_sets() if doc_set.name == page.set)
    toc = store.get_toc(page.set)
    return {
        "id": page.id,
        "title": page.title,
        "url": page.url if page.url.startswith(("http://", "https://")) else "",
        "language": page.language or about.language,
        "set": about.title or page.set,
        "html": render_markdown(markdown, cache(lambda href: _resolve_link(store, page, href))),
        "truncated": len(markdown) < len(page.markdown),
        "contents": _build_contents(toc, page, is_complete=_count_entries(toc) <= MAX_CONTENTS),
    }


def _resolve_link(store: StoreReader, page: Page, href: str) -> dict[str, str]:
    """Return a link's attributes: for a page of this set, else for a web URL, else none."""
    try:
        parts, url = urlsplit(href), urljoin(page.url, href)
    except ValueError:
        return {}
    anchor = {"data-to": unquote(parts.fragment)}
    if href.startswith("#"):
        return {"href": "#", **anchor}
    names = [url] if "://" in url else []
    if not parts.scheme and not parts.netloc:
        relative_path = posixpath.join(posixpath.dirname(page.path), unquote(parts.path))
        names.append(posixpath.normpath(relative_path).lstrip("/"))
    for name in names:
        if len(page_ids := store.find_page_ids(name, [page.set])) == 1:
            return {"href": "#", "data-page": page_ids[0], **anchor}
    return {"href": url} if url.startswith(("http://", "https://")) else {}


def _count_entries(entries: Sequence[TocEntry]) -> int:
    return sum(1 + _count_entries(entry.children) for entry in entries)


def _contains_page(entry: TocEntry, path: str) -> bool:
    return entry.path == path or any(_contains_page(child, path) for child in entry.children)


def _build_contents(entries: Sequence[TocEntry], page: Page, *, is_complete: bool) -> list[dict[str, Any]]:
    """Unless `is_complete`, include only the branches that contain `page`, and their siblings."""
    current_index = next(
        (index for index, entry in enumerate(entries) if _contains_page(entry, page.path)), None
    )
    start = 0 if is_complete else max((current_index or 0) - MAX_SIBLINGS // 2, 0)
    return [
        {
            "title": entry.title,
            "id": _get_page_id(entry, page.set, descend=not is_complete and index != current_index),
            "open": index == current_index,
            "children": _build_contents(entry.children, page, is_complete=is_complete)
            if is_complete or index == current_index
            else [],
        }
        for index, entry in enumerate(entries[start : None if is_complete else start + MAX_SIBLINGS], start)
    ]


def _get_page_id(entry: TocEntry, name: str, *, descend: bool) -> str:
    """With `descend`, an entry without a page resolves to its first descendant's page."""
    while descend and not entry.path and entry.children:
        entry = entry.children[0]
    return entry.path and f"{name}/{entry.path}"
