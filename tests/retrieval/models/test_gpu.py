"""CUDA against the CPU. Run with `pytest -m gpu`."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from docmcp_lab import Lab, default_pipeline, dense, rerank
from docmcp_lab.cli import main
from docmcp_lab.retrieval.models import gpu_index
from docmcp_lab.retrieval.models.devices import count_faiss_gpus, get_cuda_error, list_cuda_devices
from docmcp_lab.retrieval.models.resolver import ENGLISH_MODEL, RERANKER_MODEL
from docmcp_lab.retrieval.models.runtimes.pytorch import TorchEncoder
from docmcp_lab.retrieval.models.runtimes.ragged import TorchRaggedEncoder
from docmcp_lab.retrieval.models.spec import ModelSpec, normalize_vectors

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(bool(get_cuda_error()), reason=get_cuda_error())]
WORDS = [
    "retry",
    "cancel",
    "schedule",
    "monitor",
    "encrypt",
    "install",
    "deploy",
    "throttle",
    "queue",
    "worker",
    "log",
    "timeout",
]
QUERIES = [f"how to {first} the {second}" for first in WORDS for second in WORDS]


@pytest.fixture(scope="module")
def gpu_lab(tmp_path_factory):
    """3,000 chunks: enough to embed on the GPU, and to be searched approximately on a CPU."""
    directory, random = tmp_path_factory.mktemp("gpu"), np.random.default_rng(0)
    with (directory / "corpus.jsonl").open("w") as file:
        for page in range(750):
            sections = (f"## Step {n}\n\n{' '.join(random.choice(WORDS, 30 * n))}\n\n" for n in range(1, 5))
            print(
                json.dumps({"_id": f"p{page}", "title": f"Task {page}", "text": "".join(sections)}), file=file
            )
    lab = Lab(directory / "lab", device="cuda")
    lab.add("tasks", directory / "corpus.jsonl")
    return lab


@pytest.fixture
def texts(indexed_lab):
    chunks = [chunk.text for chunk in indexed_lab.engine.get_retriever().corpus.chunks]
    return [*chunks, "if", "", " ".join(chunks)]


def get_spec(lab, kind, name):
    return ModelSpec(kind, name, lab.engine.models.resolver.resolve_revision(name))


def test_cuda_vectors_match_the_cpus(gpu_lab, texts):
    models, spec = gpu_lab.engine.models, get_spec(gpu_lab, "embedding", ENGLISH_MODEL)
    gpu, cpu = models.load_document_encoder(spec, 10_000), models.load_encoder(spec)
    assert isinstance(gpu, TorchEncoder) or len(list_cuda_devices()) > 1
    actual, expected = (normalize_vectors(encoder.embed(texts, "document")) for encoder in (gpu, cpu))
    assert np.vecdot(actual, expected).min() >= 0.995


def test_cuda_reranker_scores_match_the_cpus(gpu_lab, texts):
    models, spec = gpu_lab.engine.models, get_spec(gpu_lab, "reranker", RERANKER_MODEL)
    pairs = [("stop a running job", text) for text in texts]
    gpu, cpu = models.load_encoder(spec), models.load_compiled_encoder(spec)
    assert isinstance(gpu, TorchEncoder)
    assert gpu.score(pairs) == pytest.approx(cpu.score(pairs), abs=0.05)


def test_every_gpu_embeds_a_shard(gpu_lab, texts):
    import torch

    spec = get_spec(gpu_lab, "embedding", ENGLISH_MODEL)
    encoder = gpu_lab.engine.models.load_document_encoder(spec, 10_000)
    for device in list_cuda_devices():
        torch.cuda.reset_peak_memory_stats(device)
    encoder.embed(texts, "document")
    for device in list_cuda_devices():
        assert torch.cuda.max_memory_allocated(device) > torch.cuda.memory_allocated(device)


@pytest.mark.parametrize("filtered", [False, True])
def test_a_query_set_on_gpu_faiss_ranks_like_single_searches(gpu_lab, filtered):
    if not count_faiss_gpus():
        pytest.skip("this FAISS is the CPU build; environment.yml installs faiss-gpu")
    retriever = gpu_lab.engine.get_retriever(dense().top(5))
    allowed = np.arange(len(retriever.corpus.pages)) % 4 > 0 if filtered else None
    contexts = [replace(retriever.create_context(query), allowed=allowed) for query in QUERIES]
    on_gpu = retriever.rank_batch(contexts)
    assert gpu_index._get_resources.cache_info().currsize == 1
    on_cpu = [retriever.rank(replace(context)) for context in contexts]
    shared_pages = [np.isin(a.ranking.pages, b.ranking.pages) for a, b in zip(on_gpu, on_cpu, strict=True)]
    assert np.mean(shared_pages) > 0.98


def test_a_search_and_a_small_sync_use_neither_torch_nor_gpu_memory(lab, docs):
    (docs / "new.md").write_text("# Airships\n\nA zeppelin floats.")
    script = (
        "import ctypes, sys; from docmcp_lab import Lab; lab = Lab(sys.argv[1]); lab.sync();"
        "from docmcp_lab.retrieval.models.devices import load_driver;"
        "print(lab.search('dirigible')[0].page_id, 'torch' in sys.modules,"
        " load_driver().cuDeviceGetCount(ctypes.pointer(ctypes.c_int())))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, lab.engine.settings.lab], text=True)
    # 3 is CUDA_ERROR_NOT_INITIALIZED.
    assert output.split() == ["manual/new.md", "False", "3"]


@pytest.mark.parametrize(
    "pipeline", [default_pipeline(), default_pipeline() >> rerank()], ids=["default", "rerank"]
)
def test_a_lab_built_on_a_gpu_exports_a_server_that_passes_its_check(
    gpu_lab, tmp_path, monkeypatch, pipeline
):
    # This process has already initialized CUDA, so only the exported server loses the GPU.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpu_lab.export(tmp_path / "server", pipeline, queries=QUERIES[:70]).pages == 750


def test_the_device_check_passes():
    result = CliRunner().invoke(main, ["devices", "--check"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert "chunks/s on the GPU" in result.output
    assert "pairs/s on the GPU" in result.output


@pytest.mark.parametrize(
    ("kind", "class_name"), [("sparse", "BertForMaskedLM"), ("late_interaction", "BertModel")]
)
def test_sparse_and_token_vectors_match_the_cpus(tmp_path, save_tiny_model, texts, kind, class_name):
    lab = Lab(tmp_path / "lab", models=tmp_path / "models")
    spec = get_spec(lab, kind, str(save_tiny_model(class_name)))
    gpu, cpu = (lab.engine.models.load_ragged_encoder(spec, count) for count in (10**9, 0))
    assert isinstance(gpu, TorchRaggedEncoder)
    actual, expected = (encoder.embed_ragged(texts[:8], "document") for encoder in (gpu, cpu))
    for actual_rows, expected_rows in zip(actual, expected, strict=True):
        assert actual_rows[:, 1].sum() == pytest.approx(expected_rows[:, 1].sum(), rel=0.02, abs=0.2)


def test_a_decoder_model_runs_on_the_gpu(tmp_path, save_tiny_model, texts):
    lab = Lab(tmp_path / "lab", models=tmp_path / "models")
    spec = get_spec(lab, "embedding", str(save_tiny_model("Qwen3Model")))
    encoders = lab.engine.models.load_document_encoder(spec, 10**9), lab.engine.models.load_encoder(spec)
    actual, expected = (normalize_vectors(encoder.embed(texts[:8], "document")) for encoder in encoders)
    assert np.vecdot(actual, expected).min() >= 0.995
