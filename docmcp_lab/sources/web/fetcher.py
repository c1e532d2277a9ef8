"""Fetches a URL through the cache, with robots.txt, redirects and conditional requests."""

import asyncio
import gzip
import hashlib
import io
import mimetypes
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from docmcp_lab.core.errors import SourceError
from docmcp_lab.core.text.decoding import decode_text
from docmcp_lab.sources.conversion.converters import CONVERTERS, describe_unsupported_format
from docmcp_lab.sources.limits import MAX_FILE_BYTES
from docmcp_lab.sources.web.cache import CrawlCache, Resource
from docmcp_lab.sources.web.client import Client, FetchError, Response, ServerUnavailableError
from docmcp_lab.sources.web.outline import parse_html_outline, parse_markdown_outline
from docmcp_lab.sources.web.robots import RobotsRules
from docmcp_lab.sources.web.urls import get_origin, get_url_suffix, is_markdown, resolve_url

MAX_REDIRECTS = 10
MAX_BYTES = {"page": 20_000_000, "listing": 52_428_800, "dump": 100_000_000, "robots": 5_000_000}
MAX_CRAWL_DELAY_SECONDS = 30

Purpose = Literal["page", "listing", "dump", "robots"]
_HTML_TYPES = ("text/html", "application/xhtml+xml")
_UNTYPED = ("text/plain", "application/octet-stream")
_HTML_START = re.compile(r"\s*+(?:<\?xml[^>]*+>\s*+)?<(?:!doctype html|html|head|body)", re.IGNORECASE)


class NoPageError(SourceError):
    """A URL has no indexable page. The message is the cause, and is displayed after the URL."""


class Fetcher:
    def __init__(self, client: Client, cache: CrawlCache) -> None:
        self.client = client
        self.cache = cache
        self._robots_tasks: dict[str, asyncio.Task[RobotsRules]] = {}

    async def fetch(
        self, url: str, purpose: Purpose = "page", *, may_follow: Callable[[str], bool] = bool
    ) -> Resource:
        """Follow the redirects of `url` and return the final resource, or raise `SourceError`."""
        for _ in range(MAX_REDIRECTS + 1):
            if purpose != "robots" and not (await self.get_robots_rules(url)).can_fetch(url):
                raise NoPageError("the site's robots.txt forbids fetching it")
            resource = await self._fetch_once(url, purpose)
            if not resource.location:
                return resource
            if not may_follow(url := resource.location):
                raise NoPageError(f"it redirects to {url}, which is not part of this set")
        raise FetchError(f"it redirects more than {MAX_REDIRECTS} times")

    def get_cached_resource(self, url: str) -> Resource | None:
        """Return the last successful response for `url`, following cached redirects."""
        for _ in range(MAX_REDIRECTS + 1):
            resource, _ = self.cache.get_resource(url)
            if resource is None or not resource.location:
                return resource
            url = resource.location
        return None

    async def get_robots_rules(self, url: str) -> RobotsRules:
        origin = get_origin(url)
        if origin not in self._robots_tasks:
            self._robots_tasks[origin] = asyncio.create_task(self._fetch_robots_rules(origin))
        return await self._robots_tasks[origin]

    async def _fetch_robots_rules(self, origin: str) -> RobotsRules:
        try:
            resource = await self.fetch(f"{origin}/robots.txt", "robots")
            text = self.cache.get_text(resource.url) if resource.kind == "text" else ""
        except ServerUnavailableError:
            raise  # RFC 9309: an unreachable file disallows all URLs, and a missing one allows all.
        except NoPageError, FetchError:
            text = ""
        rules = RobotsRules(text)
        self.client.hosts[origin].crawl_delay = min(rules.crawl_delay, MAX_CRAWL_DELAY_SECONDS)
        return rules

    async def _fetch_once(self, url: str, purpose: Purpose) -> Resource:
        cached, is_current = self.cache.get_resource(url)
        if cached and is_current:
            return cached

        def get_size_limit(content_type: str) -> int:
            if purpose != "page" or content_type in _HTML_TYPES:
                return MAX_BYTES[purpose]
            if suffix := _get_format_suffix(url, content_type):
                return MAX_FILE_BYTES if suffix in CONVERTERS else 0
            is_text = "markdown" in content_type or (content_type in _UNTYPED and _may_be_text_page(url))
            return MAX_BYTES[purpose] if is_text else 0

        validators = cached.validators if cached else {}
        response = await self.client.get(url, validators, get_size_limit, truncate=purpose == "robots")
        if cached and response.status == 304:
            self.cache.mark_revalidated(url)
            return cached
        if response.status in (301, 302, 303, 307, 308):
            if not (location := resolve_url(url, response.headers.get("Location") or "invalid:")):
                raise NoPageError("it redirects to something that is not an http(s) URL")
            is_temporary = response.status not in (301, 308)
            resource, body = (
                Resource(url=url, kind="redirect", location=location, is_temporary=is_temporary),
                b"",
            )
        else:
            _check_status(response.status, purpose)
            suffix = _get_format_suffix(url, response.content_type) if purpose == "page" else ""
            if not get_size_limit(response.content_type):
                reason = f"it is {response.content_type}, not a page"
                raise NoPageError(describe_unsupported_format(suffix) if suffix else reason)
            resource, body = _build_resource(url, response, purpose, suffix)
        self.cache.put(resource, body)
        return resource


