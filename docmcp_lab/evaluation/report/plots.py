"""A report's plots. Importing this module loads matplotlib."""

from collections.abc import Callable, Mapping
from io import BytesIO
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullFormatter, PercentFormatter

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.storage.files import write_atomically
from docmcp_lab.evaluation.charts import BLUE, COLORS, GRAY, ORANGE, Chart, create_chart, wrap_labels
from docmcp_lab.evaluation.metrics import compute_query_metrics, parse_answer_budget
from docmcp_lab.evaluation.report.comparison import Comparison
from docmcp_lab.evaluation.statistics import ALPHA, count_wins_ties_losses

_DEPTHS = (1, 2, 3, 5, 10, 20, 50, 100)
_LINE_HEIGHT = 0.21


def plot_leaderboard(report: Comparison, *, narrow: bool = False) -> Chart:
    names, beaten = report.ranked, report.beaten
    explanation = "Lines are 95% intervals."
    if len(names) > 1:
        explanation += " Blue: the best, and any that a paired test cannot tell from it. Grey: clearly worse."
    subject = "'s reply holds the answer" if parse_answer_budget(report.measure) else " finds the right pages"
    title = f"Which retriever{subject}? ({len(report.primary_scores[names[0]]):,} queries)"
    labels = list(map(_format_labels(report, 16 if narrow else 34).__getitem__, names))
    row_height = _LINE_HEIGHT * max(2, *(label.count("\n") + 1 for label in labels))
    chart, axes = create_chart(title, explanation, height=1.4 + row_height * len(names), narrow=narrow)
    for index, row in enumerate(map(report.rows.__getitem__, names)):
        color = "#C4C4C4" if names[index] in beaten else "#6FB3E0"
        axes.barh(index, row[report.measure], height=0.62, color=color)
        axes.plot([row["CI low"], row["CI high"]], [index, index], "|-", color="#222222", linewidth=1.2)
        # The scores form a column, because one beside an interval would read as its bound.
        axes.text(1.03, index, f"{row[report.measure]:.3f}", va="center", fontweight="bold")
    axes.set_yticks(range(len(names)), labels)
    axes.set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5), xlabel=f"{report.measure} (1 is best)")
    axes.tick_params(axis="y", length=0)
    return chart


def plot_latency(report: Comparison, *, narrow: bool = False) -> Chart:
    chart, axes = create_chart(
        "What does better search cost in time?",
        "Up and left is better. The dashed line joins the retrievers that no other beats on both. "
        "Bars are 95% intervals.",
        narrow=narrow,
    )
    frontier: list[tuple[float, float]] = []
    styles, lines = _assign_styles(report), {}
    latencies = {
        name: report.rows[name]["latency p50 ms"] for name in report.ranked if report.results[name].seconds
    }
    for name in sorted(latencies, key=latencies.__getitem__):
        row, (color, marker) = report.rows[name], styles[name]
        if not frontier or row[report.measure] > frontier[-1][1]:
            frontier.append((latencies[name], row[report.measure]))
        axes.vlines(latencies[name], row["CI low"], row["CI high"], color=color, alpha=0.35)
        (lines[name],) = axes.plot(latencies[name], row[report.measure], marker, color=color, ms=9, zorder=3)
    axes.plot(*zip(*frontier, strict=True), "--", color=GRAY, linewidth=1)
    axes.set(xscale="log", xlabel="Median time of a search (log scale)", ylabel=report.measure)
    low, high = np.log10(axes.get_xlim())
    axes.set_xlim(10 ** np.floor(low), 10 ** np.ceil(high))
    axes.xaxis.set_major_formatter("{x:,g} ms")
    axes.xaxis.set_minor_formatter(NullFormatter())
    _draw_legend(report, chart, lines, narrow)
    return chart


def plot_depth(report: Comparison, *, narrow: bool = False) -> Chart:
    chart, axes = create_chart(
        "How far down the results are the right pages?",
        "A curve that starts low but ends high finds the pages and orders them badly: a reranker may help.",
        narrow=narrow,
    )
    grades, measures = list(report.grades.values()), [f"R@{depth}" for depth in _DEPTHS]
    curves = {}
    for name, result in report.results.items():
        if result.run is not None:
            recalls = compute_query_metrics(result.run, grades, measures).values()
            curves[name] = dict(zip(_DEPTHS, map(np.mean, recalls), strict=True))
    _draw_legend(report, chart, _draw_curves(report, axes, curves), narrow)
    axes.set(xscale="log", xlabel="Results read (log scale)", ylabel="Relevant pages found (recall)")
    axes.set_xticks(_DEPTHS, map(str, _DEPTHS))
    axes.minorticks_off()
    return chart


def plot_tokens(report: Comparison, *, narrow: bool = False) -> Chart:
    chart, axes = create_chart(
        "How much must an agent read to reach the answer?",
        "At each point, the share of queries whose reply holds a label's quote within that budget.",
        narrow=narrow,
    )
    curves = {
        name: {parse_answer_budget(measure) or 0: report.rows[name][measure] for measure in result.answers}
        for name, result in report.results.items()
        if result.answers
    }
    _draw_legend(report, chart, _draw_curves(report, axes, curves), narrow)
    axes.set(xlim=(0, None), xlabel="Token budget of the reply", ylabel="Queries answered")
    return chart


