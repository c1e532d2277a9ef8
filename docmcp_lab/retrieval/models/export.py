"""Selects the model files that an exported server needs."""

import shutil
from pathlib import Path

from docmcp_lab.retrieval.models.registry import ModelRegistry
from docmcp_lab.retrieval.models.runtimes.cpu import FP32, INT8


def copy_requested_models(models: ModelRegistry, target: Path) -> None:
    """Make `target` a models directory that contains every model that `models` was asked to load."""
    for spec in models.requested_specs:
        directory = models.directory / spec.relative_path
        if spec.runtime == "torch":
            directory = models.resolver.get_source_directory(spec.name, spec.revision)
        # A server encodes only queries, which use the int8 graph if there is one.
        unused_graphs = [f"{FP32}.*"] if (directory / f"{INT8}.onnx").exists() else []
        ignore = shutil.ignore_patterns(".*", "onnx", "openvino", *unused_graphs)
        shutil.copytree(directory, target / spec.relative_path, ignore=ignore, dirs_exist_ok=True)
