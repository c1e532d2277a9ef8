"""Learning of fusion weights, and vectorized scoring of many weight vectors for the same inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.ranking import Ranking

NO_PAGE = -1
# Strength of the prior, as an equivalent number of queries.
SHRINKAGE = 10.0


@dataclass(frozen=True)
class FusionFeatures:
    """The inputs' normalized scores, indexed by [query, candidate, input]. NO_PAGE pads `pages`."""

    pages: Array
    features: Array
    grades: Array

    @classmethod
    def from_runs(
        cls, fusion: Pipeline, runs: Sequence[Sequence[Ranking]], labels: Sequence[Mapping[int, int]]
    ) -> FusionFeatures:
        """`runs[input][query]` is a ranking, and `labels[query]` maps page indexes to grades."""
        assert fusion.traits.align_inputs
        aligned = list(map(fusion.traits.align_inputs, zip(*runs, strict=True)))
        shape = (len(aligned), max(len(alignment.pages) for alignment in aligned) + 1)
        pages, features, grades = np.full(shape, NO_PAGE), np.zeros((*shape, len(runs))), np.zeros(shape)
        for row, (alignment, query_grades) in enumerate(zip(aligned, labels, strict=True)):
            columns = slice(len(alignment.pages))
            pages[row, columns], features[row, columns] = alignment.pages, alignment.scores.T
            grades[row, columns] = [max(query_grades.get(page, 0), 0) for page in alignment.pages.tolist()]
        return cls(pages, features, grades)

    def take(self, rows: ArrayLike) -> FusionFeatures:
        indexes = np.asarray(rows)
        return FusionFeatures(self.pages[indexes], self.features[indexes], self.grades[indexes])

    def compute_scores(self, weights: ArrayLike) -> Array:
        return np.where(self.pages == NO_PAGE, -np.inf, self.features @ np.asarray(weights, float))

    def select_top_k(self, weights: ArrayLike, depth: int = 10) -> Array:
        """Return the column indexes of each query's best `depth` candidates, in the order of `fuse`."""
        scores = self.compute_scores(weights)
        rows, columns = np.arange(len(scores)), []
        for _ in range(min(depth, scores.shape[1])):
            best = scores.argmax(axis=1)
            # A query with no remaining candidate gets the last column, which is padding.
            columns.append(np.where(scores[rows, best] > -np.inf, best, scores.shape[1] - 1))
            scores[rows, best] = -np.inf
        return np.stack(columns, axis=1)


def get_weights(fusion: Pipeline) -> list[float]:
    weights = fusion.settings[fusion.traits.weights_setting] or [1.0] * len(fusion.inputs)
    if len(weights) != len(fusion.inputs):
        raise InputError(
            f"{fusion.name}() has {len(fusion.inputs)} inputs but weights={weights}. Give one for each."
        )
    return list(weights)


def fit_weights(
    datasets: Sequence[FusionFeatures], prior: ArrayLike, *, shrinkage: float = SHRINKAGE
) -> Array:
    """Fit non-negative weights by the listwise likelihood (Cao et al. 2007, "ListNet").

    All `datasets` have equal weight. `shrinkage` regularizes the result toward a multiple of `prior`.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    start = np.asarray(prior, float)
    usable = [
        dataset.take(rows) for dataset in datasets if len(rows := np.flatnonzero(dataset.grades.any(axis=1)))
    ]
    if not usable:
        return start
    penalty = shrinkage / sum(len(dataset.pages) for dataset in usable)
    direction = start / (np.linalg.norm(start) or 1.0)

    def compute_loss(weights: Array) -> tuple[float, Array]:
        # Penalize only the direction, since the scale does not affect the ranking.
        drift = weights - direction * (direction @ weights)
        value, gradient = penalty * (drift @ drift), 2 * penalty * drift
        for dataset in usable:
            target = dataset.grades / dataset.grades.sum(axis=1, keepdims=True)
            predicted = log_softmax(dataset.compute_scores(weights), axis=1)
            query_weight = 1 / (len(usable) * len(target))
            value -= query_weight * (target[target > 0] @ predicted[target > 0])
            gradient += query_weight * np.tensordot(np.exp(predicted) - target, dataset.features, 2)
        return value, gradient

    fitted: Array = minimize(
        compute_loss, start, jac=True, method="L-BFGS-B", bounds=[(0, 20)] * len(start)
    ).x
    return fitted if fitted.any() else start
