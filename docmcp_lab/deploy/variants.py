"""The pipelines that an exported server may run: one for each mode, over all sets and over each set."""

import json
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from docmcp_lab.core.storage.errors import translate_disk_full_errors
from docmcp_lab.deploy.data_files import Destinations, relocate_settings
from docmcp_lab.deploy.export_check import CHECK_DEPTH, CHECK_TOKENS, ExpectedSearch, Labels, sample_queries
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.hits import build_hits
from docmcp_lab.retrieval.models.export import copy_requested_models
from docmcp_lab.retrieval.models.registry import ModelRegistry
from docmcp_lab.retrieval.modes import derive_mode_pipeline
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.retriever import Retriever
from docmcp_lab.serving.searcher import PIPELINE_FILE, VARIANTS_FILE

_DEFAULT_QUERY_COUNT = 20
# For each other variant, and for a pipeline that calls a service.
_VARIANT_QUERY_COUNT = 3


class Variant(NamedTuple):
    """An empty `set_name` selects all exported sets."""

    set_name: str
    mode: str


_DEFAULT_VARIANT = Variant("", "hybrid")


def prepare_variants(
    engine: Engine, pipeline: Pipeline, set_names: tuple[str, ...], *, semantic: bool
) -> dict[Variant, Retriever]:
    """Pin each variant's pipeline and build its indexes."""
    # Fail before any index is built if a user's stage cannot be serialized.
    engine.get_retriever(pipeline, set_names).pipeline.to_data()
    retrievers = {}
    for set_name in ("", *set_names) if len(set_names) > 1 else ("",):
        for mode in ("hybrid", "keyword", "semantic") if semantic else ("hybrid", "keyword"):
            retriever = engine.get_retriever(derive_mode_pipeline(pipeline, mode), set_name or set_names)
            retrievers[Variant(set_name, mode)] = retriever.prepare()
    return retrievers


def run_expected_searches(
    engine: Engine, variants: Mapping[Variant, Retriever], set_names: tuple[str, ...], queries: Labels | None
) -> Iterator[ExpectedSearch]:
    for variant, retriever in variants.items():
        pipeline, is_default = retriever.pipeline, variant == _DEFAULT_VARIANT
        scope = (variant.set_name,) if variant.set_name else set_names
        needs_service = any(stage.traits.needs_service for stage in pipeline.walk())
        specs = [spec for stage in pipeline.walk() if (spec := stage.traits.model)]
        uses_gpu = any(map(engine.models.searches_on_gpu, specs))
        if needs_service or (uses_gpu and not is_default):
            tolerance = "any"
        else:
            tolerance = "close" if uses_gpu else "exact"
        query_count = _DEFAULT_QUERY_COUNT if is_default else _VARIANT_QUERY_COUNT
        labels_by_query = queries if is_default and queries else sample_queries(retriever.corpus, query_count)
        for query, labels in list(labels_by_query.items())[: _VARIANT_QUERY_COUNT if needs_service else None]:
            # `Engine.search` would add notes on the state of the lab, which an export lacks.
            context = retriever.create_context(query)
            hits = build_hits(retriever, context, retriever.rank(context), CHECK_DEPTH, CHECK_TOKENS)
            grades = {
                page: labels[name] for name in labels for page in engine.store.find_page_ids(name, scope)
            }
            page_ids = [hit.page_id for hit in hits]
            yield ExpectedSearch(
                query, variant.mode, variant.set_name, page_ids, tolerance, grades, hits.to_markdown()
            )


def write_variants(
    engine: Engine,
    output_directory: Path,
    variants: Mapping[Variant, Retriever],
    set_names: tuple[str, ...],
    destinations: Destinations,
) -> None:
    """Write pages, indexes, models and pipelines. A new engine opens exactly what the server needs."""
    cpu_engine = Engine(replace(engine.settings, device="cpu"))
    pipelines, index_directories = {}, set[Path]()
    for variant, retriever in variants.items():
        pipeline = _alias_local_models(retriever.pipeline, cpu_engine.models)
        for stage in cpu_engine.get_retriever(pipeline, variant.set_name or set_names).prepare().walk():
            index_directories.update(stage.corpus.index_directories)
        pipelines[variant] = relocate_settings(pipeline, destinations)
    default_pipeline = pipelines.pop(_DEFAULT_VARIANT)
    variant_data = {
        f"{set_name}/{mode}": pipeline.to_data()
        for (set_name, mode), pipeline in pipelines.items()
        if not set_name or pipeline != pipelines.get(Variant("", mode), default_pipeline)
    }
    # The caller's transaction would attribute a full disk to the lab.
    with translate_disk_full_errors(output_directory.parents[1]):
        for index_directory in index_directories:
            shutil.copytree(
                index_directory, output_directory / index_directory.relative_to(engine.settings.lab)
            )
        engine.store.copy_to(output_directory, set_names)
        copy_requested_models(cpu_engine.models, output_directory / "models")
        for file_name, data in ((PIPELINE_FILE, default_pipeline.to_data()), (VARIANTS_FILE, variant_data)):
            (output_directory / file_name).write_text(json.dumps(data, indent=2) + "\n", "utf-8")


def _alias_local_models(pipeline: Pipeline, models: ModelRegistry) -> Pipeline:
    settings = dict(pipeline.settings)
    if (model := pipeline.traits.model) and model.revision:
        settings[pipeline.traits.model_setting] = models.resolver.create_alias(model.name, model.revision)
    inputs = tuple(_alias_local_models(input_pipeline, models) for input_pipeline in pipeline.inputs)
    return replace(pipeline, settings=settings, inputs=inputs)
