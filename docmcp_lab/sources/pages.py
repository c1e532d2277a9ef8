"""Normalizes and filters the pages that a reader yields."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.records import Page, Problem
from docmcp_lab.core.text.markdown import MAX_TITLE_CHARACTERS
from docmcp_lab.sources.credentials import remove_credentials
from docmcp_lab.sources.limits import UnreadableFileError, check_page_size
from docmcp_lab.sources.source import EXCLUDED, Source, SourceContent, normalize_language_tag

_SURROGATE = re.compile("[\ud800-\udfff]")
_EMBEDDED_DATA = re.compile(r";base64,[A-Za-z0-9+/=]{512,}+")


def remove_embedded_data(text: str) -> str:
    """Shorten long base64 data URIs, which cannot be searched and take much memory to index."""
    return _EMBEDDED_DATA.sub(";base64,...", text)


def sanitize_text(text: str, source: Source) -> str:
    """Remove the source's credentials, and lone surrogates, which SQLite rejects."""
    text = remove_credentials(text, source.query_credentials)
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def normalize_page(page: Page, source: Source) -> Page:
    """Return the page as it is stored. The function is idempotent."""
    title = sanitize_text(" ".join(page.title.split()) or page.path, source)
    return replace(
        page,
        path=sanitize_text(page.path, source),
        title=title[:MAX_TITLE_CHARACTERS].rstrip(),
        markdown=sanitize_text(remove_embedded_data(page.markdown), source),
        url=sanitize_text(page.url, source),
        description=sanitize_text(page.description, source),
        keywords=tuple(sanitize_text(keyword, source) for keyword in page.keywords),
        aliases=tuple(sanitize_text(alias, source) for alias in page.aliases),
        language=normalize_language_tag(source.language or page.language),
        deprioritized=page.deprioritized or source.is_deprioritized(page.path),
    )


def filter_pages(content: SourceContent, source: Source, problems: list[Problem]) -> Iterator[Page]:
    """Yield the normalized pages to store, each with a unique path. Add the others to `problems`."""
    skipped_titles = tuple(title.casefold() for title in source.skip_titles)
    path_counts: Counter[str] = Counter()
    seen_digests: set[str] = set()
    for raw_page in content.pages:
        is_unchanged = raw_page.path in content.unchanged_paths and raw_page.path not in path_counts
        page = raw_page if is_unchanged else normalize_page(raw_page, source)
        if not source.matches_patterns(page.path):
            problems.append(Problem("skipped", page.path, EXCLUDED))
        elif page.title.casefold().startswith(skipped_titles):
            problems.append(Problem("skipped", page.path, f"its title, {page.title!r}, is in skip_titles"))
        elif is_unchanged:
            path_counts[page.path] = 1
            yield page
        elif size_error := _get_size_error(page):
            problems.append(Problem("failed", page.path, size_error))
        elif (digest := compute_digest(page.path, page.markdown)) in seen_digests:
            problems.append(Problem("skipped", page.path, "it repeats an earlier page of the same path"))
        else:
            seen_digests.add(digest)
            path = page.path
            while path_counts[path]:
                path_counts[page.path] += 1
                path = f"{page.path}-{path_counts[page.path]}"
            path_counts[path] = 1
            yield replace(page, path=path)


def _get_size_error(page: Page) -> str:
    """Checked for every source, since converting or splitting can produce a page of any size."""
    try:
        check_page_size(page.markdown)
    except UnreadableFileError as error:
        return str(error)
    return ""
