"""The text around a reply's passages. The selector charges it to the budget."""

import re
from collections.abc import Sequence
from functools import lru_cache

from docmcp_lab.core.text.tokens import truncate_text

MORE_PAGES = "More pages:"
_MAX_HEADING_CHARACTERS = 100
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")


@lru_cache(64)
def format_page_label(page_id: str, title: str) -> str:
    """The id, and the title unless the id spells it."""
    if _NOT_ALPHANUMERIC.sub("", title.lower()) in _NOT_ALPHANUMERIC.sub("", page_id.lower()):
        return page_id
    return f"{page_id} ({truncate_text(title, _MAX_HEADING_CHARACTERS)})"


def format_heading_path(headings: Sequence[str], *earlier_paths: Sequence[str]) -> str:
    """The heading and, unless one of `earlier_paths` has shown it, its parent. `read_doc` accepts this."""
    has_sibling = any(len(path) == len(headings) and path[:-1] == headings[:-1] for path in earlier_paths)
    shown = headings[-1 if has_sibling else -2 :]
    return " > ".join(truncate_text(heading, _MAX_HEADING_CHARACTERS) for heading in shown)
