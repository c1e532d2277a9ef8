"""Lightweight DITA: topics written in Markdown (MDITA) or in HTML (HDITA)."""

import re

from lxml import etree

from docmcp_lab.core.records import Page, Problem
from docmcp_lab.sources.dita.filters import is_excluded
from docmcp_lab.sources.dita.project import KeyScope, Location
from docmcp_lab.sources.dita.topics import Resolver
from docmcp_lab.sources.formats.front_matter import build_markdown_page
from docmcp_lab.sources.html.document import HtmlDocument, parse_html
from docmcp_lab.sources.html.extract import extract_page
from docmcp_lab.sources.html.nodes import detach_node, get_text
from docmcp_lab.sources.html.template import Template
from docmcp_lab.sources.limits import UnreadableFileError, read_text

_MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdita")
LIGHTWEIGHT_SUFFIXES = (*_MARKDOWN_SUFFIXES, ".html", ".htm", ".hdita")


def convert_lightweight_topic(file: str, resolver: Resolver, scope: KeyScope) -> Page:
    text = read_text(resolver.project.files.paths_by_name[file])
    if file.lower().endswith(_MARKDOWN_SUFFIXES):
        return build_markdown_page(resolver.path, text)
    tree = parse_html(text)
    for node in tree.css("[data-props], [data-keyref]"):
        # The element's DITA attributes, on an XML element that the filters and the resolver can read.
        attributes = {
            name: re.sub("[\0-\x1f]", " ", node.attrs.sget(f"data-{name}")) for name in ("props", "keyref")
        }
        location = Location(etree.Element("ph", attributes), file, scope)
        if is_excluded(location, resolver.filters):
            detach_node(node)
        elif attributes["keyref"] and not get_text(node):
            node.insert_child(resolver.find_text(location, "."))
    page = extract_page(HtmlDocument(resolver.path, tree.html or ""), Template())
    if isinstance(page, Problem):
        raise UnreadableFileError(page.reason)
    return page
