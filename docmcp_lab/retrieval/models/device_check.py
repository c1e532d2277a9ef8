"""Runs the encoder, the reranker and FAISS on the GPU, and compares each with the CPU."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from docmcp_lab.core.errors import ModelError
from docmcp_lab.core.settings import Settings
from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.retrieval.models.devices import count_faiss_gpus, get_cuda_error
from docmcp_lab.retrieval.models.gpu_index import GpuIndex
from docmcp_lab.retrieval.models.registry import ModelRegistry
from docmcp_lab.retrieval.models.resolver import ENGLISH_MODEL, RERANKER_MODEL
from docmcp_lab.retrieval.models.spec import ModelSpec, normalize_vectors

_CPU_SAMPLE_SIZE = 32
_GPU_SAMPLE_SIZE = 4096
_ROW_COUNT = 100_000
# Most of the difference comes from the CPU, which may compute in int8.
_MIN_COSINE = 0.997
_MAX_LOGIT_ERROR = 0.1
_MIN_RECALL = 0.99
_TEXTS = [
    f"Worker {index} > Retries\n" + "Set max_retries to repeat a request after a timeout. " * (4 + index % 16)
    for index in range(_GPU_SAMPLE_SIZE)
]


class CheckResult(NamedTuple):
    passed: bool
    message: str


def check_devices(settings: Settings) -> dict[str, CheckResult]:
    """For each component, its throughput and its agreement with the CPU, or the cause and the remedy."""
    if error := get_cuda_error():
        return {"gpu": CheckResult(False, f"{error}. Everything runs on the CPU.")}
    gpu, cpu = (ModelRegistry(replace(settings, device=device)) for device in ("auto", "cpu"))
    results = {}
    for name, check in {
        "encoder": _check_encoder,
        "reranker": _check_reranker,
        "faiss": _check_faiss,
    }.items():
        try:
            results[name] = check(gpu, cpu)
        except (ModelError, RuntimeError) as failure:
            results[name] = CheckResult(False, str(failure))
    return results


def _check_encoder(gpu: ModelRegistry, cpu: ModelRegistry) -> CheckResult:
    spec = ModelSpec("embedding", ENGLISH_MODEL, cpu.resolver.resolve_revision(ENGLISH_MODEL))
    gpu_encoder, cpu_encoder = (models.load_document_encoder(spec, len(_TEXTS)) for models in (gpu, cpu))
    actual, expected, rates = _run_on_both(
        lambda count: gpu_encoder.embed(_TEXTS[:count], "document"),
        lambda count: cpu_encoder.embed(_TEXTS[:count], "document"),
        "chunks",
    )
    cosine = np.vecdot(normalize_vectors(actual), normalize_vectors(expected)).min()
    return _build_result(cosine >= _MIN_COSINE, f"{rates}; lowest cosine {cosine:.5f}")


def _check_reranker(gpu: ModelRegistry, cpu: ModelRegistry) -> CheckResult:
    spec = ModelSpec("reranker", RERANKER_MODEL, cpu.resolver.resolve_revision(RERANKER_MODEL))
    gpu_encoder, cpu_encoder = gpu.load_encoder(spec), cpu.load_encoder(spec)
    pairs = [("retry a failed request", text) for text in _TEXTS]
    actual, expected, rates = _run_on_both(
        lambda count: gpu_encoder.score(pairs[:count]),
        lambda count: cpu_encoder.score(pairs[:count]),
        "pairs",
    )
    error = np.abs(actual - expected).max()
    return _build_result(error <= _MAX_LOGIT_ERROR, f"{rates}; largest score difference {error:.3f}")


def _check_faiss(gpu: ModelRegistry, cpu: ModelRegistry) -> CheckResult:
    import faiss

    if not count_faiss_gpus():
        return CheckResult(True, "this build runs on the CPU; environment.yml installs faiss-gpu")
    rows = normalize_vectors(np.random.default_rng(0).standard_normal((_ROW_COUNT, 384), np.float32))
    index = GpuIndex(gpu, len(rows), rows.__getitem__)

    def search_gpu(count: int) -> Array:
        if (neighbors := index.search(rows[:count], 10)) is None:
            raise ModelError("FAISS cannot use the GPU. Check its free memory with nvidia-smi.")
        return neighbors

    actual, expected, rates = _run_on_both(
        search_gpu, lambda count: faiss.knn(rows[:count], rows, 10, faiss.METRIC_INNER_PRODUCT)[1], "queries"
    )
    recall = np.mean(list(map(np.isin, actual, expected, strict=False)))
    return _build_result(recall >= _MIN_RECALL, f"{rates}; {recall:.1%} of the same neighbors")


def _run_on_both(
    run_gpu: Callable[[int], Array], run_cpu: Callable[[int], Array], unit: str
) -> tuple[Array, Array, str]:
    """Both devices' outputs for the CPU's sample, and their throughputs after a warm-up run."""
    outputs, rates = [], []
    for run, count in ((run_gpu, _GPU_SAMPLE_SIZE), (run_cpu, _CPU_SAMPLE_SIZE)):
        run(count)
        start_time = time.perf_counter()
        outputs.append(run(count)[:_CPU_SAMPLE_SIZE])
        rates.append(count / (time.perf_counter() - start_time))
    return outputs[0], outputs[1], f"{rates[0]:,.0f} {unit}/s on the GPU, {rates[1]:,.0f} on the CPU"


def _build_result(passed: bool | np.bool, measurements: str) -> CheckResult:
    remedy = "" if passed else ". The GPU's results are wrong: update the NVIDIA driver, or use device='cpu'."
    return CheckResult(bool(passed), measurements + remedy)
