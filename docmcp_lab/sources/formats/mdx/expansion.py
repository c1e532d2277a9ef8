"""Inlines imported partials, and turns code that is passed to a component into a fenced block."""

import posixpath
import re
import textwrap

from docmcp_lab.core.text.markdown import FRONT_MATTER, format_code_block
from docmcp_lab.sources.formats.fences import mask_code_blocks, normalize_newlines
from docmcp_lab.sources.formats.includes import ReadInclude
from docmcp_lab.sources.formats.mdx.components import (
    ATTRIBUTES,
    STRING_LITERAL,
    parse_attributes,
    parse_string_literal,
)
from docmcp_lab.sources.formats.writing import format_code_span
from docmcp_lab.sources.limits import UnreadableFileError, check_nesting

_MAX_PROPERTY_CHARACTERS = 10_000
_IMPORT = re.compile(
    r"""^import\s+(\w+)\s*+(?:,\s*+\{[^{}]*+\}\s*+)?from\s+["']([^"'\n]+)["']""", re.MULTILINE
)
_RAW_IMPORT = re.compile(r"^!*raw-loader!|\?raw$")
_COMPONENT = re.compile(
    rf"`[^`\n]++`|<(?P<tag>[A-Z][\w.]*+|pre|code){ATTRIBUTES}"
    rf"(?:/>|>\s*+(?:<code[^<>]*+>\s*+)?(?:\{{\s*+(?:(?:String\.)?(?P<raw>raw)(?=`))?(?P<child>{STRING_LITERAL}|\w++)"
    r"\s*+\}\s*+)?(?:</code>\s*+)??</(?P=tag)>)"
)
_CODE_TAG = re.compile("^pre$|Code|Highlight|Prism|Snippet|Terminal")
_DATA_TAG = re.compile("Table|Props|Options|Params")


def expand_components(text: str, read_include: ReadInclude, stack: tuple[str, ...] = ("",)) -> str:
    """`stack` holds the paths of the partials that are being expanded, relative to the page."""
    check_nesting(len(stack))
    masked_text = mask_code_blocks(text)
    expander = _Expander(dict(_IMPORT.findall(masked_text)), read_include, stack)
    parts, position = [], 0
    for component in _COMPONENT.finditer(masked_text):
        if component["tag"] and "\0" not in component[0] and (markdown := expander.expand(component)):
            line_start = text[max(component.start() - 200, 0) : component.start()].rpartition("\n")[2]
            indent = line_start[: len(line_start) - len(line_start.lstrip())]
            is_block = "\n" in markdown
            before = "\n\n" + indent if is_block and line_start.strip() else ""
            parts += [text[position : component.start()], before, textwrap.indent(markdown, indent).lstrip()]
            parts.append("\n" * is_block)
            position = component.end()
    return "".join([*parts, text[position:]])


class _Expander:
    def __init__(self, imports: dict[str, str], read_include: ReadInclude, stack: tuple[str, ...]) -> None:
        self._imports, self._read_include, self._stack = imports, read_include, stack

    def expand(self, component: re.Match[str]) -> str:
        """The Markdown that replaces `component`, or "" to leave it as it is."""
        tag, child = component["tag"], component["child"] or ""
        attributes = parse_attributes(component["attributes"])
        if tag == "Snippet" and "file" in attributes:
            return self._expand_partial(f"/snippets/{attributes['file']}", attributes)
        if self._imports.get(tag, "").endswith((".md", ".mdx")):
            return self._expand_partial(self._imports[tag], attributes)
        code = attributes.get("code", "")
        if variable := re.fullmatch(r"\{(\w+)\}", f"{{{child}}}" if child else code):
            specifier = self._imports.get(variable[1], "")
            code = self._read(_RAW_IMPORT.sub("", specifier))[1] if _RAW_IMPORT.search(specifier) else ""
        elif child:
            code = child[1:-1] if component["raw"] else parse_string_literal(child)
        if code and tag == "code":
            return format_code_span(code)
        if code and (not child or _CODE_TAG.search(tag) or "\n" in code):
            language = re.search(r"""\blang(?:uage)?(?:=["']|-)([\w+#-]+)""", component[0].partition("{`")[0])
            block = format_code_block(
                textwrap.dedent(code).strip("\n").rstrip(), language[1] if language else ""
            )
            return f"**{attributes['title']}**\n\n{block}" if "title" in attributes else block
        literals = [value[1:-1].strip() for value in attributes.values() if value.startswith(("{{", "{["))]
        return format_code_block("\n".join(literals), "js") if literals and _DATA_TAG.search(tag) else ""

    def _expand_partial(self, specifier: str, properties: dict[str, str]) -> str:
        path, text = self._read(specifier)
        if path in self._stack:
            return ""
        front_matter = FRONT_MATTER.match(text)
        parts = re.split(r"(\{(?:props\.)?\w+\})", text[front_matter.end() if front_matter else 0 :])
        values = {
            f"{{{prefix}{name}}}": value for name, value in properties.items() for prefix in ("", "props.")
        }
        parts = [values.get(part, part) for part in parts]
        if sum(map(len, parts)) > len(text) + _MAX_PROPERTY_CHARACTERS:
            raise UnreadableFileError(
                f"the properties of {path} expand to over {_MAX_PROPERTY_CHARACTERS:,} characters"
            )
        return expand_components("".join(parts), self._read_include, (*self._stack, path)).strip()

    def _read(self, specifier: str) -> tuple[str, str]:
        """The path and text of an imported file. The text is empty if the file cannot be included."""
        if specifier.startswith("."):
            paths = [posixpath.normpath(posixpath.join(posixpath.dirname(self._stack[-1]), specifier))]
        else:
            # An alias such as @site/ names a directory that may lie above the source's.
            segments = specifier.split("/")[1:]
            paths = ["/" + "/".join(segments[start:]) for start in range(min(len(segments), 4))]
        texts = ((path, self._read_include(path)) for path in paths)
        return next(((path, normalize_newlines(text)) for path, text in texts if text), ("", ""))
