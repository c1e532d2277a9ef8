"""Which work goes to a GPU, with mocks of the NVIDIA driver and of FAISS's GPU classes."""

import os
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
from click.testing import CliRunner

from docmcp_lab import Lab, dense
from docmcp_lab.cli import main
from docmcp_lab.core.errors import ModelError
from docmcp_lab.retrieval.index import vector_index
from docmcp_lab.retrieval.index.embeddings import Embedding
from docmcp_lab.retrieval.index.vector_index import MIN_BATCH_QUERY_COUNT, VectorIndex
from docmcp_lab.retrieval.models import device_check, devices, gpu_index, registry
from docmcp_lab.retrieval.models.gpu_index import GpuIndex
from docmcp_lab.retrieval.models.resolver import ENGLISH_MODEL
from docmcp_lab.retrieval.models.runtimes.pytorch import TorchEncoder
from docmcp_lab.retrieval.models.spec import ModelSpec

ROWS = np.eye(MIN_BATCH_QUERY_COUNT, dtype=np.float32)


def create_index(models):
    return GpuIndex(models, len(ROWS), ROWS.__getitem__)


@pytest.fixture
def install_driver(monkeypatch):
    def install(status, version=13000):
        driver = Mock(cuInit=lambda flags: status)
        driver.cuDriverGetVersion = lambda pointer: pointer.__setitem__(0, version)
        monkeypatch.setattr(devices, "load_driver", lambda: driver)
        devices.get_cuda_error.cache_clear()
        devices.report_cuda_error.cache_clear()

    yield install
    devices.get_cuda_error.cache_clear()


@pytest.fixture
def faiss(monkeypatch):
    import faiss

    monkeypatch.setattr(faiss, "get_num_gpus", Mock(return_value=1))
    monkeypatch.setattr(faiss, "StandardGpuResources", Mock(side_effect=Mock), raising=False)
    index_class = Mock(side_effect=lambda resources, dimension: faiss.IndexFlatIP(dimension))
    monkeypatch.setattr(faiss, "GpuIndexFlatIP", index_class, raising=False)
    gpu_index._get_resources.cache_clear()
    yield faiss
    gpu_index._get_resources.cache_clear()


@pytest.mark.parametrize(
    ("status", "version", "remedy"), [(803, 13000, "restart the machine"), (0, 12040, "driver 580 or later")]
)
def test_a_broken_or_old_driver_is_explained_and_the_cpu_is_used(
    tmp_path, install_driver, faiss, monkeypatch, status, version, remedy
):
    monkeypatch.setattr("torch.version.cuda", "13.2")
    monkeypatch.setattr(devices._logger, "warning", warn := Mock())
    install_driver(status, version)
    models = Lab(tmp_path).engine.models
    assert (models.has_cuda(), models.has_cuda()) == (False, False)
    assert warn.call_count == 1 and remedy in str(warn.call_args)
    assert create_index(models).search(ROWS, 1) is None
    faiss.get_num_gpus.assert_not_called()
    with pytest.raises(ModelError, match=remedy):
        Lab(tmp_path, device="cuda").engine.models.has_cuda()
    result = CliRunner().invoke(main, ["--lab", str(tmp_path), "devices", "--check"])
    assert result.exit_code == 1 and remedy in result.output


@pytest.mark.parametrize("is_filtered", [False, True])
def test_a_scan_for_one_query_finds_what_faiss_does_for_many(indexed_lab, monkeypatch, is_filtered):
    monkeypatch.setattr(vector_index, "_BLOCK_SIZE", 7)
    corpus = Lab(indexed_lab.engine.settings.lab, device="cpu").engine.get_retriever().corpus
    embedding = Embedding(ENGLISH_MODEL, corpus.models.resolver.resolve_revision(ENGLISH_MODEL))
    index = VectorIndex(corpus, embedding, "chunks")
    queries = np.random.default_rng(0).normal(size=(len(ROWS), 384)).astype(np.float32)
    allowed = np.arange(len(corpus.chunks)) % 3 > 0 if is_filtered else None
    for query, expected in zip(queries, index.find_neighbors(queries, 5, allowed), strict=True):
        (actual,) = index.find_neighbors(query[None], 5, allowed)
        assert actual.rows.tolist() == expected.rows.tolist()
        assert actual.cosines.tolist() == expected.cosines.tolist()


def test_only_a_query_set_uses_gpu_faiss(indexed_lab, faiss, monkeypatch):
    monkeypatch.setattr(devices, "get_cuda_error", lambda: "")
    corpus = Lab(indexed_lab.engine.settings.lab).engine.get_retriever().corpus
    embedding = Embedding(ENGLISH_MODEL, corpus.models.resolver.resolve_revision(ENGLISH_MODEL))
    index, queries = VectorIndex(corpus, embedding, "chunks"), np.eye(len(ROWS), 384, dtype=np.float32)
    index.find_neighbors(queries[:-1], 1, None)
    faiss.get_num_gpus.assert_not_called()
    index.find_neighbors(queries, 1, None)
    faiss.GpuIndexFlatIP.assert_called_once()


