"""Rewrites a page's links as ids that `read_doc` accepts, and resolves the names that it is given."""

import re
from functools import cache
from urllib.parse import quote, unquote, urljoin

from docmcp_lab.core.errors import NotFoundError
from docmcp_lab.core.records import Page
from docmcp_lab.core.storage.lookup import find_page
from docmcp_lab.core.storage.store_reader import StoreReader
from docmcp_lab.core.text.markdown import LINK

PAGE_URI = "docs://page/"
_CODE_OR_LINK = re.compile(
    rf"(?ms:^[ >]*(?P<fence>`{{3,}}|~{{3,}}).*?(?:^[ >]*(?P=fence)|\Z))|`[^`\n]+`|(?P<link>{LINK.pattern})"
    r"|(?m:^(?P<label>[ ]{0,3}\[[^\]\n^]+\]:[ ]+)(?P<target>\S+)$)"
)
_RELATIVE_PREFIX = re.compile(r"(?:\.{0,2}/)+")
_UNSAFE_IN_TARGET = re.compile(r"[\s()<>]")
_SCHEME = re.compile(r"[a-zA-Z][\w+.-]*:")


def resolve_page_name(store: StoreReader, name: str) -> Page:
    """As `find_page`, and also by a percent-encoded id, or a relative link that ends only one id."""
    try:
        return find_page(store, name)
    except NotFoundError:
        path, prefix = unquote(name.partition("#")[0]), _RELATIVE_PREFIX.match(name)
        if not prefix and path == name.partition("#")[0]:
            raise
        suffix = f"/{path[prefix.end() :]}" if prefix else ""
        titles = store.list_titles(store.resolve_scope()) if suffix else []
        page_ids = [page_id for page_id, _ in titles if page_id.endswith(suffix)]
        return find_page(store, page_ids[0] if len(page_ids) == 1 else path)


def rewrite_links(markdown: str, page: Page, store: StoreReader) -> str:
    """Point each link to a stored page at its id. Any other relative link becomes a URL, or plain text."""

    @cache
    def find_page_id(location: str) -> str:
        relative_path = unquote(urljoin(f"/{quote(page.path)}", location)).lstrip("/")
        for name in (urljoin(page.url, location) if page.url else "", relative_path):
            if name and len(page_ids := store.find_page_ids(name, [page.set])) == 1:
                return page_ids[0]
        return ""

    def resolve_target(target: str) -> str:
        location, separator, anchor = target.strip("<>").partition("#")
        try:
            if page_id := find_page_id(location) if location else page.id:
                return _UNSAFE_IN_TARGET.sub(lambda match: quote(match[0]), page_id) + separator + anchor
            if _SCHEME.match(location) or page.url.startswith(("http://", "https://")):
                return urljoin(page.url, target)
        except ValueError:  # urljoin refuses a malformed host.
            return target
        return ""

    def rewrite_match(match: re.Match[str]) -> str:
        if match["label"]:
            return match["label"] + (resolve_target(match["target"]) or match["target"])
        link = LINK.match(match["link"] or "")
        if not link or link[0].startswith("!") or not link[2].strip():
            return match[0]
        target = resolve_target(link[2].partition(' "')[0].strip())
        return f"[{link[1]}]({target})" if target else link[1]

    with store.begin_read():
        return _CODE_OR_LINK.sub(rewrite_match, markdown)
