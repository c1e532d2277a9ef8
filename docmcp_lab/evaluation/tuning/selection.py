"""The selection among finished trials, with or without one fold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.evaluation.tuning.choice import select_trial
from docmcp_lab.evaluation.tuning.folds import FOLDS
from docmcp_lab.evaluation.tuning.fusion import replace_weights
from docmcp_lab.evaluation.tuning.latency import LatencyCache
from docmcp_lab.evaluation.tuning.scoring import Outcome, Scorer
from docmcp_lab.evaluation.tuning.space import Trial
from docmcp_lab.retrieval.pipeline import Pipeline


@dataclass(frozen=True)
class Selector:
    """Trial 0 is `baseline`. `eligible` has the indexes of the finished trials within the latency budget."""

    scorer: Scorer
    latencies: LatencyCache
    baseline: Pipeline
    trials: Sequence[Trial]
    outcomes: Mapping[int, Outcome]
    eligible: Sequence[int]
    groups: Array
    min_effect_size: float

    @cached_property
    def baseline_scores(self) -> Array:
        return self.scorer.score_pipeline(self.baseline, np.arange(len(self.groups)))

    def build_pipeline(self, index: int, excluded_fold: int = FOLDS) -> Pipeline:
        """Return the complete pipeline of a trial, with the weights fitted without `excluded_fold`."""
        trial = self.trials[index]
        pipeline = trial.pipeline
        if index in self.outcomes and (weights := self.outcomes[index].weights):
            pipeline = replace_weights(pipeline, weights[excluded_fold], prune=True)
        return trial.complete_pipeline(pipeline) if index else self.baseline

    def select_index(self, excluded_fold: int = FOLDS) -> int:
        """Select a trial without the queries of `excluded_fold`, or with all queries if it is FOLDS."""
        folds, has_baseline = self.scorer.folds, self.eligible[0] == 0
        rows = np.flatnonzero(folds != excluded_fold)
        score_rows = excluded_fold if excluded_fold < FOLDS else folds
        position = select_trial(
            np.array([self.outcomes[index].scores[score_rows, rows] for index in self.eligible]),
            self.groups[rows],
            changes=[self.trials[index].changes for index in self.eligible],
            get_latency_ms=lambda row: self.latencies.measure_latency(self.trials[self.eligible[row]]),
            min_effect_size=self.min_effect_size,
            has_baseline=has_baseline,
        )
        index = self.eligible[position]
        # Trials were compared without the stages after the fusion, which may undo the gain.
        if index and has_baseline and self.trials[0].pipeline != self.baseline:
            scores = self.scorer.score_pipeline(self.build_pipeline(index, excluded_fold), rows, keep=False)
            if scores.mean() <= self.baseline_scores[rows].mean():
                return 0
        return index

    def cross_validate(self) -> Array:
        """Score each query with the pipeline that is selected without its fold."""
        scores = np.empty(len(self.groups))
        for fold in range(FOLDS):
            rows = np.flatnonzero(self.scorer.folds == fold)
            pipeline = self.build_pipeline(self.select_index(fold), fold)
            scores[rows] = self.scorer.score_pipeline(pipeline, rows, keep=False)
        return scores
