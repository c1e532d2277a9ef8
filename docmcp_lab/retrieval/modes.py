"""The pipeline behind each `mode` of a search."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.stages.retrievers.bm25 import bm25
from docmcp_lab.retrieval.stages.retrievers.dense import dense


@lru_cache(16)
def derive_mode_pipeline(pipeline: Pipeline, mode: str) -> Pipeline:
    """`pipeline` itself for "hybrid", or else its stages for "keyword" or "semantic" search."""
    if mode == "keyword":
        pruned = prune_pipeline(pipeline, _is_keyword_stage)
        retrievers = [stage for stage in pruned.walk() if not stage.inputs] if pruned else []
        return pruned if pruned and not all(stage.traits.supplementary for stage in retrievers) else bm25()
    if mode == "semantic":
        return prune_pipeline(pipeline, _is_semantic_stage) or dense()
    return pipeline


def _is_keyword_stage(stage: Pipeline) -> bool:
    """Keyword search is the fallback, so it depends on no model, service or code of the user's."""
    return stage.definition.built_in and not (stage.traits.model or stage.traits.needs_service)


def _is_semantic_stage(stage: Pipeline) -> bool:
    """A retriever that has a model, or a cheap stage that follows one."""
    is_suitable = not stage.traits.expensive if stage.inputs else stage.traits.model is not None
    return stage.definition.built_in and is_suitable


def prune_pipeline(pipeline: Pipeline, predicate: Callable[[Pipeline], bool]) -> Pipeline | None:
    """Replace each stage that fails `predicate` by its first remaining input. A fusion keeps its weights."""
    if not pipeline.inputs:
        return pipeline if predicate(pipeline) else None
    setting = pipeline.traits.weights_setting if predicate(pipeline) else ""
    weights = pipeline.settings.get(setting) or [1.0] * len(pipeline.inputs)
    weighted_inputs = [
        (pruned, weight)
        for input_pipeline, weight in zip(pipeline.inputs, weights, strict=False)
        if weight > 0 and (pruned := prune_pipeline(input_pipeline, predicate))
    ]
    inputs = tuple(pruned for pruned, _ in weighted_inputs)
    if setting and len(inputs) > 1:
        remaining_weights = [weight for _, weight in weighted_inputs]
        return replace(pipeline, inputs=inputs).with_settings(**{setting: remaining_weights})
    if len(inputs) == len(pipeline.inputs) and predicate(pipeline):
        return replace(pipeline, inputs=inputs)
    return inputs[0] if inputs else None
