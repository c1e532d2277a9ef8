"""Leave-one-out ablation of the inputs (arms) of each fusion."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.evaluation.learning import NO_PAGE, FusionFeatures, get_weights
from docmcp_lab.evaluation.metrics import PRIMARY_METRIC, compute_query_metrics
from docmcp_lab.evaluation.queries.qrels import Qrels, apply_aliases
from docmcp_lab.evaluation.statistics import compute_margin
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.query import SearchContext
from docmcp_lab.retrieval.retriever import Retriever

_MIN_GAIN = 0.002


class Arm(NamedTuple):
    """`gain` is the fusion's nDCG@10 minus its nDCG@10 without this input.

    `idle` means that the input changes no query's top 10, or that the gain's interval is below _MIN_GAIN.
    """

    arm: str
    gain: float
    idle: bool


def ablate_fusion_inputs(
    pipeline: Pipeline, retriever: Retriever, contexts: Sequence[SearchContext], qrels: Qrels
) -> Iterator[Arm]:
    """Ablate every fusion in `retriever`. Inputs are named as in the unpinned `pipeline`."""
    stages = dict(zip(retriever.walk(), pipeline.walk(), strict=True))
    fusions = [stage for stage in stages if stage.pipeline.traits.align_inputs and len(stage.inputs) > 1]
    if not fusions:
        return
    grades = qrels.get_grades_by_index(retriever.corpus.snapshot)
    aliases = qrels.get_aliases_by_index(retriever.corpus.snapshot)

    def score_run(run: Sequence[Sequence[int]]) -> Array:
        scored_run = list(map(apply_aliases, run, aliases, strict=True))
        return compute_query_metrics(scored_run, grades, [PRIMARY_METRIC])[PRIMARY_METRIC]

    for fusion in fusions:
        runs = [arm.run(contexts) for arm in fusion.inputs]
        features = FusionFeatures.from_runs(fusion.pipeline, runs, grades)
        weights = np.array(get_weights(fusion.pipeline))
        full_run = _select_top_pages(features, weights)
        scores = score_run(full_run)
        for index, arm in enumerate(stages[fusion].inputs):
            ablated_run = _select_top_pages(features, weights * (np.arange(len(runs)) != index))
            gains = scores - score_run(ablated_run)
            is_negligible = gains.any() and gains.mean() + compute_margin(gains) < _MIN_GAIN
            yield Arm(repr(arm), float(gains.mean()), bool(ablated_run == full_run or is_negligible))


def _select_top_pages(features: FusionFeatures, weights: Array) -> list[list[int]]:
    """Return each query's top 10 among the pages retrieved by an input of non-zero weight."""
    pages = np.where(features.features @ np.abs(weights) > 0, features.pages, NO_PAGE)
    top = np.take_along_axis(pages, replace(features, pages=pages).select_top_k(weights), axis=1)
    return [row[row != NO_PAGE].tolist() for row in top]
