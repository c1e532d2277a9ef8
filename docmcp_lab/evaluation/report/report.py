"""The public result of `Lab.compare`: a comparison with its display and file formats."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from docmcp_lab.core.storage.files import write_atomically
from docmcp_lab.evaluation.diagnosis.analysis import Tracer
from docmcp_lab.evaluation.report import files, html, text, trec
from docmcp_lab.evaluation.report.comparison import Comparison
from docmcp_lab.evaluation.report.losses import Loss, find_losses
from docmcp_lab.evaluation.report.regression import Changes, compute_changes

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report(Comparison):
    # For each pipeline, a factory of its tracer. A loaded report has none.
    tracers: Mapping[str, Callable[[], Tracer]] = field(default_factory=dict)

    @property
    def verdict(self) -> str:
        return text.format_verdict(self)

    @property
    def notes(self) -> list[str]:
        """Caveats of the table: excluded labels and queries, and fusion inputs that add nothing."""
        return text.format_notes(self)

    def summarize(self) -> dict[str, object]:
        """Return the verdict, table and notes as JSON data."""
        return {
            "measure": self.measure,
            "best": str(self.best),
            "failed": self.failures,
            "beaten": self.beaten,
            "baseline": self.baseline,
            "verdict": self.verdict,
            "scored_queries": len(self.grades),
            "table": self.rows,
            "notes": self.notes,
            "stale": [label._asdict() for label in self.stale],
        }

    def diagnose(self, name: str | None = None, *, against: str | None = None) -> DataFrame:
        """The queries that `name`, by default the best, lost to `against` or to any other system, and why."""
        from docmcp_lab.evaluation.diagnosis.table import create_table

        name = name or self.ranked[0]
        losses = find_losses(self, name, against, self.tracers.get(name))
        condition = f"scores below {against}" if against else "scores 0 or below another system"
        return create_table(losses, Loss._fields, f"Queries on which {name} {condition} in {self.measure}")

    def compare_with(self, earlier: Report) -> Changes:
        """Test each pipeline against the one of the same name in an `earlier` report."""
        return compute_changes(earlier, self)

    def plot(self, kind: str = "leaderboard", **options: str) -> Figure:
        """`kind` is leaderboard, latency, depth, tokens or differences; the last takes `of` and `against`."""
        from docmcp_lab.evaluation.report.plots import create_plot

        return create_plot(self, kind, **options)

    def save(self, path: str | Path) -> None:
        """Write one JSON file with the results, queries, pinned pipelines and the sets' fingerprints."""
        files.save_report(self, Path(path).expanduser())

    @classmethod
    def load(cls, path: str | Path) -> Report:
        return files.load_report(cls, Path(path).expanduser())

    def save_trec(self, folder: str | Path) -> None:
        """Write `qrels.txt`, `topics.tsv` and a `.run` file for each pipeline."""
        trec.save_trec(self, Path(folder).expanduser())

    def save_html(self, path: str | Path) -> None:
        """Write one page with every table and plot, and no script or external resource."""
        losses = {name: find_losses(self, name) for name in self.ranked}
        write_atomically(Path(path).expanduser(), html.render_page(self, losses).encode(errors="replace"))

    def __repr__(self) -> str:
        return text.format_report(self)

    def _repr_html_(self) -> str:
        return html.render_summary(self)
