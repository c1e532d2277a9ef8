"""A line-based parser of AsciiDoc's block structure."""

import re
import textwrap
from collections import deque
from dataclasses import dataclass

from docmcp_lab.core.text.markdown import FRONT_MATTER, format_code_block, slugify
from docmcp_lab.sources.formats.asciidoc.attributes import ATTRIBUTE_ENTRY, Attributes, parse_attribute_list
from docmcp_lab.sources.formats.asciidoc.inline import Sections, convert_inline, replace_character_references
from docmcp_lab.sources.formats.asciidoc.lists import ListItem, format_marker, parse_list_item
from docmcp_lab.sources.formats.asciidoc.preprocessor import (
    SECTION_TITLE,
    VERBATIM_DELIMITER,
    Preprocessor,
    split_lines,
)
from docmcp_lab.sources.formats.asciidoc.tables import convert_table
from docmcp_lab.sources.formats.includes import ReadInclude, limit_includes
from docmcp_lab.sources.formats.writing import (
    escape_block_syntax,
    format_code_span,
    format_list_item,
    join_blocks,
    prepend_label,
)
from docmcp_lab.sources.limits import check_nesting, check_page_size

_DELIMITER = re.compile(rf"{VERBATIM_DELIMITER.pattern}|={{4,}}+|\*{{4,}}+|_{{4,}}+|--|[|,:!]={{3,}}+")
_ATTRIBUTE_LINE = re.compile(r"""\[\[([^\[\],]++)(?:,.*)?\]\]|\[((?:[\w.#%{,"'].*)?)\]""")
_BLOCK_TITLE = re.compile(r"\.(\.?[^\s.].*)")
_BLOCK_MACRO = re.compile(r"(image|video|audio|toc)::([^\[]*+)\[(.*)\]")
_ADMONITIONS = ("NOTE", "TIP", "IMPORTANT", "WARNING", "CAUTION")
_VERBATIM_STYLES = ("source", "listing", "literal", "verse", "synopsis", "stem", "latexmath", "asciimath")
_INLINE_ANCHOR = re.compile(r"\[\[([^\[\],]++)[^\[\]]*+\]\]")

_Lines = deque[str]


@dataclass(frozen=True)
class ConvertedDocument:
    """`attributes` holds the document attributes' final values."""

    markdown: str
    attributes: dict[str, str]
    missing_includes: list[str]


def convert_asciidoc(text: str, *, path: str = "", include: ReadInclude | None = None) -> ConvertedDocument:
    """`path` is the page's path in its source. `include` returns the text of an included file."""
    front_matter = FRONT_MATTER.match(text)
    body_start = front_matter.end() if front_matter else 0
    preprocessor = Preprocessor(path, limit_includes(include))
    preprocessor.process(split_lines(text[body_start:]), path)
    check_page_size("\n".join(preprocessor.lines))
    attributes = Attributes(path)
    markdown = _Parser(attributes, _index_sections(preprocessor.lines)).convert_blocks(preprocessor.lines)
    markdown = join_blocks("\n".join(split_lines(text[:body_start])), markdown)
    return ConvertedDocument(markdown and f"{markdown}\n", attributes.values, preprocessor.missing_includes)


def _index_sections(lines: list[str]) -> Sections:
    """A cross reference names a section by its stated id, its generated id or its title."""
    sections: dict[str, tuple[str, str]] = {}
    for previous_line, line in zip(["", *lines], lines, strict=False):
        if heading := SECTION_TITLE.fullmatch(line):
            title = _INLINE_ANCHOR.sub("", heading[2])[:200].strip()
            slug = slugify(title)
            identifier = _parse_block_attributes(previous_line).get("id")
            generated_id = "_" + re.sub(r"[\W_]+", "_", title.lower()).strip("_")
            for name in (identifier or generated_id, title):
                sections.setdefault(name, (identifier or slug, title))
    return sections


def _parse_block_attributes(line: str) -> dict[str, str]:
    """The first positional attribute is the style, with the shorthands `#id`, `.role` and `%option`."""
    if not (match := _ATTRIBUTE_LINE.fullmatch(line)):
        return {}
    attributes = {"id": match[1]} if match[1] else parse_attribute_list(match[2])
    if identifier := re.search(r"#([^.%#]+)", attributes.get("1", "")):
        attributes["id"] = identifier[1]
    return attributes


