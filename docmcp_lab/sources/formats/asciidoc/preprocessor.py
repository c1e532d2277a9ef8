"""Resolves includes and conditionals, removes comment blocks, and normalizes section titles."""

import operator
import posixpath
import re
import textwrap
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from docmcp_lab.sources.formats.asciidoc.attributes import ATTRIBUTE_ENTRY, Attributes, parse_attribute_list
from docmcp_lab.sources.formats.includes import ReadInclude
from docmcp_lab.sources.limits import check_nesting

SECTION_TITLE = re.compile(r"(={1,6}+|#{1,6}+)[ \t]++(\S.*)")
VERBATIM_DELIMITER = re.compile(r"-{4,}+|\.{4,}+|\+{4,}+|/{4,}+|(```)[^`]*+")

_DIRECTIVE = re.compile(r"(\\)?(include|ifdef|ifndef|ifeval|endif)::([^\[]*+)\[(.*)\]")
_MAX_ENTRY_CHARACTERS = 10_000
_UNDERLINE_LEVELS = {"=": 1, "-": 2, "~": 3, "^": 4, "+": 5}
_TAG_MARKER = re.compile(r"\b(tag|end)::([\w.-]++)\[\]")
_ANTORA_RESOURCE = re.compile(r"(?:([\w.-]+):)?(partial|example|page)\$/?(.+)")
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}


class Preprocessor:
    """`lines` receives the result, and `missing_includes` the targets that could not be read."""

    def __init__(self, path: str, read_include: ReadInclude) -> None:
        self.lines: list[str] = []
        self.missing_includes: list[str] = []
        self._path, self._read_include = path, read_include
        self._attributes = Attributes(path)
        self._conditions: list[bool] = []
        self._open_delimiter = ""
        self._open_examples: list[str] = []
        self._level_offset = 0

    def process(self, lines: list[str], path: str, depth: int = 0) -> None:
        check_nesting(depth)
        for line in lines:
            directive = None if self._open_delimiter.startswith("/") else _DIRECTIVE.fullmatch(line)
            is_active = not self._conditions or self._conditions[-1]
            if directive is None or directive[1]:
                if is_active:
                    self._add_line(line[1:] if directive else line)
                continue
            _, name, target, content = directive.groups()
            if name == "endif":
                del self._conditions[-1:]
            elif name == "include":
                if is_active:
                    self._include(self._attributes.substitute(target), content, path, depth + 1)
            elif name == "ifeval" or not content:
                self._conditions.append(is_active and self._evaluate(name, target, content))
            elif is_active and self._evaluate(name, target, content):
                self.process([content], path, depth + 1)

    def _evaluate(self, name: str, target: str, expression: str) -> bool:
        if name != "ifeval":
            is_defined = (part in self._attributes.values for part in re.split("[,+]", target.lower()))
            return (all(is_defined) if "+" in target else any(is_defined)) == (name == "ifdef")
        parts = re.split(r"(==|!=|<=|>=|<|>)", expression, maxsplit=1)
        with suppress(TypeError, ValueError):  # A malformed expression is false.
            left, comparison, right = parts
            return _COMPARISONS[comparison](self._parse_operand(left), self._parse_operand(right))
        return False

    def _parse_operand(self, operand: str) -> str | float:
        value = re.sub(r"\{[\w-]++\}", "", self._attributes.substitute(operand.strip()))
        if value[:1] in ('"', "'"):
            return value[1:-1]
        return float(value) if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", value) else value

    def _add_line(self, line: str) -> None:
        if self._open_delimiter:
            if not self._open_delimiter.startswith("/"):
                self.lines.append(line)
            if line == self._open_delimiter:
                self._open_delimiter = ""
            return
        if self._open_examples[-1:] == [line]:
            self._open_examples.pop()
        elif self._is_underline(line):
            line = f"{'=' * _UNDERLINE_LEVELS[line[0]]} {self.lines.pop()}"
        elif line.startswith("====") and not line.strip("="):
            self._open_examples.append(line)
        elif self.lines and self.lines[-1].endswith(" \\") and ATTRIBUTE_ENTRY.match(self.lines[-1]):
            line = self.lines.pop()[:-1][:_MAX_ENTRY_CHARACTERS] + line.lstrip()
        if delimiter := VERBATIM_DELIMITER.fullmatch(line):
            self._open_delimiter = delimiter[1] or line
            line = "" if line.startswith("/") else line
        elif title := SECTION_TITLE.fullmatch(line):
            level = min(max(len(title[1]) + self._level_offset, 1), 6)
            line = f"{'=' * level} {title[2]}" if self._starts_block(len(self.lines)) else line
        elif (entry := ATTRIBUTE_ENTRY.fullmatch(line)) and not line.endswith(" \\"):
            self._attributes.apply_entry(entry)
            if entry["name"] == "leveloffset":
                self._set_level_offset(entry["value"] or "0")
        self.lines.append(line)

    def _is_underline(self, line: str) -> bool:
        """Whether `line` makes the previous line a section title, in the two-line syntax."""
        if len(line) < 2 or line[0] not in _UNDERLINE_LEVELS or line.strip(line[0]) or not self.lines:
            return False
        title = self.lines[-1]
        is_text = re.match(r"[^\s.\[/+=]", title) and any(map(str.isalnum, title))
        return bool(is_text) and abs(len(title) - len(line)) <= 1 and self._starts_block(len(self.lines) - 1)

    def _starts_block(self, index: int) -> bool:
        previous = self.lines[index - 1] if index else ""
        return not previous or previous[0] in "[:/=" or not any(map(str.isalnum, previous))

    def _set_level_offset(self, value: str) -> None:
        if re.fullmatch(r"[+-]?[0-9]", value):
            self._level_offset = int(value) + (self._level_offset if value[0] in "+-" else 0)

    def _include(self, target: str, attribute_list: str, parent_path: str, depth: int) -> None:
        options = parse_attribute_list(self._attributes.substitute(attribute_list))
        path = self._resolve_target(target, parent_path)
        text = None if "://" in target else self._read_include(f"/{path}")
        if text is None:
            if "optional" not in options.get("opts", ""):
                self.missing_includes.append(target)
                self._add_line(f"Not included: {target}")
            return
        lines = _select_lines(split_lines(text), options)
        if options.get("indent", "")[:2].isdecimal():
            dedented = textwrap.dedent("\n".join(lines))
            lines = textwrap.indent(dedented, " " * int(options["indent"][:2])).split("\n")
        level_offset = self._level_offset
        self._set_level_offset(options.get("leveloffset", ""))
        self.process(lines, path, depth)
        if "leveloffset" in options:
            self._level_offset = level_offset

    def _resolve_target(self, target: str, parent_path: str) -> str:
        """The path in the source. Antora's `module:family$file` names a file of the page's component."""
        directory = posixpath.dirname(parent_path)
        if resource := _ANTORA_RESOURCE.fullmatch(target):
            module, family, name = resource.groups()
            module_directory = f"/{self._path}".rpartition("/pages/")[0].lstrip("/")
            directory = posixpath.join(module_directory, f"../{module}" if module else "")
            target = f"{family}s/{name}"
        return posixpath.normpath(posixpath.join(directory, target)).lstrip("/")


