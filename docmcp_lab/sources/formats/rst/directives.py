"""Renders reStructuredText directives. An unknown one keeps its argument and its body."""

import csv
import re
import textwrap
from dataclasses import dataclass
from typing import Protocol

from docmcp_lab.core.text.markdown import format_code_block
from docmcp_lab.sources.formats.rst.inline import split_target
from docmcp_lab.sources.formats.writing import format_code_span, join_blocks, prepend_label
from docmcp_lab.sources.limits import UnreadableFileError


def _split_names(names: str) -> frozenset[str]:
    return frozenset(names.split())


_HIDDEN = _split_names(
    "contents default-domain default-role index meta raw role sectnum tabularcolumns testsetup testcleanup"
)
_CODE = _split_names("code code-block code-tab sourcecode parsed-literal productionlist graphviz mermaid")
_CODE_LANGUAGES = {
    **dict.fromkeys(("testcode", "ipython", "jupyter-execute", "plot"), "python"),
    "doctest": "pycon",
    "testoutput": "text",
    "math": "math",
}
_LAYOUT = _split_names("container div grid grid-item hlist ifconfig only rst-class tab-set figure image")
_ADMONITIONS = _split_names("attention caution danger error hint important note seealso tip todo warning")
_VERSIONS = {
    "versionadded": "Added in version",
    "versionchanged": "Changed in version",
    "versionremoved": "Removed in version",
    "deprecated": "Deprecated since version",
}
_OBJECTS = _split_names(
    "attribute class classmethod click cmdoption confval data decorator describe envvar exception function "
    "method object option property setting staticmethod"
)
_BADGE_URL = re.compile(r"https?://\S*(?:badge|shields\.io/)")
_OPTION = re.compile(r":([\w -]+):(?: +(.*)|$)")


class DocumentParser(Protocol):
    """The parser state and methods that directives use."""

    language: str
    module: str

    def convert_inline(self, text: str) -> str: ...
    def convert_blocks(self, lines: list[str]) -> str: ...
    def convert_table(self, rows: list[list[str]]) -> str: ...
    def convert_document(self, rst: str) -> str: ...
    def read_include(self, target: str) -> str | None: ...


@dataclass(frozen=True)
class Directive:
    name: str
    argument: str
    options: dict[str, str]
    body: list[str]

    @classmethod
    def parse(cls, name: str, argument: str, lines: list[str]) -> Directive:
        """`lines` is the indented block below the directive's first line."""
        options: dict[str, str] = {}
        body: list[str] = []
        for index, line in enumerate(lines):
            if option := _OPTION.fullmatch(line):
                options[option[1]] = option[2] or ""
            elif not line or (options and line[0] != " "):
                body += lines[index:]
                break
            elif options:
                options[next(reversed(options))] += f" {line.strip()}"
            else:
                body.append(line)
        return cls(name.lower(), argument, options, body)

    @property
    def text(self) -> str:
        return textwrap.dedent("\n".join(self.body)).strip("\n")


