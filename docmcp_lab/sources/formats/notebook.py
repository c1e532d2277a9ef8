"""Jupyter notebooks as Markdown: prose, code and short outputs."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

from docmcp_lab.core.text.markdown import format_code_block
from docmcp_lab.sources.formats.rst import convert_rst
from docmcp_lab.sources.limits import UnreadableFileError, parse_json

MAX_OUTPUT_LINES = 20
MAX_OUTPUT_WIDTH = 200

_EMBEDDED_DATA = re.compile(r"data:[\w/+.-]{1,60};base64,[\w+/=]*")
_OUTPUT_NOISE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[A-Za-z0-9+/]{200,}={0,2}")
# A repr that only names a type, unlike <Response [404]>.
_OPAQUE_REPR = re.compile(r"\[?<(?:[\w.]++(?: object)?>|Figure|Axes|[^\n]* at 0x)[^\n]*+")


_ConvertHtml = Callable[[str], str]


def convert_notebook(text: str, convert_html: _ConvertHtml = str) -> str:
    """`convert_html` returns the Markdown of a raw cell or an output that exists only as HTML."""
    notebook = parse_json(text)
    try:
        metadata = notebook.get("metadata", {})
        kernel_language = metadata.get("kernelspec", {}).get("language")
        language = metadata.get("language_info", {}).get("name") or kernel_language
        parts = [
            part
            for cell in notebook["cells"]
            for part in _convert_cell(cell, language or "python", convert_html)
        ]
    except (AttributeError, KeyError, TypeError) as error:
        raise UnreadableFileError("it is not a notebook of format 4; open and save it in Jupyter") from error
    return "".join(f"{part}\n\n" for part in parts)[:-1]


def _convert_cell(cell: dict[str, Any], language: str, convert_html: _ConvertHtml) -> Iterator[str]:
    source = _EMBEDDED_DATA.sub("", "".join(cell.get("source", ""))).strip("\n")
    if source.strip():
        yield (
            format_code_block(source, language)
            if cell["cell_type"] == "code"
            else _convert_prose(cell, source, convert_html)
        )
    outputs = [_read_output(output, convert_html) for output in cell.get("outputs", [])]
    for is_markdown, group in groupby(
        (output for output in outputs if output[1]), key=lambda output: output[0]
    ):
        texts = [text for _, text in group]
        if is_markdown:
            yield _EMBEDDED_DATA.sub("", "\n\n".join(texts))
        elif text := _truncate_output("\n".join(texts)):
            yield format_code_block(text, "text")


def _convert_prose(cell: dict[str, Any], source: str, convert_html: _ConvertHtml) -> str:
    """A raw cell may hold front matter, plain text, or markup of the type that its metadata names."""
    metadata = cell.get("metadata", {})
    mime_type = metadata.get("raw_mimetype") or metadata.get("format") or ""
    if mime_type in ("text/restructuredtext", "text/x-rst"):
        return convert_rst(source, top_level=2).rstrip()
    return convert_html(source) if mime_type == "text/html" else source


def _read_output(output: dict[str, Any], convert_html: _ConvertHtml) -> tuple[bool, str]:
    """Whether the output is Markdown, and its text."""
    if output.get("output_type") == "error":
        return False, f"{output['ename']}: {output['evalue']}"
    if output.get("name") == "stderr":  # Logs, warnings and progress bars.
        return False, ""
    data = output.get("data", {})
    if markdown := data.get("text/markdown") or data.get("text/latex"):
        return True, "".join(markdown).strip()
    text = "".join(output.get("text") or data.get("text/plain", "")).rstrip()
    if "text" in output or (text and not _OPAQUE_REPR.fullmatch(text)):
        return False, text
    if "application/json" in data:
        return False, json.dumps(data["application/json"], ensure_ascii=False, indent=1)
    return True, convert_html("".join(data["text/html"])) if "text/html" in data else ""


def _truncate_output(output: str) -> str:
    lines = output.split("\n", MAX_OUTPUT_LINES)
    visible_lines = [
        _OUTPUT_NOISE.sub("", line.rstrip().rpartition("\r")[2])[:MAX_OUTPUT_WIDTH]
        for line in lines[:MAX_OUTPUT_LINES]
    ]
    return "\n".join(visible_lines + ["..."] * (len(lines) > MAX_OUTPUT_LINES)).rstrip()
