"""Traces a function of token tensors to an ONNX graph."""

import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

from docmcp_lab.retrieval.models.runtimes.cpu import FP32

OPSET_VERSION = 17
# The last one is long, so that tracing it keeps a sliding attention window in the graph.
PROBES = (
    "Retry a request",
    "  How do I set `max_retries=3` for GET /v1/Größe?\nSee 缓存, then call Client.close().",
    " ".join(f"Step {number} copies the file to the next folder." for number in range(70)),
)


def trace_graph(model: Any, run_model: Callable[..., Any], example: dict[str, Any], target: Path) -> None:
    """Write the fp32 graph of `run_model(*example.values())` into `target`."""
    import onnx
    import torch

    _store_embedding_tables_in_bf16(model)
    wrapper = torch.nn.Module()
    wrapper.model, wrapper.forward = model, run_model
    graph_path = target / "traced" / "model.onnx"
    graph_path.parent.mkdir()
    # The exporter always enables its native log, which prints the whole graph to stdout on a failure.
    disabled_log = patch.object(torch._C, "_jit_set_onnx_log_enabled")
    with warnings.catch_warnings(action="ignore"), disabled_log, torch.no_grad():
        torch.onnx.export(
            wrapper.eval(),
            tuple(example.values()),
            str(graph_path),
            dynamo=False,
            input_names=list(example),
            dynamic_axes={name: {1: "tokens"} for name in example},
            opset_version=OPSET_VERSION,
        )
    save_graph(onnx.load(graph_path), target, FP32)
    shutil.rmtree(graph_path.parent)


def save_graph(graph: Any, target: Path, name: str) -> None:
    import onnx

    # External weights are memory-mapped, so a server reads only the embedding rows that it uses.
    onnx.save(graph, target / f"{name}.onnx", save_as_external_data=True, location=f"{name}.bin")
    (target / f"{name}.bin").chmod(0o644)


def save_optimized_graph(graph: Any, target: Path, name: str) -> None:
    """As `save_graph`, after those of ONNX Runtime's optimizations that hold on every processor."""
    import onnxruntime

    (temporary_directory := target / "unoptimized").mkdir()
    save_graph(graph, temporary_directory, name)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target / f"{name}.onnx")
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", f"{name}.bin")
    onnxruntime.InferenceSession(temporary_directory / f"{name}.onnx", options, ["CPUExecutionProvider"])
    shutil.rmtree(temporary_directory)


def _store_embedding_tables_in_bf16(model: Any) -> None:
    """The embedding table is most of a small model. If it was trained in bf16, this is lossless."""
    import torch

    for table in (module for module in model.modules() if type(module) is torch.nn.Embedding):
        if table.num_embeddings > 10_000 and torch.equal(table.weight, table.weight.bfloat16().float()):
            table.bfloat16().register_forward_hook(lambda _, ids, rows: rows.float())
