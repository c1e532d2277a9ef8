"""Converts HTML documents to pages."""

import re
import tempfile
from collections.abc import Iterable, Iterator

from selectolax.lexbor import LexborHTMLParser, LexborNode

from docmcp_lab.core.errors import SourceError
from docmcp_lab.core.progress import track_progress
from docmcp_lab.core.records import Page, Problem
from docmcp_lab.sources.html.admonitions import quote_admonitions
from docmcp_lab.sources.html.code import CodeBlocks
from docmcp_lab.sources.html.converter import render_markdown
from docmcp_lab.sources.html.document import (
    HtmlDocument,
    get_base_url,
    get_meta_content,
    get_refresh_target,
    parse_html,
)
from docmcp_lab.sources.html.generators import normalize_markup
from docmcp_lab.sources.html.headings import promote_definitions, record_anchors, write_anchors
from docmcp_lab.sources.html.inline import simplify_inline
from docmcp_lab.sources.html.lists import simplify_lists
from docmcp_lab.sources.html.main_content import find_content_root, remove_controls, remove_link_lists
from docmcp_lab.sources.html.nodes import get_text
from docmcp_lab.sources.html.tables import simplify_tables
from docmcp_lab.sources.html.tabs import flatten_tabs
from docmcp_lab.sources.html.template import Template, sample_documents
from docmcp_lab.sources.source import SKIPPED_TITLES

NO_TEXT = "it has no text"
_SPOOL_MEMORY_BYTES = 64_000_000
_TITLE_SEPARATOR = re.compile(r"$| [-–—|·:»]")
_GENERATED_INDEX = re.compile(
    r"(?:^|/)(?:genindex(?:-[^/]+)?|\w+-modindex|bookindex)(?:\.html|/|/index\.html)?$"
)


def convert_html_pages(documents: Iterable[HtmlDocument]) -> Iterator[Page | Problem]:
    """Each document's main content, or why it has none, in the order given.

    Boilerplate is learned from a sample of all the documents, so they are spooled to a temporary file.
    """
    with tempfile.SpooledTemporaryFile(_SPOOL_MEMORY_BYTES) as spool:
        entries = [
            (document.path, document.url, spool.tell(), spool.write(document.html.encode(errors="replace")))
            for document in documents
        ]

        def read_html(start: int, size: int) -> str:
            spool.seek(start)
            return spool.read(size).decode()

        sample_paths = set(sample_documents(path for path, *_ in entries))
        sample = [read_html(start, size) for path, _, start, size in entries if path in sample_paths]
        template = learn_template(sample)
        for path, url, start, size in track_progress(entries, "Extracting"):
            yield extract_page(HtmlDocument(path, read_html(start, size), url), template)


def learn_template(sample: list[str]) -> Template:
    """The boilerplate that repeats across `sample` after the controls are removed."""
    roots = []
    for html in sample:
        try:
            _, root = _parse_content(html)
        except SourceError:
            continue
        if root is not None:
            CodeBlocks().extract(root)
            remove_controls(root)
            roots.append(root)
    return Template.learn(roots)


def extract_page(
    document: HtmlDocument, template: Template, tree: LexborHTMLParser | None = None
) -> Page | Problem:
    """`tree` is the document if it is already parsed, and is modified."""
    try:
        tree, root = _parse_content(document.html, tree)
        if reason := _get_skip_reason(document, tree):
            return Problem("skipped", document.path, reason)
        base_url = get_base_url(tree, document.url)
        headings, markdown = _convert_content(root, template, base_url) if root else ([], "")
    except SourceError as error:
        return Problem("failed", document.path, str(error))
    if not markdown:
        return Problem("skipped", document.path, NO_TEXT)
    title = _select_title(tree, headings, markdown) or document.path
    # A title printed as plain text would become a chunk that matches queries but has no content.
    markdown = markdown.removeprefix(f"{title}\n\n")
    return Page(
        path=document.path,
        title=title,
        markdown=markdown + "\n",
        url=document.url,
        description=get_meta_content(tree, "description", "og:description"),
        keywords=tuple(filter(None, map(str.strip, get_meta_content(tree, "keywords").split(",")))),
        language=tree.root.attrs.sget("lang") or tree.root.attrs.sget("xml:lang") if tree.root else "",
    )


def convert_html_fragment(html: str) -> str:
    """The Markdown of HTML that is embedded in a document of another format."""
    _, root = _parse_content(html)
    return _convert_content(root, Template(), "")[1] if root else ""


def _parse_content(
    html: str, tree: LexborHTMLParser | None = None
) -> tuple[LexborHTMLParser, LexborNode | None]:
    tree = parse_html(html) if tree is None else tree
    normalize_markup(tree, html)
    return tree, find_content_root(tree)


def _get_skip_reason(document: HtmlDocument, tree: LexborHTMLParser) -> str:
    if target := get_refresh_target(tree):
        return f"it forwards to {target}"
    if _GENERATED_INDEX.search(document.path):
        return "it is a generated index"
    if tree.head and tree.head.css_first('link[rel=search][href="#"]'):
        return "it is the site's search page"
    is_print_page = re.search(r"(?:^|/)print(?:\.html)?$", document.path)
    if is_print_page and "noindex" in get_meta_content(tree, "robots"):
        return "it repeats other pages for printing"
    return ""


def _convert_content(
    root: LexborNode, template: Template, base_url: str
) -> tuple[list[tuple[str, str]], str]:
    code_blocks = CodeBlocks()
    # Highlighted code is most of a page's elements, so extracting it first speeds up every other step.
    code_blocks.extract(root)
    record_anchors(root)
    flatten_tabs(root)
    candidates = remove_controls(root)
    template.remove_from(root)
    remove_link_lists(candidates)
    simplify_lists(root)
    promote_definitions(root)
    quote_admonitions(root)
    simplify_inline(root)
    simplify_tables(root)
    headings = write_anchors(root)
    return headings, code_blocks.restore(render_markdown(root, base_url))


def _select_title(tree: LexborHTMLParser, headings: list[tuple[str, str]], markdown: str) -> str:
    """The page's own heading where it has one, because the title in the head also names the site."""
    tag = tree.css_first("title")
    head_title = get_text(tag) if tag else ""
    # Some manuals print the title as plain text, and use h1 for the sections below it.
    if head_title.startswith(SKIPPED_TITLES) or markdown.startswith(f"{head_title}\n"):
        return head_title
    matching_titles = (
        title
        for _, title in headings[:3]
        if head_title.startswith(title) and _TITLE_SEPARATOR.match(head_title, len(title))
    )
    h1_titles = (title for tag, title in headings if tag == "h1")
    return next(matching_titles, "") or next(h1_titles, "") or head_title
