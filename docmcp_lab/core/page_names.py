"""Normalised keys for looking a page up by its path, URL or alias."""

import re
from urllib.parse import unquote

from docmcp_lab.core.records import Page

_SCHEME = re.compile(r"^(?:https?://(?:www\.)?|\.?/)")
_PAGE_SUFFIX = re.compile(r"(?:/index)?(?:\.(?:html?|mdx?|rst))?/?(?=#|$)")


def normalize_page_name(name: str) -> str:
    """One key for the variants of a URL or path that differ in scheme, letter case or suffix."""
    name = unquote(name.strip()).replace("\\", "/").casefold()
    return _PAGE_SUFFIX.sub("", _SCHEME.sub("", name), count=1)


def get_page_names(page: Page) -> set[str]:
    return {normalize_page_name(name) for name in (page.path, page.url, *page.aliases) if name}
