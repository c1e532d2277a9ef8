"""The results as a Markdown table and a plot."""

from pathlib import Path

BLUE, ORANGE = "#0072b2", "#d55e00"


def format_value(value: float, unit: str) -> str:
    number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return number + unit if unit in "×%" else f"{number} {unit}"


def describe_missed_target(row: dict) -> str:
    """The target that `row` misses, or an empty string."""
    if (times := row.get("times")) and row["theirs"] / row["ours"] < times:
        return f"{times}× {row['rival']}"
    if (bound := row.get("under")) and row["ours"] >= bound:
        return f"under {format_value(bound, row['unit'])}"
    if (bound := row.get("over")) and row["ours"] < bound:
        return f"at least {format_value(bound, row['unit'])}"
    return ""


def format_table(rows: list[dict]) -> str:
    """The table, followed by the missed targets."""
    lines, missed_targets = [("Work", "Ours", "Alternative", "Theirs ÷ ours"), ("---",) * 4], []
    for row in rows:
        baseline = ("", "")
        if "rival" in row:
            ratio = row["theirs"] / row["ours"]
            baseline = (f"{row['rival']}, {format_value(row['theirs'], row['unit'])}", f"{ratio:.2f}×")
        lines.append((row["work"], format_value(row["ours"], row["unit"]), *baseline))
        if target := describe_missed_target(row):
            missed_targets.append(f"Missed: {row['work']}: {target}")
    return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), "", *missed_targets])


def draw_plot(rows: list[dict], file: Path) -> None:
    from matplotlib.figure import Figure

    rows = [row for row in rows if "rival" in row]
    figure = Figure(figsize=(10, 1.3 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for index, row in enumerate(rows):
        ratio, times = row["theirs"] / row["ours"], row.get("times") or 0
        behind = ratio < 1 or describe_missed_target(row)
        axes.barh(index, ratio - 1, left=1, height=0.6, color=ORANGE if behind else BLUE)
        axes.text(max(ratio, times, 1) * 1.06, index, f"{ratio:.2f}×", va="center", fontsize=9)
        if times:
            axes.plot(times, index, "k|", markersize=15, markeredgewidth=2)
    axes.set_yticks(range(len(rows)), [f"{row['work'].replace('`', '')}: {row['rival']}" for row in rows])
    axes.set(xscale="log", xlim=(0.5, 100), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20, 50], [f"{tick:g}×" for tick in ticks])
    axes.set_xlabel("Their time or memory ÷ ours\nBlack mark: target. Orange: behind, or target missed.")
    axes.axvline(1, color="grey", linewidth=1)
    axes.tick_params(labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=110)
