"""Finds the deprioritized API symbols that a query names, since an exact lookup must reach their pages."""

import re
from collections import defaultdict
from functools import cached_property

import numpy as np

from docmcp_lab.retrieval.index.snapshot import Snapshot
from docmcp_lab.retrieval.text.tokenizer import list_qualified_names, split_phrase

_IDENTIFIER = re.compile(r"\w\.\w|_|[a-z][A-Z]")


class OutdatedSymbols:
    """A symbol's page has its dotted name as both path and title."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def find_named_pages(self, text: str) -> list[int]:
        """A plain word is a name only if it is the whole of `text`."""
        if not self._snapshot.deprioritized.any():
            return []
        words = split_phrase(text)
        names = [word for word in words if len(words) == 1 or _IDENTIFIER.search(word)]
        return [page for name in names for page in self._resolve_name(name)]

    def _resolve_name(self, name: str) -> list[int]:
        """The least nested symbols that match the longest suffix of `name`, unless a current one matches."""
        titles = self._snapshot.titles
        pages = self._pages_by_member_name.get(name.rpartition(".")[2], ())
        for suffix in list_qualified_names(name):
            if matches := [page for page in pages if f".{titles[page]}".endswith(f".{suffix}")]:
                if not self._snapshot.deprioritized[matches].all():
                    return []
                depth = min(titles[page].count(".") for page in matches)
                return [page for page in matches if titles[page].count(".") == depth]
        return []

    @cached_property
    def _pages_by_member_name(self) -> dict[str, list[int]]:
        """The symbols of each set that has an outdated one."""
        snapshot, pages_by_name = self._snapshot, defaultdict(list)
        for pages in snapshot.set_ranges.values():
            outdated_pages = np.flatnonzero(snapshot.deprioritized[pages]) + pages.start
            if any(map(self._is_symbol, outdated_pages.tolist())):
                for page in filter(self._is_symbol, range(pages.start, pages.stop)):
                    pages_by_name[snapshot.titles[page].rpartition(".")[2]].append(page)
        return pages_by_name

    def _is_symbol(self, page: int) -> bool:
        return self._snapshot.ids[page].partition("/")[2] == self._snapshot.titles[page]
