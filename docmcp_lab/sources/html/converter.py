"""Renders a cleaned DOM tree as Markdown."""

import html
import re
from dataclasses import replace

import html_to_markdown
from selectolax.lexbor import LexborNode

from docmcp_lab.core.errors import SourceError
from docmcp_lab.sources.html.document import MAX_DEPTH, TOO_DEEP
from docmcp_lab.sources.html.lists import restore_item_numbers
from docmcp_lab.sources.html.nodes import (
    create_element,
)

# The converter merges a quote with the previous block unless a paragraph separates them.
_SPACER = "\U0010fffd"
_SPACER_LINE = re.compile(f"^[ >]*+{_SPACER}\n|{_SPACER}(?:<br>)?", re.MULTILINE)
_BLANK_LINES = re.compile(r"\n([ >]*+)\n(?:\1\n)+")
_LINE_WRAP = re.compile(r"\n[ \t\n]*")
_FORMULA = re.compile(
    r"\\\((?:[^<\\]|\\[^()<])*+\\\)|\\\[(?:[^<\\]|\\[^\[\]<])*+\\\]|\$[^$<\s][^$<]*+\$|\$\$[^$<]++\$\$"
    r"|\\begin\{(?:[^<\\]|\\(?!begin\{|end\{)[^<])*+\\end\{"
)
_TAG_OR_FORMULA = re.compile(rf"<[^>]*+>|{_FORMULA.pattern}")
# Inside a formula, private-use characters replace those that the converter would escape.
_MASK = {ord(character): 0x10FF00 + ord(character) for character in "\\[]<>&*_`"}
_UNMASK = {masked: code_point for code_point, masked in _MASK.items()}
_MASKED = re.compile("[\U0010ff00-\U0010ff7f]")
# Dots that only separated buttons or links that have been removed.
_DANGLING_SEPARATORS = re.compile(r"(?:^| )·(?: +·){0,5} *$", re.MULTILINE)
# Defaults are stated as enum members too, because the library converts a string again on every call.
_OPTIONS = html_to_markdown.ConversionOptions(
    bullets="-",
    br_in_tables=True,
    compact_tables=True,
    expand_abbreviations=False,
    extract_metadata=False,
    max_depth=MAX_DEPTH,
    preprocessing=html_to_markdown.PreprocessingOptions(enabled=False),
    hidden_content=html_to_markdown.HiddenContent.REACHABLE,
    highlight_style=html_to_markdown.HighlightStyle.NONE,
    inline_data_media=html_to_markdown.InlineDataMedia.ALT_TEXT_ONLY,
    code_block_style=html_to_markdown.CodeBlockStyle.BACKTICKS,
    heading_style=html_to_markdown.HeadingStyle.ATX,
    link_style=html_to_markdown.LinkStyle.INLINE,
    list_indent_type=html_to_markdown.ListIndentType.SPACES,
    newline_style=html_to_markdown.NewlineStyle.SPACES,
    output_format=html_to_markdown.OutputFormat.MARKDOWN,
    tier_strategy=html_to_markdown.TierStrategy.AUTO,
    url_escape_style=html_to_markdown.UrlEscapeStyle.ANGLE,
    whitespace_mode=html_to_markdown.WhitespaceMode.NORMALIZED,
)


def render_markdown(root: LexborNode, base_url: str) -> str:
    for quote in root.css("blockquote"):
        quote.insert_before(create_element(quote, "p", _SPACER), move=True)
    options = replace(_OPTIONS, base_url=base_url or None)
    source = _LINE_WRAP.sub(" ", root.inner_html or "")
    has_formula = ("\\" in source or "$" in source) and _FORMULA.search(source) is not None
    try:
        result = html_to_markdown.convert(
            _TAG_OR_FORMULA.sub(_mask_formula, source) if has_formula else source, options
        )
    except html_to_markdown.ConversionError as error:
        raise SourceError(f"its HTML could not be converted: {error}") from None
    if any("depth limit" in warning.message for warning in result.warnings):
        raise SourceError(TOO_DEEP)
    markdown = result.content or ""
    if "·" in markdown:
        markdown = _DANGLING_SEPARATORS.sub("", markdown)
    markdown = _BLANK_LINES.sub(r"\n\1\n", markdown).replace("<br> ", "<br>").replace("| <br>", "| ")
    markdown = restore_item_numbers(markdown)
    if has_formula:
        markdown = _MASKED.sub(lambda match: match[0].translate(_UNMASK), markdown)
    if _SPACER in markdown:
        markdown = _SPACER_LINE.sub("", markdown)
    # A thematic break at either end only separated the content from removed navigation.
    return markdown.strip().removeprefix("---\n").removesuffix("\n---").strip()


def _mask_formula(match: re.Match[str]) -> str:
    return match[0] if match[0].startswith("<") else html.unescape(match[0]).translate(_MASK)
