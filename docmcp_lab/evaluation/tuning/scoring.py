"""Per-query scores of trials, such that no query is scored with weights that were fitted on it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.core.version import __version__
from docmcp_lab.evaluation.answers import render_replies
from docmcp_lab.evaluation.learning import NO_PAGE, FusionFeatures, get_weights
from docmcp_lab.evaluation.metrics import compute_query_metrics, parse_answer_budget
from docmcp_lab.evaluation.queries.qrels import Aliases, apply_aliases
from docmcp_lab.evaluation.quotes import score_reply
from docmcp_lab.evaluation.tuning.folds import FOLDS
from docmcp_lab.evaluation.tuning.fusion import (
    find_fusion,
    fit_fusion_weights,
    replace_weights,
    require_fusion,
    select_candidates,
)
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.query import Query
from docmcp_lab.retrieval.ranking import DEFAULT_DEPTH
from docmcp_lab.retrieval.retriever import Retriever
from docmcp_lab.retrieval.stages.retrievers.bm25 import bm25

OUTCOME_FORMAT = 2


@dataclass(frozen=True)
class TuningDataset:
    """The queries that all trials are scored on, as plain data. `labels` maps page indexes to grades."""

    sets: Sequence[str]
    queries: Sequence[Query]
    labels: Sequence[Mapping[int, int]]
    folds: Sequence[int]
    measure: str
    aliases: Sequence[Aliases[int]]
    quotes: Sequence[Sequence[str]]


class Outcome(NamedTuple):
    """`scores[f, q]` is the metric for query q, with weights fitted without fold f and without the fold of q.

    For a fitted trial, `weights[f]` was fitted without fold f, and `weights[FOLDS]` on all queries.
    """

    scores: Array
    weights: list[list[float]]

    def serialize(self) -> bytes:
        return json.dumps(self.weights).encode() + b"\n" + self.scores.tobytes()

    @classmethod
    def deserialize(cls, serialized: bytes) -> Outcome:
        weights, _, scores = serialized.partition(b"\n")
        return cls(np.frombuffer(scores).reshape(FOLDS, -1), json.loads(weights))


class Scorer:
    def __init__(self, engine: Engine, dataset: TuningDataset) -> None:
        self.engine = engine
        self.dataset = dataset
        self.folds = np.array(dataset.folds)
        retriever = engine.get_retriever(bm25(), dataset.sets)
        self.snapshot = retriever.corpus.snapshot
        self._key_prefix = compute_digest(OUTCOME_FORMAT, __version__, self.snapshot.name, asdict(dataset))
        # All trials share these objects, and so each query's terms and vectors.
        self._queries = list(map(retriever.create_context, dataset.queries))
        self._answer_budget = parse_answer_budget(dataset.measure)
        # The engine fuses each phrasing's inputs separately, which one matrix product cannot reproduce.
        self._can_vectorize = not self._answer_budget and not any(
            query.phrasings for query in dataset.queries
        )
        cutoff = dataset.measure.partition("@")[2]
        self._depth = (int(cutoff) if cutoff.isdecimal() else DEFAULT_DEPTH) + max(map(len, dataset.aliases))
        self._metric_cache: dict[tuple[int, ...], float] = {}
        self._get_cached_features = lru_cache(2)(self._build_features)
        self._run_input = lru_cache(32)(lambda arm: arm.run(self._queries))

    def get_retriever(self, pipeline: Pipeline) -> Retriever:
        return self.engine.get_retriever(pipeline, self.dataset.sets)

    def compute_cache_key(self, pipeline: Pipeline, fitted: bool) -> str:
        return compute_digest(self._key_prefix, self.get_retriever(pipeline).pipeline.key, fitted)

    def score_trial(self, pipeline: Pipeline, fitted: bool) -> Outcome:
        if not fitted:
            return Outcome(
                np.tile(self._score_vectorized(pipeline, np.arange(len(self.folds))), (FOLDS, 1)), []
            )
        fusion = require_fusion(pipeline)
        features = select_candidates(fusion, self._get_features(fusion))
        scores, weights = np.empty((FOLDS, len(self.folds))), []
        for first_fold, second_fold in combinations_with_replacement(range(FOLDS), 2):
            test_mask = np.isin(self.folds, (first_fold, second_fold))
            fold_weights = fit_fusion_weights(fusion, features.take(np.flatnonzero(~test_mask)))
            rows = np.flatnonzero(test_mask)
            other_folds = first_fold + second_fold - self.folds[rows]
            scores[other_folds, rows] = self._score_vectorized(
                replace_weights(pipeline, fold_weights), rows, keep=False
            )
            weights += [fold_weights] if first_fold == second_fold else []
        return Outcome(scores, [*weights, fit_fusion_weights(fusion, features)])

    def score_pipeline(self, pipeline: Pipeline, rows: Array, *, keep: bool = True) -> Array:
        """Return the measure for these queries, from the engine's own rankings or replies."""
        retriever, contexts = self.get_retriever(pipeline), [self._queries[row] for row in rows]
        if budget := self._answer_budget:
            replies = zip(render_replies(retriever, contexts, budget), rows, strict=True)
            return np.array(
                [score_reply(reply, self.dataset.quotes[row], budget) for reply, row in replies], float
            )
        run = retriever.run(contexts, save=keep)
        return self._compute_metric(rows, [ranking.pages[: self._depth].tolist() for ranking in run])

    def _score_vectorized(self, pipeline: Pipeline, rows: Array, *, keep: bool = True) -> Array:
        """Like `score_pipeline`, but rank a pipeline that ends in a fusion with one matrix product."""
        if not self._can_vectorize or find_fusion(pipeline) is not pipeline:
            return self.score_pipeline(pipeline, rows, keep=keep)
        features = self._get_features(pipeline)
        features = features.take(rows) if len(rows) < len(self.folds) else features
        columns = features.select_top_k(get_weights(pipeline), min(self._depth, pipeline.depth))
        return self._compute_metric(rows, np.take_along_axis(features.pages, columns, axis=1).tolist())

    def _get_features(self, fusion: Pipeline) -> FusionFeatures:
        unweighted = fusion.with_settings(**{fusion.traits.weights_setting: None})
        return self._get_cached_features(self.get_retriever(unweighted))

    def _build_features(self, fusion: Retriever) -> FusionFeatures:
        return FusionFeatures.from_runs(
            fusion.pipeline, list(map(self._run_input, fusion.prepare().inputs)), self.dataset.labels
        )

    def _compute_metric(self, rows: Array, run: Sequence[list[int]]) -> Array:
        """Memoize the metric by the ranks of the labelled pages, which most trials leave unchanged."""
        labels, measure = self.dataset.labels, self.dataset.measure
        aliases = self.dataset.aliases
        run = [
            apply_aliases(pages, aliases[row]) if aliases[row] else pages
            for row, pages in zip(rows, run, strict=True)
        ]
        keys = [
            (row, *[pages.index(page) if page in pages else -1 for page in labels[row]])
            for row, pages in zip(rows.tolist(), run, strict=True)
        ]
        if uncached := {
            key: pages for key, pages in zip(keys, run, strict=True) if key not in self._metric_cache
        }:
            unpadded = [[page for page in pages if page != NO_PAGE] for pages in uncached.values()]
            values = compute_query_metrics(unpadded, [labels[key[0]] for key in uncached], [measure])[measure]
            self._metric_cache.update(zip(uncached, values.tolist(), strict=True))
        return np.array([self._metric_cache[key] for key in keys])
