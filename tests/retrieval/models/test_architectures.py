"""Current architectures and saved configurations, as tiny models with random weights."""

import shutil

import numpy as np
import pytest

from docmcp_lab import Lab
from docmcp_lab.core.errors import ModelError
from docmcp_lab.retrieval.models.resolver import ENGLISH_MODEL
from docmcp_lab.retrieval.models.runtimes import compiler
from docmcp_lab.retrieval.models.runtimes.bert_graph import build_bert_graph, can_build_bert_graph
from docmcp_lab.retrieval.models.runtimes.cpu import create_session
from docmcp_lab.retrieval.models.runtimes.pytorch import TorchEncoder, load_torch_model
from docmcp_lab.retrieval.models.runtimes.tracing import save_graph
from docmcp_lab.retrieval.models.spec import ModelSpec, normalize_vectors

TEXTS = ["if", "Größe und 缓存", "Cancel a running job. " * 15, "Retry a request. " * 40]


@pytest.fixture
def models(tmp_path):
    return Lab(tmp_path / "lab", models=tmp_path / "models", device="cpu").engine.models


def get_spec(models, kind, directory, runtime="compiled"):
    return ModelSpec(kind, str(directory), models.resolver.resolve_revision(str(directory)), runtime)


def compute_min_cosine(first, second):
    return np.vecdot(normalize_vectors(first), normalize_vectors(second)).min()


@pytest.mark.parametrize(
    ("class_name", "options"),
    [("Qwen3Model", {}), ("Gemma3TextModel", {"use_bidirectional_attention": True, "sliding_window": 64})],
)
def test_decoder_embedding_models_compile(models, save_tiny_model, class_name, options):
    directory = save_tiny_model(class_name, **options)
    expected = load_torch_model("embedding", "", directory, "cpu").encode(TEXTS)
    spec = get_spec(models, "embedding", directory)
    for encoder in (models.load_encoder(spec), models.load_document_encoder(spec, len(TEXTS))):
        assert compute_min_cosine(encoder.embed(TEXTS, "document"), expected) > 0.998


@pytest.mark.parametrize("pooling_mode", ["cls", "mean"])
@pytest.mark.parametrize("class_name", ["BertModel", "RobertaModel"])
def test_the_bert_graph_equals_the_model(save_tiny_model, tmp_path, class_name, pooling_mode):
    import torch

    model = load_torch_model("embedding", "", save_tiny_model(class_name), "cpu")
    model[1].pooling_mode = pooling_mode
    # New models have zero biases and nearly uniform attention, which would hide a fault in either.
    generator = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn(weight.shape, generator=generator)
    assert can_build_bert_graph(model)
    save_graph(build_bert_graph(model), tmp_path, "bert")
    session = create_session(tmp_path / "bert.onnx")
    for text in TEXTS[:2]:
        (vector,) = session.run(None, {"input_ids": model.preprocess([text])["input_ids"].numpy()})
        assert vector == pytest.approx(model.encode(text), abs=0.005)


def test_a_model_with_other_pooling_is_quantized_from_its_traced_graph(models, save_tiny_model):
    model = load_torch_model("embedding", "", directory := save_tiny_model("BertModel"), "cpu")
    model[1].pooling_mode = "max"
    model.save(str(directory), create_model_card=False)
    assert not can_build_bert_graph(model)
    encoder = models.load_encoder(spec := get_spec(models, "embedding", directory))
    assert (models.directory / spec.relative_path / "int8.onnx").exists()
    assert compute_min_cosine(encoder.embed(TEXTS, "query"), model.encode(TEXTS)) > 0.995


def test_a_model_that_does_not_compile_fails_quietly_before_the_gpu_embeds(
    models, save_tiny_model, monkeypatch, capfd
):
    import torch
    from sentence_transformers.sentence_transformer.modules import Pooling

    def run_unsupported_operator(module, features):
        return {"sentence_embedding": torch.diff(features["token_embeddings"][:, 0])}

    monkeypatch.setattr(Pooling, "forward", run_unsupported_operator)
    monkeypatch.setattr(models, "has_cuda", lambda: True)
    with pytest.raises(ModelError, match=r"does not compile.*aten::diff"):
        models.load_document_encoder(get_spec(models, "embedding", save_tiny_model("BertModel")), 10**9)
    assert capfd.readouterr().out == ""


def test_a_model_that_overflows_in_fp16_runs_in_bf16(save_tiny_model):
    model = load_torch_model("embedding", "", directory := save_tiny_model("Qwen3Model"), "cpu")
    for weight in model[0].model.layers[0].mlp.parameters():
        weight.data *= 100
    model.save(str(directory), create_model_card=False)
    encoder = TorchEncoder(ModelSpec("embedding", "", ""), directory, "cpu", 16, "float16")
    assert compute_min_cosine(encoder.embed(TEXTS, "document"), model.encode(TEXTS)) > 0.99
    assert encoder.dtype == "bfloat16"


