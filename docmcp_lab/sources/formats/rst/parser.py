"""A line-based parser of reStructuredText's block structure."""

import re
from functools import partial

from docmcp_lab.core.text.markdown import format_code_block
from docmcp_lab.sources.formats.includes import ReadInclude, limit_includes
from docmcp_lab.sources.formats.rst.directives import Directive, render_directive
from docmcp_lab.sources.formats.rst.inline import LinkFormatter, convert_inline
from docmcp_lab.sources.formats.rst.labels import Labels
from docmcp_lab.sources.formats.rst.tables import TABLE_PARSERS
from docmcp_lab.sources.formats.writing import escape_block_syntax, format_list_item, format_pipe_table
from docmcp_lab.sources.limits import check_nesting

_ADORNMENT = re.compile(r"([!-/:-@\[-`{-~])\1*+")
_DIRECTIVE = re.compile(r"\.\. +([\w:.+-]+?) ?::(?: +(.*)|$)")
_FOOTNOTE = re.compile(r"\.\. +(\[[^\]]+\]) *(.*)")
_ITEM = re.compile(r"([-*+•]|\(?(?:\d{1,9}|#)[.)])(?: +|$)")
_FIELD = re.compile(r":([^:`\s][^:`]*):(?: +(.*)|$)")
_TARGET = re.compile(r"^ *\.\. _`?([^:`\n]+)`?:(?: +|\n +)(\S{1,500})$", re.MULTILINE)
_SUBSTITUTION = re.compile(r"^ *\.\. (\|[^|\n]+\|) +(\w+):: *(.*)", re.MULTILINE)

# A block's Markdown, and the index of the line after the block.
_ParsedBlock = tuple[str, int]


def convert_rst(
    rst: str,
    *,
    path: str = "",
    labels: Labels | None = None,
    include: ReadInclude | None = None,
    top_level: int = 1,
) -> str:
    """`labels` are those of the whole set. `include` returns the text of an included file."""
    format_link = partial((labels or Labels()).format_link, origin=path)
    markdown = _Parser(format_link, limit_includes(include), top_level).convert_document(rst)
    return f"{markdown}\n" if markdown else ""


def _read_indented_block(lines: list[str], start: int) -> tuple[list[str], int]:
    """The block of indented lines from `start`, dedented, and the index of the next line."""
    end = start
    while end < len(lines) and (not lines[end] or lines[end].startswith(" ")):
        end += 1
    return _dedent_lines(lines[start:end]), end


def _dedent_lines(lines: list[str]) -> list[str]:
    indent = min((len(line) - len(line.lstrip(" ")) for line in lines if line), default=0)
    return [line[indent:] for line in lines]


