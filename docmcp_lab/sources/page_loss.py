"""Detects a sync that would lose or replace most of a set."""

from collections import defaultdict
from collections.abc import Iterable, Set

from docmcp_lab.core.records import Page, Problem
from docmcp_lab.sources.conversion.text_loss import extract_words
from docmcp_lab.sources.source import Source

# A sync stops if it would lose more than this share of a set, and at least this many pages.
MAX_LOST_SHARE = 0.5
MIN_LOST_PAGES = 5
MIN_SAME_PAGE_SIMILARITY = 0.7
# Bounds the comparisons in a set where many pages have one title.
_MAX_CANDIDATES = 20


def compute_similarity(first: Set[bytes], second: Set[bytes]) -> float:
    """Return the Jaccard index of two sets of words."""
    return len(first & second) / max(len(first | second), 1)


def is_same_page(old_page: Page, new_page: Page) -> bool:
    if old_page.markdown == new_page.markdown:
        return True
    similarity = compute_similarity(extract_words(old_page.markdown), extract_words(new_page.markdown))
    return old_page.title == new_page.title and similarity >= MIN_SAME_PAGE_SIMILARITY


def is_rewritten(old_page: Page, new_page: Page) -> bool:
    """Whether `new_page` lacks more than half of the distinct words of `old_page`."""
    old_words = extract_words(old_page.markdown)
    return len(old_words - extract_words(new_page.markdown)) > len(old_words) / 2


def find_moved_paths(removed_pages: Iterable[Page], written_pages: Iterable[Page]) -> set[str]:
    """Return the paths of the removed pages that were written again under another path."""
    text_hashes = set()
    candidates_by_title: defaultdict[str, list[Page]] = defaultdict(list)
    for page in written_pages:
        text_hashes.add(hash(page.markdown))
        if len(candidates := candidates_by_title[page.title]) < _MAX_CANDIDATES:
            candidates.append(page)
    return {
        page.path
        for page in removed_pages
        if hash(page.markdown) in text_hashes
        or any(is_same_page(page, candidate) for candidate in candidates_by_title[page.title])
    }


def is_large_loss(lost_count: int, total: int, *, is_strict: bool) -> bool:
    """`is_strict` applies when the source is replaced, and protects a set of any size."""
    if is_strict:
        return lost_count >= max(1, MAX_LOST_SHARE * total)
    return lost_count >= MIN_LOST_PAGES and lost_count > MAX_LOST_SHARE * total


def describe_loss(name: str, lost_paths: list[str], total: int, replaced_source: Source | None) -> str:
    loss = f"lose {len(lost_paths):,} of the {total:,} pages of {name!r}, such as {', '.join(lost_paths[:3])}"
    if replaced_source:
        return (
            f"The set {name!r} was read from {replaced_source.format_locations()}. "
            f"Replacing that source would {loss}, so nothing was changed. "
            "Choose another name, or repeat with force=True (--force)."
        )
    return (
        f"This sync would {loss}. The source may have moved or be half built, so nothing was changed. "
        "If the pages are really gone, repeat with force=True (--force)."
    )


def describe_outage(name: str, failures: list[Problem]) -> str:
    return (
        f"The site of {name!r} appears to be unavailable, so nothing was changed: {len(failures):,} of its "
        f"pages failed ({failures[0].path}: {failures[0].reason}). Sync again later, or accept what it "
        "serves with force=True (--force)."
    )