def _get_format_suffix(url: str, content_type: str) -> str:
    """Return the suffix of a document that is not a web page, from its URL or else its content type."""
    if content_type in _HTML_TYPES:
        return ""
    return get_url_suffix(url) or get_url_suffix(
        f"{get_origin(url)}/name{mimetypes.guess_extension(content_type) or ''}"
    )


def _may_be_text_page(url: str) -> bool:
    return is_markdown(url) or url.endswith(".txt") or "." not in url.rpartition("/")[2]


def _check_status(status: int, purpose: Purpose) -> None:
    if status in (404, 410):
        raise NoPageError(f"the server answered {status}")
    if status != 200:
        error = ServerUnavailableError if purpose == "robots" and status >= 500 else FetchError
        raise error(f"the server answered {status}" + (" for robots.txt" if purpose == "robots" else ""))


def _decode_body(response: Response, limit: int) -> str:
    body = response.body
    if body.startswith(b"\x1f\x8b"):  # A sitemap.xml.gz.
        try:
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
        except OSError, EOFError, zlib.error:
            raise FetchError("it is a damaged gzip file") from None
        if len(body) > limit:
            raise FetchError(f"it is over the limit of {limit / 1e6:g} MB")
    charset = response.charset.lower()
    if charset not in ("", "utf-8"):
        with suppress(UnicodeError, LookupError):
            # As in browsers, ISO-8859-1 means its Windows superset.
            return body.decode("cp1252" if charset == "iso-8859-1" else charset).removeprefix("\ufeff")
    if (text := decode_text(body)) is None:
        raise NoPageError("it is binary, not a page")
    return text


def _build_resource(url: str, response: Response, purpose: Purpose, suffix: str) -> tuple[Resource, bytes]:
    """Return the resource and the body to cache."""
    validators = {"If-None-Match": response.headers.get("ETag", "")}
    # HTTP dates have a resolution of 1 s, so a page modified now could change again with the same date.
    if (modified := response.headers.get("Last-Modified", "")) != response.headers.get("Date"):
        validators["If-Modified-Since"] = modified
    resource = Resource(
        url=url,
        kind="text",
        digest=hashlib.sha256(response.body).hexdigest()[:32],
        validators={name: value for name, value in validators.items() if value and value.isascii()},
    )
    if suffix:
        return replace(resource, kind="document", suffix=suffix), response.body
    text = _decode_body(response, MAX_BYTES[purpose])
    # Servers often mislabel Markdown and lists as HTML, or answer them with the site's front page.
    expects_text = purpose != "page" or is_markdown(url)
    has_markup = text.lstrip().startswith(("<!--", "<div", "<h"))
    if _HTML_START.match(text) or (response.content_type in _HTML_TYPES and (has_markup or not expects_text)):
        outline = parse_html_outline(text, url)
        location = outline.refresh_target if outline.refresh_target != url else ""
        resource = replace(resource, kind="html", location=location, outline=outline)
    elif purpose == "page":
        resource = replace(resource, outline=parse_markdown_outline(text, url))
    return resource, text.encode(errors="replace")