@pytest.mark.parametrize("class_name", ["Qwen3ForCausalLM", "BertForSequenceClassification"])
def test_rerankers_keep_their_template_prompt_and_length(models, save_tiny_model, class_name):
    is_chat = class_name.endswith("LM")
    directory = save_tiny_model(class_name, chat=is_chat, num_labels=1)
    if is_chat:
        from sentence_transformers import CrossEncoder
        from sentence_transformers.cross_encoder.modules import LogitScore, Transformer

        modules = [Transformer(str(directory), transformer_task="text-generation"), LogitScore(10, 11)]
        model = CrossEncoder(modules=modules, device="cpu")
    else:
        model = load_torch_model("reranker", "", directory, "cpu")
    model.prompts, model.default_prompt_name = {"query": "Find the answer. "}, "query"
    model.save(str(directory), create_model_card=False)
    pairs = [("stop a job", text) for text in TEXTS]
    expected = model.predict(pairs, activation_fn=lambda logits: logits)
    for runtime in ("compiled", "torch"):
        encoder = models.load_encoder(get_spec(models, "reranker", directory, runtime))
        assert encoder.score(pairs) == pytest.approx(expected, abs=1e-3)


@pytest.fixture
def disable_int8(monkeypatch):
    """Rounding changes a random model's vectors more than a prompt does."""
    monkeypatch.setattr(compiler, "_add_int8_graph", lambda model, target: None)


@pytest.mark.usefixtures("disable_int8")
def test_copies_of_a_model_get_the_prompts_of_their_own_name_or_card(models, save_tiny_model, tmp_path):
    source = save_tiny_model("BertModel")
    prefixes = {"plain": "", "intfloat_e5-small-v2": "query: ", "my.nomic_embed_text": "search_query: "}
    paths = {name: shutil.copytree(source, tmp_path / name) for name in (*prefixes, "renamed")}
    (paths["renamed"] / "README.md").write_text("# E5-small-v2\n")
    model = load_torch_model("embedding", "", source, "cpu")
    for name, prefix in (prefixes | {"renamed": "query: "}).items():
        runtime = "compiled" if name in ("plain", "intfloat_e5-small-v2") else "torch"
        encoder = models.load_encoder(get_spec(models, "embedding", paths[name], runtime))
        assert encoder.embed(["if"], "query") == pytest.approx(model.encode([prefix + "if"]), abs=1e-4)


@pytest.mark.usefixtures("disable_int8")
@pytest.mark.parametrize("runtime", ["compiled", "torch"])
def test_a_saved_truncate_dim_is_applied(models, save_tiny_model, runtime):
    model = load_torch_model("embedding", "", directory := save_tiny_model("BertModel"), "cpu")
    model.truncate_dim = 8
    model.save(str(directory), create_model_card=False)
    vectors = models.load_encoder(get_spec(models, "embedding", directory, runtime)).embed(TEXTS, "query")
    assert vectors == pytest.approx(model.encode(TEXTS), abs=1e-4)
    assert vectors.shape == (len(TEXTS), 8)


def test_a_local_llm_is_told_not_to_think_and_counts_its_tokens(models, save_tiny_model):
    spec = get_spec(models, "llm", save_tiny_model("Qwen3ForCausalLM", chat=True))
    _, token_count = models.load_llm(spec.name, spec.revision).generate("Hi", max_new_tokens=3)
    assert token_count == len("_Judge: user: Hi\n_answer:") + 3


def test_each_module_is_downloaded_in_its_own_format_and_default_models_are_pinned(
    models, tmp_path, monkeypatch
):
    from huggingface_hub import ModelInfo
    from huggingface_hub.utils import filter_repo_objects

    files = ["config.json", "model.safetensors", "pytorch_model.bin", "2_Dense/pytorch_model.bin"]
    downloads = {}

    def download_snapshot(name, revision, allow_patterns, ignore_patterns, **_):
        selected = filter_repo_objects(files, allow_patterns=allow_patterns, ignore_patterns=ignore_patterns)
        downloads[revision] = list(selected)
        (tmp_path / "model.safetensors").touch()
        return tmp_path

    info = ModelInfo(id=ENGLISH_MODEL, siblings=[{"rfilename": file} for file in files])
    monkeypatch.setattr("huggingface_hub.model_info", lambda *_, **__: info)
    monkeypatch.setattr("huggingface_hub.snapshot_download", download_snapshot)
    models.resolver.resolve_revision(ENGLISH_MODEL)
    [(revision, selected_files)] = downloads.items()
    assert len(revision) == 40
    assert set(files) - set(selected_files) == {"pytorch_model.bin"}
