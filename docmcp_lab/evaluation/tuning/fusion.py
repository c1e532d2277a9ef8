"""The fusion inside a pipeline, and fitting its weights to labels."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from docmcp_lab.core.errors import InputError
from docmcp_lab.evaluation.held_out import get_held_out_engine
from docmcp_lab.evaluation.learning import FusionFeatures, fit_weights, get_weights
from docmcp_lab.evaluation.queries.qrels import resolve_qrels
from docmcp_lab.evaluation.queries.query_set import LabelledQuery
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.search_engine import Sets

# `fit_weights` expects features of a few standard deviations, and weights that sum to about 2.
_WEIGHT_SUM = 2.0
_FEATURE_SCALE = 5.0
# Pages further down barely move the fit, and leaving them out makes it several times as fast.
_CANDIDATES = 50


def find_fusion(pipeline: Pipeline) -> Pipeline | None:
    """Return the last linear fusion of `pipeline`, looking back through each stage's first input."""
    if pipeline.traits.align_inputs:
        return pipeline
    return find_fusion(pipeline.inputs[0]) if pipeline.inputs else None


def replace_fusion(pipeline: Pipeline, substitute: Pipeline) -> Pipeline:
    """`pipeline` with `substitute` in place of its fusion."""
    if pipeline.traits.align_inputs:
        return substitute
    first, *others = pipeline.inputs
    return replace(pipeline, inputs=(replace_fusion(first, substitute), *others))


def replace_inputs(fusion: Pipeline, inputs: Sequence[Pipeline], weights: Sequence[float]) -> Pipeline:
    return replace(fusion, inputs=tuple(inputs)).with_settings(
        **{fusion.traits.weights_setting: list(weights)}
    )


def replace_weights(pipeline: Pipeline, weights: Sequence[float], *, prune: bool = False) -> Pipeline:
    """`pipeline` with these weights in its fusion. `prune` removes the arms of weight 0."""
    fusion = require_fusion(pipeline)
    weighted = [pair for pair in zip(fusion.inputs, weights, strict=True) if pair[1] or not prune]
    return replace_fusion(pipeline, replace_inputs(fusion, *zip(*weighted, strict=True)))


def require_fusion(pipeline: Pipeline) -> Pipeline:
    fusion = find_fusion(pipeline) if isinstance(pipeline, Pipeline) else None
    if fusion is None or not fusion.inputs:
        raise InputError(f"{pipeline!r} has no weights to fit. Give a fusion, such as fuse(bm25(), dense()).")
    return fusion


def select_candidates(fusion: Pipeline, features: FusionFeatures) -> FusionFeatures:
    """Keep each query's top _CANDIDATES pages, ranked so that inputs of weight 0 also contribute."""
    weights = np.array(get_weights(fusion), float)
    columns = np.argsort(-features.compute_scores(weights + (np.abs(weights).mean() or 1) / 2), kind="stable")
    selection = np.arange(len(columns))[:, None], columns[:, :_CANDIDATES]
    return FusionFeatures(features.pages[selection], features.features[selection], features.grades[selection])


def fit_fusion_weights(fusion: Pipeline, features: FusionFeatures) -> list[float]:
    """Fit weights regularized toward the fusion's own. Their sum is preserved, for later stages' scale."""
    prior = np.array(get_weights(fusion), float)
    if not prior.any():
        prior += 1
    # Reciprocal ranks are at most 1.
    if 0 < (maximum := features.features.max()) <= 1:
        features = replace(features, features=features.features / maximum * _FEATURE_SCALE)
    total = np.abs(prior).sum()
    weights = fit_weights([features], prior * _WEIGHT_SUM / total)
    return [float(f"{total * round(share, 3):.3g}") for share in weights / np.abs(weights).sum()]


def fit_pipeline(
    engine: Engine, pipeline: Pipeline, queries: Sequence[LabelledQuery], sets: Sets = None
) -> Pipeline:
    """`pipeline` with the weights of its fusion fitted on all of `queries`."""
    engine = get_held_out_engine(engine, queries, sets)
    fusion = require_fusion(pipeline)
    qrels = resolve_qrels(queries, engine.store, sets)
    for note in qrels.notes:
        logging.getLogger(__name__).warning(note)
    retriever = engine.get_retriever(fusion, sets).prepare()
    search_queries = [retriever.create_context(query.search_query) for query in qrels.queries]
    runs = [input_stage.run(search_queries) for input_stage in retriever.inputs]
    features = FusionFeatures.from_runs(fusion, runs, qrels.get_grades_by_index(retriever.corpus.snapshot))
    return replace_weights(pipeline, fit_fusion_weights(fusion, select_candidates(fusion, features)))