def split_lines(text: str) -> list[str]:
    return [line.rstrip() for line in re.split(r"\r\n?|\n", text.removesuffix("\n").removesuffix("\r"))]


def _select_lines(lines: list[str], options: dict[str, str]) -> list[str]:
    """Apply an include's `lines`, `tag` or `tags` attribute."""
    if ranges := re.findall(r"([0-9]{1,9})(\.\.)?([0-9]{0,9})", options.get("lines", ""))[:100]:
        selected = [
            range(int(first), int(last or (len(lines) if dots else first)) + 1)
            for first, dots, last in ranges
        ]
        return [line for number, line in enumerate(lines, 1) if any(number in span for span in selected)]
    names = re.findall(r"[^;,\s]+", options.get("tag") or options.get("tags", ""))
    if not names:
        return lines
    selection = {name.lstrip("!"): not name.startswith("!") for name in names}
    # Untagged lines are selected by `**`, or by naming only tags to leave out.
    stack = [selection.get("**", not any(selection.values()))]
    selected_lines = []
    for line in lines:
        if not (marker := _TAG_MARKER.search(line)):
            selected_lines += [line] * stack[-1]
        elif marker[1] == "tag":
            is_inside_excluded = len(stack) > 1 and not stack[-1]
            stack.append(selection.get(marker[2], not is_inside_excluded and selection.get("*", stack[-1])))
        elif len(stack) > 1:
            stack.pop()
    return selected_lines
