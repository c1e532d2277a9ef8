"""A report in words and formatted cells, for the terminal, the notebook and the HTML page alike."""

import textwrap
from collections.abc import Mapping, Sequence

from docmcp_lab.evaluation.metrics import PRIMARY_METRIC, is_count, parse_answer_budget
from docmcp_lab.evaluation.queries.qrels import format_name_list
from docmcp_lab.evaluation.quotes import LEADERBOARD_BUDGETS
from docmcp_lab.evaluation.report.comparison import Comparison
from docmcp_lab.evaluation.statistics import ALPHA, TIE_TOLERANCE

Cells = list[list[str]]
_WIDTH, _MAX_NAME_WIDTH = 110, 24
_MAX_SCORE_GAP, _MIN_SPEEDUP = 0.02, 2


def format_verdict(report: Comparison) -> str:
    best, beaten = report.best, report.beaten
    gaps = {
        name: report.rows[best][report.measure] - report.rows[name][report.measure] for name in report.ranked
    }
    score, count = (
        f"{report.measure} {report.rows[best][report.measure]:.3f}",
        len(report.primary_scores[best]),
    )
    queries = f"{count:,} {'query' if count == 1 else 'queries'}"
    if len(report.ranked) == 1:
        return f"{best} scores {score} on {queries}."
    if len(beaten) == len(report.ranked) - 1:
        return f"{best} is the winner: on {queries} its {score} beats every other by more than chance."
    equal = [name for name, gap in gaps.items() if gap < TIE_TOLERANCE]
    close = _join_names([name for name in gaps if name not in (*equal, *beaten)], "or")
    if len(equal) == 1:
        sentences = [f"{best} scores highest ({score}), but {queries} cannot tell it from {close}."]
    else:
        others = f", which cannot tell them from {close}" if close else ""
        sentences = [f"{_join_names(equal)} score the same ({score}) on {queries}{others}."]
    if beaten:
        sentences.append(f"{best} beats {_join_names(beaten)} by more than chance.")
    # Mention latency only for similar scores: a large gap that is not significant is still not a tie.
    latencies = {
        name: report.rows[name]["latency p50 ms"]
        for name, gap in gaps.items()
        if name not in beaten and gap <= _MAX_SCORE_GAP and report.results[name].seconds
    }
    if best in latencies:
        fastest = min(latencies, key=latencies.__getitem__)
        if (speedup := latencies[best] / latencies[fastest]) >= _MIN_SPEEDUP:
            similarity = "" if fastest in equal else " scores nearly the same and"
            sentences.append(f"{fastest}{similarity} is {speedup:,.0f} times as fast.")
    return " ".join(("No clear winner.", *sentences))


def _join_names(names: Sequence[str], last: str = "and") -> str:
    return f"{format_name_list(names[:-1])} {last} {names[-1]}" if len(names) > 1 else "".join(names)


def format_notes(report: Comparison) -> list[str]:
    pipelines_by_idle_arms: dict[tuple[str, ...], list[str]] = {}
    for name, result in report.results.items():
        if idle_arms := tuple(arm.arm for arm in result.arms if arm.idle):
            pipelines_by_idle_arms.setdefault(idle_arms, []).append(name)
    failures = [f"{name} failed, so it has no score. {cause}" for name, cause in report.failures.items()]
    lacking = "replies" if parse_answer_budget(report.measure) else "page names in its replies"
    unranked = [
        f"{name} is not ranked: without {lacking} it has no {report.measure}."
        for name in report.results
        if name not in report.ranked
    ]
    return [*failures, *unranked, *report.label_notes] + [
        f"In {_join_names(names)}, {_join_names(arms)} {'adds' if len(arms) == 1 else 'each add'} nothing "
        "to the other arms on these queries."
        for arms, names in pipelines_by_idle_arms.items()
    ]


def format_leaderboard(report: Comparison) -> Cells:
    """The headline columns, best system first, under a header row."""
    headline = (PRIMARY_METRIC, *(f"answer@{budget}" for budget in LEADERBOARD_BUDGETS))
    has_external = any("index MB" not in row for row in report.rows.values())
    candidates = (
        *headline,
        *report.measures,
        *(["reply tokens"] if has_external else []),
        "latency p50 ms",
        *(column for column in report.columns if column.startswith("context")),
    )
    columns = [
        name for name in dict.fromkeys(candidates) if name in report.columns and name != report.measure
    ]
    titles = [column.removeprefix("latency ").removeprefix("reply ") for column in columns]
    cells = [["", report.measure, "vs baseline", *titles]]
    for name in dict.fromkeys((*report.ranked, *report.results)):
        row = report.rows[name]
        change = format_cell("vs baseline", row.get("vs baseline")) + (
            "*" if row.get("p", 1) < ALPHA else " "
        )
        score, *others = (_format_with_interval(report, row, column) for column in (report.measure, *columns))
        cells.append([name, score, "baseline" if name == report.baseline else change, *others])
    return cells + [[name, "failed", "", *[""] * len(columns)] for name in report.failures]


def _format_with_interval(report: Comparison, row: Mapping[str, float], column: str) -> str:
    low, high = map(row.get, report.get_interval_columns(column))
    interval = "" if low is None else f" ({low:.2f}–{high:.2f})".replace("0.", ".").replace("1.00", "1.0")
    return format_cell(column, row.get(column)) + interval


def format_legend(report: Comparison) -> list[str]:
    legend = ["In brackets: the 95% interval. * more than chance. p50: median time."]
    if answers := next(
        (values for result in report.results.values() for values in result.answers.values()), None
    ):
        count = sum(answer is not None for answer in answers)
        legend.append(
            f"answer@N: a reply of N tokens holds a label's quote, over the {count:,} queries with one."
        )
    return [*legend, f"{report.queries.summarize()}."]


def format_cell(column: str, value: float | None) -> str:
    if value is None:
        return "–"
    if column.startswith(("flagged", "Judged")):
        return f"{value:.0%}"
    if column.endswith((" ms", " MB")):
        return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"
    if column in ("wins", "ties", "losses", "LLM tokens", "reply tokens") or is_count(column):
        return f"{value:,.0f}"
    if column == "p" and value < 0.001:
        return "<0.001"
    return f"{value:+.3f}" if column == "vs baseline" else f"{value:.3f}"


def format_report(report: Comparison) -> str:
    paragraphs = (*format_legend(report), "", format_verdict(report), *format_notes(report))
    lines = (
        textwrap.fill(paragraph, _WIDTH, break_on_hyphens=False, break_long_words=False)
        for paragraph in paragraphs
    )
    return "\n".join((align_columns(format_leaderboard(report)), "", *lines))


def align_columns(cells: Sequence[Sequence[str]]) -> str:
    """A name of over _MAX_NAME_WIDTH characters gets a line of its own."""
    names, *columns = zip(*cells, strict=True)
    name_width = max(len(name) for name in names if len(name) <= _MAX_NAME_WIDTH)
    widths = [max(map(len, column)) for column in columns]
    lines = []
    for name, *values in cells:
        first = name.ljust(name_width) if len(name) <= name_width else f"{name}\n{' ' * name_width}"
        lines.append("  ".join((first, *map(str.rjust, values, widths, strict=True))).rstrip())
    return "\n".join(lines)
