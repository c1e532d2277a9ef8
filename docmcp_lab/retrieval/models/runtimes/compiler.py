"""Compiles a sentence-transformers model, with its own pooling, to ONNX, and checks the result."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from docmcp_lab.core.errors import ModelError
from docmcp_lab.core.storage.arrays import open_or_build
from docmcp_lab.retrieval.models.prompts import get_model_prompts
from docmcp_lab.retrieval.models.runtimes.cpu import (
    FP32,
    INT8,
    MANIFEST_FILE,
    TOKEN_CODES,
    TOKEN_TABLE_DIRECTORY,
    TOKENIZER_FILE,
    OnnxEncoder,
    are_vectors_close,
)
from docmcp_lab.retrieval.models.runtimes.pytorch import load_torch_model
from docmcp_lab.retrieval.models.runtimes.ragged_compiler import compile_ragged_model
from docmcp_lab.retrieval.models.runtimes.tracing import PROBES, save_graph, save_optimized_graph, trace_graph
from docmcp_lab.retrieval.models.runtimes.unpadded import BERT_MODEL_TYPES
from docmcp_lab.retrieval.models.spec import DTYPE_BY_RAGGED_KIND, ModelSpec

# Ordinary text has about 0.999; the probes are the hardest cases.
_INT8_MIN_COSINE = 0.995
# Short texts have the largest error, because rounding errors do not average out.
_SHORT_PROBES = ("if", "C++", "--force")
_PLACEHOLDERS = ("placeholderquery", "placeholderdocument")


def compile_model(spec: ModelSpec, source_directory: Path, target: Path) -> None:
    """Write the graphs, tokenizer and manifest into `target`."""
    kind, name = spec.kind, spec.name
    model = load_torch_model(kind, name, source_directory, "cpu")
    try:
        if kind in DTYPE_BY_RAGGED_KIND:
            compile_ragged_model(kind, model, target)
            return
        _export_graph(kind, name, model, target)
        _verify_outputs(kind, model, target)
        if kind == "embedding":
            _add_int8_graph(model, target)
    except Exception as error:
        if isinstance(error, OSError):
            raise
        raise ModelError(
            f"The model {name!r} does not compile for the CPU: {str(error)[:300]} "
            'Give its stage runtime="torch".'
        ) from error


def _export_graph(kind: str, name: str, model: Any, target: Path) -> None:
    import torch
    from tokenizers import Tokenizer

    example = model.preprocess([PROBES[-1] if kind == "embedding" else PROBES[::2]])
    inputs = [key for key in ("input_ids", "token_type_ids") if key in example]
    constants = {key: value for key, value in example.items() if not torch.is_tensor(value)}

    def run_model(*tensors: Any) -> Any:
        features = constants | dict(zip(inputs, tensors, strict=True))
        # Texts run one at a time, so BERT needs no mask. Without one, decoders search for packed sequences,
        # which cannot be exported.
        if getattr(model.config, "model_type", "") not in BERT_MODEL_TYPES:
            features["attention_mask"] = torch.ones_like(features["input_ids"])
        if kind == "reranker":
            return model(features)["scores"].reshape(-1)
        return model(features)["sentence_embedding"][0, : model.truncate_dim]

    with _prune_last_layer(kind, model):
        trace_graph(model, run_model, {key: example[key] for key in inputs}, target)
    tokenizer = Tokenizer.from_str(model.tokenizer.backend_tokenizer.to_str())
    prompts = (
        get_model_prompts(model, name) if kind == "embedding" else _apply_pair_template(model, tokenizer)
    )
    tokenizer.no_padding()
    tokenizer.enable_truncation(model.max_seq_length)
    _save_tokenizer(tokenizer, target / TOKENIZER_FILE)
    manifest = {"inputs": inputs, "prompts": prompts, "eight_bit_weights": 0}
    (target / MANIFEST_FILE).write_text(json.dumps(manifest), "utf-8")


def _save_tokenizer(tokenizer: Any, path: Path) -> None:
    """BPE merges written as "a b" load with a third less memory than as pairs, and sooner."""
    data = json.loads(tokenizer.to_str())
    merges = data["model"].get("merges", ())
    if merges and not any(" " in token for pair in merges for token in pair):
        data["model"]["merges"] = list(map(" ".join, merges))
    path.write_text(json.dumps(data, ensure_ascii=False, separators=(",", ":")), "utf-8")


def _apply_pair_template(model: Any, tokenizer: Any) -> dict[str, str]:
    """A reranker's prompts. The end of a chat template goes into `tokenizer`, so truncation preserves it."""
    from tokenizers.processors import TemplateProcessing

    prompt = model.prompts.get(model.default_prompt_name) or ""
    features = model.preprocess([_PLACEHOLDERS], prompt=prompt or None)
    if features["modality"] != "message":
        return {"query": prompt, "document": ""}
    rendered = tokenizer.decode(features["input_ids"][0].tolist(), skip_special_tokens=False)
    prefix, separator, suffix = re.split("|".join(_PLACEHOLDERS), rendered)
    tokenizer.no_padding()
    encoding = tokenizer.encode(suffix, add_special_tokens=False)
    suffix_token = {"id": "suffix", "ids": encoding.ids, "tokens": encoding.tokens}
    tokenizer.post_processor = TemplateProcessing(single="$A suffix", special_tokens=[suffix_token])
    return {"query": prefix, "document": separator}


