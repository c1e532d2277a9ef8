"""HTML for the labelling panel. Every argument is escaped."""

import re
from collections.abc import Iterable
from html import escape

from docmcp_lab.core.display import disable_mathjax
from docmcp_lab.core.records import Page
from docmcp_lab.evaluation.diagnosis.side_by_side import highlight_matches
from docmcp_lab.evaluation.labelling.pool import Candidate
from docmcp_lab.retrieval.passages.scoring import extract_excerpt

_MAX_PASSAGE_TOKENS = 110
_MAX_PAGE_CHARACTERS = 30_000
_MARKDOWN_SYNTAX = re.compile(r"```[\w+-]*|`|(?<![\w*])\*\*([^*\n]+)(?<![ ,])\*\*(?!\w)")

# JupyterLab's CSS variables follow its light and dark themes.
STYLE = """<style>
.docmcp-panel { max-width: 980px; gap: 6px; }
.docmcp-panel .widget-html-content { line-height: 1.45; min-width: 0; }
.docmcp-panel .widget-hbox { flex-shrink: 0; flex-wrap: wrap; max-width: 100%; }
.docmcp-panel .widget-button { width: auto; flex: none; border-radius: 4px; }
.docmcp-panel .widget-text, .docmcp-wide { width: auto; flex: 1 1 22em; min-width: 0; }
.docmcp-panel > .widget-text, .docmcp-panel > .widget-select { width: auto; flex: none; }
.docmcp-panel .widget-select > select { min-width: 0; }
.docmcp-row { flex: 1 1 100%; }
.docmcp-panel small, .docmcp-panel summary { color: var(--jp-ui-font-color2, #666); font-size: 12px; }
.docmcp-panel summary { cursor: pointer; }
.docmcp-panel a { color: var(--jp-content-link-color, #1565c0); }
.docmcp-panel mark { background: rgba(255, 200, 0, .3); color: inherit; }
.docmcp-query { font-size: 18px; font-weight: 600; overflow-wrap: anywhere; }
.docmcp-error { color: var(--jp-error-color1, #c62828); }
.docmcp-cards { max-height: 60vh; overflow-y: auto; margin: 6px 2px;
  border: 1px solid var(--jp-border-color2, #ddd); border-radius: 4px; }
.docmcp-card { padding: 6px 4px 6px 8px; align-items: flex-start; border-left: 3px solid transparent;
  border-bottom: 1px solid var(--jp-border-color2, #ddd); }
.docmcp-relevant { border-left-color: var(--jp-success-color1, #388e3c); }
.docmcp-text { white-space: pre-wrap; overflow-wrap: anywhere; }
details .docmcp-text { max-height: 20em; overflow-y: auto; padding: 6px; font-size: 12px;
  font-family: var(--jp-code-font-family, monospace); background: var(--jp-layout-color2, #eee); }
.docmcp-panel .docmcp-suggested { outline: 2px dashed var(--jp-brand-color1, #1976d2); outline-offset: -2px; }
</style>"""

INSTRUCTIONS = disable_mathjax(
    "<p>Type a question that you would ask of this documentation, and press Enter. Then mark the page that "
    "answers it. Use your own words, not the page's.</p>"
)


def render_note(text: str, *, error: bool = False) -> str:
    return disable_mathjax(
        f'<p class="docmcp-error">{escape(text)}</p>' if error else f"<small>{escape(text)}</small>"
    )


def render_heading(text: str, annotations: Iterable[str]) -> str:
    return disable_mathjax(f'<div class="docmcp-query">{escape(text)}</div>') + render_note(
        _join_labels(annotations)
    )


def render_card(
    query: str, candidate: Candidate, page: Page, annotations: Iterable[str], language: str
) -> str:
    passage = candidate.passage
    title = highlight_matches(" › ".join((passage.title or page.id, *passage.headings)), query, language)
    if page.url.startswith(("http://", "https://")):
        title = f'<a href="{escape(page.url)}" target="_blank" rel="noopener noreferrer">{title}</a>'
    ranks = [f"{name} #{rank}" for name, rank in candidate.ranks.items()]
    excerpt = extract_excerpt(passage.markdown, query, _MAX_PASSAGE_TOKENS)
    excerpt = " ".join(_MARKDOWN_SYNTAX.sub(r"\1", excerpt).split())
    page_text = page.markdown[:_MAX_PAGE_CHARACTERS] + (
        "\n…" if len(page.markdown) > _MAX_PAGE_CHARACTERS else ""
    )
    return disable_mathjax(
        f'<b>{title}</b><div class="docmcp-text">{highlight_matches(excerpt, query, language)}</div>'
        f"<details><summary>{escape(_join_labels([page.id, *annotations, *ranks]))}</summary>"
        f'<div class="docmcp-text">{escape(page_text)}</div></details>'
    )


def _join_labels(parts: Iterable[str]) -> str:
    return " · ".join(filter(None, parts))
