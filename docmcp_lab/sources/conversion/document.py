"""The input of a converter."""

import posixpath
import unicodedata
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from docmcp_lab.sources.limits import UnreadableFileError, decode_file
from docmcp_lab.sources.pages import remove_embedded_data

if TYPE_CHECKING:
    from docmcp_lab.sources.html.template import Template


class DocumentContext:
    """What a document may use from the rest of its set. This base class represents an empty set."""

    def read_file(self, name: str) -> bytes | None:
        """Return the content of the file `name`, or None if it is excluded or not in the source."""
        return None

    def get_label_target(self, label: str) -> tuple[str, str] | None:
        """Return the path and the section title that a Sphinx label refers to."""
        return None

    def get_template(self) -> Template:
        """Return the boilerplate that the set's HTML documents share."""
        from docmcp_lab.sources.html.template import Template

        return Template()


@dataclass(frozen=True)
class Document:
    """One file or HTTP response. With a `url`, relative links become absolute.

    A converter must read other files only through `context`, which records them as dependencies.
    """

    path: str
    data: bytes = field(repr=False)
    url: str = ""
    context: DocumentContext = field(default_factory=DocumentContext, repr=False)

    @cached_property
    def text(self) -> str:
        return remove_embedded_data(decode_file(self.data))

    def read_include(self, target: str) -> str | None:
        """Return the text of `target`, relative to this document or, with a leading slash, to the set."""
        directory = "" if target.startswith("/") else posixpath.dirname(self.path)
        name = posixpath.normpath(posixpath.join(directory, target.lstrip("/")))
        data = self.context.read_file(unicodedata.normalize("NFC", name))
        try:
            return None if data is None else decode_file(data)
        except UnreadableFileError:
            return None
