"""The result of tuning, and its display."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from docmcp_lab.core.display import WRAPPED_PRE_STYLE, disable_mathjax, render_html_table
from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.evaluation.queries.query_set import QuerySet
from docmcp_lab.evaluation.statistics import compute_interval
from docmcp_lab.evaluation.tuning.space import Trial
from docmcp_lab.evaluation.tuning.verdict import Verdict
from docmcp_lab.retrieval.pipeline import Pipeline

if TYPE_CHECKING:
    from docmcp_lab.evaluation.charts import Chart

_HEADER = ("", "score", "95% interval")


@dataclass(frozen=True, eq=False, repr=False)
class Tuning:
    """`pipeline` was selected on all queries. `score` is the nested cross-validation score of the selection:
    each fold of `per_query` is scored by the pipeline that is selected without that fold.
    """

    pipeline: Pipeline
    baseline: Pipeline
    measure: str
    queries: QuerySet
    per_query: pd.DataFrame
    trials: pd.DataFrame
    notes: tuple[str, ...]
    significance: Verdict

    @property
    def pipelines(self) -> dict[str, Pipeline]:
        """The baseline and the winner, to pass to `Lab.compare`."""
        return {"baseline": self.baseline, "tuned": self.pipeline}

    @property
    def score(self) -> float:
        return float(self.per_query["tuned"].mean())

    @property
    def interval(self) -> tuple[float, float]:
        return compute_interval(self.per_query["tuned"])

    @property
    def default_score(self) -> float:
        return float(self.per_query["default"].mean())

    @property
    def significant(self) -> bool:
        """Whether the held-out gain over the baseline is statistically significant."""
        return self.significance.significant

    @property
    def more_labels(self) -> int | None:
        """An estimate of the further labelled queries needed for significance; None if none would help."""
        return self.significance.more_labels

    @property
    def verdict(self) -> str:
        return str(self.significance)

    def plot_heatmap(self, x: str, y: str) -> Chart:
        """The best score at each pair of values of two of the settings in `trials`."""
        from docmcp_lab.evaluation.tuning.heatmap import plot_heatmap

        return plot_heatmap(self.trials, x, y, self.measure)

    def to_data(self) -> dict[str, Any]:
        """JSON data."""
        names = ("measure", "score", "interval", "default_score", "significant", "more_labels", "verdict")
        table = self.trials.assign(pipeline=list(map(repr, self.trials["pipeline"])))
        trials = table.astype(object).where(table.notna(), None).to_dict("records")
        described = {"notes": self.notes, "pipeline": repr(self.pipeline), "trials": trials}
        return {name: getattr(self, name) for name in names} | described

    def _format_rows(self) -> list[tuple[str, str, str]]:
        scores_by_name = {
            "tuning, held out": self.per_query["tuned"],
            self.significance.baseline: self.per_query["default"],
        }
        return [
            (name, f"{scores.mean():.3f}", "{:.3f} to {:.3f}".format(*compute_interval(scores)))
            for name, scores in scores_by_name.items()
        ]

    def _format_caption(self) -> str:
        trial_count = self.trials[self.measure].count()
        return f"{self.measure} on {len(self.per_query):,} queries, after {trial_count:,} trials"

    def __repr__(self) -> str:
        rows = (f"  {name:20}{score}  (95% interval {bounds})" for name, score, bounds in self._format_rows())
        notes = (fill(note, 100) for note in self.notes)
        return "\n".join(
            (
                fill(self.verdict, 100),
                "",
                self._format_caption(),
                *rows,
                "",
                f"Pipeline: {self.pipeline}",
                *notes,
            )
        )

    def _repr_html_(self) -> str:
        first, _, rest = self.verdict.partition(". ")
        return disable_mathjax(
            f"<p><b>{escape(first)}.</b> {escape(rest)}</p>"
            + render_html_table(_HEADER, self._format_rows(), self._format_caption())
            + f'<pre style="{WRAPPED_PRE_STYLE}">{escape(repr(self.pipeline))}</pre>'
            + "".join(f"<p><i>{escape(note)}</i></p>" for note in self.notes)
        )


def build_trial_table(
    trials: Sequence[Trial],
    pipelines: Sequence[Pipeline],
    scores: Mapping[int, Array],
    latencies: Sequence[float | None],
    *,
    chosen: int,
    measure: str,
    max_latency_ms: float,
) -> pd.DataFrame:
    """A row for each trial, best first, with its settings before the `measure`. Trial 0 is the baseline."""
    means = pd.Series({index: values.mean() for index, values in scores.items()}).reindex(range(len(trials)))
    milliseconds = pd.Series(np.array(latencies, float))
    status = (
        pd.Series("", means.index)
        .mask(means.isna(), "not run")
        .mask(milliseconds > max_latency_ms, "too slow")
    )
    status[0], status[chosen] = status[0] or "baseline", "chosen"

    results = pd.DataFrame(
        {
            measure: means,
            "gain": means.to_numpy() - means[0],
            "p50 ms": milliseconds,
            "status": status,
            "pipeline": pipelines,
        }
    )
    settings = pd.DataFrame([trial.settings for trial in trials])
    table = settings.rename(columns={name: f"{name} (setting)" for name in results}).join(results)
    return table.rename_axis("trial").sort_values(measure, ascending=False, kind="stable")
