import json
import os
import platform
import subprocess
import sys
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from docmcp_lab import Lab, bm25, dense, rerank
from docmcp_lab.core.errors import ModelError
from docmcp_lab.evaluation.queries.files import load_queries
from docmcp_lab.retrieval import ranking
from docmcp_lab.retrieval.index import vector_index
from docmcp_lab.retrieval.models.devices import get_cuda_error
from docmcp_lab.retrieval.models.resolver import ENGLISH_MODEL
from docmcp_lab.retrieval.models.runtimes import compiler, openvino_encoder
from docmcp_lab.retrieval.models.runtimes.cpu import OnnxEncoder
from docmcp_lab.retrieval.models.runtimes.data_parallel import DataParallelEncoder
from docmcp_lab.retrieval.models.runtimes.openvino_encoder import OpenVinoEncoder
from docmcp_lab.retrieval.models.runtimes.pytorch import load_torch_model
from docmcp_lab.retrieval.models.runtimes.quantization import quantize_matrix
from docmcp_lab.retrieval.models.spec import ModelSpec, normalize_vectors
from docmcp_lab.retrieval.query import CachePolicy

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "stop a task that is already executing"


@pytest.fixture
def texts(indexed_lab):
    chunks = [chunk.text for chunk in indexed_lab.engine.get_retriever().corpus.chunks]
    return [*chunks[:12], " ".join(chunks) * 2]


def get_scores(lab, pipeline):
    return {hit.page_id: hit.score for hit in lab.search(QUERY, limit=100, pipeline=pipeline)}


def get_spec(models, name):
    return ModelSpec("embedding", name, models.resolver.resolve_revision(name))


def get_compiled_directory(models, name):
    models.load_encoder(get_spec(models, name))
    return models.directory / get_spec(models, name).relative_path


@pytest.mark.parametrize("name", [ENGLISH_MODEL, MINILM])
def test_both_cpu_runtimes_match_sentence_transformers_in_fp32(tmp_path, texts, name):
    models = Lab(tmp_path, device="cpu").engine.models
    expected = load_torch_model("embedding", name, models.resolver.get_source_directory(name), "cpu").encode(
        texts, normalize_embeddings=True
    )
    spec = get_spec(models, name)
    for runtime in (OnnxEncoder, OpenVinoEncoder):
        vectors = models.load_compiled_encoder(spec, runtime).embed(texts, "document")
        assert np.vecdot(normalize_vectors(vectors), expected).min() >= 0.998


@pytest.mark.parametrize(("has_bf16", "runtime"), [(True, OpenVinoEncoder), (False, OnnxEncoder)])
def test_documents_use_bf16_if_the_processor_has_it_and_otherwise_int8(
    tmp_path, monkeypatch, has_bf16, runtime
):
    models = Lab(tmp_path, device="cpu").engine.models
    expected = models.load_compiled_encoder(spec := get_spec(models, ENGLISH_MODEL), runtime)
    monkeypatch.setattr(openvino_encoder, "has_bf16", lambda: has_bf16)
    assert models.load_document_encoder(spec, 10) is expected


@pytest.mark.parametrize("seed", range(5))
def test_int8_codes_approximate_a_matrix_and_cannot_overflow_16_bits(seed):
    matrix = np.random.default_rng(seed).laplace(size=(64, 500)).astype(np.float32)
    matrix[:, 0], matrix[:, 1] = 0, 1
    codes, scales = quantize_matrix(matrix)
    assert (np.abs(codes * scales - matrix) <= 0.5001 * scales).all()
    pairs = codes.astype(int).reshape(32, 2, -1)
    assert 255 * max(pairs.clip(min=0).sum(axis=1).max(), -pairs.clip(max=0).sum(axis=1).min()) < 2**15


def test_queries_use_int8_only_if_it_is_accurate(tmp_path, queries_file, monkeypatch):
    directory = get_compiled_directory(Lab(tmp_path).engine.models, ENGLISH_MODEL)
    queries = [query.text for query in load_queries(queries_file)]
    exact = normalize_vectors(OnnxEncoder(directory, exact=True).embed(queries, "query"))
    assert (
        0.998
        < np.vecdot(normalize_vectors(OnnxEncoder(directory).embed(queries, "query")), exact).min()
        < 0.99999
    )

    monkeypatch.setattr(compiler, "_INT8_MIN_COSINE", 0.99999)
    strict = get_compiled_directory(Lab(tmp_path, models=tmp_path / "strict").engine.models, ENGLISH_MODEL)
    assert normalize_vectors(OnnxEncoder(strict).embed(queries, "query")) == pytest.approx(exact, abs=1e-6)
    assert not [*strict.glob("int8.*"), *strict.glob("token_table")]


