"""Script-free HTML for notebooks and reports. Every value passed in stays text."""

import re
from collections.abc import Iterable, Sequence
from html import escape

# The style of a <pre> that wraps. By default, JupyterLab breaks its lines in the middle of words.
WRAPPED_PRE_STYLE = "white-space:pre-wrap;word-break:normal;overflow-wrap:anywhere"
# A long dotted name may wrap here. JupyterLab removes `overflow-wrap` from an untrusted notebook.
_DOT_IN_NAME = re.compile(r"(?<=[A-Za-z])\.(?=[A-Za-z_]\w{5})")


def render_html_table(header: Sequence[str], rows: Iterable[Sequence[object]], caption: str = "") -> str:
    def render_cells(tag: str, values: Sequence[object]) -> str:
        texts = (_DOT_IN_NAME.sub(".<wbr>", escape(str(value))) for value in values)
        return "".join(f'<{tag} style="text-align:left">{text}</{tag}>' for text in texts)

    body = "".join(f"<tr>{render_cells('td', row)}</tr>" for row in rows)
    title = f"<p>{escape(caption)}</p>" if caption else ""
    return disable_mathjax(
        f"{title}<table><thead><tr>{render_cells('th', header)}</tr></thead><tbody>{body}</tbody></table>"
    )


def disable_mathjax(html: str) -> str:
    """Keep Jupyter from typesetting dollar signs in `html` as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'
