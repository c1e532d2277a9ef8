"""Ways to cut a page into chunks. `chunker >> pipeline` makes a pipeline use one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.records import Page

if TYPE_CHECKING:
    from docmcp_lab.retrieval.text.splitting import Span

MIN_SIZE = 50


class Chunker(ABC):
    """Make one with `by_heading`, `by_window` or `@chunker`. Chunkers with equal `key`s give equal chunks."""

    key: str
    # The captured source of a user's chunker.
    source = ""

    @abstractmethod
    def create_spans(self, page: Page) -> Iterator[Span]: ...

    @abstractmethod
    def to_data(self) -> dict[str, Any]: ...

    def split(self, page: Page) -> list[Span]:
        """At least one span, so that an empty page can still be found by its title."""
        from docmcp_lab.retrieval.text.splitting import Span

        return list(self.create_spans(page)) or [Span(0, "", "")]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Chunker) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


class SizeChunker(Chunker):
    def __init__(self, kind: Literal["by_heading", "by_window"], size: int, overlap: int = 0) -> None:
        self.kind, self.size, self.overlap = kind, size, overlap
        self.key = f"{kind}(size={size!r}{f', overlap={overlap}' if overlap else ''})"
        if not isinstance(size, int) or size < MIN_SIZE or not 0 <= overlap <= size // 2:
            raise InputError(
                f"{self} cannot cut pages: give a whole size of at least {MIN_SIZE} characters, "
                "and an overlap of at most half of it."
            )

    def __repr__(self) -> str:
        return self.key

    def to_data(self) -> dict[str, Any]:
        return {"kind": self.kind, "size": self.size, "overlap": self.overlap}

    def create_spans(self, page: Page) -> Iterator[Span]:
        from docmcp_lab.retrieval.text.splitting import split_sections, split_windows

        if self.kind == "by_window":
            return split_windows(page.markdown, self.size, self.overlap)
        return split_sections(page, self.size)


def by_heading(*, size: int = 1200) -> Chunker:
    """Chunks of up to about `size` characters of one section, which keep fences and tables well-formed."""
    return SizeChunker("by_heading", size)


def by_window(*, size: int = 1000, overlap: int = 0) -> Chunker:
    """Chunks of exactly `size` characters, whatever the page's structure."""
    return SizeChunker("by_window", size, overlap)
