"""URL normalization, and the scope of a crawl."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from urllib.parse import unquote

from yarl import URL

from docmcp_lab.sources.conversion.converters import HTML_SUFFIXES, get_document_suffix
from docmcp_lab.sources.credentials import remove_credentials

MAX_URL_CHARACTERS = 2000

_TRACKING = re.compile(r"utm_\w+|gclid|fbclid|msclkid|mc_[ce]id|_g[al]|ref_src|highlight")
_PAGE_ENDING = re.compile(r"(?:(?:^|/)index(?:\.html?|\.php)?)?(?:\.mdx?)?/*$")
_FILE = re.compile(r"\.(?:html?|xhtml|mdx?|php|aspx?|txt)$")
_ASSET = re.compile(
    r"\.(?:png|jpe?g|gif|svg|webp|avif|ico|zip|t?gz|bz2|xz|tar|whl|exe|dmg|msi|deb|rpm|jar|mp[34]|webm"
    r"|mov|woff2?|ttf|txt|ipynb|inv|rss|atom)$|/_sources/",
    re.IGNORECASE,
)
_VERSION_OR_LANGUAGE = re.compile(
    r"v?\d[\w.-]*|latest|stable|current|next|dev|main|master|[a-z]{2}(?:[-_][a-zA-Z]{2,4})?"
)
_DOCS_ROOT = re.compile(r"docs?|documentation|manual|guides?|handbook|reference|api|help|learn|wiki")


def resolve_url(base: str, href: str) -> str:
    """The absolute URL without fragment and tracking parameters, or "" unless it is a plain http(s) URL."""
    href = href.strip().partition("#")[0]
    # Most links resolve identically from every page of a directory, which makes the cache effective.
    depends_only_on_directory = href and href[0] != "?" and base.count("/") > 2
    return _resolve_cached(
        base.partition("?")[0].rpartition("/")[0] + "/" if depends_only_on_directory else base, href
    )


@lru_cache(maxsize=50_000)
def _resolve_cached(base: str, href: str) -> str:
    try:
        url = URL(base).join(URL(href.replace("\\", "/")))
        if url.scheme not in ("http", "https") or not url.host or url.user or url.password:
            return ""
        origin = str(url.origin())
    except ValueError:
        return ""
    query_pairs = [
        pair for pair in url.raw_query_string.split("&") if not _TRACKING.fullmatch(pair.partition("=")[0])
    ]
    resolved = origin + url.raw_path + (f"?{query}" if (query := "&".join(query_pairs)) else "")
    return resolved if len(resolved) <= MAX_URL_CHARACTERS else ""


def get_origin(url: str) -> str:
    return "/".join(url.split("/", 3)[:3])


def get_parent_url(url: str) -> str:
    return url.partition("?")[0].rpartition("/")[0] + "/"


def is_asset(url: str) -> bool:
    return _ASSET.search(url.partition("?")[0]) is not None


def get_url_suffix(url: str) -> str:
    """Return the suffix of a document that is neither a web page nor Markdown, such as a PDF, or else ""."""
    suffix = get_document_suffix(unquote(url.partition("?")[0].removeprefix(get_origin(url))))
    return "" if suffix in (*HTML_SUFFIXES, ".md", ".mdx", ".txt") else suffix


def is_markdown(url: str) -> bool:
    return url.partition("?")[0].endswith((".md", ".mdx"))


def to_directory_url(url: str) -> str:
    """Return the URL prefix of the children of the page at `url`."""
    address = url.partition("?")[0]
    return get_parent_url(address) if _FILE.search(address) else address.rstrip("/") + "/"


@dataclass(frozen=True)
class Scope:
    """Every URL that starts with `prefix`, which ends in a slash."""

    prefix: str
    # Query parameters that are not part of a path.
    credentials: tuple[str, ...] = ()

    def __contains__(self, url: str) -> bool:
        return url.startswith(self.prefix) or url.partition("?")[0].removesuffix(".md") == self.prefix[:-1]

    def get_path(self, url: str) -> str:
        """The page's path, the same for `/p`, `/p/`, `/p/index.html` and `/p.md`."""
        address, separator, query = remove_credentials(url, self.credentials).partition("?")
        if url in self:
            relative_path = address[len(self.prefix) :] if address.startswith(self.prefix) else ""
        else:
            relative_path = address.removeprefix(f"{get_origin(self.prefix)}/").split("://")[-1]
        relative_path = unicodedata.normalize("NFC", unquote(relative_path))
        return (_PAGE_ENDING.sub("", relative_path, count=1) or "index") + separator + query


def choose_scope(requested_url: str, final_url: str, links: Iterable[str]) -> Scope:
    """Infer the scope from the start URL, its redirect target and that page's links."""
    requested_url = get_origin(final_url) + requested_url.removeprefix(get_origin(requested_url))
    prefix = to_directory_url(requested_url)
    if final_url.startswith(prefix):
        # A redirect to a version or language narrows the scope; a redirect to a first page does not.
        edition_segments = takewhile(
            _VERSION_OR_LANGUAGE.fullmatch, to_directory_url(final_url).removeprefix(prefix).split("/")
        )
        candidates = [prefix + "".join(f"{name}/" for name in edition_segments), prefix]
    else:
        candidates = [prefix, to_directory_url(final_url)]
    links = [link for link in links if not is_asset(link)]
    for scope in map(Scope, candidates):
        if any(
            link in scope and scope.get_path(link) not in ("index", scope.get_path(final_url))
            for link in links
        ):
            return scope
    # The page has no children, so use its parent, unless its name marks a documentation root.
    own_prefix = candidates[0] if final_url.startswith(prefix) else candidates[1]
    parent, _, name = own_prefix[:-1].rpartition("/")
    is_root = own_prefix == f"{get_origin(own_prefix)}/"
    is_top_directory = requested_url.endswith("/") and parent == get_origin(own_prefix)
    is_docs_root = (
        is_root
        or is_top_directory
        or _FILE.search(final_url)
        or _DOCS_ROOT.fullmatch(name)
        or _VERSION_OR_LANGUAGE.fullmatch(name)
    )
    return Scope(own_prefix if is_docs_root else f"{parent}/")
