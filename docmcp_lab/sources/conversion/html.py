"""The converter for HTML documents."""

import re
from dataclasses import replace

from docmcp_lab.core.errors import SourceError
from docmcp_lab.core.records import Problem
from docmcp_lab.sources.conversion.document import Document
from docmcp_lab.sources.conversion.text_loss import measure_text_loss
from docmcp_lab.sources.html.document import HtmlDocument, get_meta_content, parse_html
from docmcp_lab.sources.html.extract import extract_page
from docmcp_lab.sources.source import SourceContent

_NOINDEX = re.compile(r"\b(?:noindex|none)\b", re.IGNORECASE)
# Their text is not expected in the page. Most link text outside a `nav` is navigation too.
_NON_CONTENT_TAGS = [
    "script",
    "style",
    "noscript",
    "template",
    "svg",
    "select",
    "nav",
    "header",
    "footer",
    "a",
]


def convert_html_file(document: Document) -> SourceContent:
    html_document = HtmlDocument(document.path, document.text, document.url)
    try:
        tree = parse_html(document.text)
    except SourceError as error:
        return SourceContent(problems=[Problem("failed", document.path, str(error))])
    # Extraction modifies its tree, and copying one takes a fifth of the time of parsing it.
    original_tree = tree.clone()
    result = extract_page(html_document, document.context.get_template(), tree)
    if isinstance(result, Problem):
        return SourceContent(problems=[result])
    is_noindex = bool(_NOINDEX.search(get_meta_content(original_tree, "robots")))
    original_tree.strip_tags(_NON_CONTENT_TAGS)
    source_text = original_tree.body.text(separator=" ") if original_tree.body else ""
    info = measure_text_loss(source_text, f"{result.title} {result.markdown}")
    return SourceContent(pages=[result], page_info={result.path: replace(info, is_noindex=is_noindex)})
