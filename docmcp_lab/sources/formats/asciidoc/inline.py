"""AsciiDoc's inline formatting and macros as Markdown."""

import html
import re
from collections.abc import Mapping

from docmcp_lab.sources.formats.asciidoc.attributes import CHARACTER_ATTRIBUTES, PASSTHROUGH
from docmcp_lab.sources.formats.writing import format_code_span
from docmcp_lab.sources.limits import check_nesting

_BRACKETED = r"\[(?P<content>(?:[^\[\]\\]|\\.|\[[^\[\]]*+\])*+)\]"
_LEGACY_QUOTES = re.compile(r"(?<![\w`])``([^`']++)''|(?<![\w`])`([^`'\n]++)'(?!\w)(?![^`\n]*+`(?!\w))")
_MARKUP = re.compile(
    rf"(?P<escape>\\)?(?:{PASSTHROUGH}"
    r"""|(?P<quote>["'])`(?P<quoted>[^`]++)`(?P=quote)"""
    r"|(?:\[(?P<role>[.#]?[\w .#-]{1,100}+)\])?"
    r"(?:(?P<double>\*\*|__|``|##)(?P<inner>\S[\s\S]{0,500}?)(?P=double)"
    r"|(?<![\w;:}])(?P<single>[*_`#])(?P<text>\S|\S[\s\S]{0,500}?\S)(?P=single)(?!\w))"
    r"|<<(?P<reference>[\w#/.:][^<>,]*+)(?:,\s*+(?P<label>[^<>]*+))?>>"
    r"|(?<![\w/])(?P<name>https?|ftp|mailto|link|xref|image|icon|kbd|btn|menu|footnote|anchor|indexterm2?"
    rf"|stem|latexmath|asciimath):(?P<target>[^\s\[]{{0,500}}+){_BRACKETED}"
    r"|(?P<url>https?://[^\s\[<>`]++)"
    r"|\[\[\[(?P<citation>[\w:.-]++)[^\[\]]*+\]\]\]|\[\[[^\W\d][\w:.-]*+(?:,[^\[\]]*+)?\]\]"
    r"|\(\(\([^()]++\)\)\)|\(\((?P<term>[^()]++)\)\))"
)
_CHARACTER_REFERENCE = re.compile(r"(\\)?\{([a-z-]++)\}|&(?:#\w{2,7}|[a-z]{2,8});")
_DELIMITERS = {"*": "**", "_": "*", "#": ""}

# By id: the anchor in the Markdown, and the title.
Sections = Mapping[str, tuple[str, str]]


def convert_inline(text: str, sections: Sections) -> str:
    """`text` must have had its document attributes substituted."""
    text = re.sub(r" \+$", "  ", text, flags=re.MULTILINE)
    if "`" in text and "'" in text:
        text = _LEGACY_QUOTES.sub(lambda match: f"“{match[1]}”" if match[1] else f"‘{match[2]}’", text)
    return _convert(text, sections, 0)


def replace_character_references(text: str) -> str:
    def replace_reference(match: re.Match[str]) -> str:
        if not match[2]:
            return html.unescape(match[0])
        return match[0][1:] if match[1] else CHARACTER_ATTRIBUTES.get(match[2], match[0])

    return _CHARACTER_REFERENCE.sub(replace_reference, text)


def _convert(text: str, sections: Sections, depth: int, *, is_code: bool = False) -> str:
    """Inside a code span, Markdown has no formatting, so `is_code` keeps only the text."""
    check_nesting(depth)
    parts, position = [], 0
    for match in _MARKUP.finditer(text):
        parts.append(replace_character_references(text[position : match.start()]))
        parts.append(match[0][1:] if match["escape"] else _convert_match(match, sections, depth + 1, is_code))
        position = match.end()
    return "".join([*parts, replace_character_references(text[position:])])


def _convert_match(match: re.Match[str], sections: Sections, depth: int, is_code: bool) -> str:
    def convert_nested(text: str) -> str:
        return _convert(text, sections, depth, is_code=is_code)

    if literal := match["unconstrained"] or match["constrained"] or match["macro"] or match["url"]:
        return literal
    if delimiter := match["single"] or match["double"]:
        content = match["text"] or match["inner"]
        if delimiter[0] == "`":
            code = _convert(content, sections, depth, is_code=True)
            return code if is_code else format_code_span(code)
        # `__init__` and `*.c *.h` in a code span are names and patterns far more often than formatting.
        if is_code and not re.fullmatch(r"[*_]<?[\w -]+>?[*_]", match[0].replace("__", "\0")):
            return match[0]
        markdown = "~~" if "line-through" in (match["role"] or "") else _DELIMITERS[delimiter[0]]
        return convert_nested(content) if is_code else f"{markdown}{convert_nested(content)}{markdown}"
    if match["quoted"]:
        opening, closing = "“”" if match["quote"] == '"' else "‘’"
        return f"{opening}{convert_nested(match['quoted'])}{closing}"
    if match["reference"]:
        label = convert_nested((match["label"] or "").strip('"'))
        return _format_cross_reference(match["reference"].strip(), label, sections, is_code)
    if name := match["name"]:
        content = match["content"].replace("\\]", "]")
        if name in ("stem", "latexmath", "asciimath"):
            return f"${content}$"
        label = convert_nested(_get_macro_label(content))
        if name == "xref":
            return _format_cross_reference(match["target"], label, sections, is_code)
        return _format_macro(name, match["target"].strip("+"), label, is_code)
    if match["citation"]:
        return f"[{match['citation']}]"
    return match[0] if is_code else convert_nested(match["term"] or "")


def _get_macro_label(content: str) -> str:
    """The first positional attribute, without the `^` that opens a link in a new window."""
    if quoted := re.match(r'"([^"]*+)"(?:,|$)', content):
        return quoted[1].removesuffix("^")
    return re.split(r"(?:^|, ?)(?:[\w-]++=|\d++(?:,|$))", content, maxsplit=1)[0].removesuffix("^")


def _format_macro(name: str, target: str, label: str, is_code: bool) -> str:
    if name in ("anchor", "indexterm"):
        return ""
    if name == "footnote":
        return label and f" ({label})"
    if name == "kbd":
        return label if is_code else format_code_span(label)
    if name in ("btn", "menu"):
        return f"**{' > '.join(filter(None, [target, label]))}**"
    if name in ("icon", "indexterm2"):
        return label or target
    if name == "image":
        return f"![{label}]({target.lstrip(':')})"
    url = target if name == "link" else f"{name}:{target}"
    return label or url if is_code else f"[{label or url}]({url})"


def _format_cross_reference(target: str, label: str, sections: Sections, is_code: bool) -> str:
    path, has_fragment, identifier = target.partition("#")
    if has_fragment or path.endswith(".adoc"):
        path = path if not path or path.endswith(".adoc") else f"{path}.adoc"
    else:
        path, identifier = "", target
    anchor, title = (identifier, "") if path else sections.get(identifier, (identifier, ""))
    label = label or title or identifier or path
    return label if is_code else f"[{label}]({path}{anchor and '#'}{anchor.replace(' ', '%20')})"
