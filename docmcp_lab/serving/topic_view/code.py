"""Syntax highlighting."""

import re
from functools import lru_cache
from html import escape

from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

# Some lexers slow down sharply on long input.
MAX_HIGHLIGHTED_CHARACTERS = 10_000

_FORMATTER = HtmlFormatter(nowrap=True)
_LABEL = re.compile(
    r"""\S+\s+(?:\[([^\]]+)\]|.*?\b(?:title|tab)=["']([^"']+)["'].*|([^={}]+?)(?: \w+=.*)?)"""
)


def render_code_block(code: str, info: str) -> tuple[str, str]:
    """Return the title in the fence's `info` string, if any, and the block's HTML."""
    info = info.strip()[:200]
    label = "".join(match.groups("")) if (match := _LABEL.fullmatch(info)) else ""
    words = re.findall(r"[\w+#-]+", info.lower().replace("code-block", "").replace("code-cell", ""))
    lexer = _get_lexer(words[0]) if words and len(code) <= MAX_HIGHLIGHTED_CHARACTERS else None
    html = highlight(code, lexer, _FORMATTER) if lexer else escape(code)
    return label, f"<pre><code>{html}</code></pre>"


@lru_cache(256)
def _get_lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return None
