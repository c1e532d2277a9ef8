"""Converters for Markdown, MDX, reStructuredText, AsciiDoc, plain text and notebooks."""

import posixpath
import re
from dataclasses import replace

from docmcp_lab.core.records import Problem
from docmcp_lab.sources.conversion.document import Document
from docmcp_lab.sources.conversion.llms_full import (
    is_llms_full,
    is_web_page,
    parse_link_titles,
    split_llms_full,
)
from docmcp_lab.sources.conversion.text_loss import measure_text_loss
from docmcp_lab.sources.formats.asciidoc import convert_asciidoc
from docmcp_lab.sources.formats.fences import mask_code_blocks
from docmcp_lab.sources.formats.front_matter import build_markdown_page, get_list_field
from docmcp_lab.sources.formats.mdx import convert_mdx
from docmcp_lab.sources.formats.notebook import convert_notebook
from docmcp_lab.sources.formats.rst import convert_rst
from docmcp_lab.sources.formats.rst.labels import Labels
from docmcp_lab.sources.limits import UnreadableFileError, check_page_size
from docmcp_lab.sources.source import EMPTY, SourceContent

_JSX = re.compile(r"^(?:import .* from [\"']|[ \t]*+</?[A-Z]\w*[\s>])", re.MULTILINE)
# Lines that produce no text: imports, exports, reStructuredText directives, labels and options.
_MARKUP_LINE = re.compile(r"^[ \t]*+(?:import |export |\.\. |:[\w-]++:(?!`)).*", re.MULTILINE)


def convert_markdown_file(document: Document) -> SourceContent:
    name, text = document.path.lower(), document.text
    if name.endswith(".txt") and is_web_page(text):
        raise UnreadableFileError("it is a web page saved as text; download it again, or rename it to .html")
    if name.endswith("llms-full.txt") or is_llms_full(text):
        return _split_pages(document)
    check_page_size(text)
    # Sites serve their MDX sources under the suffix .md.
    if document.url and _JSX.search(mask_code_blocks(text)):
        return convert_mdx_file(document)
    return build_page_content(document, text)


def convert_mdx_file(document: Document) -> SourceContent:
    check_page_size(document.text)
    return _build_measured_content(document, convert_mdx(document.text, include=document.read_include))


def convert_rst_file(document: Document) -> SourceContent:
    check_page_size(document.text)
    labels = Labels(document.context.get_label_target)
    markdown = convert_rst(document.text, path=document.path, labels=labels, include=document.read_include)
    return _build_measured_content(document, markdown)


def convert_asciidoc_file(document: Document) -> SourceContent:
    check_page_size(document.text)
    converted = convert_asciidoc(document.text, path=document.path, include=document.read_include)
    content, attributes = build_page_content(document, converted.markdown), converted.attributes
    content.pages = [
        replace(
            page,
            description=page.description or attributes.get("description", ""),
            keywords=page.keywords or get_list_field(attributes, "keywords"),
            language=page.language or attributes.get("lang", ""),
        )
        for page in content.pages
    ]
    reason = "the page includes it, but it is missing, excluded or outside the source"
    content.problems += [
        Problem("skipped", target, reason) for target in dict.fromkeys(converted.missing_includes)
    ]
    return content


def convert_notebook_file(document: Document) -> SourceContent:
    from docmcp_lab.sources.html.extract import convert_html_fragment

    markdown = document.text.strip() and convert_notebook(document.text, convert_html_fragment)
    return build_page_content(document, markdown)


def build_page_content(document: Document, markdown: str) -> SourceContent:
    """Wrap `markdown` as the only page of `document`."""
    if not markdown.strip():
        return SourceContent(problems=[Problem("skipped", document.path, EMPTY)])
    check_page_size(markdown)
    page = build_markdown_page(document.path, markdown)
    return SourceContent(pages=[replace(page, url=document.url or page.url)])


def _build_measured_content(document: Document, markdown: str) -> SourceContent:
    content = build_page_content(document, markdown)
    content.page_info[document.path] = measure_text_loss(_MARKUP_LINE.sub("", document.text), markdown)
    return content


def _split_pages(document: Document) -> SourceContent:
    name = posixpath.basename(document.path)
    llms_txt = document.read_include(name.replace("-full", "", 1)) if "-full" in name else None
    return split_llms_full(document.text, base_url=document.url, titles=parse_link_titles(llms_txt or ""))
