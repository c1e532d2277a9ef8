"""Reads the page lists that a site publishes: llms.txt and llms-full.txt."""

import re
from collections import Counter, deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from docmcp_lab.core.errors import SourceError
from docmcp_lab.core.records import Page, Problem, SetMetadata
from docmcp_lab.core.text.markdown import LINK, slugify
from docmcp_lab.sources.conversion.llms_full import split_llms_full
from docmcp_lab.sources.web.client import FetchError
from docmcp_lab.sources.web.fetcher import Fetcher, Purpose
from docmcp_lab.sources.web.outline import get_link_target
from docmcp_lab.sources.web.urls import Scope, get_origin, resolve_url

MAX_LISTING_FILES = 1000

_LLMS_FILE = re.compile(r"/llms[\w-]*\.txt$")


class ListEntry(NamedTuple):
    url: str
    title: str = ""
    section: str = ""
    summary: str = ""


@dataclass
class SiteListReader:
    """A list that fails is reported, and its cached copy is used."""

    fetcher: Fetcher
    scope: Scope
    metadata: SetMetadata = field(default_factory=SetMetadata)
    problems: list[Problem] = field(default_factory=list)
    # The multi-page files that an llms.txt links to, the most complete first.
    llms_full_urls: list[str] = field(default_factory=list)

    async def fetch_text(
        self, url: str, purpose: Purpose = "listing", *, is_listed: bool = False
    ) -> tuple[str, str]:
        """Return the URL after redirects, and the text, which is empty if the file is missing or is HTML.

        `is_listed` means that the site names `url`. Otherwise it is a guess, which may be refused.
        """
        try:
            resource = await self.fetcher.fetch(url, purpose)
        except FetchError as error:
            if (cached := self.fetcher.get_cached_resource(url)) is None or cached.kind != "text":
                # Object stores answer 403 for a file that does not exist.
                if is_listed or not re.search(r"answered 40\d$", str(error)):
                    self.problems.append(Problem("incomplete", url, f"{error}, so its pages may be missing"))
                return url, ""
            self.problems.append(Problem("failed", url, f"{error}, so its last copy was used"))
            resource = cached
        except SourceError as error:
            if is_listed:
                self.problems.append(Problem("skipped", url, str(error)))
            return url, ""
        return resource.url, self.fetcher.cache.get_text(resource.url) if resource.kind == "text" else ""

    def report_unread_files(self, kind: str, count: int) -> None:
        reason = f"{count:,} {kind} files were not read, since the limit was reached; start at a deeper URL"
        self.problems.append(Problem("incomplete", "", reason))

    def get_candidate_urls(self, name: str) -> list[str]:
        """List the URL of `name` in the scope's directory and in each of its parents."""
        segments = self.scope.prefix.split("/")[:-1]
        return ["/".join((*segments[:length], name)) for length in range(len(segments), 2, -1)]

    async def read_llms_txt(self, candidate_urls: list[str], *, anywhere: bool = False) -> list[ListEntry]:
        """Return the entries of the first candidate that lists pages in scope, or any pages if `anywhere`."""
        for candidate_url in candidate_urls:
            url, text = await self.fetch_text(candidate_url)
            entries = await self._expand_nested_lists(url, text, anywhere=anywhere)
            file_urls = [entry.url for entry in entries if _LLMS_FILE.search(entry.url)]
            self.llms_full_urls += sorted(file_urls, key=lambda url: "full" not in url.rpartition("/")[2])
            if page_entries := [entry for entry in entries if not _LLMS_FILE.search(entry.url)]:
                if candidate_url in self.scope:
                    matches = (re.search(rf"^{marker} (.+)", text[:2000], re.MULTILINE) for marker in "#>")
                    title, summary = (match[1].strip() if match else "" for match in matches)
                    self.metadata = SetMetadata(title, summary)
                return page_entries
        return []

    async def _expand_nested_lists(self, url: str, text: str, *, anywhere: bool) -> list[ListEntry]:
        """A large site lists one llms.txt for each product."""
        entries, visited_urls, unread_count = [], {url}, 0
        pending = deque(parse_llms_txt(text, url))
        while pending:
            entry = pending.popleft()
            if not anywhere and entry.url not in self.scope:
                continue
            if not entry.url.endswith("/llms.txt"):
                entries.append(entry)
            elif entry.url in visited_urls or get_origin(entry.url) != get_origin(url):
                continue
            elif len(visited_urls) > MAX_LISTING_FILES:
                unread_count += 1
            else:
                visited_urls.add(entry.url)
                nested_url, nested_text = await self.fetch_text(entry.url, is_listed=True)
                pending += (
                    child._replace(section=entry.title) for child in parse_llms_txt(nested_text, nested_url)
                )
        if unread_count:
            self.report_unread_files("llms.txt", unread_count)
        return entries

    async def read_llms_full(
        self, candidate_urls: list[str], titles: list[str], known_page_count: int | None
    ) -> list[Page]:
        """Return the pages in scope, if the file's URLs or its location and size match the scope.

        If `known_page_count` is None, the user named the file, so all of its pages are returned.
        """
        for candidate_url in dict.fromkeys(candidate_urls):
            url, text = await self.fetch_text(candidate_url, "dump")
            content = split_llms_full(text, base_url=url, titles=titles)
            pages = list(content.pages)
            page_urls = [(page, resolve_url(url, page.url)) for page in pages if page.url]
            if known_page_count is None and pages:
                self.metadata = content.metadata
                return [
                    replace(page, path=self.scope.get_path(page.url)) if page.url in self.scope else page
                    for page in pages
                ]
            pages_in_scope = [
                replace(page, path=self.scope.get_path(page_url))
                for page, page_url in page_urls
                if page_url in self.scope
            ]
            has_other_scope = any(
                get_origin(page_url) == get_origin(candidate_url) for _, page_url in page_urls
            )
            covers_scope = (
                candidate_url in self.scope
                and not has_other_scope
                and len(pages) >= max(2, 0.8 * (known_page_count or 0))
            )
            if pages_in_scope or covers_scope:
                if candidate_url in self.scope and not self.metadata.title:
                    self.metadata = content.metadata
                return pages_in_scope or pages
        return []


def assign_listed_urls(pages: list[Page], list_entries: list[ListEntry], scope: Scope) -> list[Page]:
    """A page without a URL takes that of the llms.txt entry with its title, if both are unique."""
    entries = {(slugify(entry.title), entry.url) for entry in list_entries if entry.url in scope}
    list_counts = Counter(title for title, _ in entries)
    file_counts = Counter(slugify(page.title) for page in pages)
    urls_by_title = {title: url for title, url in entries if list_counts[title] == file_counts[title] == 1}
    return [
        replace(page, path=scope.get_path(url), url=url)
        if not page.url and (url := urls_by_title.get(slugify(page.title)))
        else page
        for page in pages
    ]


def parse_llms_txt(text: str, url: str) -> list[ListEntry]:
    entries = []
    section = ""
    for line in text.splitlines():
        if line.startswith("##"):
            section = line.strip("# ")
        for link in LINK.finditer(line[:5000]):
            if link[0][0] != "!" and (target := resolve_url(url, get_link_target(link))):
                entries.append(ListEntry(target, link[1], section, line[link.end() :][:300].strip(": ")))
    return entries
