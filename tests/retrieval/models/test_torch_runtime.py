"""The CUDA code paths, run on the CPU."""

from itertools import pairwise

import pytest

from docmcp_lab.core.errors import ModelError
from docmcp_lab.retrieval.models.resolver import ENGLISH_MODEL, RERANKER_MODEL
from docmcp_lab.retrieval.models.runtimes import unpadded
from docmcp_lab.retrieval.models.runtimes.pytorch import TorchEncoder, load_torch_model
from docmcp_lab.retrieval.models.spec import ModelSpec

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["if", "Cancel a running job. " * 20, "", "Größe und 缓存", "Retry a request after a timeout."]


def compute_reference_attention(query, key, value, offsets, *_):
    """What torch's varlen_attn computes, which has only a CUDA kernel."""
    import torch

    outputs = [
        torch.nn.functional.scaled_dot_product_attention(
            *(tensor[None, start:end].transpose(1, 2) for tensor in (query, key, value))
        )[0].transpose(0, 1)
        for start, end in pairwise(offsets.tolist())
    ]
    return torch.cat(outputs)


@pytest.mark.parametrize(
    ("kind", "name"), [("embedding", ENGLISH_MODEL), ("embedding", MINILM), ("reranker", RERANKER_MODEL)]
)
def test_unpadded_batches_give_the_librarys_outputs(indexed_lab, monkeypatch, kind, name):
    monkeypatch.setattr(unpadded, "_has_flash_attention", lambda model: True)
    monkeypatch.setattr("torch.nn.attention.varlen.varlen_attn", compute_reference_attention)
    directory = indexed_lab.engine.models.resolver.get_source_directory(name)
    encoder = TorchEncoder(ModelSpec(kind, name, ""), directory, "cpu", 2, "float32")
    assert isinstance(encoder._batcher, unpadded.UnpaddedBatcher)
    model, texts = load_torch_model(kind, name, directory, "cpu"), TEXTS * 2
    if kind == "embedding":
        actual, expected = encoder.embed(texts, "query", "Find: "), model.encode(texts, prompt="Find: ")
    else:
        pairs = [("stop a job", text or "x") for text in texts]
        actual, expected = encoder.score(pairs), model.predict(pairs, activation_fn=lambda logits: logits)
    assert actual == pytest.approx(expected, abs=1e-4)


def test_running_out_of_memory_halves_the_batch_size(indexed_lab):
    import torch

    directory = indexed_lab.engine.models.resolver.get_source_directory(MINILM)
    encoder = TorchEncoder(ModelSpec("embedding", MINILM, ""), directory, "cpu", 64, "float32")
    expected, max_batch_size = encoder.embed(TEXTS, "document"), 4

    def simulate_small_gpu(module, arguments):
        if len(arguments[0]["input_ids"]) > max_batch_size:
            raise torch.OutOfMemoryError

    encoder._model.register_forward_pre_hook(simulate_small_gpu)
    assert encoder.embed(TEXTS, "document") == pytest.approx(expected, abs=1e-4)
    assert encoder.batch_size < 64
    max_batch_size = 0
    with pytest.raises(ModelError, match="even one text"):
        encoder.embed(TEXTS, "document")
