"""Measures how much of a document's text is missing from its page."""

import string
from collections.abc import Iterator, Mapping
from statistics import median

from docmcp_lab.core.records import Problem
from docmcp_lab.sources.source import PageInfo

# A page is reported if its loss exceeds the set's median by this many words and this share of its words.
MIN_LOST_WORDS = 25
MIN_LOST_SHARE = 0.25

_PUNCTUATION_TO_SPACE = bytes.maketrans(string.punctuation.encode(), b" " * len(string.punctuation))


def measure_text_loss(source_text: str, markdown: str) -> PageInfo:
    """Count the distinct words of `source_text`, and those that are not in `markdown`."""
    source_words = extract_words(source_text)
    lost_words = source_words - extract_words(markdown)
    return PageInfo(word_count=len(source_words), lost_word_count=len(lost_words))


def extract_words(text: str) -> set[bytes]:
    """Return the distinct words. Splitting bytes is several times faster than a regular expression."""
    data = text.replace("\xa0", " ").encode(errors="replace")
    return set(data.lower().translate(_PUNCTUATION_TO_SPACE).split())


def find_lossy_pages(page_info: Mapping[str, PageInfo]) -> Iterator[Problem]:
    measured = {path: info for path, info in sorted(page_info.items()) if info.word_count}
    # The median loss is the site's boilerplate, which is removed on purpose.
    usual_loss = median(info.lost_word_count for info in measured.values()) if len(measured) > 2 else 0
    for path, info in measured.items():
        excess = info.lost_word_count - usual_loss
        if excess >= max(MIN_LOST_WORDS, MIN_LOST_SHARE * (info.word_count - usual_loss)):
            reason = f"{info.lost_word_count:,} of its {info.word_count:,} distinct words were not stored"
            yield Problem("text loss", path, reason)