def render_directive(directive: Directive, parser: DocumentParser) -> str:
    name, argument, body = directive.name.removeprefix("py:"), directive.argument, directive.body
    caption = parser.convert_inline(directive.options.get("caption", ""))
    if name in _HIDDEN:
        return ""
    if name == "highlight":
        parser.language = argument
        return ""
    if name in ("module", "currentmodule"):
        parser.module = "" if argument == "None" else argument
        synopsis = parser.convert_inline(directive.options.get("synopsis", ""))
        return join_blocks(synopsis, parser.convert_blocks(body))
    if name in _CODE:
        language = argument.partition(" ")[0]
        return join_blocks(caption, directive.text and format_code_block(directive.text, language))
    if name in _CODE_LANGUAGES:
        code = join_blocks(argument if name == "math" else "", directive.text)
        return code and format_code_block(code, _CODE_LANGUAGES[name])
    if name in ("include", "literalinclude"):
        return join_blocks(caption, _render_include(directive, parser))
    if name in ("list-table", "csv-table"):
        rows = _parse_list_table(directive.text) if name == "list-table" else _parse_csv_table(directive)
        return join_blocks(parser.convert_inline(argument), parser.convert_table(rows))
    if name == "toctree":
        entries = [split_target(line) for line in body if line]
        links = (f"- [{label or target}]({_get_document_path(target)})" for label, target in entries)
        return join_blocks(caption, "\n".join(links))
    if name == "autosummary":
        return "\n".join(f"- {_format_qualified_name(line.strip(), parser)}" for line in body if line)
    if name in _ADMONITIONS:
        label = "See also" if name == "seealso" else name.title()
        markdown = prepend_label(f"**{label}:**", parser.convert_blocks([argument, *body]))
        # Only a block quote shows where an admonition of several blocks ends.
        return _quote_blocks(markdown) if "\n\n" in markdown else markdown
    if name == "admonition":
        kinds = [kind for kind in directive.options.get("class", "").split() if kind in _ADMONITIONS]
        title = ": ".join([*map(str.title, kinds[:1]), parser.convert_inline(argument)])
        return _quote_blocks(join_blocks(title and f"**{title}**", parser.convert_blocks(body)))
    if name in _VERSIONS:
        version, _, text = argument.partition(" ")
        return prepend_label(f"*{_VERSIONS[name]} {version}.*", parser.convert_blocks([text, *body]))
    if name == "image" and _BADGE_URL.match(argument):
        return ""
    if name in _LAYOUT:
        return join_blocks(directive.options.get("alt", ""), parser.convert_blocks(body))
    if name in _OBJECTS or name.startswith("auto") or ":" in name:
        in_module = name in ("class", "function", "exception", "data") or name.startswith("auto")
        qualify = in_module and name != "automodule"
        signature = _format_qualified_name(argument, parser) if qualify else format_code_span(argument)
        command = directive.options.get("prog", "")
        labels = (command and format_code_span(command), argument and signature)
        return join_blocks(*labels, parser.convert_blocks(body))
    return join_blocks(argument and f"**{parser.convert_inline(argument)}**", parser.convert_blocks(body))


def _quote_blocks(markdown: str) -> str:
    return "\n".join(f"> {line}".rstrip() for line in markdown.split("\n"))


def _get_document_path(target: str) -> str:
    return target if "://" in target or "." in target.rpartition("/")[2] else f"{target}.rst"


def _format_qualified_name(name: str, parser: DocumentParser) -> str:
    name = name.lstrip("~")
    is_relative = parser.module and name.partition(".")[0] != parser.module.partition(".")[0]
    return format_code_span(f"{parser.module}.{name}" if is_relative else name)


def _render_include(directive: Directive, parser: DocumentParser) -> str:
    options, is_code = directive.options, directive.name == "literalinclude"
    text = parser.read_include(directive.argument)
    if text is None:
        return f"See {format_code_span(directive.argument)}." if is_code else ""
    lines = text.splitlines()
    if name := options.get("pyobject", "").rpartition(".")[2]:
        definition = re.search(
            rf"^( *+)(?:async def|def|class) {re.escape(name)}\b.*(?:\n++\1[ )].*)*", text, re.MULTILINE
        )
        lines = definition[0].splitlines() if definition else lines
    for option, offset in (("start-after", 1), ("start-at", 0), ("end-before", 0), ("end-at", 1)):
        boundaries = [index + offset for index, line in enumerate(lines) if options.get(option, "\0") in line]
        if boundaries:
            lines = lines[boundaries[0] :] if option.startswith("start") else lines[: boundaries[0]]
    if spans := re.findall(r"(\d{1,9})(-?)(\d{0,9})", options.get("lines", ""))[:100]:
        ranges = [(int(first), int(last or (len(lines) if dash else first))) for first, dash, last in spans]
        lines = [line for first, last in ranges for line in lines[first - 1 : last]]
    text = "\n".join(lines)
    if is_code or options.keys() & {"literal", "code"}:
        return format_code_block(textwrap.dedent(text).strip("\n"), options.get("language", ""))
    return parser.convert_document(text)


def _parse_list_table(text: str) -> list[list[str]]:
    def split_items(block: str) -> list[str]:
        parts = re.split(r"^[-*+](?= |$)", block, flags=re.MULTILINE)[1:]
        return [textwrap.dedent(f" {part}") for part in parts]

    return [split_items(row) for row in split_items(text)]


def _parse_csv_table(directive: Directive) -> list[list[str]]:
    lines = [directive.options.get("header", ""), *directive.text.split("\n")]
    delimiter = directive.options.get("delim", "")
    try:
        rows = csv.reader(
            (f"{line}\n" for line in lines),
            delimiter=delimiter if len(delimiter) == 1 else ",",
            skipinitialspace=True,
        )
        return [row for row in rows if row]
    except (csv.Error, ValueError) as error:
        raise UnreadableFileError(f"one of its csv-tables is malformed ({error})") from error