def test_queries_embedded_together_equal_those_embedded_alone(indexed_lab, queries_file):
    models = indexed_lab.engine.models
    encoder = models.load_encoder(get_spec(models, ENGLISH_MODEL))
    queries = [query.text for query in load_queries(queries_file)]
    expected = np.concatenate([encoder.embed([query], "query") for query in queries])
    for count in (5, len(queries)):
        assert np.array_equal(encoder.embed(queries[:count], "query"), expected[:count])


def test_whitening_lets_a_detail_outweigh_the_topic(make_lab):
    fruit = ["apples", "pears", "plums", "cherries", "peaches", "lemons", "melons", "grapes"]
    pages = {
        f"Jam {name}": f"A recipe for cooking sweet jam from {name} in the kitchen." for name in fruit[1:]
    }
    pages |= {f"Lorry {name}": f"Diesel lorries carry freight of {name} on the motorway." for name in fruit}
    lab = make_lab(pages)

    def get_rank(whiten):
        hits = lab.search("recipe for cooking sweet jam from apples", 20, pipeline=dense(whiten=whiten))
        return [hit.title for hit in hits].index("Lorry apples")

    assert get_rank(1) < get_rank(0)


def test_whitening_a_single_chunk_changes_nothing(make_lab):
    lab = make_lab({"one": "red apple"})
    assert get_scores(lab, dense(whiten=1)) == pytest.approx(get_scores(lab, dense()), abs=1e-6)


def test_a_local_model_uses_its_prompts_and_is_reindexed_when_changed(lab, tmp_path):
    model = load_torch_model(
        "embedding", MINILM, lab.engine.models.resolver.get_source_directory(MINILM), "cpu"
    )
    model.prompts = {"query": "Find: ", "document": "Page: "}
    model.save(str(tmp_path / "model"))
    lab = Lab(lab.engine.settings.lab, models=tmp_path / "compiled")
    for _ in range(2):
        hit = lab.search(QUERY, pipeline=dense(model=str(tmp_path / "model")))[0]
        chunks = lab.engine.get_retriever(bm25()).corpus.chunks
        text = next(chunk.text for chunk in chunks if chunk.markdown == hit.snippet)
        expected = model.similarity(model.encode_query(QUERY), model.encode_document(text)).item()
        assert hit.score == pytest.approx(expected, abs=0.015)
        model.prompts = {"query": "Something about bananas: ", "document": "Yellow fruit: "}
        model.save(str(tmp_path / "model"))


def test_the_torch_runtime_ranks_like_the_compiled_one(lab):
    compiled = get_scores(lab, dense())
    assert next(iter(compiled)) == "manual/guide/cancelling.md"
    assert get_scores(lab, dense(runtime="torch", document_prompt="")) == pytest.approx(compiled, abs=0.015)


@pytest.mark.skipif(not get_cuda_error(), reason="CUDA is usable here")
def test_an_unusable_device_fails_before_any_work(tmp_path):
    with pytest.raises(ModelError, match="device='cuda' is unusable"):
        Lab(tmp_path / "lab", device="cuda")
    assert not (tmp_path / "lab").exists()


def test_an_unknown_model_is_named(lab, tmp_path):
    with pytest.raises(ModelError, match="'no such/model/name' is not a directory and cannot be downloaded"):
        lab.search(QUERY, pipeline=dense(model="no such/model/name"))
    with pytest.raises(ModelError, match=r"contains no config\.json"):
        lab.search(QUERY, pipeline=dense(model=str(tmp_path)))
    with pytest.raises(ModelError, match="not a cross-encoder"):
        lab.search(QUERY, pipeline=bm25() >> rerank(model=MINILM))


def test_rerank_weights_the_cross_encoder_by_blend(lab):
    first = dense()
    hits = lab.search(QUERY, limit=100, pipeline=first)
    chunks = {
        (chunk.page_id, chunk.markdown): chunk.text for chunk in lab.engine.get_retriever(first).corpus.chunks
    }
    model = load_torch_model(
        "reranker", RERANKER, lab.engine.models.resolver.get_source_directory(RERANKER), "cpu"
    )
    logits = model.predict([(QUERY, chunks[hit.page_id, hit.snippet]) for hit in hits[:6]])
    before = [hit.page_id for hit in hits]
    expected = [before[index] for index in np.argsort(-logits)] + before[6:]
    assert expected != before
    assert list(get_scores(lab, first >> rerank(candidates=6, blend=1))) == expected
    assert list(get_scores(lab, first >> rerank(candidates=6, blend=0))) == before
    assert list(get_scores(lab, first >> rerank(candidates=6, blend=1, margin=0))) == before


