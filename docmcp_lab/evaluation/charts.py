"""The style shared by all plots. Importing this module loads matplotlib."""

from collections.abc import Sequence
from io import BytesIO
from textwrap import fill, wrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GRAY = "#0072B2", "#D55E00", "#8C8C8C"
COLORS = (BLUE, "#E69F00", "#009E73", "#CC79A7", "#56B4E9", ORANGE, "#000000")
_MAX_LABEL_LENGTH = 32
_MAX_LABEL_LINES = 3


class Chart(Figure):
    """A figure that displays in a notebook without pyplot, which would draw it twice and retain it."""

    def render_png(self, dpi: int = 100) -> bytes:
        self.savefig(image := BytesIO(), format="png", dpi=dpi)
        return image.getvalue()

    def _repr_png_(self) -> bytes:
        return self.render_png()


def create_chart(
    title: str, explanation: str, *, height: float = 4.0, narrow: bool = False
) -> tuple[Chart, Axes]:
    """A `narrow` chart is legible on a phone at its natural size."""
    title, explanation = fill(title, 31 if narrow else 80), fill(explanation, 54 if narrow else 125)
    height += 0.2 * (title + explanation).count("\n")
    chart = Chart(figsize=(3.7 if narrow else 8, height), layout="constrained", facecolor="white")
    chart.suptitle(title, x=0.012, ha="left", fontsize=12, fontweight="bold")
    chart.supxlabel(explanation, x=0.012, ha="left", fontsize=8.5, color="#555555")
    axes = chart.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    return chart, axes


def escape_label(text: str, max_length: int = _MAX_LABEL_LENGTH) -> str:
    """Truncate `text` to one line and escape matplotlib's math delimiter."""
    line = " ".join(text.split())
    return (line if len(line) <= max_length else f"{line[: max_length - 1]}…").replace("$", r"\$")


def wrap_labels(names: Sequence[str], width: int) -> list[str]:
    """Wrap each name, eliding the middle of a very long one. Different names get different labels."""
    labels = []
    for name in names:
        lines = wrap(name, width) or [""]
        if len(lines) > _MAX_LABEL_LINES:
            lines = [*lines[: _MAX_LABEL_LINES - 1], f"…{name[1 - width :]}"]
        labels.append("\n".join(lines).replace("$", r"\$"))
    return [
        f"{label} ({number})" if labels.count(label) > 1 else label for number, label in enumerate(labels, 1)
    ]