def test_a_gpu_faiss_failure_discards_the_resources(tmp_path, faiss, monkeypatch):
    monkeypatch.setattr(devices, "get_cuda_error", lambda: "")
    models = Lab(tmp_path).engine.models
    faiss.GpuIndexFlatIP.side_effect = [RuntimeError("cudaMalloc error"), faiss.IndexFlatIP(len(ROWS))]
    assert create_index(models).search(ROWS, 1) is None
    assert create_index(models).search(ROWS, 1).ravel().tolist() == list(range(len(ROWS)))
    first_call, second_call = faiss.GpuIndexFlatIP.call_args_list
    assert first_call.args[0] is not second_call.args[0]


def test_a_corpus_is_embedded_on_the_gpu_and_a_few_pages_are_not(indexed_lab, monkeypatch):
    models = Lab(indexed_lab.engine.settings.lab).engine.models
    monkeypatch.setattr(devices, "get_cuda_error", lambda: "")
    monkeypatch.setattr(devices, "list_cuda_devices", lambda: ["cuda:0"])
    monkeypatch.setattr(models, "_load_torch_encoder", lambda spec, device: device)
    spec = ModelSpec("embedding", ENGLISH_MODEL, models.resolver.resolve_revision(ENGLISH_MODEL))
    assert models.load_document_encoder(spec, 4000) == "cuda:0"
    assert models.load_document_encoder(spec, 100) != "cuda:0"


def test_a_search_and_a_small_sync_neither_import_torch_nor_initialize_the_driver(lab, docs):
    (docs / "new.md").write_text("# Airships\n\nA zeppelin floats.")
    script = (
        "import sys; from unittest.mock import Mock; from docmcp_lab.retrieval.models import devices;"
        "driver = Mock(cuInit=Mock(return_value=0)); devices.load_driver = lambda: driver;"
        "from docmcp_lab import Lab; lab = Lab(sys.argv[1]); lab.sync();"
        "print(lab.search('dirigible')[0].page_id, 'torch' in sys.modules, driver.cuInit.called)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, lab.engine.settings.lab], text=True)
    assert output.split() == ["manual/new.md", "False", "False"]


def test_macos_allows_two_openmp_runtimes_without_threads(tmp_path, monkeypatch):
    settings = Lab(tmp_path).engine.settings
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(sys, "platform", "darwin")
    registry.ModelRegistry(settings)
    assert os.environ == {"KMP_DUPLICATE_LIB_OK": "TRUE", "OMP_NUM_THREADS": "1"}


def test_a_large_sync_preloads_a_worker_that_embeds_its_chunks(indexed_lab, docs, tmp_path):
    """Only the parent has the mock driver, so the worker falls back to the CPU."""
    script = """
import sys
from unittest.mock import Mock
from docmcp_lab import Lab
from docmcp_lab.retrieval.models import cached_calls, devices, gpu_worker

devices.load_driver = lambda: driver
driver, gpu_worker.MIN_TEXT_COUNT, cached_calls._encode_documents = Mock(), 2, None
executor = gpu_worker.pool.executor
executor.submit = submit = Mock(wraps=executor.submit)
Lab(sys.argv[1], device="auto", batch_size=1).add("manual", sys.argv[2])
print(submit.call_args_list[0].args[0].__name__, submit.call_count > 2)
print("torch" in sys.modules, driver.cuInit.called)
"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "lab", docs], text=True)
    assert output.split() == ["_import_libraries", "True", "False", "False"]
    actual, expected = (
        {hit.page_id: hit.score for hit in lab.search("stop a job", 100, pipeline=dense())}
        for lab in (Lab(tmp_path / "lab", device="cpu"), indexed_lab)
    )
    assert actual == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("is_faulty", [False, True])
def test_the_device_check_compares_each_component_with_the_cpu(tmp_path, faiss, monkeypatch, is_faulty):
    """torch on the CPU stands in for the GPU."""
    for module in (devices, device_check):
        monkeypatch.setattr(module, "get_cuda_error", lambda: "")
    monkeypatch.setattr(devices, "list_cuda_devices", lambda: ["cpu"])
    for name, value in {"_GPU_SAMPLE_SIZE": 8, "_CPU_SAMPLE_SIZE": 4, "_ROW_COUNT": 1000}.items():
        monkeypatch.setattr(device_check, name, value)
    if is_faulty:
        monkeypatch.setattr(TorchEncoder, "embed", lambda self, texts, role: np.ones((len(texts), 384)))
    result = CliRunner().invoke(main, ["--lab", str(tmp_path), "--device=auto", "devices", "--check"])
    assert result.exit_code == is_faulty, result.output
    assert ("The GPU's results are wrong" in result.output) == is_faulty
    for unit in ("chunks", "pairs", "queries"):
        assert f"{unit}/s on the GPU" in result.output
