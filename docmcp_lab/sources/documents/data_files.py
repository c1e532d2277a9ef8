"""Recognises the JSON, YAML and XML files that are documentation."""

import re

from docmcp_lab.core.records import Problem
from docmcp_lab.sources.conversion.converters import describe_unsupported_format
from docmcp_lab.sources.conversion.document import Document
from docmcp_lab.sources.source import SourceContent

_OPENAPI = re.compile(
    rb"""(?:^[\x80-\xff']{0,3}|")(?:openapi|swagger)["']?[ \t]*+:[\s\xc2\xa0]*+["']?[23]\.""", re.MULTILINE
)
_DOCBOOK = re.compile(rb"//DTD DocBook|docbook\.org/ns/docbook")


def convert_data_file(document: Document) -> SourceContent:
    """Any other file gives no pages and no problems."""
    # Without its zero bytes, the ASCII of a UTF-16 file matches too.
    data = document.data.replace(b"\0", b"")
    if _DOCBOOK.search(data) and data.lstrip(b"\xef\xbb\xbf\xff\xfe \r\n").startswith(b"<"):
        return SourceContent(
            problems=[Problem("skipped", document.path, describe_unsupported_format("DocBook"))]
        )
    if _OPENAPI.search(data):
        from docmcp_lab.sources.documents.openapi.reader import convert_openapi

        return convert_openapi(document)
    return SourceContent()
