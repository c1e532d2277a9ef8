"""Loads a lab's pipeline. An unapproved one loses the stages that could run code or reach outside the lab."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from docmcp_lab.core.storage.trust import Trust
from docmcp_lab.retrieval.defaults import default_pipeline
from docmcp_lab.retrieval.definition import StageDefinition
from docmcp_lab.retrieval.models.resolver import DEFAULT_REVISIONS
from docmcp_lab.retrieval.modes import prune_pipeline
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.stages.retrievers.bm25 import bm25

type StageData = Mapping[str, Any]


class StoredPipeline(NamedTuple):
    """`notice` names the stages of `data` that `pipeline` lacks, if any."""

    data: StageData | None
    pipeline: Pipeline
    notice: str = ""


def load_stored_pipeline(data: StageData | None, trust: Trust) -> StoredPipeline:
    if not data:
        return StoredPipeline(data, default_pipeline())
    if trust.is_approved("pipeline", data):
        return StoredPipeline(data, Pipeline.from_data(data))
    pipeline, omitted_stages = load_restricted_pipeline(data)
    if not omitted_stages:
        return StoredPipeline(data, pipeline)
    # The names are foreign text that reaches an agent's reply.
    names = ", ".join(dict.fromkeys(repr(str(stage["stage"])[:40]) for stage in omitted_stages[:5]))
    return StoredPipeline(data, pipeline, trust.format_notice(f"left out {names} from the lab's pipeline"))


def load_restricted_pipeline(data: StageData) -> tuple[Pipeline, list[StageData]]:
    """Return what remains of the pipeline, and the data of each stage that was left out."""
    omitted_stages: list[StageData] = []

    def load_stage(stage_data: StageData) -> Pipeline:
        inputs = tuple(map(load_stage, stage_data.get("inputs", ())))
        own_data = {key: value for key, value in stage_data.items() if key != "inputs"}
        if not find_source_lines(own_data) and _is_self_contained(stage := Pipeline.from_data(own_data)):
            return replace(stage, inputs=inputs)
        omitted_stages.append(own_data)
        return Pipeline(
            StageDefinition(str(own_data["stage"]), object, serialization_error="omitted"), {}, inputs
        )

    pipeline = load_stage(data)
    if omitted_stages:
        pipeline = prune_pipeline(pipeline, lambda stage: stage.definition.built_in) or bm25()
    return pipeline, omitted_stages


def find_source_lines(data: object) -> list[str]:
    """The stored code anywhere in `data`: a stage's own, or its chunker's."""
    if isinstance(data, list):
        return [line for item in data for line in find_source_lines(item)]
    if not isinstance(data, Mapping):
        return []
    own_lines = [*map(str, data["source"] or [""])] if "source" in data else []
    return own_lines + find_source_lines(list(data.values()))


def _is_self_contained(stage: Pipeline) -> bool:
    """Whether a built-in stage depends only on the pages and on one of our default models."""
    traits = stage.traits
    if traits.needs_service or any(traits.key_variables) or not traits.deterministic:
        return False
    if traits.model is None:
        return True
    name, revision = traits.model.name, traits.model.revision
    return name in ("", *DEFAULT_REVISIONS) and revision in ("", DEFAULT_REVISIONS.get(name))
