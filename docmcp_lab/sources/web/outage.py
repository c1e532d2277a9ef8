"""Recognizes the maintenance, challenge and sign-in pages that a site serves in place of its content."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from docmcp_lab.core.records import Page
from docmcp_lab.sources.conversion.text_loss import extract_words
from docmcp_lab.sources.html.extract import NO_TEXT
from docmcp_lab.sources.page_loss import compute_similarity
from docmcp_lab.sources.source import EMPTY, PageInfo, SourceContent

MIN_ERROR_PAGE_SIMILARITY = 0.6
MAX_ERROR_PAGE_CHARACTERS = 1500

_ERROR_PHRASE = re.compile(
    r"just a moment|attention required|access denied|checking your browser|captcha|you are (?:a )?human|"
    r"maintenance|(?:temporarily|service) unavailable|be (?:right )?back|too many requests|bad gateway|"
    r"internal server error|something went wrong|\b(?:sign|log) ?in\b",
    re.IGNORECASE,
)
_ERROR_URL = re.compile(
    r"log[-_]?[io]n|sign[-_]?in|\b(?:sso|saml|o?auth\w*|maintenance|challenge)\b", re.IGNORECASE
)


@dataclass
class Outage:
    """`reasons` maps the path of each affected page to the cause."""

    reasons: dict[str, str] = field(default_factory=dict)
    error_titles: set[str] = field(default_factory=set)
    error_urls: set[str] = field(default_factory=set)

    def is_error_page(self, page: Page) -> bool:
        return page.title in self.error_titles or _remove_query(page.url) in self.error_urls


def detect_outage(
    replacements: list[tuple[Page, Page]], missing_paths: list[str], content: SourceContent
) -> Outage:
    """`replacements` pair stored pages with unrelated new text. `missing_paths` gave no page this time."""
    outage = Outage()
    page_info = {path: content.page_info.get(path, PageInfo()) for path in missing_paths}
    copied_paths = {info.copy_of for info in page_info.values()}
    repeated_paths = _find_repeated_pages([new_page for _, new_page in replacements])
    for old_page, new_page in replacements:
        is_repeated = new_page.path in repeated_paths or new_page.path in copied_paths
        if is_repeated or (_has_error_phrase(new_page) and not _has_error_phrase(old_page)):
            outage.reasons[new_page.path] = f"the site served {new_page.title[:80]!r} in its place"
            outage.error_titles.add(new_page.title)
    empty_paths = {
        problem.path for problem in content.problems if problem.reason.startswith((NO_TEXT, EMPTY))
    }
    target_counts = Counter(_remove_query(info.redirect_url) for info in page_info.values())
    for path, info in page_info.items():
        target = _remove_query(info.redirect_url)
        # One signal alone also fits a page that has moved.
        signals = (info.is_temporary_redirect, target_counts[target] > 1, bool(_ERROR_URL.search(target)))
        if path in empty_paths or info.copy_of in empty_paths:
            outage.reasons[path] = "the site served an empty page"
        elif info.copy_of in outage.reasons:
            outage.reasons[path] = outage.reasons[info.copy_of]
        elif target and sum(signals) >= 2:
            outage.reasons[path] = f"it redirects to {target}"
            outage.error_urls.add(target)
    return outage


def _remove_query(url: str) -> str:
    return url.partition("?")[0]


def _has_error_phrase(page: Page) -> bool:
    is_short = len(page.markdown) <= MAX_ERROR_PAGE_CHARACTERS
    return is_short and bool(_ERROR_PHRASE.search(f"{page.title}\n{page.markdown}"))


def _find_repeated_pages(pages: list[Page]) -> set[str]:
    """Return the paths of the pages that have the same title and nearly the same words as another."""
    groups: defaultdict[str, list[tuple[str, set[bytes]]]] = defaultdict(list)
    for page in pages:
        # Request ids and timestamps differ between the copies of an error page.
        words = {word for word in extract_words(page.markdown) if not re.search(rb"\d", word)}
        groups["" if page.title == page.path else page.title].append((page.path, words))
    return {
        path
        for members in groups.values()
        for path, words in members
        for other_path, other_words in members[:3]
        if path != other_path and compute_similarity(words, other_words) >= MIN_ERROR_PAGE_SIMILARITY
    }