def _add_int8_graph(model: Any, target: Path) -> None:
    """The graph is deleted again unless its vectors are within `_INT8_MIN_COSINE` of fp32."""
    from docmcp_lab.retrieval.models.runtimes.bert_graph import build_bert_graph, can_build_bert_graph
    from docmcp_lab.retrieval.models.runtimes.quantization import quantize_graph

    exact_encoder = OnnxEncoder(target)
    with TemporaryDirectory(dir=target) as temporary_directory:
        source_directory = target
        if can_build_bert_graph(model):
            source_directory = Path(temporary_directory)
            save_graph(build_bert_graph(model), source_directory, FP32)
        feeds = exact_encoder.build_feeds(PROBES)
        graph, weight_count, token_table = quantize_graph(source_directory / f"{FP32}.onnx", feeds)
    save_optimized_graph(graph, target, INT8)
    if token_table is not None:
        open_or_build(target / TOKEN_TABLE_DIRECTORY, lambda: [{TOKEN_CODES: token_table}])
    fp32_manifest = (target / MANIFEST_FILE).read_bytes()
    manifest = json.loads(fp32_manifest) | {"eight_bit_weights": weight_count}
    (target / MANIFEST_FILE).write_text(json.dumps(manifest), "utf-8")
    probes = (*PROBES, *_SHORT_PROBES)
    actual, expected = (encoder.embed(probes, "query") for encoder in (OnnxEncoder(target), exact_encoder))
    if not weight_count or not are_vectors_close(actual, expected, _INT8_MIN_COSINE):
        (target / MANIFEST_FILE).write_bytes(fp32_manifest)
        for file in list(target.glob(f"{INT8}.*")):
            file.unlink()
        shutil.rmtree(target / TOKEN_TABLE_DIRECTORY, ignore_errors=True)


@contextmanager
def _prune_last_layer(kind: str, model: Any) -> Iterator[None]:
    """If only the first token's output is used, a BERT's last feed-forward block skips the others."""
    poolings = [module.pooling_mode for module in model.modules() if hasattr(module, "pooling_mode")]
    output_layers = [module for name, module in model.named_modules() if name.endswith(".attention.output")]
    bert_classes = {"BertSelfOutput", "RobertaSelfOutput", "XLMRobertaSelfOutput"}
    with ExitStack() as hooks:
        if (
            poolings == (["cls"] if kind == "embedding" else [])
            and output_layers
            and type(output_layers[-1]).__name__ in bert_classes
        ):
            hooks.enter_context(
                output_layers[-1].register_forward_pre_hook(
                    lambda _, states: tuple(state[:, :1] for state in states)
                )
            )
        yield


def _verify_outputs(kind: str, model: Any, target: Path) -> None:
    compiled = OnnxEncoder(target)
    if kind == "reranker":
        pairs = [(PROBES[0], text) for text in PROBES]
        expected = model.predict(pairs, activation_fn=lambda logits: logits, show_progress_bar=False)
        if not np.allclose(compiled.score(pairs), expected.reshape(len(pairs), -1)[:, -1], atol=0.01):
            raise ValueError("its scores differ from the original's.")
        return
    for role, encode in (("query", model.encode_query), ("document", model.encode_document)):
        expected = encode(list(PROBES), prompt=compiled.prompts[role], show_progress_bar=False)
        if not are_vectors_close(compiled.embed(PROBES, role), expected):
            raise ValueError("its vectors differ from the original's.")
