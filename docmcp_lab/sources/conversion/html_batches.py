"""Converts a set's HTML documents on all cores. They need nothing from their set but its template."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from docmcp_lab.core.errors import SourceError
from docmcp_lab.core.parallel import map_in_batches
from docmcp_lab.sources.conversion.context import DocumentInput, SetContext
from docmcp_lab.sources.conversion.converters import load_converter
from docmcp_lab.sources.conversion.document import Document, DocumentContext
from docmcp_lab.sources.source import SourceContent

if TYPE_CHECKING:
    from docmcp_lab.sources.html.template import Template

_BATCH_SIZE = 16


class _TemplateContext(DocumentContext):
    def __init__(self, template: Template) -> None:
        self._template = template

    def get_template(self) -> Template:
        return self._template


def convert_html_documents(
    documents: Iterable[DocumentInput], set_context: SetContext
) -> Iterator[SourceContent | None]:
    """Reads `documents` a little ahead. The result is None for one that raises a `SourceError`."""
    context = _TemplateContext(set_context.template)
    read_documents = (_read_document(document, context) for document in documents)
    yield from map_in_batches(_convert_document, read_documents, _BATCH_SIZE)


def _read_document(document: DocumentInput, context: DocumentContext) -> Document | None:
    with suppress(SourceError):
        return Document(document.name, document.read_bytes(), document.url, context)
    return None


def _convert_document(document: Document | None) -> SourceContent | None:
    with suppress(SourceError):
        return load_converter(".html")(document) if document else None
    return None
