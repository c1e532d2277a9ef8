"""Converts a JSDoc comment to Markdown."""

import re
from typing import NamedTuple

from docmcp_lab.core.text.markdown import format_code_block
from docmcp_lab.sources.formats.fences import mask_code_blocks
from docmcp_lab.sources.formats.writing import format_list_item

_TAG = re.compile(r"^ ?@(\w+)[ \t]*", re.MULTILINE)
_INLINE_LINK = re.compile(r"\{@link(?:code|plain)?\s+([^\s|}]+)[\s|]*([^}]*)\}")
_TYPE = r"(?:\{(?:[^{}]|\{[^{}]*\})*\}\s*)?"
_PARAMETER = re.compile(rf"{_TYPE}\[?([\w$.]+)(?:=([^\n]*?)\](?!\S)|\])?\s*(?:-\s+)?(.*)", re.DOTALL)
# Tags for compilers and bundlers, or that repeat the declaration.
_IGNORED_TAGS = {"class", "constructor", "function", "memberof", "module", "public", "static", "template"}


class JsDoc(NamedTuple):
    text: str = ""
    deprecation: str | None = None


def parse_jsdoc(comment: str) -> JsDoc:
    body = re.sub(r"(?m)^[ \t]*\* ?", "", comment.removeprefix("/**").removesuffix("*/")).strip()
    body = _INLINE_LINK.sub(_format_link, body)
    # A decorator in a code block is not a tag. A one-line comment may end with one.
    body = body if "\n" in body else re.sub(r" (?=@(?:deprecated|default)\b)", "\n", body)
    tags = list(_TAG.finditer(mask_code_blocks(body)))
    ends = [*(tag.start() for tag in tags), len(body)]
    notes, parameters, examples, deprecation = [body[: ends[0]].strip()], [], [], None
    for tag, end in zip(tags, ends[1:], strict=True):
        name, text = tag[1], body[tag.end() : end].strip()
        if name == "deprecated":
            deprecation = " ".join(text.split())
        elif name == "example":
            examples.append(text if "```" in text else format_code_block(text, "ts"))
        elif name in ("param", "property") and (parameter := _PARAMETER.match(text)):
            default = f" Default: `{parameter[2]}`." if parameter[2] else ""
            if description := f"{parameter[3]}{default}".strip():
                parameters.append(format_list_item("-", f"`{parameter[1]}`: {description}"))
        elif name in ("description", "remarks", "summary"):
            notes.append(text)
        elif name.lower() not in _IGNORED_TAGS and not name.startswith("_"):
            text = re.sub(rf"^{_TYPE}", "", text) if name in ("return", "returns") else text
            notes.append(f"{name.capitalize()}: {text}" if text else "")
    sections = {"Parameters": "\n".join(parameters), "Examples": "\n\n".join(examples)}
    notes += [f"## {title}\n\n{content}" for title, content in sections.items() if content]
    return JsDoc("\n\n".join(filter(None, notes)), deprecation)


def _format_link(link: re.Match[str]) -> str:
    target, label = link[1], link[2].strip()
    return f"[{label or target}]({target})" if "://" in target else label or f"`{target}`"
