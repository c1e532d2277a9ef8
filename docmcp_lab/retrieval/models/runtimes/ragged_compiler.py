"""Compiles a sparse or late-interaction model to ONNX, and checks the result against the library's."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.retrieval.models.prompts import get_model_prompts
from docmcp_lab.retrieval.models.runtimes.cpu import MANIFEST_FILE, TOKENIZER_FILE
from docmcp_lab.retrieval.models.runtimes.ragged import (
    QUERY_TOKENIZER_FILE,
    OnnxRaggedEncoder,
    encode_with_library,
)
from docmcp_lab.retrieval.models.runtimes.tracing import PROBES, trace_graph

_ROLES = ("query", "document")


def compile_ragged_model(kind: str, model: Any, target: Path) -> None:
    import torch

    if type(model[0]).__name__ == "Router":
        raise ValueError("it has separate networks for queries and documents.")

    def run_model(input_ids: Any, attention_mask: Any) -> Any:
        features = model({"input_ids": input_ids, "attention_mask": attention_mask}, task="document")
        if kind == "sparse":
            weights, count = features["sentence_embedding"][0], model.max_active_dims
            return weights * (weights >= weights.topk(count).values[-1]) if count else weights
        vectors = features["token_embeddings"][0]
        return (
            torch.nn.functional.normalize(vectors[:, : model.truncate_dim]) if model.truncate_dim else vectors
        )

    expected_outputs = {role: encode_with_library(model, PROBES, role) for role in _ROLES}
    expansion = model[0].query_expansion
    manifest = {
        "prompts": get_model_prompts(model),
        "eight_bit_weights": 0,
        "attends_to_expansion": bool(expansion and expansion["attend"]),
    }
    if kind == "late_interaction":
        manifest["skipped_token_ids"] = {role: _find_skipped_token_ids(model, role) for role in _ROLES}
        # The runtime applies the mask, whose operators ONNX lacks.
        for module in _list_masks(model):
            module.forward = lambda features, task: features
    (target / MANIFEST_FILE).write_text(json.dumps(manifest), "utf-8")
    _save_tokenizers(model, target)
    example = model.preprocess(PROBES[-1:], task="document")
    trace_graph(model, run_model, {key: example[key] for key in ("input_ids", "attention_mask")}, target)
    compiled = OnnxRaggedEncoder(target)
    for role, expected in expected_outputs.items():
        if not all(
            _are_close(kind, *pair)
            for pair in zip(compiled.embed_ragged(PROBES, role), expected, strict=True)
        ):
            raise ValueError("its vectors differ from the original's.")


def _list_masks(model: Any) -> list[Any]:
    return [module for module in model if type(module).__name__ == "MultiVectorMask"]


def _find_skipped_token_ids(model: Any, role: str) -> list[int]:
    """The tokens, usually punctuation, whose vectors the model discards."""
    import torch

    token_ids = torch.arange(len(model.tokenizer))
    features = {"input_ids": token_ids[None], "attention_mask": torch.ones_like(token_ids[None])}
    for module in _list_masks(model):
        features = module(features, task=role)
    skipped_ids: list[int] = token_ids[features["attention_mask"][0] == 0].tolist()
    return skipped_ids


def _save_tokenizers(model: Any, target: Path) -> None:
    from tokenizers import Tokenizer

    transformer, original = model[0], model.tokenizer
    tokenizer = Tokenizer.from_str(original.backend_tokenizer.to_str())
    tokenizer.no_padding()
    tokenizer.enable_truncation(transformer.document_length or model.max_seq_length)
    tokenizer.save(str(target / TOKENIZER_FILE), pretty=False)
    max_length = transformer.query_length or model.max_seq_length
    if expansion := transformer.query_expansion:
        token = expansion["token"] or original.mask_token or original.eos_token
        tokenizer.enable_padding(length=expansion["length"], pad_id=original.convert_tokens_to_ids(token))
        max_length = expansion["length"] if expansion["strategy"] == "fixed" else max_length
    tokenizer.enable_truncation(max_length)
    tokenizer.save(str(target / QUERY_TOKENIZER_FILE), pretty=False)


def _are_close(kind: str, actual: Array, expected: Array) -> bool:
    if kind == "sparse":
        # A weight near zero may be in only one of the two.
        entries = np.concatenate((actual, expected * [1, -1]))
        return np.allclose(np.bincount(entries[:, 0].astype(np.intp), entries[:, 1]), 0, atol=0.01)
    return actual.shape == expected.shape and np.allclose(actual, expected, atol=0.01)
