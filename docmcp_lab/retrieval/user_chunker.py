"""The `chunker` decorator, which makes a chunker of a user's function."""

import threading
import uuid
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

from docmcp_lab.core.errors import StageError
from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.records import Page
from docmcp_lab.retrieval.definition import (
    Settings,
    StageDefinition,
    bind_settings,
    capture_definition,
    format_changed_settings,
)
from docmcp_lab.retrieval.text.chunkers import Chunker
from docmcp_lab.retrieval.text.plain_text import extract_plain_text
from docmcp_lab.retrieval.text.splitting import Span, list_section_starts
from docmcp_lab.retrieval.user_code.dependencies import FileDependencies

_dependencies_by_key: dict[str, FileDependencies] = {}
_lock = threading.Lock()


class FunctionChunker(Chunker):
    """`revision` identifies the state of the files that the function reads, if it reads any."""

    def __init__(self, definition: StageDefinition, settings: Settings, revision: str = "") -> None:
        self._definition = definition
        self._settings = bind_settings(definition, settings)
        self.source = definition.source
        # A function whose source cannot be captured may change unnoticed, so its chunks are never reused.
        self._code_key = compute_digest(
            definition.source or uuid.uuid4().hex, definition.name, self._settings
        )
        self._revision = revision
        self.key = self._code_key + revision

    def pin_files(self, get_page: Callable[[], Page | None], own_directories: Sequence[Path]) -> Chunker:
        """This chunker at the current `revision`. Its files are those it names or reads for one page."""
        with _lock:
            dependencies = _dependencies_by_key.get(self._code_key)
            if not dependencies or dependencies.has_changed():
                if (page := get_page()) is None:
                    return self
                # A function that memoizes what it has read does not open the file again.
                known_paths = list(dependencies.stamps) if dependencies else []
                if dependencies:
                    dependencies.unload_modules()
                dependencies = FileDependencies(self.source, self._settings.values(), own_directories)
                for path in known_paths:
                    dependencies.add_path(path)
                dependencies.record(lambda: self._call_function(page))
                _dependencies_by_key[self._code_key] = dependencies
        stamps = {str(path): stamp for path, stamp in dependencies.stamps.items()}
        revision = compute_digest(stamps) if stamps else ""
        return (
            self
            if revision == self._revision
            else FunctionChunker(self._definition, self._settings, revision)
        )

    def __repr__(self) -> str:
        return (
            f"{self._definition.name}({', '.join(format_changed_settings(self._definition, self._settings))})"
        )

    def to_data(self) -> dict[str, Any]:
        if self._definition.serialization_error:
            raise StageError(self._definition.serialization_error)
        data = {"name": self._definition.name, "settings": self._settings, "source": self.source.splitlines()}
        return data | ({"revision": self._revision} if self._revision else {})

    def create_spans(self, page: Page) -> Iterator[Span]:
        """Each text gets the heading path at its position in the page, or else that of the previous text."""
        sections, position = list_section_starts(page), 0
        for text in self._call_function(page):
            if (markdown := text.strip("\r\n").rstrip()) == "":
                continue
            position = max(position, page.markdown.find(markdown, position))
            section = sections[bisect_right(sections, position, key=lambda span: span.start) - 1]
            yield section._replace(start=position, markdown=markdown, body=extract_plain_text(markdown))

    def _call_function(self, page: Page) -> list[str]:
        output = self._definition.prepare(page, **self._settings)
        texts = list(output) if isinstance(output, Iterable) and not isinstance(output, str) else None
        if texts is None or not all(isinstance(text, str) for text in texts):
            raise StageError(
                f"The chunker {self._definition.name} returned {output!r:.80} for {page.id}. "
                "It must return a list of strings."
            )
        return texts


def chunker(split: Callable[..., Iterable[str]], /) -> Callable[..., Chunker]:
    """Make a chunker of `split(page, *, settings...)`, which returns the Markdown of the page's chunks.

    `my_chunker() >> pipeline` makes the pipeline's retrievers search those chunks.
    """

    @wraps(split)
    def create_chunker(**settings: Any) -> Chunker:
        return FunctionChunker(capture_definition(StageDefinition(split.__name__, split)), settings)

    return create_chunker
