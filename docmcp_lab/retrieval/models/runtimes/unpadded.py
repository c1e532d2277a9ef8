"""Runs a BERT-like model on a GPU without padding: a batch is one sequence, split only in attention.

sentence-transformers can do this only with the flash-attn package, and not for cross-encoders. With a small
model the GPU also waits for its per-text Python work, so tokens go from the tokenizer straight to NumPy.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from docmcp_lab.retrieval.models.spec import TextInput

BERT_MODEL_TYPES = ("bert", "roberta", "xlm-roberta")
_ATTENTION_NAME = "docmcp_unpadded"
_SUPPORTED_MODULES = {"Pooling", "Dense", "Normalize"}
# FlashAttention's requirements.
_HEAD_SIZE_MULTIPLE = 8
_MIN_COMPUTE_CAPABILITY = (8, 0)


def get_first_position(embeddings: Any) -> int:
    """RoBERTa numbers its positions from the padding index plus one, and BERT from zero."""
    return getattr(embeddings, "padding_idx", -1) + 1


def _has_flash_attention(model: Any) -> bool:
    import torch

    return bool(
        model.device.type == "cuda"
        and model.dtype != torch.float32
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(model.device) >= _MIN_COMPUTE_CAPABILITY
    )


def can_run_unpadded(model: Any) -> bool:
    transformer, *heads = model
    return (
        _has_flash_attention(model)
        and type(transformer).__name__ == "Transformer"
        and (config := transformer.config).model_type in BERT_MODEL_TYPES
        and config.hidden_size // config.num_attention_heads % _HEAD_SIZE_MULTIPLE == 0
        and list(transformer.modality_config) == ["text"]
        and not (transformer.query_length or transformer.document_length or transformer.processing_kwargs)
        and all(type(head).__name__ in _SUPPORTED_MODULES for head in heads)
        and all(getattr(head, "include_prompt", True) for head in heads)
    )


def _compute_attention(_: Any, query: Any, key: Any, value: Any, mask: None, **options: Any) -> Any:
    """Implements transformers' attention interface. Inputs have the shape (1, heads, tokens, width)."""
    from torch.nn.attention import varlen

    offsets, max_length = options["cu_seq_lens_q"], options["max_length_q"]
    tensors = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    return varlen.varlen_attn(*tensors, offsets, offsets, max_length, max_length)[None], None


class UnpaddedBatcher:
    def __init__(self, model: Any) -> None:
        import torch
        from tokenizers import Tokenizer
        from transformers import AttentionInterface

        self._model = model
        transformer, *self._heads = model
        self._network = transformer.model
        self._is_classifier = transformer.transformer_task == "sequence-classification"
        # cuDNN builds a plan for each new shape, and every batch has one. `sdpa_kernel` is not thread-safe.
        torch.backends.cuda.enable_cudnn_sdp(False)
        AttentionInterface.register(_ATTENTION_NAME, _compute_attention)
        self._network.set_attn_implementation(_ATTENTION_NAME)
        self._tokenizer = Tokenizer.from_str(model.tokenizer.backend_tokenizer.to_str())
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(model.max_seq_length)
        self._uses_type_ids = self._is_classifier and "token_type_ids" in model.tokenizer.model_input_names
        self._first_position = get_first_position(self._network.base_model.embeddings)

    def split_batches(self, lengths: Sequence[int], max_characters: int) -> Iterator[slice]:
        start = character_count = 0
        for index, length in enumerate(lengths):
            if index > start and character_count + length > max_characters:
                yield slice(start, index)
                start, character_count = index, 0
            character_count += length
        yield slice(start, len(lengths))

    def tokenize_batch(self, inputs: Sequence[TextInput], prompt: str, role: str | None) -> dict[str, Any]:
        import torch

        encodings = self._tokenizer.encode_batch_fast(
            [prompt + text if isinstance(text, str) else (prompt + text[0], text[1]) for text in inputs]
        )
        lengths = np.array(list(map(len, encodings)))
        offsets = np.cumulative_sum(lengths, include_initial=True)
        token_ids = chain.from_iterable(encoding.ids for encoding in encodings)
        columns = {
            "input_ids": np.fromiter(token_ids, np.int64, offsets[-1]),
            "position_ids": np.arange(offsets[-1]) - np.repeat(offsets[:-1] - self._first_position, lengths),
            "token_type_ids": np.zeros(offsets[-1], np.int64),
        }
        if self._uses_type_ids:
            type_ids = chain.from_iterable(encoding.type_ids for encoding in encodings)
            columns["token_type_ids"] = np.fromiter(type_ids, np.int64, offsets[-1])
        features: dict[str, Any] = {name: torch.from_numpy(column)[None] for name, column in columns.items()}
        features["cu_seq_lens_q"] = torch.from_numpy(offsets.astype(np.int32))
        return features | {"max_length_q": int(lengths.max())}

    def run_batch(self, features: dict[str, Any], role: str | None) -> dict[str, Any]:
        backbone = self._network.base_model
        token_embeddings = backbone(**features).last_hidden_state
        if self._is_classifier:
            first_tokens = token_embeddings[0, features["cu_seq_lens_q"][:-1], None]
            pooled = first_tokens if backbone.pooler is None else backbone.pooler(first_tokens)
            return {"scores": self._network.classifier(pooled)}
        features = features | {"token_embeddings": token_embeddings}
        for head in self._heads:
            features = head(features)
        return features