class _Parser:
    def __init__(self, attributes: Attributes, sections: Sections) -> None:
        self._attributes, self._sections = attributes, sections
        self._depth = 0

    def convert_blocks(self, source_lines: list[str]) -> str:
        lines, blocks = deque(source_lines), []
        while lines:
            blocks.append(self._parse_block(lines, ()))
        return join_blocks(*blocks)

    def _convert_text(self, text: str) -> str:
        return convert_inline(self._attributes.substitute(text, skip_passthroughs=True), self._sections)

    def _parse_block(self, lines: _Lines, open_lists: tuple[str, ...]) -> str:
        """Consume one block, with the attribute lines and title above it."""
        attributes: dict[str, str] = {}
        title = ""
        while lines:
            line = lines[0]
            if entry := ATTRIBUTE_ENTRY.fullmatch(line):
                self._attributes.apply_entry(entry)
            elif _ATTRIBUTE_LINE.fullmatch(line):
                attributes |= _parse_block_attributes(self._attributes.substitute(line))
            elif block_title := _BLOCK_TITLE.fullmatch(line):
                title = f"**{self._convert_text(block_title[1]).replace('**', '')}**"
            elif line and not line.startswith("//"):
                break
            lines.popleft()
        style = re.split("[#.%]", attributes.get("1", ""))[0]
        self._depth += 1
        check_nesting(self._depth)
        markdown = self._parse_content(lines, style, attributes, open_lists) if lines else ""
        self._depth -= 1
        if style in _ADMONITIONS:
            return prepend_label(f"**{style.capitalize()}:**", join_blocks(title, markdown))
        attribution = ", ".join(filter(None, map(attributes.get, "23"))) if style == "quote" else ""
        return "" if style == "comment" else join_blocks(title, markdown, attribution and f"— {attribution}")

    def _parse_content(
        self, lines: _Lines, style: str, attributes: dict[str, str], open_lists: tuple[str, ...]
    ) -> str:
        line = lines[0]
        is_verbatim = style in _VERBATIM_STYLES
        if delimiter := _DELIMITER.fullmatch(line):
            return self._parse_delimited_block(lines, delimiter[1] or line, is_verbatim, attributes)
        if not is_verbatim and (item := parse_list_item(line)) and not SECTION_TITLE.fullmatch(line):
            return self._parse_list(lines, item.kind, attributes, open_lists)
        lines.popleft()
        if not is_verbatim and (heading := SECTION_TITLE.fullmatch(line)):
            return self._format_heading(len(heading[1]), heading[2], attributes)
        if macro := _BLOCK_MACRO.fullmatch(line):
            name = "image" if macro[1] == "image" else "link"
            return (
                ""
                if macro[1] == "toc"
                else self._convert_text(f"{name}:{macro[2].replace(' ', '%20')}[{macro[3]}]")
            )
        if line in ("'''", "<<<", "---", "***", "+"):
            return ""
        paragraph = [line, *_read_paragraph(lines, in_list=bool(open_lists), is_verbatim=is_verbatim)]
        if is_verbatim or (line[0] in " \t" and style != "normal"):
            return self._format_code(textwrap.dedent("\n".join(paragraph)), attributes)
        text = self._convert_paragraph(paragraph)
        label, _, rest = text.partition(": ")
        return f"**{label.capitalize()}:** {rest}" if label in _ADMONITIONS and rest else text

    def _convert_paragraph(self, lines: list[str]) -> str:
        text = "\n".join(line.lstrip() for line in lines if not line.startswith("//"))
        return escape_block_syntax(self._convert_text(text).strip())

    def _format_heading(self, level: int, source: str, attributes: dict[str, str]) -> str:
        title = self._convert_text(source.removesuffix(" " + "=" * level)).strip()
        anchor = attributes.get("id") or "".join(_INLINE_ANCHOR.findall(source)[:1])
        is_explicit = re.fullmatch(r"[^\s{}]+", anchor) and anchor != slugify(title)
        return f"{'#' * level} {title}" + (f" {{#{anchor}}}" if is_explicit else "")

    def _format_code(self, code: str, attributes: dict[str, str]) -> str:
        style = attributes.get("1", "")
        if re.search(r"(?<!-)\b(?:attributes|normal)", attributes.get("subs", "")) or style == "verse":
            code = replace_character_references(self._attributes.substitute(code))
        default_language = self._attributes.values.get("source-language", "") if style == "source" else ""
        language = (
            "" if style == "verse" else attributes.get("2") or attributes.get("language", default_language)
        )
        return code.strip() and format_code_block(code.strip("\n"), re.sub(r"[^\w+#.-]", "", language))

    def _parse_delimited_block(
        self, lines: _Lines, delimiter: str, is_verbatim: bool, attributes: dict[str, str]
    ) -> str:
        opening, content = lines.popleft(), []
        while lines and (line := lines.popleft()) != delimiter:
            content.append(line)
        if delimiter == "```":
            attributes = {"2": opening[3:].partition(",")[0], **attributes}
        if delimiter[1:2] == "=" and delimiter[0] != "=":
            return convert_table(delimiter, content, attributes, self._convert_cell)
        if delimiter[0] == "+" and not is_verbatim:  # Raw HTML.
            return escape_block_syntax(re.sub(r"<[^<>]*+>", "", "\n".join(content)).strip())
        if is_verbatim or VERBATIM_DELIMITER.fullmatch(delimiter):
            return self._format_code("\n".join(content), attributes)
        return self.convert_blocks(content)

    def _convert_cell(self, text: str, style: str) -> str:
        if style == "a":
            return self.convert_blocks(text.split("\n"))
        return format_code_span(text) if style in ("l", "m") and text else self._convert_text(text)

    def _parse_list(
        self, lines: _Lines, kind: str, attributes: dict[str, str], open_lists: tuple[str, ...]
    ) -> str:
        items: list[str] = []
        while lines and (item := parse_list_item(lines[0])) and item.kind == kind:
            lines.popleft()
            marker, label = format_marker(item, len(items), attributes)
            items.append(format_list_item(marker, label + self._parse_item(lines, item, (*open_lists, kind))))
        return "\n".join(items)

    def _parse_item(self, lines: _Lines, item: ListItem, open_lists: tuple[str, ...]) -> str:
        """The item's text, with the blocks and lists that are attached to it."""
        if item.term and not item.text:
            _skip_blank_lines(lines)
        text = self._convert_paragraph([item.text, *_read_paragraph(lines, in_list=True)])
        if item.term:
            term = self._convert_text(item.term).replace("**", "").strip()
            text = f"**{term}**\n{text}".rstrip()
        while True:
            follows_blank_line = _skip_blank_lines(lines)
            next_item = parse_list_item(lines[0]) if lines else None
            if not lines or (next_item and next_item.kind in open_lists) or SECTION_TITLE.fullmatch(lines[0]):
                return text
            if lines[0] == "+":
                # After a blank line, a continuation belongs to the enclosing list's item.
                if follows_blank_line and len(open_lists) > 1:
                    return text
                lines.popleft()
                _skip_blank_lines(lines)
                if lines and parse_list_item(lines[0]):
                    continue
            elif not next_item and lines[0][0] not in " \t":
                return text
            block = self._parse_block(lines, open_lists)
            text = (
                f"{text}\n{block}"
                if next_item and block.startswith(("- ", "1. "))
                else join_blocks(text, block)
            )


def _skip_blank_lines(lines: _Lines) -> bool:
    count = len(lines)
    while lines and not lines[0]:
        lines.popleft()
    return len(lines) < count


def _read_paragraph(lines: _Lines, *, in_list: bool, is_verbatim: bool = False) -> list[str]:
    paragraph: list[str] = []
    while lines and (line := lines[0]):
        starts_block = _DELIMITER.fullmatch(line) or _ATTRIBUTE_LINE.fullmatch(line)
        is_heading = not paragraph and in_list and SECTION_TITLE.fullmatch(line)
        if (in_list and line == "+") or (
            not is_verbatim and (starts_block or is_heading or (in_list and parse_list_item(line)))
        ):
            break
        paragraph.append(lines.popleft())
    return paragraph
