"""The data of a comparison, and the statistics and tables derived from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.evaluation.metrics import (
    PRIMARY_METRIC,
    aggregate_scores,
    compute_query_metrics,
    parse_answer_budget,
)
from docmcp_lab.evaluation.queries.qrels import StaleLabel
from docmcp_lab.evaluation.queries.query_set import QuerySet
from docmcp_lab.evaluation.results import Result
from docmcp_lab.evaluation.statistics import (
    ALPHA,
    compute_interval,
    compute_pairwise_p,
    count_wins_ties_losses,
)
from docmcp_lab.retrieval.pipeline import Pipeline

if TYPE_CHECKING:
    from pandas import DataFrame


class PipelineName(str):
    """A name in a report. `Lab` methods accept it in place of that pipeline."""

    comparison: Comparison

    @property
    def pipeline(self) -> Pipeline:
        if not isinstance(pipeline := self.comparison.pipelines.get(self), Pipeline):
            raise InputError(f"{self} is not a pipeline of this lab. Choose one from report.pipelines.")
        return pipeline

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        """A copy is a plain string, so that copying a name never copies the report."""
        return str, (str(self),)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison:
    """`queries` are as given, `grades` those of the scored ones by id, and `sets` the sets' fingerprints.

    `measure` decides the winner. `failures` has the cause for each system that gave no result, and
    `lab_pipeline` describes the lab's own pipeline at the time.
    """

    results: Mapping[str, Result]
    failures: Mapping[str, str] = field(default_factory=dict)
    baseline: str
    queries: QuerySet
    grades: Mapping[str, Mapping[str, int]]
    stale: tuple[StaleLabel, ...]
    label_notes: tuple[str, ...]
    measure: str
    measures: tuple[str, ...]
    sets: Mapping[str, str]
    lab_pipeline: str
    made: str

    @cached_property
    def pipelines(self) -> dict[str, Any]:
        """The pinned pipelines. For a loaded report this executes the source of users' stages."""
        return {
            name: Pipeline.from_data(result.pipeline)
            if isinstance(result.pipeline, Mapping)
            else result.pipeline
            for name, result in self.results.items()
            if result.pipeline is not None
        }

    @cached_property
    def scored(self) -> QuerySet:
        return QuerySet(query for query in self.queries if query.id in self.grades)

    @cached_property
    def scores(self) -> dict[str, dict[str, Array]]:
        """By name and measure, the value for each scored query. It is NaN where a quote is missing."""
        ranking_measures = [name for name in (*self.measures, "Judged@10") if not parse_answer_budget(name)]
        grades = list(self.grades.values())
        return {
            name: ({} if result.run is None else compute_query_metrics(result.run, grades, ranking_measures))
            | {measure: np.array(answers, float) for measure, answers in result.answers.items()}
            for name, result in self.results.items()
        }

    @cached_property
    def primary_scores(self) -> dict[str, Array]:
        """For each system that has `measure`, its values for the queries that have it."""
        return {
            name: values[~np.isnan(values)]
            for name, scores in self.scores.items()
            if (values := scores.get(self.measure)) is not None
        }

    @cached_property
    def ranked(self) -> list[str]:
        """The names of the systems that have `measure`, best first."""
        return sorted(self.primary_scores, key=lambda name: -round(self.primary_scores[name].mean(), 9))

    @property
    def best(self) -> str:
        """The name with the highest `measure`. `verdict` says whether its lead is more than chance."""
        name = PipelineName(self.ranked[0])
        name.comparison = self
        return name

    @property
    def beaten(self) -> list[str]:
        """The systems that `best` beats significantly."""
        return [name for name in self.ranked if self.p_values[self.best][name] < ALPHA]

    @cached_property
    def p_values(self) -> dict[str, dict[str, float]]:
        """For each pair of systems, on `measure`, corrected for the number of pairs."""
        matrix = compute_pairwise_p(list(self.primary_scores.values())).tolist()
        rows = (dict(zip(self.primary_scores, row, strict=True)) for row in matrix)
        return dict(zip(self.primary_scores, rows, strict=True))

    @cached_property
    def rows(self) -> dict[str, dict[str, float]]:
        """The numbers of `table` as plain data. A row omits the columns that its system lacks."""
        return {name: self._build_row(name) for name in self.results}

    @property
    def columns(self) -> list[str]:
        longest_first = sorted(self.rows.values(), key=len, reverse=True)
        return list(dict.fromkeys(column for row in longest_first for column in row))

    @property
    def table(self) -> DataFrame:
        """A row for each system, in the order given. Failed ones come last, with NaN and a `failure`."""
        import pandas as pd

        rows = [*self.rows.values(), *({"failure": cause} for cause in self.failures.values())]
        index = pd.Index([*self.rows, *self.failures], name="pipeline")
        return pd.DataFrame(rows, index, [*self.columns, *(["failure"] if self.failures else [])])

    @property
    def per_query(self) -> DataFrame:
        """`measure`, with a row for each scored query and a column for each system."""
        import pandas as pd

        index = pd.MultiIndex.from_tuples([(q.id, q.text) for q in self.scored], names=["id", "query"])
        return pd.DataFrame({name: self.scores[name][self.measure] for name in self.primary_scores}, index)

    @property
    def by_tag(self) -> DataFrame:
        """The mean of `measure`, with a row for each tag and its number of queries."""
        import pandas as pd

        scores, tags = self.per_query, self.scored.tags
        means = [scores[[tag in query.tags for query in self.scored]].mean() for tag in tags]
        index = pd.MultiIndex.from_arrays([list(tags), list(tags.values())], names=["tag", "queries"])
        return pd.DataFrame(means, index=index, columns=scores.columns)

    @property
    def arms(self) -> DataFrame:
        """The nDCG@10 that each arm adds to its fusion."""
        import pandas as pd

        rows = [(name, *arm) for name, result in self.results.items() for arm in result.arms]
        return pd.DataFrame(rows, columns=["pipeline", "arm", "gain", "idle"])

    def get_interval_columns(self, measure: str) -> tuple[str, str]:
        prefix = "" if measure == self.measure else f"{measure} "
        return f"{prefix}CI low", f"{prefix}CI high"

    def _build_row(self, name: str) -> dict[str, float]:
        result, scores = self.results[name], self.scores[name]
        row = {measure: aggregate_scores(measure, values) for measure, values in scores.items()}
        if result.seconds:
            row["latency p50 ms"], row["latency p95 ms"] = (
                np.percentile(result.seconds, [50, 95]) * 1000
            ).tolist()
        for measure in dict.fromkeys((self.measure, PRIMARY_METRIC, *result.answers)):
            if (values := scores.get(measure)) is not None:
                interval = compute_interval(values[~np.isnan(values)])
                row |= dict(zip(self.get_interval_columns(measure), interval, strict=True))
        if name in self.primary_scores:
            differences = self.primary_scores[name] - self.primary_scores[self.baseline]
            row |= {"vs baseline": float(differences.mean()), "p": self.p_values[name][self.baseline]}
            row["wins"], row["ties"], row["losses"] = count_wins_ties_losses(differences)
        return row | dict(result.extras)