class _Parser:
    def __init__(self, format_link: LinkFormatter, include: ReadInclude, top_level: int) -> None:
        self._format_link, self._include, self._top_level = format_link, include, top_level
        self._definitions: dict[str, str] = {}
        self._heading_styles: list[str] = []
        self._depth = 0
        self.language = ""
        self.module = ""

    def convert_document(self, rst: str) -> str:
        lines = [line.rstrip() for line in rst.expandtabs().splitlines()]
        if ".. " in rst:
            text = "\n".join(lines)
            self._definitions |= {
                f"_{name.lower()}": url for name, url in _TARGET.findall(text) if url[-1] != "_"
            }
            for name, kind, value in _SUBSTITUTION.findall(text):
                self._definitions[name.lower()] = value if kind == "replace" else ""
        return self.convert_blocks(lines)

    def read_include(self, target: str) -> str | None:
        return self._include(target)

    def convert_inline(self, text: str) -> str:
        return convert_inline(text, self._definitions, self._format_link)

    def convert_blocks(self, lines: list[str]) -> str:
        self._depth += 1
        check_nesting(self._depth)
        parts, index, in_list = [], 0, False
        while index < len(lines):
            if not lines[index]:
                index += 1
                continue
            part, index = self._parse_block(lines, index)
            if part:
                is_item = bool(_ITEM.match(part))
                parts += ["\n" if is_item and in_list else "\n\n", part]
                in_list = is_item and "\n\n" not in part
        self._depth -= 1
        return "".join(parts[1:])

    def convert_table(self, rows: list[list[str]]) -> str:
        return format_pipe_table([[self._convert_cell(cell) for cell in row] for row in rows])

    def _convert_cell(self, cell: str) -> str:
        markdown = self.convert_blocks(_dedent_lines([line.rstrip() for line in cell.split("\n")]))
        return re.sub(r"```+\w*\n|\n *+```+", "`", markdown)

    def _parse_block(self, lines: list[str], index: int) -> _ParsedBlock:
        line = lines[index]
        if line[0] == " ":
            quoted, end = _read_indented_block(lines, index)
            return self.convert_blocks(quoted), end
        if line == ".." or line.startswith((".. ", "__ ")):
            return self._parse_explicit_markup(lines, index)
        if heading := self._parse_heading(lines, index):
            return heading
        for border, parse_table in TABLE_PARSERS.items():
            if border.fullmatch(line):
                rows, end = parse_table(lines, index)
                source = "\n".join(lines[index:end])
                return self.convert_table(rows) if rows else format_code_block(source), end
        if item := _ITEM.match(line):
            return self._parse_list_item(lines, index, item)
        if field := _FIELD.fullmatch(line):
            rest, end = _read_indented_block(lines, index + 1)
            value = self.convert_blocks([field[2] or "", *rest])
            return value and format_list_item("-", f"**{field[1]}:** {value}"), end
        if len(line) >= 4 and _ADORNMENT.fullmatch(line):
            return "", index + 1
        if line.startswith("```"):  # Markdown's fences are common in docstrings.
            closing_indexes = (end for end in range(index + 1, len(lines)) if lines[end].startswith("```"))
            end = next(closing_indexes, len(lines))
            return format_code_block("\n".join(lines[index + 1 : end]), line.strip("` ")), end + 1
        return self._parse_paragraph(lines, index)

    def _parse_list_item(self, lines: list[str], index: int, marker: re.Match[str]) -> _ParsedBlock:
        first, width = lines[index][marker.end() :], marker.end()
        rest, end = _read_indented_block(lines, index + 1)
        next_lines = lines[index + 1 : end]
        continues_sentence = first[:1].isalnum() and not first.endswith("::") and next_lines and next_lines[0]
        if not continues_sentence and not any(line[:width].strip() for line in next_lines):
            rest = [line[width:] for line in next_lines]
        number = marker[1].strip("().").replace("#", "1")
        bullet = f"{number}." if number.isdigit() else "-"
        return format_list_item(bullet, self.convert_blocks([first, *rest])), end

    def _parse_heading(self, lines: list[str], index: int) -> _ParsedBlock | None:
        first, second, third = [*lines[index : index + 3], "", ""][:3]
        if first == third and second and len(first) >= 2 and _ADORNMENT.fullmatch(first) and first != "```":
            style, title, end = first[0] * 2, second.strip(), index + 3
        elif _ADORNMENT.fullmatch(second) and len(second) >= min(len(first), 4) and first[:3] != ">>>":
            style, title, end = second[0], first, index + 2
        else:
            return None
        if style not in self._heading_styles:
            self._heading_styles.append(style)
        level = min(self._top_level + self._heading_styles.index(style), 6)
        return f"{'#' * level} {self.convert_inline(title)}", end

    def _parse_explicit_markup(self, lines: list[str], index: int) -> _ParsedBlock:
        if lines[index] == ".." and not "".join(lines[index + 1 : index + 2]):
            return "", index + 1
        body, end = _read_indented_block(lines, index + 1)
        if directive := _DIRECTIVE.match(lines[index]):
            return render_directive(Directive.parse(directive[1], directive[2] or "", body), self), end
        if footnote := _FOOTNOTE.match(lines[index]):
            return f"{footnote[1]} {self.convert_blocks([footnote[2], *body])}", end
        return "", end

    def _parse_paragraph(self, lines: list[str], index: int) -> _ParsedBlock:
        is_doctest = lines[index].startswith(">>>")
        end = index + 1
        while end < len(lines) and lines[end] and (is_doctest or not _ends_paragraph(lines[end])):
            end += 1
        text = "\n".join(lines[index:end])
        if is_doctest:
            return format_code_block(text, "pycon"), end
        is_term = end == index + 1 and end < len(lines) and lines[end].startswith(" ")
        prose = self.convert_inline(text[:-1].removesuffix(" :").rstrip() if text.endswith("::") else text)
        prose = re.sub(r"^\|(?: +|$)", "", prose, flags=re.MULTILINE) if text.startswith("| ") else prose
        prose = escape_block_syntax(prose)
        if not text.endswith("::") and not is_term:
            return prose, end
        body, end = _read_indented_block(lines, end)
        if text.endswith("::"):
            code = "\n".join(body).strip("\n")
            parts = ["" if text == "::" else prose, code and format_code_block(code, self.language)]
            return "\n\n".join(filter(None, parts)), end
        return format_list_item("-", f"{prose}\n{self.convert_blocks(body)}".rstrip()), end


def _ends_paragraph(line: str) -> bool:
    return line.startswith((" ", ">>> ", "```")) or bool(_DIRECTIVE.match(line))
