"""A heat map of trials over two of their settings."""

from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.patches import Rectangle

from docmcp_lab.core.errors import InputError, suggest_names
from docmcp_lab.evaluation.charts import Chart, create_chart, escape_label

_MAX_STEPS = 15
_BIN_COUNT = 6
# The minimum range of the color scale, so that noise-level gains stay pale.
_MIN_COLOR_RANGE = 0.03


def plot_heatmap(trials: pd.DataFrame, x: str, y: str, measure: str) -> Chart:
    """`trials` is `Tuning.trials`. Each cell shows the best of its trials."""
    settings = list(trials.columns[: list(trials.columns).index(measure)])
    for name in (x, y):
        if name not in settings or x == y:
            raise InputError(
                f"Cannot plot {x!r} against {y!r}. Give two different settings of the trials: "
                f"{', '.join(settings) or 'they have none'}.{suggest_names(name, settings) * (x != y)}"
            )
    cells = pd.DataFrame(
        {"x": _bin_values(trials[x]), "y": _bin_values(trials[y]), "score": trials[measure]}
    ).dropna()
    if cells.empty:
        raise InputError(f"No trial that ran has both {x!r} and {y!r}. Choose other settings from .trials.")
    best = cells.pivot_table("score", "y", "x", "max", observed=True)
    baseline = float(trials[measure].loc[0])
    gains = best.to_numpy() - baseline
    span = max(float(np.nanmax(np.abs(gains))), _MIN_COLOR_RANGE)

    figure, axes = create_chart(
        f"How do {escape_label(x)} and {escape_label(y)} change {measure}?",
        "Each cell is its best trial, scored on the tuning queries, so the highest cells are optimistic.",
        height=max(3.4, 1.8 + 0.5 * len(best)),
    )
    image = axes.imshow(gains, cmap="RdBu", vmin=-span, vmax=span, origin="lower", aspect="auto")
    marks = dict.fromkeys(trials.index[trials["status"] == "chosen"], "chosen")
    captions: dict[tuple[int, ...], list[str]] = {}
    for index, mark in [(0, "baseline"), *marks.items()]:
        if index in cells.index:
            cell = list(best.index).index(cells["y"][index]), list(best.columns).index(cells["x"][index])
            captions.setdefault(cell, []).append(mark)
            if mark == "chosen":
                corner = (cell[1] - 0.5, cell[0] - 0.5)
                axes.add_patch(Rectangle(corner, 1, 1, fill=False, lw=2, clip_on=False, zorder=3))
    for cell, gain in np.ndenumerate(gains):
        text = "not tried" if np.isnan(gain) else f"{gain + baseline:.3f}"
        color = "grey" if np.isnan(gain) else "white" if abs(gain) > 0.6 * span else "black"
        label = "\n".join((text, *captions.get(cell, ())))
        axes.text(cell[1], cell[0], label, ha="center", va="center", color=color, size=9)
    axes.set_xticks(range(best.shape[1]), map(_format_tick, best.columns))
    axes.set_yticks(range(len(best)), map(_format_tick, best.index))
    axes.set(xlabel=escape_label(x), ylabel=escape_label(y))
    figure.colorbar(image, label=f"Gain over the baseline ({baseline:.3f})", format="%+.3f")
    return figure


def _bin_values(values: pd.Series) -> pd.Series:
    """The values, or their ranges if they are numbers and many."""
    if not pd.api.types.is_numeric_dtype(values):
        return values.map(str, na_action="ignore")
    if values.nunique() <= _MAX_STEPS:
        return values
    ranges: pd.Series = pd.qcut(values, _BIN_COUNT, duplicates="drop", precision=6)
    return ranges


def _format_tick(value: object) -> str:
    if isinstance(value, pd.Interval):
        return f"{value.left:.3g} to\n{value.right:.3g}"
    return f"{value:.4g}" if isinstance(value, float) else fill(escape_label(str(value), 60), 20)
