"""The pages that another server's reply names, in order."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from docmcp_lab.core.storage.store import Store

_PAGE_KEY = re.compile(r"path|file|url|uri|link|source|page|doc|id$", re.IGNORECASE)
# A name with a slash or a file suffix. The target of a link inside a passage is not a result.
_PAGE_NAME = re.compile(
    r"(?<=\S)\]\([^)]*\)|([^\s\"'`<>()\[\]|*,;]*(?:/|\.(?:mdx?|html?|rst)\b)[^\s\"'`<>()\[\]|*,;]*)"
)
_LINKED_HEADING = re.compile(r"[\s#*\d.-]*\[[^\]]*\]\((\w+://[^)\s]*)\)")


def create_page_resolver(store: Store, sets: Sequence[str]) -> Callable[[str], str]:
    """Return a function from an id, path or URL to a page id, or to "". Leading directories may differ."""

    @cache
    def resolve_page(name: str) -> str:
        parts = name.replace("\\", "/").split("/")
        for start in range(len(parts)):
            if page_ids := store.find_page_ids("/".join(parts[start:]), sets):
                return page_ids[0] if len(page_ids) == 1 else ""
        return ""

    return resolve_page


def find_named_pages(reply: str, resolve_page: Callable[[str], str]) -> list[str]:
    """Return at most one page per object of a JSON reply, or per line of a text reply."""
    try:
        candidates = list(_walk_objects(json.loads(reply)))
    except ValueError, RecursionError:
        candidates = [_find_names(line) for line in reply.splitlines()]
    page_ids = (next(filter(None, map(resolve_page, names)), "") for names in candidates)
    return list(dict.fromkeys(filter(None, page_ids)))


def _find_names(line: str) -> list[str]:
    if heading := _LINKED_HEADING.match(line):
        return [heading[1]]
    return [re.sub(r"(:\d+)*[.:]*$", "", name) for name in _PAGE_NAME.findall(line) if name]


def _walk_objects(value: object) -> Iterator[list[str]]:
    """Yield the values that may name a page, for each object in `value`."""
    if isinstance(value, dict):
        yield [
            item
            for key, item in value.items()
            if _PAGE_KEY.search(key) and isinstance(item, str) and "\n" not in item
        ]
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _walk_objects(item)