def test_reranking_a_query_set_equals_reranking_each_query(lab):
    retriever = lab.engine.get_retriever(bm25() >> rerank(candidates=3, blend=1))
    queries = ["cancel a job", "xyzzy", "retry a request"]
    for query, expected in zip(queries, retriever.run(queries), strict=True):
        context = replace(retriever.create_context(query), cache_policy=CachePolicy.BYPASS)
        assert retriever.rank(context).ranking.scores.tolist() == expected.scores.tolist()


@pytest.mark.parametrize("path", ["", "p1", "p10"])
def test_approximate_search_matches_exact_search(many_pages, monkeypatch, path):
    def run_searches():
        lab = Lab(many_pages.engine.settings.lab)
        searches = (
            lab.search("cancel task", pipeline=stage.top(10), path=path) for stage in (dense(), bm25())
        )
        return [{hit.page_id: hit.score for hit in hits} for hits in searches]

    exact = run_searches()
    monkeypatch.setattr(vector_index, "MAX_EXACT_ROWS", 50)
    monkeypatch.setattr(vector_index, "_MAX_FILTERED_EXACT_ROWS", 300)
    monkeypatch.setattr(ranking, "_LARGE_PAGE_COUNT", 50)
    assert run_searches() == [pytest.approx(scores, abs=1e-4) for scores in exact]
    assert list(many_pages.engine.settings.lab.glob("indexes/segments/*/*/codes-*"))


def test_a_quantised_index_holds_pages_that_several_versions_repeat(tmp_path, monkeypatch):
    monkeypatch.setattr(vector_index, "MAX_EXACT_ROWS", 10)
    topics = ["dinner", "football", "apple trees", "Rome", "trains", "guitars", "cats", "knitting"]
    for number, topic in enumerate(topics):
        for version in range(1, number + 2):
            (directory := tmp_path / "docs" / f"v{version}").mkdir(parents=True, exist_ok=True)
            (directory / f"{number}.md").write_text(f"# {topic}\n\nAll about {topic}.")
    lab = Lab(tmp_path / "lab")
    lab.add("t", tmp_path / "docs")
    assert lab.search("tuning a guitar")[0].title == "guitars"


@pytest.fixture(scope="module")
def many_pages(tmp_path_factory):
    """More chunks than the quantised index is asked for, several to a page."""
    topics = ["retry", "cancel", "schedule", "monitor", "encrypt", "install", "deploy", "throttle"]
    directory, random = tmp_path_factory.mktemp("many"), np.random.default_rng(0)
    with (directory / "corpus.jsonl").open("w") as file:
        for page in range(300):
            text = "".join(f"## {' '.join(random.choice(topics, 3))}\n\ntask\n\n" for _ in range(4))
            print(json.dumps({"_id": f"p{page}", "title": "Tasks", "text": text}), file=file)
    lab = Lab(directory / "lab")
    lab.pipeline = dense()
    lab.add("t", directory / "corpus.jsonl")
    return lab


def test_data_parallel_encoder_shards_texts_and_preserves_order(indexed_lab, texts):
    models = indexed_lab.engine.models
    encoder = models.load_compiled_encoder(
        ModelSpec("embedding", ENGLISH_MODEL, models.resolver.resolve_revision(ENGLISH_MODEL))
    )
    replicas = [Mock(wraps=encoder) for _ in range(3)]
    assert np.array_equal(
        DataParallelEncoder(replicas).embed(texts, "document"), encoder.embed(texts, "document")
    )
    assert [len(replica.embed.call_args.args[0]) for replica in replicas] == [5, 4, 4]
    assert DataParallelEncoder(replicas).embed(texts[:1], "query").shape == (1, 384)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="AVX2 is an x86 limit")
def test_openvino_embeds_in_fp32_on_a_processor_without_bf16(indexed_lab, texts):
    script = (
        "import json, sys; from docmcp_lab import Lab; lab, name, texts = json.load(sys.stdin);"
        "models = Lab(lab, device='cpu').engine.models;"
        "from docmcp_lab.retrieval.models.spec import ModelSpec;"
        "spec = ModelSpec('embedding', name, models.resolver.resolve_revision(name));"
        "from docmcp_lab.retrieval.models.runtimes.openvino_encoder import OpenVinoEncoder;"
        "encoder = models.load_compiled_encoder(spec, OpenVinoEncoder);"
        "print(encoder.embed(texts, 'document').tolist())"
    )
    models, arguments = (
        indexed_lab.engine.models,
        [str(indexed_lab.engine.settings.lab), ENGLISH_MODEL, texts[:4]],
    )
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "OV_CPU_MAX_ISA": "AVX2"}
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=json.dumps(arguments).encode(), env=limited
    )
    exact = OnnxEncoder(get_compiled_directory(models, ENGLISH_MODEL), exact=True)
    # bf16 would be a hundred times as far off.
    assert json.loads(output) == pytest.approx(exact.embed(texts[:4], "document"), abs=1e-5)
