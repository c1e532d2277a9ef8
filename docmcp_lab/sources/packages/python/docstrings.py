"""Converts a docstring in reStructuredText, Markdown or Google style to Markdown."""

import ast
import re
import textwrap
import warnings
from itertools import groupby

from docmcp_lab.core.text.markdown import format_code_block
from docmcp_lab.sources.formats.rst import convert_rst

_GOOGLE_SECTION = re.compile(
    r"^(?P<title>(?P<list>Args|Arguments|Attributes|Keyword Args|Parameters|Raises)"
    r"|Examples?|Notes?|Returns|See Also|Warnings?|Yields):\n(?P<body>(?:\n*+ [^\n]*+)++)",
    re.MULTILINE,
)
_FENCE = re.compile(r"^```", re.MULTILINE)
# A list item that starts with a bold or code term, a heading, or a link.
_MARKDOWN_SYNTAX = re.compile(r"^[-*] (?:\*\*|`)\w|^##+ \w|\]\(https?://", re.MULTILINE)
_RST_BLOCK_SYNTAX = re.compile(r"^(?:-{4,}$|\.\. \w|:param )", re.MULTILINE)
# A role, a literal, a reference, a literal block, a field, or a doctest, which Markdown would quote.
_OTHER_RST_SYNTAX = re.compile(r":\w+:`|``|`_|::|^ *(?::\w|>>> |={4,}$)", re.MULTILINE)
_PARAGRAPH = re.compile(r"(?s:^ *```.*?(?:^ *```|\Z))[^\n]*\n*|(?:^(?! *```).+\n?)+\n*|\n+", re.MULTILINE)
# In prose such as "int (optional)", a space precedes the parenthesis.
_CODE_SYNTAX = re.compile(r"\w\(|\S = |^(?:import|from|assert) ", re.MULTILINE)


def convert_docstring(docstring: str) -> str:
    is_markdown = _is_markdown(docstring)

    def format_section(section: re.Match[str]) -> str:
        body = textwrap.dedent(section["body"])
        if section["list"]:
            body = re.sub(r"^(?=[\w`]|\*+\w)", "- ", body, flags=re.MULTILINE)
        heading = f"## {section['title']}" if is_markdown else f"\n{section['title']}\n----"
        return f"{heading}\n\n{body}"

    text = _GOOGLE_SECTION.sub(format_section, docstring)
    # Indented text is already code in Markdown, and may be a literal block or a directive's body after `::`.
    text = _fence_code(text, include_indented=not is_markdown and "::" not in text)
    return (_close_last_fence(text) if is_markdown else convert_rst(text, top_level=2)).strip()


def _is_markdown(docstring: str) -> bool:
    if _RST_BLOCK_SYNTAX.search(docstring):
        return False
    has_only_markdown = _MARKDOWN_SYNTAX.search(docstring) and not _OTHER_RST_SYNTAX.search(docstring)
    return bool(has_only_markdown or _FENCE.search(docstring))


def _fence_code(text: str, *, include_indented: bool) -> str:
    """Fence each run of unmarked Python paragraphs, which would otherwise be reflowed and escaped."""

    def get_code_indent(paragraph: str) -> str | None:
        indent = paragraph.removesuffix(paragraph.lstrip(" "))
        return indent if (include_indented or not indent) and _is_python(paragraph) else None

    parts = []
    for indent, paragraphs in groupby(_PARAGRAPH.findall(text), get_code_indent):
        part = "".join(paragraphs)
        if indent is not None:
            part = (
                textwrap.indent(format_code_block(textwrap.dedent(part).strip(), "python"), indent) + "\n\n"
            )
        parts.append(part)
    return "".join(parts)


def _is_python(paragraph: str) -> bool:
    if not _CODE_SYNTAX.search(source := textwrap.dedent(paragraph)):
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(source).body
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return False
    # "name : tuple(int)" describes a parameter, and "- f(x)" is a list item.
    return bool(statements) and not any(
        isinstance(statement, ast.AnnAssign)
        or (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.UnaryOp | ast.Starred))
        for statement in statements
    )


def _close_last_fence(text: str) -> str:
    """An unmatched fence would turn the sections that follow on the page into code."""
    if len(_FENCE.findall(text)) % 2 == 0:
        return text
    return text.rstrip().removesuffix("\n```") if text.rstrip().endswith("\n```") else f"{text.rstrip()}\n```"
