"""The words of a piece of Markdown that are worth indexing."""

import re

from docmcp_lab.core.text.markdown import LINK

_MARKUP = re.compile(
    r"""
      (?P<code>`[^`\n]+`)
    | <!--(?:(?!<!--).)*?-->
    | \\(?P<escaped>[-_.$@\#%!?+:&=])                  # an escape that would split a name
    # A placeholder such as <thread_id>, <table name> or <source> is no tag.
    | </?(?:a|br|details|div|img|kbd|li|ol|p|source(?!>)|span|summary|sup|table|t(?:body|[dhr]|head)|ul)
      (?:\s*+/?|\s+open|\s[^<>=]*+=[^<>]*+)>
    | </?[A-Z][a-z]\w*(?P<attributes>\s[^<>=]*+=[^<>]*+)>|</[A-Z]\w*>|^[ ]*<[A-Z][a-z]\w*\s?/?>[ ]*$
    | ^[ ]{0,3}\[[^\]\n]+\]:[ ]+\S+$                  # link definition
    | ^import[ ][^\n]+[ ]from[ ]["'][^\n]+$            # MDX import
    | ^\([\w.:-]+\)=$ | \{\#[^\s{}]+\}                 # anchors
    | \{[a-z:]+\}(?=`)                                 # MyST role
    | ^[ ]{0,3}\#{1,6}[ ] | \*\*
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_FENCE_LINE = re.compile(r"(?<![^\r\n])[ \t>]*(?:`{3,}|~{3,})[^\r\n]*")
_LABEL = re.compile(r"""\b(?:title|label)=["']([^"']*)""")
# Rules and encoded data cost a model many tokens and mean nothing.
_FILLER = re.compile(r"([-=_~*.|:+#─ ])[-=_~*.|:+#─ ]{3,}(?<![ ])|[A-Za-z0-9+/]{120,}")


def extract_plain_text(markdown: str, *, code: bool = False) -> str:
    """`markdown` on one line, without link targets, anchors, tags and rules. `code` is a fenced block."""
    if code:
        text = _FENCE_LINE.sub("", markdown)
    else:
        text = _MARKUP.sub(
            _kept, LINK.sub(r"\1", LINK.sub(r"\1", markdown)) if "](" in markdown else markdown
        )
    return " ".join(_FILLER.sub(" ", " ".join(text.split())).split())


def _kept(match: re.Match[str]) -> str:
    if match[0] == "**":
        return ""
    return match["code"] or match["escaped"] or f" {' '.join(_LABEL.findall(match['attributes'] or ''))} "
