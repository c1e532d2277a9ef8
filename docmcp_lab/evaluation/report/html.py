"""A report as HTML: a summary for the notebook, and one self-contained page."""

import math
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from docmcp_lab.core.display import disable_mathjax
from docmcp_lab.evaluation.metrics import PRIMARY_METRIC
from docmcp_lab.evaluation.report.comparison import Comparison
from docmcp_lab.evaluation.report.losses import Loss
from docmcp_lab.evaluation.report.text import (
    format_cell,
    format_leaderboard,
    format_legend,
    format_notes,
    format_verdict,
)

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2328; background: #fff; max-width: 62rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { margin: 2rem 0 .5rem; font-size: 1.2rem }
th { font-size: .85em }
table { border-collapse: collapse; font-size: .93em; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .45rem; border-bottom: 1px solid #d8dee4; vertical-align: top }
img { width: 100%; max-width: 46rem; display: block; margin: 1.5rem 0 }
small { color: #59636e }
summary { cursor: pointer; padding: .2rem 0 }
@media (max-width: 40rem) {
  h1 { font-size: 1.4rem }
  thead { display: none }
  table, tbody, tr { display: block }
  tr { padding: .5rem 0; border-bottom: 1px solid #d8dee4 }
  td { display: block; border: 0; padding: 0; min-width: 0 !important; overflow-wrap: anywhere }
  td:first-child { font-weight: 600 }
  td small { display: inline !important }
  td[data-label] { display: flex; justify-content: space-between; gap: 1rem }
  td:empty { display: none }
  td[data-label]::before { content: attr(data-label); color: #59636e; text-align: left; white-space: normal }
}
"""
_MIN_TEXT_WIDTH = 14
_COLUMN_DESCRIPTIONS = {
    PRIMARY_METRIC: "1 when the relevant pages come first, 0 when none is in the first ten",
    "R@10": "share of the relevant pages that are in the first ten",
    "MRR": "mean of 1 / rank of the first relevant page",
    "latency p50 ms": "the usual time of one uncached search",
    "latency p95 ms": "one search in twenty takes longer",
    "CI low": "95% interval of the measure that decides the winner",
    "vs baseline": "difference in that measure",
    "p": "under 0.05, that difference is more than chance",
    "wins": "queries that score higher than with the baseline",
    "answer@500": "share of the queries whose reply of 500 tokens holds a label's quote",
    "reply tokens": "mean size of a reply under the largest budget",
    "Judged@10": "first ten results that have a label; the others count as wrong",
    "index MB": "chunks and indexes on disk",
    "LLM tokens": "for one search",
    "flagged unanswerable": "rightly told that nothing matches well",
    "flagged answerable": "wrongly told so",
    "context precision": "ragas: share of the first ten pages that are relevant",
    "context precision (LLM)": "ragas: the passages that an LLM finds useful come first",
    "context recall (LLM)": "ragas: share of the answer that the passages support",
}


def render_summary(report: Comparison) -> str:
    details = f"<details><summary>All columns</summary>{_render_all_columns(report)}</details>"
    hint = (
        "<p><small><code>.diagnose(name)</code> shows the queries that a pipeline lost, and why.</small></p>"
    )
    return disable_mathjax(_render_headline(report) + details + hint)


def render_page(report: Comparison, losses: Mapping[str, Sequence[Loss]]) -> str:
    from docmcp_lab.evaluation.report.plots import find_missing_data

    title = escape(f"Retrievers compared on {', '.join(report.sets)}")
    kinds = [kind for kind, missing in find_missing_data(report).items() if not missing]
    by_tag, per_query = report.by_tag[report.ranked], report.per_query[report.ranked]
    arms = [
        (name, arm.arm, f"{arm.gain:+.3f}") for name in report.ranked for arm in report.results[name].arms
    ]
    tags = [(tag, count, *_format_scores(row)) for (tag, count), *row in by_tag.itertuples(name=None)]
    worst_first = per_query.sort_values(report.ranked[0], kind="stable").itertuples(name=None)
    queries = _render_table(
        ("id", "query", *report.ranked), [(*key, *_format_scores(row)) for key, *row in worst_first], 2
    )
    sections = {
        "Lost queries": "".join(_render_losses(name, losses[name]) for name in report.ranked),
        "Charts": "".join(_render_image(report, kind) for kind in kinds),
        "All columns": _render_all_columns(report),
        f"{report.measure} by tag": _render_table(("tag", "queries", *report.ranked), tags),
        "What each arm adds to its fusion": _render_table(
            ("pipeline", "arm", f"{PRIMARY_METRIC} gained"), arms, 2
        ),
        "Stale labels": _render_table(("query", "page"), report.stale, 2),
        "Pipelines": _render_table(
            ("name", "definition"), [(name, result.description) for name, result in report.results.items()], 2
        ),
        f"{report.measure} of each query": f"<details><summary>Hardest first</summary>{queries}</details>",
    }
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; img-src data:; '
        f"style-src 'unsafe-inline'\"><title>{title}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>{title}</h1>{_render_headline(report)}\n"
        + "".join(f"<h2>{heading}</h2>{body}\n" for heading, body in sections.items() if body)
        + f"<p><small>{escape(report.made)}</small></p></body></html>\n"
    )


def _render_headline(report: Comparison) -> str:
    header, *rows = format_leaderboard(report)
    notes = "".join(f"<li>{escape(note)}</li>" for note in format_notes(report))
    return (
        f"<p><b>{escape(format_verdict(report))}</b></p>{_render_table(header, rows)}"
        f"<p><small>{'<br>'.join(map(escape, format_legend(report)))}</small></p><ul>{notes}</ul>"
    )


def _render_all_columns(report: Comparison) -> str:
    names = list(dict.fromkeys((*report.ranked, *report.results)))
    # The leaderboard shows the other measures' intervals.
    columns = [column for column in report.columns if " CI " not in column]
    rows = [
        (
            column,
            _COLUMN_DESCRIPTIONS.get(column, ""),
            *(format_cell(column, report.rows[name].get(column)) for name in names),
        )
        for column in columns
    ]
    return _render_table(("", "", *names), rows, 2)


def _render_losses(name: str, losses: Sequence[Loss]) -> str:
    def render_loss(loss: Loss) -> str:
        rival = f", and {loss.better} {loss.its_score:.2f}" if loss.better else ", as does every other"
        details = f"Scores {loss.score:.2f}{rival}. Relevant page: {loss.page}"
        return (
            f"<li><b>{escape(loss.query)}</b> ({escape(loss.id)})<br><small>{escape(details)}</small><br>"
            f"{loss.cause.capitalize()}. {escape(loss.explanation)}</li>"
        )

    items = "".join(map(render_loss, losses))
    return f"<details><summary>{escape(name)} lost {len(losses):,}</summary><ul>{items}</ul></details>"


def _format_scores(values: Iterable[float]) -> list[str]:
    return ["–" if math.isnan(value) else f"{value:.2f}" for value in values]


def _render_table(header: Sequence[str], rows: Sequence[Sequence[object]], text_columns: int = 1) -> str:
    """The first `text_columns` are text and the rest numbers. No rows give no table.

    On a narrow page each row becomes a block, in which `data-label` replaces the header.
    """

    def render_cell(tag: str, index: int, value: object) -> str:
        text = str(value)
        if tag == "th" or index < text_columns:
            style = f"text-align:{'left' if index < text_columns else 'right'}"
            # Long text may break anywhere, but must not squeeze its column.
            if len(text) > _MIN_TEXT_WIDTH:
                style += f";overflow-wrap:anywhere;min-width:{_MIN_TEXT_WIDTH}ch"
            # A measure's name may break before its "@", so that the leaderboard fits a narrow notebook.
            return f'<{tag} style="{style}">{escape(text).replace("@", "<wbr>@")}</{tag}>'
        score, space, interval = escape(text).partition(" (")
        content = (
            f'<span>{score}<small style="display:block">{space}{interval}</small></span>' if space else score
        )
        label = escape(header[index])
        return f'<td data-label="{label}" style="text-align:right;white-space:pre">{content}</td>'

    def render_row(tag: str, values: Sequence[object]) -> str:
        return f"<tr>{''.join(render_cell(tag, index, value) for index, value in enumerate(values))}</tr>"

    body = "".join(render_row("td", row) for row in rows)
    table = f"<table><thead>{render_row('th', header)}</thead><tbody>{body}</tbody></table>"
    return f'<div style="overflow-x:auto">{table}</div>' if rows else ""


def _render_image(report: Comparison, kind: str) -> str:
    from docmcp_lab.evaluation.report.plots import create_plot

    charts = [create_plot(report, kind, narrow=narrow) for narrow in (False, True)]
    wide, narrow = (f"data:image/png;base64,{b64encode(chart.render_png(150)).decode()}" for chart in charts)
    return (
        f'<picture><source media="(max-width: 32rem)" srcset="{narrow}">'
        f'<img alt="{escape(charts[0].get_suptitle())}" src="{wide}"></picture>'
    )
