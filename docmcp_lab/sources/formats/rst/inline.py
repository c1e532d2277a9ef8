"""reStructuredText's inline markup as Markdown, with any Sphinx role."""

import re
from collections.abc import Callable, Mapping

from docmcp_lab.sources.formats.writing import format_code_span

# Formats a label's name and a link text as a Markdown link.
LinkFormatter = Callable[[str, str], str]

_MARKUP = re.compile(
    r"``(?P<literal>[^`](?:[^`]|`(?!`))*+)``"
    r"|(?::(?P<role>[a-zA-Z][\w:.+-]{0,40}):)?`(?P<text>[^`]++)`(?P<reference>__?)?"
    r"|\|(?P<substitution>[^|\s][^|\n]{0,80})\|(?:__?)?"
    r"|\[(?P<footnote>[\w#*-]{1,40})\]_"
    r"|(?<![\w.-])(?P<word>[^\W_][\w.-]{0,80}?)_(?!\w)"
    r"|\\ "
)
_PROSE_ROLES = ("term", "abbr", "dfn", "guilabel", "menuselection", "sub", "sup", "emphasis")
_MAX_SUBSTITUTION_CHARACTERS = 300


def convert_inline(text: str, definitions: Mapping[str, str], format_link: LinkFormatter) -> str:
    """`definitions` holds the page's `|substitutions|` and `_targets`, in lower case."""

    def convert_match(match: re.Match[str]) -> str:
        if match["literal"]:
            return format_code_span(match["literal"])
        if match["substitution"]:
            value = definitions.get(f"|{match['substitution'].lower()}|")
            if value is None:
                return match[0]
            return convert_inline(value[:_MAX_SUBSTITUTION_CHARACTERS], {}, format_link)
        if match["footnote"]:
            return f"[{match['footnote']}]"
        if match["word"]:
            url = definitions.get(f"_{match['word'].lower()}")
            return f"[{match['word']}]({url})" if url else match[0]
        if not match["text"]:
            return ""
        label, target = split_target(match["text"])
        if match["reference"]:
            name = (target.removesuffix("_") if label else target).lower()
            url = definitions.get(f"_{name}") or (target if label and not target.endswith("_") else "")
            return f"[{label or target}]({url.replace(' ', '')})" if url else label or target
        if match["role"]:
            return _render_role(match["role"], label, target, format_link)
        return format_code_span(match["text"])

    return _MARKUP.sub(convert_match, text)


def split_target(text: str) -> tuple[str, str]:
    """The label and target of `label <target>`. Without a label, the first is empty."""
    text = " ".join(text.split())
    label, bracket, target = text.rpartition("<")
    if not bracket or not target.endswith(">"):
        return "", text
    return label.strip() or target[:-1], target[:-1]


def _render_role(role: str, label: str, target: str, format_link: LinkFormatter) -> str:
    role = role.rpartition(":")[2]
    if role == "doc":
        return f"[{label or target}]({target}.rst)"
    if role in ("ref", "numref"):
        return format_link(target, label)
    if role == "math":
        return f"${target}$"
    if role in ("pep", "rfc"):
        return label or f"{role.upper()} {target}"
    if role in _PROSE_ROLES or role.startswith("bdg"):
        return label or target
    # Sphinx shows only the last part after "~", but the full name is what people search for.
    return label if " " in label else format_code_span((label or target).lstrip("~!."))