def plot_differences(report: Comparison, *, of: str = "", against: str = "", narrow: bool = False) -> Chart:
    """By default the best against the baseline, or if the baseline is the best, the runner-up against it."""
    against = against or report.baseline
    of = of or next((name for name in report.ranked if name != against), against)
    if of == against or not {of, against} <= set(report.ranked):
        raise InputError(f"Cannot plot {of!r} against {against!r}. Name two of: {', '.join(report.ranked)}.")
    gains = np.sort(report.primary_scores[of] - report.primary_scores[against])[::-1]
    wins, ties, losses = count_wins_ties_losses(gains)
    significance = "more than chance" if report.p_values[of][against] < ALPHA else "which could be chance"
    chart, axes = create_chart(
        "On which queries do the two differ?",
        f"Each bar is one query; {ties:,} are ties. Mean difference: {gains.mean():+.3f}, {significance}.",
        narrow=narrow,
    )
    edges = np.arange(len(gains) + 1)
    better = axes.stairs(gains.clip(min=0), edges, fill=True, color=BLUE)
    worse = axes.stairs(gains.clip(max=0), edges, fill=True, color=ORANGE)
    axes.axhline(0, color="#222222", linewidth=0.8)
    names = wrap_labels([of, against], 20 if narrow else 70)
    labels = [f"{name} is better on {count:,}" for name, count in zip(names, (wins, losses), strict=True)]
    axes.legend(
        [better, worse], labels, frameon=False, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0
    )
    axes.set(xlim=(0, len(gains)), ylim=(-1.02, 1.02), ylabel=f"Difference in {report.measure}")
    axes.set_xlabel("Queries, by descending difference")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return chart


_PLOTS: dict[str, Callable[..., Chart]] = {
    "leaderboard": plot_leaderboard,
    "latency": plot_latency,
    "depth": plot_depth,
    "tokens": plot_tokens,
    "differences": plot_differences,
}


def find_missing_data(report: Comparison) -> dict[str, str]:
    """For each kind of plot, what it needs that `report` lacks, or ""."""
    results = report.results.values()
    return {
        "leaderboard": "",
        "latency": "" if any(report.results[name].seconds for name in report.ranked) else "timed searches",
        "depth": "" if any(result.run for result in results) else "rankings",
        "tokens": "" if any(result.answers for result in results) else "replies, and labels with quotes",
        "differences": "" if len(report.ranked) > 1 else "two systems",
    }


def create_plot(report: Comparison, kind: str, **options: Any) -> Chart:
    if kind not in _PLOTS:
        raise InputError(f"There is no plot {kind!r}. Use {', '.join(_PLOTS)}.")
    if missing := find_missing_data(report)[kind]:
        raise InputError(f"The plot {kind!r} needs {missing}, which this report lacks.")
    return _PLOTS[kind](report, **options)


def save_leaderboard(report: Comparison, path: Path) -> None:
    """Write the format that the suffix of `path` names. A failed write leaves the previous file."""
    plot_leaderboard(report).savefig(image := BytesIO(), format=path.suffix[1:].lower(), dpi=150)
    write_atomically(path, image.getvalue())


def _format_labels(report: Comparison, width: int) -> dict[str, str]:
    names = list(dict.fromkeys((*report.ranked, *report.results)))
    texts = [f"{name} (baseline)" if name == report.baseline and len(names) > 1 else name for name in names]
    return dict(zip(names, wrap_labels(texts, width), strict=True))


def _assign_styles(report: Comparison) -> dict[str, tuple[str, str]]:
    """A system has the same color and marker in every plot."""
    names = dict.fromkeys((*report.ranked, *report.results))
    return dict(zip(names, zip(cycle(COLORS), cycle("osD^vP")), strict=False))


def _draw_curves(
    report: Comparison, axes: Axes, curves: Mapping[str, Mapping[int, float]]
) -> dict[str, Line2D]:
    lines = {}
    for name, (color, marker) in reversed(_assign_styles(report).items()):
        if curve := curves.get(name):
            (lines[name],) = axes.plot(
                [*curve], [*curve.values()], marker=marker, color=color, ms=4, clip_on=False
            )
    axes.set_ylim(0, min(1, 0.05 + max(max(curve.values()) for curve in curves.values())))
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return lines


def _draw_legend(report: Comparison, chart: Chart, lines: Mapping[str, Line2D], narrow: bool) -> None:
    """Put the legend beside the axes, or above them in a narrow chart, and make room for it."""
    labels = {name: label for name, label in _format_labels(report, 30).items() if name in lines}
    legend_height = _LINE_HEIGHT * sum(label.count("\n") + 1 for label in labels.values())
    height = chart.get_figheight()
    chart.set_figheight(height - 0.5 + legend_height if narrow else max(height, legend_height + 1.2))
    anchor = (0, 1.02) if narrow else (1.01, 1)
    (axes,) = chart.axes
    axes.grid(color="#EEEEEE")
    handles = [lines[name] for name in labels]
    axes.legend(
        handles,
        labels.values(),
        frameon=False,
        loc="lower left" if narrow else "upper left",
        bbox_to_anchor=anchor,
        borderaxespad=0,
    )
